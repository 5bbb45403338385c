"""Send a study's next version to one destination, and record what came of it."""

import time
from functools import partial

import structlog

from dicom_node import metrics
from dicom_node.delivery.destination import (
    DeliveryError,
    Destination,
    Held,
    Parcel,
    TryLater,
)
from dicom_node.delivery.settings import ObjectKind
from dicom_node.settings import Settings
from dicom_node.store import audit
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Delivery, DeliveryState
from dicom_node.study import objects, outbox

FAILURES_BEFORE_SLOWING = 50

log = structlog.get_logger()


class Sender:
    """Slows down while every attempt fails, so that a dead destination's backlog costs little."""

    def __init__(self, store: Store, settings: Settings, destination: Destination) -> None:
        self._send = partial(_send, store, settings, destination)
        self._failures = 0

    def send(self, study_id: int) -> None:
        self._failures = self._failures + 1 if self._send(study_id) else 0
        if self._failures > FAILURES_BEFORE_SLOWING:
            time.sleep(1)


def _send(
    store: Store, settings: Settings, destination: Destination, study_id: int
) -> DeliveryError | None:
    name = destination.settings.name
    with store.changing(study_id) as (_, study):
        due = (d for d in study.deliveries if d.due_at and d.due_at <= now())
        delivery = next((each for each in due if each.destination == name), None)
        if delivery is None:
            return None
        tried_before, delivery.tried_at = delivery.tried_at, now()

    error = _attempt(store, settings, destination, delivery.id)

    with store.changing(study_id) as (session, study):
        delivery = session.get_one(Delivery, delivery.id)
        delivery.attempts += 1
        delivery.cause, delivery.detail = (str(error), error.detail) if error else (None, None)
        if error is None:
            delivery.state = DeliveryState.SENT
            detail = f"version {delivery.version.number} to {name}"
            audit.record(session, audit.NODE, "deliver", study_id, detail)
        elif delivery.state is DeliveryState.SUPERSEDED:
            pass
        elif isinstance(error, TryLater):
            delivery.state = DeliveryState.RETRYING
            longest = settings.work.retry_max_seconds
            delivery.due_at = outbox.next_attempt(delivery.attempts, longest, error.retry_after)
        elif isinstance(error, Held):  # nothing was filed, so nothing will need withdrawing
            delivery.state, delivery.tried_at = DeliveryState.HELD, tried_before
        else:
            delivery.state = DeliveryState.REFUSED
        outbox.schedule(study)
        where = {"study": study_id, "version": delivery.version.number, "destination": name}

    metrics.DELIVERIES.labels(name, delivery.state.value).inc()
    if error:
        log.warning("report not delivered", **where, state=delivery.state.value, cause=str(error))
    else:
        log.info("report delivered", **where)
    return error


def _attempt(
    store: Store, settings: Settings, destination: Destination, delivery_id: int
) -> DeliveryError | None:
    try:
        with metrics.STAGE_SECONDS.labels("delivery").time():
            destination.send(_parcel(store, settings, delivery_id))
    except DeliveryError as error:
        return error
    except Exception as error:
        log.exception("delivery failed inside the node", destination=destination.settings.name)
        return TryLater(f"failed inside the node ({type(error).__name__}); see the log")
    return None


def _parcel(store: Store, settings: Settings, delivery_id: int) -> Parcel:
    """Without the SEGs and overlays that this destination got with an earlier version."""
    with store.reading() as session:
        delivery = session.get_one(Delivery, delivery_id)
        sent = {
            path
            for earlier in delivery.study.deliveries
            if earlier.destination == delivery.destination and earlier.state is DeliveryState.SENT
            for paths in (earlier.version.files or {}).values()
            for path in paths
        }
        files = {
            ObjectKind(kind): [store.path(path) for path in paths if path not in sent]
            for kind, paths in (delivery.version.files or {}).items()
        }
        report = objects.report_of(store, settings, delivery.version)
    return Parcel(report, files, partial(objects.pdf_of, store, report))
