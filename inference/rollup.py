"""From photographs to eyes to the study's result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from inference.findings import (
    REFERABLE_GRADE,
    DmeRisk,
    Eye,
    EyeFindings,
    EyeReading,
    Flag,
    Grade,
    LesionKind,
    PhotoFindings,
    Result,
    Status,
    StudyFindings,
    Urgency,
)

Severity = TypeVar("Severity", bound=int)
FLAGS_THAT_BLOCK_CLEARING = (Flag.EYE_CONFLICT, Flag.MACULA_NOT_IN_VIEW)


@dataclass(frozen=True, slots=True)
class Advice:
    """The site's table of urgency and advice."""

    urgent_from_grade: Grade = Grade.SEVERE
    urgent_from_dme_risk: DmeRisk = DmeRisk.NEAR_FOVEA
    urgent: str = "Refer to an ophthalmologist urgently."
    routine: str = "Refer to an ophthalmologist."
    incomplete: str = (
        "Retake the photographs. If that is not possible, refer for an eye examination."
    )
    no_refer: str = "Screen again in 12 months."
    not_analysed: str = "Send colour fundus photographs of both eyes."


def roll_up(
    photos: Sequence[PhotoFindings],
    advice: Advice,
    readings: Mapping[Eye, EyeReading] | None = None,
    other_finding: str | None = None,
) -> StudyFindings:
    """A clinician's `readings` replace the model's, and their `other_finding` refers the study."""
    eyes = {eye: _eye(photos, eye, (readings or {}).get(eye)) for eye in Eye}
    if photos and all(photo.status is Status.SKIPPED for photo in photos):
        reason = _joined(photo.reason for photo in photos)
        return StudyFindings(Result.NOT_ANALYSED, None, advice.not_analysed, reason, eyes)

    gaps = _gaps(photos, eyes)
    referable: list[EyeFindings | PhotoFindings] = [
        *(eye for eye in eyes.values() if eye and eye.referable),
        *(photo for photo in photos if photo.referable and photo.eye is None),
    ]
    if referable or other_finding:
        causes = [other_finding and f"referred for another finding: {other_finding}"]
        if any(isinstance(each, PhotoFindings) for each in referable):
            causes.append("referable disease in a photograph whose eye is unknown")
        reason = _joined([*causes, *gaps])
        if any(_is_urgent(each, advice) for each in referable):
            return StudyFindings(Result.REFER, Urgency.URGENT, advice.urgent, reason, eyes)
        return StudyFindings(Result.REFER, Urgency.ROUTINE, advice.routine, reason, eyes)
    if gaps:
        return StudyFindings(Result.INCOMPLETE, None, advice.incomplete, _joined(gaps), eyes)
    return StudyFindings(Result.NO_REFER, None, advice.no_refer, None, eyes)


def _eye(
    photos: Sequence[PhotoFindings], eye: Eye, reading: EyeReading | None
) -> EyeFindings | None:
    own = [photo for photo in photos if photo.eye is eye and photo.status is not Status.SKIPPED]
    if not own:
        return None
    graded = [photo for photo in own if photo.status is Status.GRADED]
    obstacles = [_obstacle_to_clearing(photo) for photo in own]
    reason = _joined(obstacles) if all(obstacles) else None
    counts = [photo.counts for photo in graded]
    found = EyeFindings(
        dr_grade=_worst(photo.dr_grade for photo in graded),
        dme_risk=_worst(photo.dme_risk for photo in graded),
        referable=_referable(any(photo.referable for photo in own), reason),
        macular_involvement=_worst(photo.macular_involvement for photo in graded),
        counts={kind: max(each[kind] for each in counts) for kind in LesionKind}
        if counts
        else None,
        reason=reason,
    )
    seen = any(photo.status is not Status.FAILED for photo in own)
    return _as_read(found, reading) if reading and seen else found


def _as_read(found: EyeFindings, reading: EyeReading) -> EyeFindings:
    reason = None
    if reading.dr_grade is None:
        reason = "ungradable on review"
    elif reading.dme_risk is None:
        reason = "macula not assessed on review"
    diseased = (reading.dr_grade or Grade.NONE) >= REFERABLE_GRADE or bool(reading.dme_risk)
    return replace(
        found,
        dr_grade=reading.dr_grade,
        dme_risk=reading.dme_risk,
        referable=_referable(diseased, reason),
        reason=reason,
    )


def _referable(diseased: bool, obstacle: str | None) -> bool | None:
    """Poor quality blocks clearing an eye, never referring it."""
    return None if obstacle and not diseased else diseased


def _obstacle_to_clearing(photo: PhotoFindings) -> str | None:
    if photo.status is not Status.GRADED:
        return photo.reason or photo.status.value
    if photo.fovea is None:
        return Flag.MACULA_NOT_IN_VIEW.text
    return _joined(flag.text for flag in photo.flags if flag in FLAGS_THAT_BLOCK_CLEARING)


def _gaps(photos: Sequence[PhotoFindings], eyes: Mapping[Eye, EyeFindings | None]) -> list[str]:
    """Everything that stands between this study and `no_refer`, disease aside."""
    gaps = []
    for eye, found in eyes.items():
        if found is None:
            gaps.append(f"no photograph of the {eye.label}")
        elif found.reason:
            gaps.append(f"{eye.label}: {found.reason}")
    if gaps:
        unplaced = (
            p for p in photos if p.eye is None and p.status in (Status.GRADED, Status.UNGRADABLE)
        )
        gaps += [
            f"eye unknown: {_obstacle_to_clearing(p) or 'not in the header'}" for p in unplaced
        ]
    failures = (photo.reason or "" for photo in photos if photo.status is Status.FAILED)
    return gaps + [
        f"a photograph could not be read: {reason}"
        for reason in failures
        if not any(reason in gap for gap in gaps)
    ]


def _is_urgent(found: EyeFindings | PhotoFindings, advice: Advice) -> bool:
    return (found.dr_grade or Grade.NONE) >= advice.urgent_from_grade or (
        found.dme_risk or DmeRisk.NO_EXUDATE
    ) >= advice.urgent_from_dme_risk


def _worst(values: Iterable[Severity | None]) -> Severity | None:
    return max((value for value in values if value is not None), default=None)


def _joined(reasons: Iterable[str | None]) -> str | None:
    return "; ".join(dict.fromkeys(filter(None, reasons))) or None
