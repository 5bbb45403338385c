"""Statistics with 95% intervals.

Each statistic takes weights, a row for each resample and a column for each photograph, and gives
one value a row: NaN where the resample holds nothing to measure.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Statistic = Callable[[Floats], Floats]
Curve = list[tuple[float, float]]

RESAMPLES = 2000
RESAMPLES_AT_ONCE = 50
NORMAL_95 = 1.959964


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float | None
    low: float | None
    high: float | None
    n: int  # the photographs, or patients, that it rests on
    count: int | None = None  # of a share: how many of the n


class Bootstrap:
    """Resamples whole patients, because a patient's photographs are not independent."""

    def __init__(self, patients: Sequence[Hashable | None]) -> None:
        """A photograph of an unknown patient stands for a patient of its own."""
        numbers: dict[Hashable, int] = {}
        keys = (object() if patient is None else patient for patient in patients)
        self._patient = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        size, random = len(numbers), np.random.default_rng(0)
        self._draws = np.empty((RESAMPLES, size), np.uint8)
        for draw in self._draws:
            draw[:] = np.bincount(random.integers(size, size=size), minlength=size)

    def estimate(self, statistic: Statistic, among: ArrayLike) -> Estimate:
        """The percentile interval; none if the resamples cannot differ, as with one patient."""
        chosen = np.asarray(among, bool)
        n = int(chosen.sum())
        with np.errstate(divide="ignore", invalid="ignore"):
            value = float(statistic(chosen[None].astype(float))[0])
            if not math.isfinite(value):
                return Estimate(None, None, None, n)
            values = np.concatenate(
                [
                    statistic((draws[:, self._patient] * chosen).astype(float))
                    for draws in np.split(self._draws, RESAMPLES // RESAMPLES_AT_ONCE)
                ]
            )
        low, high = np.percentile(values[np.isfinite(values)], [2.5, 97.5]).tolist()
        if math.isclose(low, high, abs_tol=1e-12):
            return Estimate(value, None, None, n)
        return Estimate(value, min(low, value), max(high, value), n)

    def mean(self, values: Sequence[float | None]) -> Estimate:
        """Over the values that are known."""
        numbers = np.array([value or 0.0 for value in values])
        known = [value is not None for value in values]
        return self.estimate(ratio(numbers, np.ones(len(numbers))), known)

    def share(self, answers: Sequence[bool | None]) -> Estimate:
        """Never narrower than Wilson's interval: resampling 12 out of 12 would claim certainty."""
        resampled = self.mean(answers)
        if resampled.value is None:
            return resampled
        if resampled.low is None or resampled.high is None:
            asked = self._patient[[answer is not None for answer in answers]]
            low, high = wilson(resampled.value, len(np.unique(asked)))
        else:
            low, high = wilson(resampled.value, resampled.n)
            low, high = min(low, resampled.low), max(high, resampled.high)
        return Estimate(resampled.value, low, high, resampled.n, sum(map(bool, answers)))


def share(answers: Sequence[bool]) -> Estimate:
    """Of independent cases, with Wilson's interval."""
    if not answers:
        return Estimate(None, None, None, 0)
    count, n = sum(answers), len(answers)
    return Estimate(count / n, *wilson(count / n, n), n, count)


def wilson(share: float, n: int) -> tuple[float, float]:
    pull = NORMAL_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach))


def ratio(above: ArrayLike, below: ArrayLike) -> Statistic:
    """One sum over the photographs divided by another."""
    top, bottom = np.asarray(above, float), np.asarray(below, float)
    return lambda weights: (weights @ top) / (weights @ bottom)


def mean_of(statistics: Sequence[Statistic]) -> Statistic:
    return lambda weights: np.mean([statistic(weights) for statistic in statistics], axis=0)


def auc(truth: ArrayLike, scores: ArrayLike) -> Statistic:
    """The area under the ROC curve."""
    count = _counter(truth, scores)

    def statistic(weights: Floats) -> Floats:
        hits, alarms = count(weights)
        area = np.diff(alarms, prepend=0) * (hits - np.diff(hits, prepend=0) / 2)
        return np.asarray(area.sum(axis=1) / (hits[:, -1] * alarms[:, -1]))

    return statistic


def detection_average_precision(
    correct: ArrayLike, confidences: ArrayLike, photograph: ArrayLike, lesions: ArrayLike
) -> Statistic:
    """Each detection has the first three; `lesions` counts the true ones in each photograph."""
    count, owners = _counter(correct, confidences), np.asarray(photograph, int)
    totals = np.asarray(lesions, float)
    return lambda weights: average_precision(*count(weights[:, owners]), weights @ totals)


def average_precision(hits: NDArray[Any], alarms: NDArray[Any], positives: ArrayLike) -> Floats:
    """From the true and false positives at or above each threshold, highest first."""
    precision = hits / np.maximum(hits + alarms, 1)
    return np.asarray((np.diff(hits, prepend=0) * precision).sum(axis=-1) / positives)


def quadratic_kappa(truth: ArrayLike, given: ArrayLike) -> Statistic:
    one, other = np.asarray(truth, float), np.asarray(given, float)

    def statistic(weights: Floats) -> Floats:
        by_chance = weights @ (one**2 + other**2)
        by_chance -= 2 * (weights @ one) * (weights @ other) / weights.sum(axis=1)
        return np.asarray(1 - weights @ (one - other) ** 2 / by_chance)

    return statistic


def roc_and_precision_recall(truth: Sequence[bool], scores: Sequence[float]) -> tuple[Curve, Curve]:
    """Both are empty unless there are cases of both classes."""
    if len(set(truth)) < 2:
        return [], []
    hits, alarms = (each[0] for each in _counter(truth, scores)(np.ones((1, len(truth)))))
    roc = zip((alarms / alarms[-1]).tolist(), (hits / hits[-1]).tolist(), strict=True)
    return [(0.0, 0.0), *roc], precision_recall(hits, alarms)


def precision_recall(hits: NDArray[Any], alarms: NDArray[Any]) -> Curve:
    precision = hits / np.maximum(hits + alarms, 1)
    points = zip((hits / hits[-1]).tolist(), precision.tolist(), strict=True)
    return [(0.0, float(precision[0])), *points]


def threshold_for(sensitivity: float, scores: Sequence[float | None]) -> float | None:
    """The highest threshold, to four figures, that this share of diseased cases' scores reach.

    A case with no score is missed at every threshold, so there may be none.
    """
    needed = math.ceil(round(sensitivity * len(scores), 9))
    ranked = sorted((score for score in scores if score), reverse=True)
    if not 0 < needed <= len(ranked):
        return None
    score = ranked[needed - 1]
    places = 3 - math.floor(math.log10(score))
    threshold = round(score, places)
    # Stay under the score, so that the case still reaches it after rounding to float32.
    return threshold if threshold < score else round(threshold - 10**-places, places)


def _counter(truth: ArrayLike, scores: ArrayLike) -> Callable[[Floats], tuple[Floats, Floats]]:
    """Weights -> the true and false positives at or above each distinct score, highest first."""
    values = np.asarray(scores, float)
    order = np.argsort(-values)
    positive = np.asarray(truth, bool)[order]
    last_of_ties = np.flatnonzero(np.diff(values[order], append=-np.inf))

    def count(weights: Floats) -> tuple[Floats, Floats]:
        ranked = weights[:, order]
        hits = np.cumsum(ranked * positive, axis=1)[:, last_of_ties]
        return hits, np.cumsum(ranked, axis=1)[:, last_of_ties] - hits

    return count
