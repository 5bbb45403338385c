"""Delete the pictures of old studies that are finished with. Findings and headers stay."""

from datetime import timedelta
from io import BytesIO

import structlog
from pydicom import uid
from sqlalchemy import ColumnElement, and_, exists, or_, select

from dicom_node.delivery.settings import ObjectKind
from dicom_node.intake.header import read_header
from dicom_node.store import audit, files
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import DeliveryState, Image, Study, StudyState

BATCH = 100
PICTURES = (ObjectKind.OVERLAY, ObjectKind.PDF)

log = structlog.get_logger()


def purge(store: Store, days: float) -> bool:
    """One batch. Says whether more are waiting."""
    finished = _finished(days)
    with store.reading() as session:
        study_ids = session.scalars(select(Study.id).where(finished).limit(BATCH)).all()
    for study_id in study_ids:
        with store.changing(study_id) as (session, study):
            if session.scalar(select(exists().where(Study.id == study_id, finished))):
                _delete_pictures(store, study)
                audit.record(session, audit.NODE, "delete images", study_id)
                log.info("images deleted by retention", study=study_id)
    return len(study_ids) == BATCH


def _finished(days: float) -> ColumnElement[bool]:
    cutoff = now() - timedelta(days=days)
    reviewed_and_delivered = and_(
        Study.state.in_((StudyState.SIGNED, StudyState.WITHDRAWN)),
        Study.delivery_state == DeliveryState.SENT,
    )
    return and_(
        Study.purged_at.is_(None),
        Study.received_at < cutoff,
        or_(reviewed_and_delivered, Study.state.is_(None)),  # no state: no photograph in it
        *(due.is_(None) for due in (Study.analyse_at, Study.settle_at, Study.publish_at)),
        ~exists().where(Image.study_id == Study.id, Image.received_at >= cutoff),
    )


def _delete_pictures(store: Store, study: Study) -> None:
    """The header stays, so that the report can still be amended or withdrawn."""
    for image in study.images:
        header = read_header(store.path(image.path))
        header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        content = BytesIO()
        header.save_as(content, enforce_file_format=True)
        files.write(store.path(image.path), content.getvalue())
        image.purged = True
    for kind in PICTURES:
        for path in store.results_folder(study.uid).glob(f"{kind}-*"):
            path.unlink()
    study.purged_at = now()
