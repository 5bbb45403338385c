"""What a report states, as one list that the SR, FHIR and HL7 each spell in their own way.

Every version of every report has the same observations, with or without values. A new version
therefore replaces all of the last one, and leaves nothing standing in an EHR.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from inference.findings import (
    REFERABLE_GRADE,
    Eye,
    EyeFindings,
    LesionKind,
    PhotoFindings,
    Result,
    StudyFindings,
    Urgency,
)
from structured_reports import codes, wording
from structured_reports.codes import Code
from structured_reports.report import Report


class Quantity(NamedTuple):
    number: float
    unit: Code


class Interpretation(StrEnum):
    """HL7 v2 table 0078, whose codes FHIR shares."""

    NORMAL = "N"
    ABNORMAL = "A"
    CRITICAL = "AA"


@dataclass(frozen=True, slots=True)
class Absent:
    reason: str  # a FHIR data-absent-reason
    text: str


Value = Code | Quantity | str | Absent


@dataclass(frozen=True, slots=True)
class Observation:
    concept: Code
    value: Value
    interpretation: Interpretation | None = None


class EyeObservations(NamedTuple):
    grade: Observation
    dme_risk: Observation
    details: list[Observation]

    @property
    def all(self) -> list[Observation]:
        return [self.grade, self.dme_risk, *self.details]


WITHDRAWN = Absent("error", "Withdrawn")


def of_study(report: Report) -> list[Observation]:
    """The result, then urgency and advice."""
    concepts = codes.RESULT, codes.URGENCY, codes.ADVICE
    if report.withdrawn:
        return [Observation(concept, WITHDRAWN) for concept in concepts]
    study = report.study
    urgency = codes.URGENCIES[study.urgency] if study.urgency else Absent("not-applicable", "None")
    return [
        Observation(codes.RESULT, codes.RESULTS[study.result], _interpretation(study)),
        Observation(codes.URGENCY, urgency),
        Observation(codes.ADVICE, wording.printable(study.advice) or Absent("unknown", "None")),
    ]


def of_eye(report: Report, eye: Eye) -> EyeObservations:
    found = None if report.withdrawn else report.study.eyes[eye]
    photos = [s.findings for s in report.sources if s.graded and s.findings.eye is eye]
    values = _values(found, photos) if found else {}
    if found:
        absent = Absent(
            "unknown", f"Not assessed: {found.reason}" if found.reason else "Not assessed"
        )
    else:
        absent = WITHDRAWN if report.withdrawn else Absent("not-performed", "Not photographed")
    abnormal = {
        codes.DR_GRADE: found and (found.dr_grade or 0) >= REFERABLE_GRADE,
        codes.DME_RISK: found and found.dme_risk,
        codes.REFERABLE: found and found.referable,
    }
    grade, dme_risk, *details = (
        Observation(
            codes.for_eye(concept, eye),
            values.get(concept, absent),
            Interpretation.ABNORMAL if abnormal.get(concept) else None,
        )
        for concept in (
            codes.DR_GRADE,
            codes.DME_RISK,
            codes.REFERABLE,
            codes.QUALITY,
            codes.MACULAR_INVOLVEMENT,
            *codes.COUNTS.values(),
            *codes.AREAS.values(),
        )
    )
    return EyeObservations(grade, dme_risk, details)


def area(pixels: int, mm_per_pixel: float | None) -> Quantity:
    if mm_per_pixel is None:
        return Quantity(pixels, codes.PIXELS)
    return Quantity(float(f"{pixels * mm_per_pixel**2:.4g}"), codes.SQUARE_MILLIMETRES)


def largest_areas(photos: Sequence[PhotoFindings]) -> dict[LesionKind, Quantity]:
    """Fields overlap, so an eye's area, like its count, is the largest in any one photograph."""
    scaled = all(photo.mm_per_pixel for photo in photos)
    each = [(photo.areas, photo.mm_per_pixel if scaled else None) for photo in photos]
    return {kind: max(area(areas[kind], scale) for areas, scale in each) for kind in LesionKind}


def _values(found: EyeFindings, photos: Sequence[PhotoFindings]) -> dict[Code, Value]:
    quality = codes.LIMITED if found.reason else codes.USABLE
    values: dict[Code, Value] = {
        codes.QUALITY: codes.UNUSABLE if found.dr_grade is None else quality
    }
    if found.referable is not None:
        values[codes.REFERABLE] = codes.YES_OR_NO[found.referable]
    if wording.grade_stands(found):
        if found.dr_grade is not None:
            values[codes.DR_GRADE] = codes.GRADES[found.dr_grade]
        if found.dme_risk is not None:
            values[codes.DME_RISK] = codes.DME_RISKS[found.dme_risk]
        if found.macular_involvement is not None:
            values[codes.MACULAR_INVOLVEMENT] = codes.YES_OR_NO[found.macular_involvement]
    if found.counts and found.dr_grade is not None:
        for kind, covered in largest_areas(photos).items():
            values[codes.COUNTS[kind]] = Quantity(found.counts[kind], codes.LESION_COUNT)
            values[codes.AREAS[kind]] = covered
    return values


def _interpretation(study: StudyFindings) -> Interpretation:
    """An incomplete screening needs action too, so it must not be filed away as normal."""
    if study.urgency is Urgency.URGENT:
        return Interpretation.CRITICAL
    return Interpretation.NORMAL if study.result is Result.NO_REFER else Interpretation.ABNORMAL
