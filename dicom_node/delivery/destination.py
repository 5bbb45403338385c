"""What every destination offers, and the three ways in which a delivery can fail."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dicom_node.delivery.settings import DestinationSettings, ObjectKind
from structured_reports.report import Report


class DeliveryError(Exception):
    """Its text says what to fix. It names no patient, so it is safe to log.

    The peer's own words may name one: they are in `detail`, for a logged-in person only.
    """

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.detail = detail[:500]


class TryLater(DeliveryError):
    """The destination is down, busy or not ready. Back off, and send again."""

    def __init__(self, cause: str, detail: str = "", retry_after: float | None = None) -> None:
        super().__init__(cause, detail)
        self.retry_after = retry_after  # seconds, if the peer asked for a pause


class Refused(DeliveryError):
    """The same report will be refused again until someone changes the peer or the settings."""


class Held(DeliveryError):
    """It is unclear whose report this is. A person must look."""


@dataclass(frozen=True, slots=True)
class Parcel:
    """One version of a report, with everything that a destination may want of it."""

    report: Report
    files: Mapping[ObjectKind, Sequence[Path]]  # the version's DICOM objects
    pdf: Callable[[], bytes]  # called only for a destination that takes it

    @property
    def patient_id(self) -> str:
        return str(self.report.header.get("PatientID") or "").strip()

    def require_patient_id(self) -> str:
        if not self.patient_id:
            raise Held("the photographs have no patient ID: send them again with one")
        return self.patient_id

    def files_of(self, kinds: Collection[ObjectKind]) -> list[Path]:
        return [path for kind in ObjectKind if kind in kinds for path in self.files.get(kind, ())]


class Destination(Protocol):
    """Safe to share between threads. It keeps connections, but no record of what it sent."""

    @property
    def settings(self) -> DestinationSettings: ...

    def send(self, parcel: Parcel) -> None:
        """Return once the peer has it all, or raise a `DeliveryError`. Safe to repeat."""

    def probe(self) -> str:
        """Say what answered, or raise a `DeliveryError` that says what to fix. Files nothing."""

    def close(self) -> None: ...
