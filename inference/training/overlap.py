"""One photograph's lesions and probabilities against its labelled mask."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.findings import Lesion, Region
from inference.training.metrics import average_precision

Counts = NDArray[np.int64]

BOX_IOU = 0.5
COARSE_THRESHOLDS = 1024


@dataclass(frozen=True, slots=True)
class Overlap:
    """One class in one photograph."""

    true_pixels: int
    found_pixels: int
    shared_pixels: int
    true_lesions: int
    matched: int  # found lesions that share a pixel with a true one, each true one used once
    confidences: tuple[float, ...]  # of every found lesion
    box_matches: tuple[bool, ...]  # for each of them, whether its box pairs with a true one's

    @property
    def found_lesions(self) -> int:
        return len(self.confidences)


def overlap(truth: NDArray[np.bool_], lesions: Iterable[Lesion]) -> Overlap:
    """The most confident lesion chooses its partner first."""
    found = sorted(lesions, key=lambda lesion: -lesion.confidence)
    count, numbered, stats, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
    boxes = stats[1:, :4].astype(float)
    shared = np.zeros((len(found), count - 1), np.int32)
    ious = np.zeros(shared.shape, np.float32)
    for row, lesion in enumerate(found):
        region = lesion.region
        shared[row] = np.bincount(numbered[region.window][region.mask()], minlength=count)[1:]
        ious[row] = _box_ious(region, boxes)
    return Overlap(
        true_pixels=int(stats[1:, cv2.CC_STAT_AREA].sum()),
        found_pixels=sum(lesion.region.area for lesion in found),
        shared_pixels=int(shared.sum()),
        true_lesions=count - 1,
        matched=sum(_pair(shared, 1)),
        confidences=tuple(lesion.confidence for lesion in found),
        box_matches=tuple(_pair(ious, BOX_IOU)),
    )


def dice(truth: NDArray[np.bool_], found: Region | None) -> float | None:
    """None when there is nothing in either."""
    pixels = int(np.count_nonzero(truth)) + (found.area if found else 0)
    shared = int(np.count_nonzero(truth[found.window] & found.mask())) if found else 0
    return 2 * shared / pixels if pixels else None


class PixelRanking:
    """Exact average precision over the pooled pixels of many photographs, without keeping them.

    Recall moves only at the probability of some true pixel. Given those beforehand, it is enough
    to count how many pixels of each photograph reach each of them.
    """

    def __init__(self, true_pixels_probabilities: Sequence[NDArray[np.float32]]) -> None:
        pooled = np.sort(np.concatenate([np.zeros(1, np.float32), *true_pixels_probabilities]))
        self._thresholds = pooled[np.diff(pooled, prepend=-1) > 0]
        quantiles = pooled[np.linspace(0, len(pooled) - 1, COARSE_THRESHOLDS).astype(int)]
        self._coarse = np.searchsorted(self._thresholds, quantiles)[::-1]
        self._pooled = np.zeros((2, len(self._thresholds)), np.int64)

    def add(self, truth: NDArray[np.bool_], probability: NDArray[np.float32]) -> Counts:
        """Gives this photograph's true and false pixels at a few thresholds, for resampling."""
        counts = np.stack([self._reaching(probability[truth]), self._reaching(probability)])
        counts[1] -= counts[0]
        self._pooled += counts
        return counts[:, self._coarse]

    @property
    def average_precision(self) -> float | None:
        hits, alarms = self._pooled[:, ::-1]
        return float(average_precision(hits, alarms, hits[-1])) if hits[-1] else None

    def _reaching(self, probabilities: NDArray[np.float32]) -> Counts:
        ranked = np.sort(probabilities, axis=None)
        return ranked.size - np.searchsorted(ranked, self._thresholds)


def _box_ious(region: Region, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    corner, size = np.array([region.x, region.y]), np.array([region.width, region.height])
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    sides = np.minimum(corner + size, corners + sizes) - np.maximum(corner, corners)
    shared = sides.clip(0).prod(axis=1)
    return np.asarray(shared / (size.prod() + sizes.prod(axis=1) - shared))


def _pair(fits: NDArray[np.int32] | NDArray[np.float32], least: float) -> list[bool]:
    """For each row in turn, whether a column still free fits it well enough."""
    free = np.ones(fits.shape[1], bool)
    paired = []
    for row in fits:
        options = row * free
        paired.append(bool(options.max(initial=0) >= least))
        if paired[-1]:
            free[options.argmax()] = False
    return paired
