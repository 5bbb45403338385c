"""The one durable way in, for C-STORE, STOW-RS and pull."""

from pathlib import Path

import structlog
from pydicom import Dataset
from sqlalchemy import exists, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session, lazyload

from dicom_node.intake.header import codes, eye_of, read_header
from dicom_node.intake.instance import pixel_digest
from dicom_node.intake.limits import UnreadableError
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES, is_ours
from dicom_node.intake.spool import Refused
from dicom_node.settings import Settings
from dicom_node.store import files
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Image, Study
from dicom_node.study import identity, outbox, state

PROCEDURE_SEQUENCES = (
    "ProcedureCodeSequence",
    "RequestedProcedureCodeSequence",
    "RequestAttributesSequence",
    "PerformedProtocolCodeSequence",
)
LONGEST_ID = 500  # DICOM allows 64 for each; PostgreSQL cannot index much more than this

log = structlog.get_logger()


class Intake:
    """It needs no running service: any node on the same store picks up what it keeps."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.incoming = store.folder / "incoming"

    def receive(
        self, path: Path, caller: str, *, backfill: bool = False, deliver: bool = True
    ) -> bool:
        """Move a Part 10 file from `incoming` into the store, and say whether it was new work.

        Once this returns, the sender may be told so. `Refused` is for good; after any other
        exception the sender should try again.
        """
        try:
            header = read_header(path)
        except UnreadableError as error:
            if isinstance(error.__cause__, OSError) and error.__cause__.errno:
                raise error.__cause__ from None
            raise Refused(str(error)) from None
        if not self._is_wanted(header, None if backfill else caller):
            return False
        image = _image(path, header, caller)
        if len(image.patient_id + image.issuer) > LONGEST_ID:
            raise Refused(f"the patient ID and its issuer exceed {LONGEST_ID} characters")
        files.sync(path)  # the slow part, so before the lock

        with self._store.writing() as session:
            study = self._study(session, header.StudyInstanceUID, backfill, deliver)
            query = select(Image).where(Image.study_id == study.id)
            others = session.scalars(query.options(lazyload(Image.photos))).all()
            repeated = next((other for other in others if _repeats(image, other)), None)
            full = len(others) >= self._settings.work.max_images_per_study
            if not repeated and full:
                study.overflowed = True
                state.reassess(session, study, self._settings)
            elif not repeated:
                files.move(path, self._store.path(image.path))
                image.study_id = study.id
                session.add(image)
                if not others:
                    identity.name_study_after(study, image)
                study.analyse_at, study.settle_at = study.analyse_at or now(), None
                study.purged_at = None
                if study.state:
                    state.reassess(session, study, self._settings)
            if study.local and deliver:
                self._stop_keeping_local(study)
            study.backfill = study.backfill and backfill
        self._store.changed.set()
        if full and not repeated:
            limit = self._settings.work.max_images_per_study
            raise Refused(f"the study has more than {limit} images (work.max_images_per_study)")
        return repeated is None

    def waiting(self) -> int:
        """How many images await analysis."""
        query = select(func.count()).select_from(Image).join(Study)
        with self._store.reading() as session:
            unanalysed = query.where(Study.analyse_at.is_not(None), ~Image.analysed)
            return session.scalar(unanalysed) or 0

    def _is_wanted(self, header: Dataset, caller: str | None) -> bool:
        if header.SOPClassUID not in PHOTOGRAPH_CLASSES or is_ours(header):
            return False
        routes, procedures = self._settings.routes, codes(header, *PROCEDURE_SEQUENCES)
        if not routes or any(route.matches(caller, procedures) for route in routes):
            return True
        # No study is judged on part of its photographs.
        with self._store.reading() as session:
            if session.scalar(select(exists().where(Study.uid == header.StudyInstanceUID))):
                return True
        log.info("image discarded: it matches none of the routes", caller=caller)
        return False

    def _study(self, session: Session, uid: str, backfill: bool, deliver: bool) -> Study:
        """Locked. Two nodes may receive its first photographs at the same moment."""
        locked = select(Study).where(Study.uid == uid).with_for_update(key_share=True)
        if study := session.scalar(locked):
            return study
        insert = postgresql.insert(Study) if self._store.shared else sqlite.insert(Study)
        values = {"uid": uid, "backfill": backfill, "local": not deliver}
        session.execute(insert.on_conflict_do_nothing(), values)
        return session.scalars(locked).one()

    def _stop_keeping_local(self, study: Study) -> None:
        study.local = False
        if study.latest:
            outbox.address(study.latest, self._settings.destinations)
            outbox.schedule(study)


def _image(path: Path, header: Dataset, caller: str) -> Image:
    try:
        pixels = pixel_digest(path)
    except UnreadableError:  # kept all the same, so that its study cannot be cleared without it
        pixels = None
    particulars, eye = identity.particulars(header), eye_of(header)
    name = files.digest(header.SOPInstanceUID, pixels, particulars, eye)
    return Image(
        sop_uid=str(header.SOPInstanceUID),
        series_uid=str(header.SeriesInstanceUID),
        pixel_digest=pixels,
        eye=eye,
        path=str(files.study_folder(header.StudyInstanceUID) / "images" / f"{name}.dcm"),
        caller=caller,
        **particulars,
    )


def _repeats(image: Image, other: Image) -> bool:
    return image.path == other.path or (
        image.sop_uid == other.sop_uid
        and identity.same_pixels(image, other)
        and identity.same_subject(image, other)
    )
