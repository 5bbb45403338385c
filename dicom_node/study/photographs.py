"""Analyse a study's waiting images, and build at once all that depends on one photograph."""

from collections.abc import Mapping, Sequence

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import metrics
from dicom_node.intake.instance import look_alike
from dicom_node.settings import Settings, SettingsError
from dicom_node.store import audit
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Corrections, Exclusion, Image, Photo, Study
from dicom_node.study import identity, objects, state
from dicom_node.worker import Worker, WorkerError
from inference.findings import Status
from inference.manifest import WeightsError, read_manifest
from inference.options import Options

BATCH = 16

log = structlog.get_logger()


class Model:
    """The worker process, on a node that analyses."""

    def __init__(self, options: Options) -> None:
        try:
            self.algorithm = read_manifest(options.for_default().weights).algorithm
        except WeightsError as error:
            raise SettingsError(f"inference.weights: {error}") from None
        self.worker = Worker(options)


def analyse(store: Store, settings: Settings, model: Model | None, study_id: int) -> None:
    """Raises `WorkerError`, after keeping the findings of the images that it did not concern."""
    if model is None:
        return
    with store.reading() as session:
        query = select(Image).where(Image.study_id == study_id).order_by(Image.id)
        images = session.scalars(query).all()
    waiting = [image for image in images if not image.analysed and not image.excluded][:BATCH]
    analysed: dict[int, list[Photo]] = {}
    failure = None
    with metrics.STAGE_SECONDS.labels("analysis").time():
        futures = [model.worker.submit(store.path(image.path)) for image in waiting]
        for image, future in zip(waiting, futures, strict=True):
            try:
                frames = future.result()
            except WorkerError as error:
                failure = error
                continue
            analysed[image.id] = [
                Photo(
                    frame=frame,
                    current=True,
                    status=findings.status,
                    findings=findings,
                    algorithm=model.algorithm,
                    analysed_at=now(),
                )
                for frame, findings in enumerate(frames, 1)
            ]
            _build_early(store, image, analysed[image.id])
    known = {image.id: image.current_photos for image in images} | analysed
    originals = {image.id: _original(store, image, images, known) for image in waiting}

    with store.changing(study_id) as (session, study):
        for image in study.images:
            if image.id in analysed and not image.analysed:
                _record(session, image, analysed[image.id], originals[image.id])
        if failure is None:
            study.failures, study.fault = 0, None
        for other in identity.other_studies(state.reassess(session, study, settings), study):
            state.reassess(session, store.lock(session, other), settings)
    if failure:
        raise failure


def _record(session: Session, image: Image, photos: list[Photo], original: Image | None) -> None:
    image.analysed, before = True, image.current_photos
    if [(p.findings, p.algorithm) for p in before] != [(p.findings, p.algorithm) for p in photos]:
        for photo in before:
            photo.current = False
        image.photos += photos
    if original:
        image.pixel_digest = original.pixel_digest
        if identity.same_subject(image, original):
            image.excluded = Exclusion.COPY
    if not before and (twin := identity.twin_of(session, image)):
        _note_twin(session, image.study, twin.study_id)
    for photo in photos:
        metrics.PHOTOGRAPHS.labels(photo.status.value).inc()
        log.info(
            "photograph analysed",
            study=image.study_id,
            image=image.id,
            status=photo.status.value,
            reason=photo.findings.reason,
        )


def _note_twin(session: Session, study: Study, twin_id: int) -> None:
    if study.twin_id is None:
        study.twin_id = twin_id
        cause = f"study {twin_id} has the same photograph under another patient or eye"
        audit.record(session, audit.NODE, "flag", study.id, cause)
        log.warning("study flagged for a person", study=study.id, cause=cause)


def _build_early(store: Store, image: Image, photos: Sequence[Photo]) -> None:
    """Only to save time later: publishing builds whatever is missing, and shows its failure."""
    try:
        for photo in photos:
            if photo.status is Status.GRADED:
                source = objects.source_of(store, image, photo, Corrections())
                objects.build_for_photograph(store, source, image)
    except Exception:
        log.exception("a photograph's objects were not built", study=image.study_id)


def _original(
    store: Store, image: Image, images: Sequence[Image], photos: Mapping[int, Sequence[Photo]]
) -> Image | None:
    """The earlier image that this one repeats: a PACS may transcode what it routes back."""
    for other in images:
        ours, theirs = photos[image.id], photos[other.id]
        if other.id >= image.id or other.sop_uid != image.sop_uid or len(ours) != len(theirs):
            continue
        statuses = {photo.status for photo in (*ours, *theirs)}
        if statuses == {Status.SKIPPED}:
            return other
        # Only what the worker has survived is decoded in this process.
        decodable = ours and statuses <= {Status.GRADED, Status.UNGRADABLE} and not other.purged
        paths = store.path(image.path), store.path(other.path)
        if decodable and all(look_alike(*paths, frame) for frame in range(len(ours))):
            return other
    return None
