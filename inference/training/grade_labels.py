"""A grade as four answers: 1 or worse, 2 or worse, 3 or worse, 4. NaN is unknown."""

import math

from torch import Tensor
from torch.nn import functional

from inference.findings import Grade

SMOOTHING = 0.03  # graders disagree, and a grade may be the eye's rather than the photograph's


def grade_steps(dr_grade: int | None, dr_any: bool | None) -> list[float]:
    steps = list(Grade)[1:]
    if dr_grade is not None or dr_any is False:
        return [float((dr_grade or 0) >= step) for step in steps]
    return [1.0 if dr_any else math.nan] + [math.nan] * (len(steps) - 1)


def grade_loss(logits: Tensor, steps: Tensor, weights: Tensor) -> Tensor:
    target = steps.nan_to_num() * (1 - 2 * SMOOTHING) + SMOOTHING
    loss = functional.binary_cross_entropy_with_logits(logits.float(), target, reduction="none")
    return (loss * ~steps.isnan() * weights.view(-1, 1)).mean()
