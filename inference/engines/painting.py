"""Detections become masks on the canvas, and masks become lesions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from inference.field import Field, Placement
from inference.findings import Lesion, LesionKind
from inference.lesions import LOGITS, Maps, find_lesions

Planes = NDArray[np.float32]
Boxes = NDArray[np.float32]  # rows of left, top, right, bottom on the canvas

# Halfway from an empty pixel's logit to a detection's, so that resampling keeps its outline.
OUTLINE_LOGIT = float(LOGITS[0]) / 2


def paint(
    field: Field, boxes: Boxes, confidences: Planes, shapes: Sequence[Planes] | None = None
) -> Planes:
    """One plane. A box is filled by its ellipse, or where its shape, stretched, is over a half."""
    width, height = field.placement.size
    plane = np.zeros((height, width), np.float32)
    for number, (left, top, right, bottom) in enumerate(boxes.tolist()):
        rows, down = _span(top, bottom, height)
        columns, across = _span(left, right, width)
        if shapes is None:
            filled = (down[:, None] - 0.5) ** 2 + (across - 0.5) ** 2 <= 0.25
        else:
            side = len(shapes[number])
            cells = ((each * side).astype(int).clip(0, side - 1) for each in (down, across))
            filled = shapes[number][np.ix_(*cells)] > 0.5
        plane[rows, columns] = np.maximum(plane[rows, columns], filled * confidences[number])
    return plane


def circle_boxes(circles: Planes) -> Boxes:
    """From rows of a centre pixel's column and row, and a radius."""
    centres, radii = circles[:, :2] + 0.5, circles[:, 2:]
    return np.hstack([centres - radii, centres + radii]).astype(np.float32)


def lesions_from(
    planes: Planes, placement: Placement, kinds: Sequence[LesionKind], thresholds: Sequence[float]
) -> tuple[Lesion, ...]:
    """Detections of one kind that touch are one lesion."""
    kept = planes * (planes >= np.array(thresholds, np.float32)[:, None, None])
    maps = Maps.from_probabilities(kept)
    return find_lesions(maps, placement, kinds, [OUTLINE_LOGIT] * len(kinds))


def _span(low: float, high: float, length: int) -> tuple[slice, NDArray[np.float64]]:
    """The pixels between two edges, and how far from one edge to the other each lies."""
    start, stop = (min(max(round(edge), 0), length) for edge in (low, high))
    return slice(start, stop), (np.arange(start, stop) + 0.5 - low) / max(high - low, 1)
