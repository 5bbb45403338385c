"""The audit trail. Rows are only ever added."""

from sqlalchemy.orm import Session

from dicom_node.store.tables import AuditEvent

NODE = "(node)"
"""The actor when no person is."""


def record(
    session: Session, actor: str, action: str, study_id: int | None = None, detail: str = ""
) -> None:
    """Commits with the change that it describes, or not at all."""
    detail = detail.replace("\0", "")  # PostgreSQL stores no NUL
    session.add(AuditEvent(actor=actor, action=action, study_id=study_id, detail=detail))
