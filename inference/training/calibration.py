"""Fit what turns logits into findings: mask thresholds, the grader, and its thresholds.

The grader is fitted on the held-out fold, where the networks are as wrong as they will be in use.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from inference.analyzer import Analyzer, Examination
from inference.findings import LesionKind, Status
from inference.lesions import LOGITS
from inference.manifest import Calibration
from inference.networks import GRADE_STEPS
from inference.training.grade_labels import grade_steps
from inference.training.labels import Labelled, read_mask
from inference.training.prepared import read_photograph

KINDS = len(LesionKind)
EVIDENCE = 2 * KINDS + 2 * GRADE_STEPS
# Extents and the overview's opinion shift with the camera, so they bear only on severe grades.
FOR_REFERRAL = np.repeat([1, 0, 1, 0], [KINDS, KINDS, GRADE_STEPS, GRADE_STEPS])
UNFITTED = Calibration(
    mask_logits=[0.0] * KINDS,
    grader=[[0.0] * (EVIDENCE + 1)] * (GRADE_STEPS - 1),
    threshold=0.7,
    severe=0.7,
    proliferative=0.45,
)
PENALTY = 4.0
FEWEST_OF_EACH = 5  # held-out photographs on each side of a step, to fit it


def calibrate(analyzer: Analyzer, rows: Sequence[tuple[Labelled, bool]]) -> Calibration:
    """Whatever the rows are too few to fit stays as the analyzer has it."""
    before = analyzer.calibration
    held_out = [row for row, held in rows if held and (row.dr_grade, row.dr_any) != (None, None)]
    pairs = [
        (found.evidence, grade_steps(row.dr_grade, row.dr_any))
        for row, found in _examined(analyzer, held_out)
        if found.findings.status is Status.GRADED
    ]
    evidence = np.array([each for each, _ in pairs]).reshape(-1, EVIDENCE)
    steps = np.array([each for _, each in pairs]).reshape(-1, GRADE_STEPS)
    grader = [
        fit_step(evidence * (FOR_REFERRAL if step == 1 else 1), steps[:, step]) or list(old)
        for step, old in enumerate(before.grader, 1)
    ]
    masked = [row for row, _ in rows if row.masks]
    mask_logits = _best_dice(analyzer, masked) if masked else before.mask_logits
    return replace(before, grader=grader, mask_logits=mask_logits)


def fit_step(evidence: NDArray[np.float64], answers: NDArray[np.float64]) -> list[float] | None:
    """Logistic regression with no negative weight: more disease never lowers a score."""
    known = ~np.isnan(answers)
    evidence, answers = evidence[known], answers[known]
    if min(answers.sum(), (1 - answers).sum()) < FEWEST_OF_EACH:
        return None
    spread = evidence.std(axis=0) + 1e-6
    design = np.column_stack([evidence, np.ones(len(answers))])
    ridge = np.append(PENALTY * spread**2, 0)

    def cost(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = design @ weights
        loss = (np.logaddexp(0, logits) - answers * logits).sum() + ridge @ weights**2 / 2
        return loss, design.T @ (expit(logits) - answers) + ridge * weights

    bounds = [(0, None)] * evidence.shape[1] + [(None, None)]
    fitted = minimize(cost, np.zeros(len(ridge)), jac=True, bounds=bounds)
    return [round(float(weight), 4) for weight in fitted.x]


def _best_dice(analyzer: Analyzer, rows: Sequence[Labelled]) -> list[float]:
    """For each kind, the logit whose masks best match the makers', over all their pixels."""
    counts = np.zeros((len(LesionKind), 2, len(LOGITS)))
    for row, found in _examined(analyzer, rows):
        for index, kind in enumerate(LesionKind):
            if found.maps and found.placement and row.masks and kind in row.masks:
                truth = found.placement.canvas_from(read_mask(row.masks[kind]) * np.uint8(255))
                levels = found.maps.plane(index).ravel()
                counts[index, 0] += np.bincount(levels, minlength=len(LOGITS))
                counts[index, 1] += np.bincount(levels, truth.ravel() / 255, len(LOGITS))
    marked, hit = counts[..., ::-1].cumsum(axis=2)[..., ::-1].transpose(1, 0, 2)
    dice = 2 * hit / (marked + hit[:, :1] + 1)
    return [round(float(logit), 2) for logit in LOGITS[dice.argmax(axis=1)].clip(-2, 2)]


def _examined(
    analyzer: Analyzer, rows: Sequence[Labelled]
) -> Iterator[tuple[Labelled, Examination]]:
    for start in range(0, len(rows), 16):
        batch = rows[start : start + 16]
        found = analyzer.examine([read_photograph(row.path) for row in batch])
        yield from zip(batch, found, strict=True)
