"""Is it a colour fundus photograph, and is it good enough to clear an eye?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.anatomy import Anatomy
from inference.field import PALETTE, Field
from inference.findings import Lesion, LesionKind
from inference.photograph import Pixels

FEWEST_PIXELS = 400  # across the field
LEAST_CLARITY = 0.3  # vessel contrast, as a share of a clear photograph's
MOST_BLUR = 1.4  # Gaussian width in overview pixels, of which the field has 512
LEAST_READABLE = 0.6  # share of the field
LEAST_FIELD = 0.5  # share of its circle that the lit field must fill
DARK, BRIGHT = 30, 235  # green levels
LEAST_LIGHT = 18  # the brightest channel's level in a readable cell
CLIPPED = 250  # green level
BARELY_READABLE = 0.25  # share of the field
PLAIN_EXUDATES, PLAIN_CONFIDENCE = 3, 0.9
BLACK = 12  # the brightest channel's level in a blink
LEAST_COLOUR = 3.0  # levels between channels
MOST_BLUE = 1.8  # times the red; the bluest real camera seen gives 1.5
SURELY_NOT_FUNDUS, SURELY_FUNDUS = -2.0, 0.0  # logits

OUT_OF_FOCUS = "out of focus or hazy"
TOO_DARK = "too dark"
OVEREXPOSED = "overexposed"


@dataclass(frozen=True, slots=True)
class Overview:
    """The overview picture, and what its network made of it."""

    picture: Pixels
    inside: NDArray[np.uint8]
    maps: NDArray[np.float32]  # disc, fovea, log clarity, log blur
    logits: NDArray[np.float32]  # colour fundus, then the grade's

    @property
    def is_fundus(self) -> bool:
        return bool(self.logits[0] >= SURELY_FUNDUS)

    @property
    def readable(self) -> NDArray[np.bool_]:
        """By cell."""
        clarity, blur = self.maps[2:]
        sharp = (clarity > math.log(LEAST_CLARITY)) & (blur < math.log(MOST_BLUR))
        # Large vessels outlast lesions in the dark and in glare, so exposure is judged directly.
        cells = self._cells()
        return np.asarray(sharp & (cells.max(axis=2) >= LEAST_LIGHT) & (cells[..., 1] < CLIPPED))

    def _cells(self) -> Pixels:
        return np.asarray(cv2.resize(self.picture, self.inside.shape), np.uint8)

    def colours(self) -> NDArray[np.uint8]:
        """The RGB of each cell inside the field."""
        return self._cells()[self.inside > 0]


def reason_to_skip(field: Field, overview: Overview) -> str | None:
    """A blink or a flash is a failed fundus photograph, not another kind of picture."""
    colours = overview.colours()
    if not colours.size or _is_black(colours):
        return None
    if field.one_of_several:
        return "a montage: the picture holds several photographs"
    # A flash whitens a camera's round field; a sheet of paper is white to its corners.
    exposed = colours[colours.min(axis=1) < BRIGHT] if field.framed else colours
    if len(exposed) > 0.2 * len(colours) and np.ptp(exposed, axis=1).mean() < LEAST_COLOUR:
        return "not a colour fundus photograph: the picture is monochrome"
    red, _, blue = colours.mean(axis=0)
    if blue > MOST_BLUE * red:
        return "not a colour fundus photograph: it is blue, as if red and blue were swapped"
    if overview.logits[0] < SURELY_NOT_FUNDUS:
        return "not a colour fundus photograph, judged by its pixels"
    return None


def reason_ungradable(field: Field, overview: Overview, anatomy: Anatomy) -> str | None:
    """In words that a photographer can act on."""
    inside = overview.inside > 0
    if field.placement.diameter < FEWEST_PIXELS:
        across = round(field.placement.diameter)
        return f"too few pixels: the field is {across} across, and {FEWEST_PIXELS} are needed"
    readable = overview.readable
    circle = math.pi / 4 * inside.size
    if inside.sum() < LEAST_FIELD * circle:
        return f"{TOO_DARK}: much of the field is unlit or cut off"
    if _is_black(overview.colours()):
        return TOO_DARK
    if readable[inside].mean() < LEAST_READABLE:
        return _cause(overview, ~readable[inside])
    if field.posterised:
        return f"too few colours: it has at most {PALETTE}; save it in full colour"
    if anatomy.fovea and anatomy.macula_in_view:
        macula = _macula(field, anatomy, len(inside))[inside]
        if (readable[inside] & macula).sum() < 0.5 * macula.sum():
            return f"{_cause(overview, macula & ~readable[inside])} at the macula"
    if not overview.is_fundus:
        return "does not look like a colour fundus photograph"
    if anatomy.disc is None and anatomy.fovea is None:
        return "macula not in view, nor the optic disc"
    return None


def plain_lesions(
    candidates: Sequence[Lesion], field: Field, overview: Overview, anatomy: Anatomy
) -> Sequence[Lesion]:
    """What can be believed in an ungradable photograph.

    Only exudate survives thick haze. Blur and clipping make false lesions of every kind.
    """
    if not overview.is_fundus or not (anatomy.disc or anatomy.fovea):
        return ()
    if field.posterised or np.median(overview.colours().max(axis=1)) < LEAST_LIGHT:
        return ()  # so few levels that their steps look like lesions
    enough_pixels = field.placement.diameter >= FEWEST_PIXELS
    if enough_pixels and overview.readable[overview.inside > 0].mean() >= BARELY_READABLE:
        return candidates
    blurred = np.median(overview.maps[3][overview.inside > 0]) >= math.log(MOST_BLUR)
    if blurred or np.median(overview.colours()[:, 1]) > BRIGHT:
        return ()
    exudates = [
        each
        for each in candidates
        if each.kind is LesionKind.HARD_EXUDATE and each.confidence >= PLAIN_CONFIDENCE
    ]
    return exudates if len(exudates) >= PLAIN_EXUDATES else ()


def _is_black(colours: NDArray[np.uint8]) -> bool:
    return bool(np.percentile(colours.max(axis=1), 90) < BLACK)


def _macula(field: Field, anatomy: Anatomy, cells: int) -> NDArray[np.bool_]:
    assert anatomy.fovea
    placement = field.placement
    steps = ((np.arange(cells) + 0.5) / cells - 0.5) * placement.diameter
    across, down = (steps + c - f for c, f in zip(placement.centre, anatomy.fovea, strict=True))
    return np.asarray(np.hypot(across[None], down[:, None]) < anatomy.disc_diameter)


def _cause(overview: Overview, where: NDArray[np.bool_]) -> str:
    red, green, _ = np.median(overview.colours()[where], axis=0)
    if green < DARK and red < 2.5 * DARK:
        return TOO_DARK
    return OVEREXPOSED if green > BRIGHT else OUT_OF_FOCUS
