"""Which version goes to which destination, and when. Each function needs the study locked."""

import random
from collections.abc import Iterable
from datetime import datetime, timedelta

from dicom_node.delivery.settings import DestinationSettings, Release
from dicom_node.store.columns import now
from dicom_node.store.tables import Delivery, DeliveryState, Priority, Study, Version

OPEN = (DeliveryState.PENDING, DeliveryState.RETRYING)
STOPPED = (DeliveryState.REFUSED, DeliveryState.HELD)
FINISHED = (DeliveryState.SENT, DeliveryState.SUPERSEDED)


def address(version: Version, destinations: Iterable[DestinationSettings]) -> None:
    """The newest version replaces any that has not gone yet, except a withdrawal."""
    study = version.study
    for delivery in study.deliveries:
        if delivery.state not in FINISHED and not delivery.version.withdrawn:
            delivery.state = DeliveryState.SUPERSEDED
    for name, state in _addressees(version, destinations).items():
        study.deliveries.append(Delivery(version=version, destination=name, state=state))


def schedule(study: Study) -> None:
    """Make each destination's oldest open delivery due, unless that version is in doubt."""
    in_doubt = bool(study.hold or study.analyse_at or study.settle_at)
    in_doubt |= study.priority == Priority.WORSE_SINCE_SIGNING
    taken: set[str] = set()
    for delivery in study.deliveries:
        version, due = delivery.version, False
        if delivery.state in OPEN and delivery.destination not in taken:
            taken.add(delivery.destination)
            due = version.uid is not None and (version.withdrawn or not in_doubt)
        delivery.due_at = (delivery.due_at or now()) if due else None
    states = {delivery.state for delivery in study.deliveries} - {DeliveryState.SUPERSEDED}
    study.delivery_state = next((state for state in DeliveryState if state in states), None)


def next_attempt(failures: int, longest_seconds: float, asked: float | None = None) -> datetime:
    """Doubling from a second, spread so that a backlog does not return all at once."""
    seconds = min(2.0 ** min(failures - 1, 20), longest_seconds) * random.uniform(0.8, 1)
    return now() + timedelta(seconds=max(seconds, min(asked or 0, 3600)))


def _addressees(
    version: Version, destinations: Iterable[DestinationSettings]
) -> dict[str, DeliveryState]:
    study = version.study
    if version.withdrawn:
        since = max((each.number for each in study.versions[:-1] if each.withdrawn), default=0)
        return {
            delivery.destination: DeliveryState.PENDING
            for delivery in study.deliveries
            if delivery.tried_at and delivery.version.number > since
        }
    callers = {image.caller for image in study.included}
    return {
        destination.name: DeliveryState.PENDING
        if version.signed or destination.release is Release.IMMEDIATELY
        else DeliveryState.AWAITING_REVIEW
        for destination in destinations
        if destination.takes_studies_from(callers) and not study.local
    }
