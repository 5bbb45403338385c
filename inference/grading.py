"""A photograph's grade and its lesions, settled together."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inference.findings import (
    REFERABLE_GRADE,
    DmeRisk,
    Flag,
    Grade,
    Lesion,
    LesionKind,
    PhotoFindings,
    Point,
    Region,
    Status,
)
from inference.lesions import DISC, PROBABILITIES, Maps
from inference.manifest import Calibration

CLEAR_LESION = 1.5  # logit of its peak
SEVERE_LEAD = 1.3  # logits by which referral leads a severe grade
MILD_MARGIN = 0.6  # logits below the referral threshold at which microaneurysms still count
DME_DISTANCE = 1.0  # disc diameters from the fovea
MACULAR_DISTANCE = 2.0
MACULAR_KINDS = (LesionKind.HAEMORRHAGE, LesionKind.HARD_EXUDATE)


def gather_evidence(
    candidates: Sequence[Lesion], maps: Maps, *grade_logits: NDArray[np.float32]
) -> NDArray[np.float64]:
    """For each kind its clear lesions, then each kind's extent, then both networks' grade logits.

    A lesion counts by degrees as it nears `CLEAR_LESION`, so that none can flip a referral alone.
    """
    clear = dict.fromkeys(LesionKind, 0.0)
    for lesion in candidates:
        clear[lesion.kind] += _probability(4 * (_logit(lesion.confidence) - CLEAR_LESION))
    levels = np.stack([np.bincount(cells.ravel(), minlength=256) for cells in maps.peaks[:DISC]])
    extent = levels @ PROBABILITIES**2
    return np.concatenate([np.log1p([*clear.values(), *extent]), *grade_logits])


def grade_logits(evidence: NDArray[np.float64], calibration: Calibration) -> NDArray[np.float64]:
    """For grade 2 or worse, 3 or worse, and 4.

    Proliferative disease may show few lesions, so an eye that looks severe as a whole is referred.
    """
    logits = np.asarray(calibration.grader @ np.append(evidence, 1), np.float64)
    logits[0] = max(logits[0], logits[1] + SEVERE_LEAD)
    return logits


def settle(
    photo: PhotoFindings,
    candidates: Sequence[Lesion],
    evidence: NDArray[np.float64],
    calibration: Calibration,
    threshold: float,
) -> PhotoFindings:
    """The lesions reported set the grade's floor; the photograph's score can only raise it."""
    logits = grade_logits(evidence, calibration)
    score, severe, proliferative = map(_probability, logits)
    # A faint mark counts in an eye that is plainly diseased, and not in one that looks healthy.
    context = float(logits[0]) - _logit(calibration.threshold)
    weighed = (_in_context(lesion, context) for lesion in candidates)
    lesions = tuple(lesion for lesion in weighed if lesion.confidence >= 0.5)
    whole = Grade.NONE
    if score >= threshold:
        whole = Grade.SEVERE if severe >= calibration.severe else REFERABLE_GRADE
        whole = Grade.PROLIFERATIVE if proliferative >= calibration.proliferative else whole
    photo = replace(photo, referable_score=score)
    if photo.status is Status.UNGRADABLE:
        plain = _floor(lesions) >= REFERABLE_GRADE and whole >= REFERABLE_GRADE
        return replace(photo, referable=plain or None)
    return _with_lesions(photo, lesions, whole)


def without_lesions(photo: PhotoFindings, indexes: Collection[int]) -> PhotoFindings:
    """A reader's rejections. The grade stays: changing that is the reader's own, explicit act."""
    if not indexes or photo.dr_grade is None:
        return photo
    kept = tuple(lesion for n, lesion in enumerate(photo.lesions) if n not in indexes)
    return _with_lesions(photo, kept, photo.dr_grade)


def _in_context(lesion: Lesion, context: float) -> Lesion:
    if lesion.kind is LesionKind.MICROANEURYSM:
        shift = 12 * min(context + MILD_MARGIN, 0)
    else:
        shift = 0 if context >= 0 else 6 * context - 4
    return replace(lesion, confidence=_probability(_logit(lesion.confidence) + shift))


def _with_lesions(photo: PhotoFindings, lesions: tuple[Lesion, ...], whole: Grade) -> PhotoFindings:
    grade = max(_floor(lesions), whole)
    flags: list[Flag] = [flag for flag in photo.flags if flag is not Flag.GRADE_WITHOUT_LESIONS]
    if grade and not lesions:
        flags.append(Flag.GRADE_WITHOUT_LESIONS)
    risk = involved = None
    if photo.fovea and photo.disc_diameter:
        fovea, unit = photo.fovea, photo.disc_diameter
        exudates = [each.region for each in lesions if each.kind is LesionKind.HARD_EXUDATE]
        risk = DmeRisk.AWAY_FROM_FOVEA if exudates else DmeRisk.NO_EXUDATE
        if any(_within(region, fovea, DME_DISTANCE * unit) for region in exudates):
            risk = DmeRisk.NEAR_FOVEA
        involved = any(
            each.kind in MACULAR_KINDS and _within(each.region, fovea, MACULAR_DISTANCE * unit)
            for each in lesions
        )
    return replace(
        photo,
        lesions=lesions,
        dr_grade=grade,
        referable=grade >= REFERABLE_GRADE,
        dme_risk=risk,
        macular_involvement=involved,
        flags=tuple(flags),
    )


def _floor(lesions: Sequence[Lesion]) -> Grade:
    if any(lesion.kind is not LesionKind.MICROANEURYSM for lesion in lesions):
        return Grade.MODERATE
    return Grade.MILD if lesions else Grade.NONE


def _within(region: Region, point: Point, distance: float) -> bool:
    if math.dist(region.centre, point) - math.hypot(region.width, region.height) / 2 > distance:
        return False
    rows, columns = np.nonzero(region.mask())
    across, down = columns + region.x + 0.5 - point[0], rows + region.y + 0.5 - point[1]
    return bool(np.hypot(across, down).min() <= distance)


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def _probability(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
