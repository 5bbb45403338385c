"""The preprocessing, masking, and size and shape filter that `hough` and `yolov9` share."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.anatomy import USUAL_DISC
from inference.engines.painting import Boxes
from inference.field import CELL, FIELD_DIAMETER, Field

Grey = NDArray[np.uint8]

# Lengths are in canvas pixels.
BACKGROUND_SPAN = 25
DOT_WIDTHS = (2, 20)
MOST_ELONGATED = 2.0
LEVELS_PER_SPREAD = 6  # of `difference`, about 128
DARKER_BY = 22  # levels of `enhanced`, against the neighbourhood
EXUDATE_LEVEL = 128 + 7 * LEVELS_PER_SPREAD


@dataclass(frozen=True, slots=True)
class Preprocessed:
    difference: Grey  # grey less its median filter
    enhanced: Grey  # after CLAHE
    candidates: Grey  # 255 where dark, and no vessel, disc, exudate or rim


def retina(field: Field) -> NDArray[np.bool_]:
    """The canvas's pixels that are clear of the rim."""
    cells = cv2.erode(field.inside, np.ones((3, 3), np.uint8), borderValue=(0,))
    return (cells > 0).repeat(CELL, axis=0).repeat(CELL, axis=1)


def preprocess(field: Field) -> Preprocessed:
    inside = retina(field)
    grey = field.canvas[..., :2].mean(axis=2, dtype=np.float32)
    background = cv2.medianBlur(grey.round().astype(np.uint8), BACKGROUND_SPAN)
    detail = (cv2.GaussianBlur(grey, (0, 0), 0.8) - background) * inside
    spread = np.abs(detail).sum() / max(inside.sum(), 1) + 0.05
    difference = (128.5 + detail * (LEVELS_PER_SPREAD / spread)).clip(0, 255).astype(np.uint8)
    enhanced = cast(Grey, cv2.createCLAHE(1.0, (8, 8)).apply(difference))
    dark = cv2.adaptiveThreshold(
        enhanced, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 51, DARKER_BY
    )
    exudates = cv2.dilate((difference > EXUDATE_LEVEL).view(np.uint8), np.ones((9, 9), np.uint8))
    masked = _vessels(cast(Grey, dark)) | _disc(background, field) | (exudates > 0) | ~inside
    return Preprocessed(difference, enhanced, ((dark > 0) & ~masked) * np.uint8(255))


def dot_like(boxes: Boxes) -> NDArray[np.bool_]:
    """Which boxes have the size and shape of a microaneurysm."""
    short, long = np.sort(boxes[:, 2:] - boxes[:, :2], axis=1).T
    sized = (short >= DOT_WIDTHS[0]) & (long <= DOT_WIDTHS[1])
    return np.asarray(sized & (long <= MOST_ELONGATED * short))


def _vessels(dark: Grey) -> NDArray[np.bool_]:
    """Dark patches too long, or too thin for their length, to be a dot."""
    _, patches, stats, _ = cv2.connectedComponentsWithStats(dark)
    length = stats[:, 2:4].max(axis=1)
    vessel = (length > DOT_WIDTHS[1]) | (stats[:, cv2.CC_STAT_AREA] < length**2 / MOST_ELONGATED)
    return np.asarray(vessel[patches])


def _disc(background: cv2.typing.MatLike, field: Field) -> NDArray[np.bool_]:
    """A disc of the usual size about the brightest place of that size."""
    radius = round(USUAL_DISC * FIELD_DIAMETER / 2)
    brightness = cv2.blur(background[::CELL, ::CELL], (radius // CELL,) * 2) * field.inside
    column, row = cv2.minMaxLoc(brightness)[3]
    disc = np.zeros(background.shape, np.uint8)
    return cv2.circle(disc, (column * CELL, row * CELL), radius, (1,), cv2.FILLED) > 0
