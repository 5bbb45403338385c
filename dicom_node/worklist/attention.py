"""What needs an administrator: studies and deliveries that are stuck, and each destination."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session, joinedload

from dicom_node.delivery.settings import DestinationSettings, Release
from dicom_node.store.tables import Delivery, DeliveryState, Study, StudyState
from dicom_node.worklist.patients import Patient

LISTED = 100
FAILED = (DeliveryState.HELD, DeliveryState.REFUSED, DeliveryState.RETRYING)


@dataclass(frozen=True)
class StuckStudy:
    id: int
    patient: Patient
    received: datetime
    cause: str


@dataclass(frozen=True)
class FailedDelivery:
    id: int
    study_id: int
    patient: Patient
    version: int
    destination: str
    state: DeliveryState
    attempts: int
    tried: datetime | None
    cause: str | None
    detail: str | None


@dataclass(frozen=True)
class DestinationState:
    """`failing`: nothing has gone through since the newest failed delivery was made."""

    name: str
    release: Release
    counts: dict[DeliveryState, int]
    last_sent: datetime | None
    failing: bool


@dataclass(frozen=True)
class Attention:
    """Each list has at most 100 entries: the oldest, and deliveries that have stopped first."""

    studies: list[StuckStudy]
    deliveries: list[FailedDelivery]
    destinations: list[DestinationState]


def attention(session: Session, destinations: Sequence[DestinationSettings]) -> Attention:
    return Attention(
        _studies(session),
        _deliveries(session),
        [_destination(session, each) for each in destinations],
    )


def _studies(session: Session) -> list[StuckStudy]:
    stuck = (Study.state == StudyState.HELD) | (Study.fault > "") | (Study.twin_id > 0)
    return [
        StuckStudy(study.id, Patient.of(study), study.received_at, _cause(study))
        for study in session.scalars(sa.select(Study).where(stuck).order_by(Study.id).limit(LISTED))
    ]


def _cause(study: Study) -> str:
    if study.hold:
        return f"Held: {study.hold.text}"
    if study.fault:
        return f"Failing: {study.fault}"
    return "A photograph is also in an earlier study, under another patient or eye"


def _deliveries(session: Session) -> list[FailedDelivery]:
    failed = (
        sa.select(Delivery)
        .where(Delivery.state.in_(FAILED))
        .order_by(Delivery.state == DeliveryState.RETRYING, Delivery.id)
        .options(joinedload(Delivery.study), joinedload(Delivery.version))
    )
    return [
        FailedDelivery(
            id=each.id,
            study_id=each.study_id,
            patient=Patient.of(each.study),
            version=each.version.number,
            destination=each.destination,
            state=each.state,
            attempts=each.attempts,
            tried=each.tried_at,
            cause=each.cause,
            detail=each.detail,
        )
        for each in session.scalars(failed.limit(LISTED))
    ]


def _destination(session: Session, settings: DestinationSettings) -> DestinationState:
    own = Delivery.destination == settings.name
    rows = session.execute(
        sa.select(Delivery.state, sa.func.count(), sa.func.max(Delivery.tried_at))
        .where(Delivery.state.in_(DeliveryState), own)
        .group_by(Delivery.state)
    ).all()
    sent = next((tried for state, _, tried in rows if state is DeliveryState.SENT), None)
    newest = sa.select(sa.func.max(Delivery.created_at))
    failed = session.scalar(newest.where(Delivery.state.in_(FAILED), own))
    return DestinationState(
        settings.name,
        settings.release,
        dict.fromkeys(DeliveryState, 0) | {state: number for state, number, _ in rows},
        sent,
        failed is not None and (sent is None or sent < failed),
    )
