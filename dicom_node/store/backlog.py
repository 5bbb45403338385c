"""What is waiting, and for how long: the queues of /metrics."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, func, select

from dicom_node.metrics import Queue
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import (
    AWAITING_REVIEW,
    Delivery,
    DeliveryState,
    Image,
    Priority,
    Study,
    StudyState,
)


def queues(store: Store, destinations: Iterable[str]) -> dict[str, Queue]:
    studies = select(func.count(), func.min(Study.received_at))
    unsigned = studies.where(Study.state.in_(AWAITING_REVIEW))
    queries: dict[str, Select[int, Any]] = {
        "analysis": select(func.count(), func.min(Image.received_at))
        .join_from(Study, Image)
        .where(Study.analyse_at.is_not(None), ~Image.analysed, Image.excluded.is_(None)),
        "settling": studies.where(Study.settle_at.is_not(None)),
        "reports": studies.where(Study.publish_at.is_not(None)),
        "faulty": studies.where(Study.fault.is_not(None)),
        "held": studies.where(Study.state == StudyState.HELD),
        "flagged": studies.where(Study.twin_id.is_not(None)),
        "unsigned": unsigned,
        "urgent_unsigned": unsigned.where(Study.priority <= Priority.URGENT),
    }
    for name in destinations:
        theirs = select(func.count(), func.min(Delivery.created_at)).filter_by(destination=name)
        for queue, states in (
            ("delivery", (DeliveryState.PENDING, DeliveryState.RETRYING)),
            ("stopped", (DeliveryState.REFUSED, DeliveryState.HELD)),
        ):
            queries[f"{queue}:{name}"] = theirs.where(Delivery.state.in_(states))
    with store.reading() as session:
        return {
            name: Queue(depth, (now() - oldest).total_seconds() if oldest else 0)
            for name, query in queries.items()
            for depth, oldest in session.execute(query)
        }
