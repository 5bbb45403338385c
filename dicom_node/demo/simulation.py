"""Paint the lesions of diabetic retinopathy onto scikit-image's healthy left eye."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.photograph import Pixels

FOVEA, DISC = (705, 715), (225, 640)


@dataclass(frozen=True, slots=True)
class _Look:
    tint: tuple[float, float, float]  # what the lesion multiplies red, green and blue by
    radius: tuple[float, float]  # least and most, in pixels
    lobes: int
    softness: float  # of its edge, in pixels


MICROANEURYSM = _Look((0.84, 0.50, 0.60), (2.8, 4.2), lobes=1, softness=1.4)
HAEMORRHAGE = _Look((0.84, 0.54, 0.62), (5.0, 11.0), lobes=5, softness=2.2)
HARD_EXUDATE = _Look((1.16, 1.85, 1.25), (1.8, 4.5), lobes=4, softness=0.9)
COTTON_WOOL_SPOT = _Look((1.08, 1.50, 1.62), (10.0, 14.0), lobes=7, softness=5.0)


def with_lesions(healthy: Pixels, severe: bool) -> Pixels:
    """Severe: bleeding all round, and a ring of exudate by the fovea. Otherwise a few dots."""
    chance = np.random.default_rng(7 + severe)
    picture = healthy.astype(np.float32)

    def scatter(look: _Look, count: int, centre: tuple[int, int], reach: tuple[int, int]) -> None:
        for angle, distance in chance.uniform((0, reach[0]), (2 * np.pi, reach[1]), (count, 2)):
            x, y = centre[0] + distance * np.cos(angle), centre[1] + distance * np.sin(angle)
            if np.hypot(x - DISC[0], y - DISC[1]) > 170:
                _paint(picture, look, int(x), int(y), chance)

    scatter(MICROANEURYSM, 30 if severe else 9, FOVEA, (70, 480))
    if severe:
        scatter(HAEMORRHAGE, 18, FOVEA, (130, 560))
        scatter(HARD_EXUDATE, 42, (FOVEA[0] + 170, FOVEA[1] - 50), (65, 105))
        scatter(COTTON_WOOL_SPOT, 3, (520, 690), (300, 360))
    return np.asarray(picture.clip(0, 255).round(), np.uint8)


def _paint(
    picture: NDArray[np.float32], look: _Look, x: int, y: int, chance: np.random.Generator
) -> None:
    """Tinting keeps the retina's own shading and grain, as a lesion within it does."""
    radius = chance.uniform(*look.radius)
    half = int(3 * (radius + look.softness))
    rows, columns = np.ogrid[-half : half + 1, -half : half + 1]
    shape = np.hypot(columns, rows) <= radius
    for across, down, size in chance.uniform((-1, -1, 0.4), (1, 1, 0.8), (look.lobes - 1, 3)):
        shape |= np.hypot(columns - across * radius, rows - down * radius) <= size * radius
    cover = cv2.GaussianBlur(shape.astype(np.float32), (0, 0), look.softness)
    strength = chance.uniform(0.8, 1) * cover[..., None]
    picture[y - half : y + half + 1, x - half : x + half + 1] *= 1 + strength * (
        np.array(look.tint) - 1
    )
