"""From logit maps on the canvas to separate lesions in source pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.field import CELL, Placement
from inference.findings import Lesion, LesionKind, Region

LEVELS_PER_LOGIT = 12  # maps are bytes: 128 + 12 x logit
DISC = len(LesionKind)  # the optic disc's map follows the lesions'
SMALLEST_LESION = 3  # canvas pixels


@dataclass(frozen=True, slots=True)
class Maps:
    """Logits as bytes. Only cells whose peak is high are ever unfolded, so empty retina is free."""

    folded: NDArray[np.uint8]  # rows/2 x columns/2 x (map, 2, 2)
    peaks: NDArray[np.uint8]  # map x cell rows x cell columns

    @classmethod
    def from_folded(cls, folded: NDArray[np.uint8]) -> Self:
        # One axis at a time, in the order that reads memory fastest.
        half, count = CELL // 2, folded.shape[2] // 4
        rows = folded.reshape(len(folded) // half, half, -1).max(axis=1)
        pixels = np.asarray(cv2.dilate(rows, np.ones((1, 4), np.uint8), anchor=(0, 0)))[:, ::4]
        columns = pixels.reshape(len(rows), -1, half, count).transpose(2, 3, 0, 1)
        return cls(folded, np.ascontiguousarray(columns).max(axis=0))

    @classmethod
    def from_probabilities(cls, planes: NDArray[np.float32]) -> Self:
        """From map x canvas rows x canvas columns."""
        planes = planes.clip(1e-5, 1 - 1e-5)
        levels = to_level(np.log(planes / (1 - planes)))
        count, rows, columns = levels.shape
        folded = levels.reshape(count, rows // 2, 2, columns // 2, 2).transpose(1, 3, 0, 2, 4)
        return cls.from_folded(folded.copy().reshape(rows // 2, columns // 2, -1))

    def copy(self) -> "Maps":
        """A runtime reuses its buffers for the next photograph."""
        return Maps(self.folded.copy(), self.peaks)

    def unfold(self, index: int, rows: slice, columns: slice) -> NDArray[np.uint8]:
        """One map over a window of cells."""
        half = CELL // 2
        pairs = self.folded.view(
            np.uint16
        )[  # neighbours in a row, which stay together
            rows.start * half : rows.stop * half,
            columns.start * half : columns.stop * half,
            2 * index : 2 * index + 2,
        ]
        return pairs.swapaxes(1, 2).copy().view(np.uint8).reshape(2 * len(pairs), -1)

    def plane(self, index: int) -> NDArray[np.uint8]:
        """One whole map on the canvas."""
        rows, columns = self.peaks.shape[1:]
        return self.unfold(index, slice(0, rows), slice(0, columns))

    def probability(self, index: int, placement: Placement) -> NDArray[np.float32]:
        """One whole map at the source's size."""
        x, y, levels = placement.source_patch(self.plane(index), (0, 0))
        whole = np.zeros(placement.source_size[::-1], np.float32)
        whole[y : y + levels.shape[0], x : x + levels.shape[1]] = PROBABILITIES[levels]
        return whole


def to_level(logits: NDArray[np.floating] | float) -> NDArray[np.uint8]:
    return np.asarray(np.clip(logits * LEVELS_PER_LOGIT + 128.5, 0, 255), np.uint8)


LOGITS = (np.arange(256, dtype=np.float32) - 128) / LEVELS_PER_LOGIT
PROBABILITIES = 1 / (1 + np.exp(-LOGITS))


def find_lesions(
    maps: Maps, placement: Placement, kinds: Sequence[LesionKind], mask_logits: Sequence[float]
) -> tuple[Lesion, ...]:
    """`kinds` names the maps in order. A lesion's confidence is its peak probability."""
    return tuple(
        Lesion(kind, region, confidence)
        for index, (kind, logit) in enumerate(zip(kinds, mask_logits, strict=True))
        for region, confidence in find_regions(maps, placement, index, logit)
    )


def find_regions(
    maps: Maps, placement: Placement, index: int, logit: float
) -> Iterator[tuple[Region, float]]:
    """Patches are separated at source resolution, so that a mask and its count always agree."""
    level = int(to_level(logit))
    hot = (maps.peaks[index] > level).view(np.uint8)
    if not hot.any():
        return
    smallest = SMALLEST_LESION * placement.scale**2
    _, groups, boxes, _ = cv2.connectedComponentsWithStats(hot)
    for group, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], 1):
        rows = slice(max(top - 1, 0), top + height + 1)
        columns = slice(max(left - 1, 0), left + width + 1)
        patch = maps.unfold(index, rows, columns)
        near = groups[rows, columns]
        if (others := (near != group) & (near != 0)).any():
            patch = patch * ~others.repeat(CELL, axis=0).repeat(CELL, axis=1)
        x, y, levels = placement.source_patch(patch, (columns.start * CELL, rows.start * CELL))
        for dx, dy, mask, peak in _patches(levels, level, smallest):
            yield Region.from_mask(x + dx, y + dy, mask), float(PROBABILITIES[peak])


def _patches(
    levels: NDArray[np.uint8], level: int, smallest: float
) -> Iterator[tuple[int, int, NDArray[np.bool_], int]]:
    """Each patch's x, y, mask and peak. Flooding from outlines touches only the patches' boxes."""
    above = cv2.threshold(levels, level, 2, cv2.THRESH_BINARY)[1]
    outlines, family = cv2.findContours(above, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for number, outline in enumerate(outlines):
        if family[0, number, 3] >= 0:  # it has a parent, so it is the edge of a hole
            continue
        x, y, width, height = cv2.boundingRect(outline)
        window = slice(y, y + height), slice(x, x + width)
        column, row = outline[0, 0].tolist()
        box = above[window].copy()
        if cv2.floodFill(box, None, (column - x, row - y), (1,), flags=8)[0] >= smallest:
            mask = box == 1
            yield x, y, mask, int(cv2.minMaxLoc(levels[window], mask.view(np.uint8))[1])
