"""A patient as the pages show them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

from dicom_node.store.tables import NamesPatient
from structured_reports import wording


@dataclass(frozen=True)
class Patient:
    name: str
    id: str
    issuer: str
    birth_date: date | None
    sex: str

    @classmethod
    def of(cls, row: NamesPatient) -> Self:
        name = wording.person_name(row.patient_name)
        return cls(name, row.patient_id, row.issuer, day(row.birth_date), row.sex)


def day(dicom_date: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(dicom_date)
    return None
