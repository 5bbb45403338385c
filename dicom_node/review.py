"""What a person can do to a study. Each call is one audited transaction."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy.orm import Session

from dicom_node.settings import Settings
from dicom_node.store import audit
from dicom_node.store.database import Store
from dicom_node.store.tables import (
    Corrections,
    Delivery,
    DeliveryState,
    Exclusion,
    Hold,
    Image,
    Study,
    StudyState,
)
from dicom_node.study import identity, outbox, state
from dicom_node.study.findings import photos_of
from inference.findings import Status
from structured_reports.report import ReportStatus


class ReviewError(Exception):
    """Nothing was changed. The text is fit to show."""


class Stale(ReviewError):
    """The study has changed since this person saw it."""


class NotAllowed(ReviewError):
    pass


class Reviews:
    """`seen` is the study's `revision` on the page that the person acted on."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store

    def sign(
        self,
        study_id: int,
        seen: int,
        actor: str,
        corrections: Corrections,
        clinician: str | None = None,
    ) -> int:
        """Returns the new version's number. `corrections` replace those of any earlier
        signature. The report names `clinician`, by default the actor."""
        with self._acting(study_id, seen) as (session, study):
            if study.hold:
                raise NotAllowed(f"This study is held: {study.hold.text}.")
            if study.state in (None, StudyState.WITHDRAWN):
                raise NotAllowed("This study has no report to sign.")
            if study.analyse_at:
                raise NotAllowed("A photograph is still being analysed. Try again in a moment.")
            corrections, latest = _checked(study, corrections), study.latest
            if study.state is StudyState.SIGNED and latest and latest.corrections == corrections:
                raise NotAllowed("This study is signed already, and nothing was changed.")
            status = ReportStatus.AMENDED if latest and latest.signed else ReportStatus.FINAL
            version = state.issue(
                session, study, self._settings, status, clinician or actor, corrections
            )
            audit.record(session, actor, "sign", study_id, f"version {version.number}, {status}")
            state.reassess(session, study, self._settings)
        return version.number

    def withdraw(self, study_id: int, seen: int, actor: str, reason: str) -> None:
        """The whole study is the wrong patient's. `reanalyse` undoes it."""
        with self._acting(study_id, seen) as (session, study):
            if not study.included:
                raise NotAllowed("This study is withdrawn already.")
            audit.record(session, actor, "withdraw", study_id, reason)
            self._exclude(session, study, study.included, Exclusion.WITHDRAWN, actor, reason)

    def release(self, study_id: int, seen: int, actor: str, wrong_images: Collection[int]) -> None:
        """Exclude the wrong images of a held study, or their rivals in other studies."""
        with self._acting(study_id, seen) as (session, study):
            if not study.hold:
                raise NotAllowed("This study is not held.")
            found = identity.conflicts(session, study)
            rivals = [image for each in found for image in (each.earlier, each.later)]
            wrong = {i for i in (*study.included, *rivals) if i.id in wrong_images}
            if {image.id for image in wrong if not image.excluded} != set(wrong_images):
                raise NotAllowed("Only this study's photographs, or their rivals, can be excluded.")
            audit.record(session, actor, "release", study_id, f"excluded {sorted(wrong_images)}")
            self._exclude(session, study, wrong, Exclusion.WRONG, actor, "wrong photographs")
            if study.hold:
                raise NotAllowed(f"Exclude the wrong photographs: as it is, {study.hold.text}.")

    def confirm_correction(self, study_id: int, seen: int, actor: str) -> None:
        """The photographs as they were sent last are right, in a held study or a flagged twin."""
        with self._acting(study_id, seen) as (session, study):
            found = identity.conflicts(session, study)
            wrong = {each.earlier for each in found if each.hold is Hold.CORRECTION}
            if not wrong and study.twin_id is not None:
                pixels = {image.pixel_digest for image in study.included}
                twin = self._store.lock(session, study.twin_id)
                wrong = {image for image in twin.included if image.pixel_digest in pixels}
                study.twin_id = None
            elif wrong:
                wrong |= {i for i in study.images if i.excluded is Exclusion.WITHDRAWN}
            else:
                raise NotAllowed("No correction of this study is waiting.")
            detail = f"replaced {sorted(image.id for image in wrong)}"
            audit.record(session, actor, "confirm correction", study_id, detail)
            reason = "the patient or the eye was corrected"
            self._exclude(session, study, wrong, Exclusion.WRONG, actor, reason)

    def dismiss_twin(self, study_id: int, seen: int, actor: str) -> None:
        """Both studies stand, as when a test picture was sent for two test patients."""
        with self._acting(study_id, seen) as (session, study):
            audit.record(session, actor, "dismiss flag", study_id, f"twin of {study.twin_id}")
            study.twin_id = None

    def retry(self, delivery_id: int, actor: str) -> None:
        with self._store.reading() as session:
            delivery = session.get(Delivery, delivery_id)
        if delivery is None:
            raise NotAllowed("There is no such delivery.")
        with self._acting(delivery.study_id) as (session, study):
            delivery = session.get_one(Delivery, delivery_id)
            if delivery.state not in (DeliveryState.RETRYING, *outbox.STOPPED):
                raise NotAllowed("This delivery has not failed.")
            later = study.deliveries[study.deliveries.index(delivery) + 1 :]
            if any(
                d.destination == delivery.destination and _may_replace(d, delivery) for d in later
            ):
                raise NotAllowed(
                    "A newer version has gone there, which this one would replace. "
                    "Correct that system's record by hand."
                )
            detail = f"version {delivery.version.number} to {delivery.destination}"
            audit.record(session, actor, "retry", study.id, detail)
            delivery.state, delivery.due_at = DeliveryState.PENDING, None
            outbox.schedule(study)

    def reanalyse(self, study_id: int, actor: str) -> None:
        """With today's model. Findings that differ count as late photographs do."""
        with self._acting(study_id) as (session, study):
            if any(image.purged for image in study.images):
                raise NotAllowed("Retention has deleted this study's photographs.")
            for image in study.images:
                if image.excluded is Exclusion.WITHDRAWN and study.state is StudyState.WITHDRAWN:
                    image.excluded = None
                image.analysed = image.analysed and image.excluded is not None
            if not study.included:
                raise NotAllowed("All of this study's photographs are excluded.")
            audit.record(session, actor, "reanalyse", study_id)
            study.analyse_at = None
            state.reassess(session, study, self._settings)

    @contextmanager
    def _acting(self, study_id: int, seen: int | None = None) -> Iterator[tuple[Session, Study]]:
        with self._store.writing() as session:
            if session.get(Study, study_id) is None:
                raise NotAllowed("There is no such study.")
            study = self._store.lock(session, study_id)
            if seen is not None and seen != study.revision:
                raise Stale("This study has changed since you opened it. Look at it again.")
            yield session, study
        self._store.changed.set()

    def _exclude(
        self,
        session: Session,
        study: Study,
        images: Iterable[Image],
        why: Exclusion,
        actor: str,
        reason: str,
    ) -> None:
        """A report that rests on an excluded photograph is withdrawn before any other is issued."""
        images = set(images)
        others = {*identity.other_studies(identity.conflicts(session, study), study)}
        others |= {image.study_id for image in images} - {study.id}
        studies = [study, *(self._store.lock(session, other) for other in sorted(others))]
        for image in images:
            image.excluded = why
        for each in studies:
            latest = each.latest
            if latest and not latest.withdrawn and images & {p.image for p in photos_of(latest)}:
                withdrawal = Corrections(comment=reason)
                state.issue(
                    session, each, self._settings, ReportStatus.WITHDRAWN, actor, withdrawal
                )
            state.reassess(session, each, self._settings)


def _may_replace(later: Delivery, earlier: Delivery) -> bool:
    """An EHR keeps one record for each study and patient."""
    ours, theirs = (photos_of(each.version)[0].image for each in (earlier, later))
    return later.tried_at is not None and ours.patient_id == theirs.patient_id


def _checked(study: Study, corrections: Corrections) -> Corrections:
    photos = {photo.id: photo.findings for photo in study.photos}
    for photo_id, lesions in corrections.rejected.items():
        if photo_id not in photos or not set(lesions) <= set(range(len(photos[photo_id].lesions))):
            raise NotAllowed("A rejected lesion is not one of this study's.")
    for eye in corrections.readings:
        readable = (Status.GRADED, Status.UNGRADABLE)
        if not any(photo.eye is eye and photo.status in readable for photo in photos.values()):
            raise NotAllowed(f"There is no photograph of the {eye.label} to grade.")
    return replace(
        corrections,
        rejected={k: tuple(sorted(set(v))) for k, v in corrections.rejected.items() if v},
        other_finding=(corrections.other_finding or "").strip() or None,
        comment=corrections.comment.strip(),
    )
