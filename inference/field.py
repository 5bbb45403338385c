"""Find the camera's circular field, scale it to the networks' canvas, and map results back."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.decoding import decode_reduced
from inference.findings import Point
from inference.photograph import Photograph, Pixels

FIELD_DIAMETER = 1280  # canvas pixels across the field
CANVAS_STEP = 64  # the canvas's sides are multiples of this
CELL = 8  # canvas pixels along a cell of `Field.inside`
OVERVIEW_SIDE = 512
THUMBNAIL_SIDE = 320
PALETTE = 256  # colours
COLOUR_SAMPLES = 128  # along a side of the field


@dataclass(frozen=True, slots=True)
class Placement:
    """Where the canvas lies in the source. Points on both count from the outer corner."""

    source_size: tuple[int, int]
    centre: Point  # of the canvas, in source pixels
    diameter: float  # of the field, in source pixels
    size: tuple[int, int]  # of the canvas

    @property
    def scale(self) -> float:
        """Source pixels per canvas pixel."""
        return self.diameter / FIELD_DIAMETER

    def to_source(self, point: Point) -> Point:
        return (
            self.centre[0] + (point[0] - self.size[0] / 2) * self.scale,
            self.centre[1] + (point[1] - self.size[1] / 2) * self.scale,
        )

    def to_canvas(self, point: Point) -> Point:
        return (
            self.size[0] / 2 + (point[0] - self.centre[0]) / self.scale,
            self.size[1] / 2 + (point[1] - self.centre[1]) / self.scale,
        )

    def source_patch(
        self, patch: NDArray[np.uint8], at: tuple[int, int]
    ) -> tuple[int, int, NDArray[np.uint8]]:
        """Resample a patch of the canvas onto source pixels: its x, its y and its values."""
        left, top = self.to_source(at)
        right, bottom = self.to_source((at[0] + patch.shape[1], at[1] + patch.shape[0]))
        x, y = max(int(left), 0), max(int(top), 0)
        width = min(int(right) + 1, self.source_size[0]) - x
        height = min(int(bottom) + 1, self.source_size[1]) - y
        if width <= 0 or height <= 0:
            return 0, 0, np.zeros((1, 1), np.uint8)
        step = 1 / self.scale
        corner = (x - left) * step, (y - top) * step
        return x, y, _resample(patch, corner, step, (width, height))

    def canvas_from(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The canvas, from the whole source at any resolution."""
        step = self.scale * picture.shape[1] / self.source_size[0]
        while step > 1.75:  # bilinear sampling alone would skip pixels
            even = picture[: picture.shape[0] // 2 * 2, : picture.shape[1] // 2 * 2]
            picture = cast(
                Pixels, cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            )
            step /= 2
        left, top = self.to_source((0, 0))
        return _resample(
            picture, (left * step / self.scale, top * step / self.scale), step, self.size
        )


@dataclass(frozen=True, slots=True)
class Field:
    placement: Placement
    canvas: Pixels
    inside: NDArray[np.uint8]  # per cell: 1 where the camera saw retina
    framed: bool  # it has a camera's round border, rather than filling the picture
    one_of_several: bool = False  # such as both eyes on one sheet
    posterised: bool = False  # it has no more colours than a palette

    def overview(self) -> tuple[Pixels, NDArray[np.uint8]]:
        """The canvas and `inside`, small and square."""
        half = cv2.resize(self.canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        cells = OVERVIEW_SIDE // CELL
        return _square(cast(Pixels, half), OVERVIEW_SIDE, 2), _square(self.inside, cells, CELL)


def find_field(photograph: Photograph) -> Field:
    """A picture with no border, or an all-black one, is its own field."""
    if isinstance(photograph.pixels, bytes):
        pixels, source_size = decode_reduced(photograph.pixels, FIELD_DIAMETER * 7 // 8)
    else:
        pixels = photograph.pixels
        source_size = pixels.shape[1], pixels.shape[0]

    shares, fields = _outline(pixels)
    outline = shares * np.array(source_size, np.float32)
    _, radius = cv2.minEnclosingCircle(outline)
    low, high = outline.min(axis=0), outline.max(axis=0)
    steps = np.ceil((high - low) / (2 * radius) * FIELD_DIAMETER / CANVAS_STEP - 0.25)
    width, height = (int(np.clip(n * CANVAS_STEP, CANVAS_STEP, FIELD_DIAMETER)) for n in steps)
    centre = float(low[0] + high[0]) / 2, float(low[1] + high[1]) / 2
    placement = Placement(source_size, centre, 2 * radius, (width, height))

    inside = np.zeros((height // CELL, width // CELL), np.uint8)
    corners = ((outline - centre) / placement.scale + (width / 2, height / 2)) / CELL - 0.5
    cv2.fillConvexPoly(inside, np.round(corners * 16).astype(np.int32), (1,), shift=4)
    inside = cast(Pixels, cv2.erode(inside, np.ones((3, 3), np.uint8), borderValue=(0,)))
    framed = cv2.contourArea(outline) < 0.97 * float(np.prod(high - low))
    posterised = _count_colours(pixels, shares) <= PALETTE
    return Field(placement, placement.canvas_from(pixels), inside, framed, fields > 1, posterised)


def _count_colours(pixels: Pixels, outline: NDArray[np.float32]) -> int:
    """On a grid over the field, in the source: resampling would blend new colours."""
    shares = np.linspace(outline.min(axis=0), outline.max(axis=0), COLOUR_SAMPLES, endpoint=False)
    columns, rows = (shares * pixels.shape[1::-1]).astype(int).T
    codes = pixels[np.ix_(rows, columns)] @ np.array([1, 1 << 8, 1 << 16], np.int32)
    return 1 + int(np.count_nonzero(np.diff(np.sort(codes, axis=None))))


def _outline(pixels: Pixels) -> tuple[NDArray[np.float32], int]:
    """The field's convex outline in shares of the picture's sides, and how many fields it has."""
    shrink = THUMBNAIL_SIDE / max(pixels.shape)
    size = max(round(pixels.shape[1] * shrink), 8), max(round(pixels.shape[0] * shrink), 8)
    small = cv2.resize(pixels, size)
    corners = small[[1, 1, -2, -2], [1, -2, 1, -2]]
    border = np.sort(corners, axis=0)[1]  # text or a logo may cover two corners
    whole = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    if np.sort(np.abs(corners.astype(int) - border).max(axis=1))[1] > 8 or (
        border.max() > 60 and np.ptp(border) > 25
    ):
        return whole, 0  # the corners show a scene, not a black, grey or white border

    red, green, blue = cv2.split(cv2.absdiff(small, (*map(float, border), 0.0)))  # type: ignore[call-overload]
    light = cv2.medianBlur(cv2.max(red, cv2.max(green, blue)), 3)
    level = max(3.0, 0.1 * float(np.percentile(light[::4, ::4], 80)))
    lit = cv2.threshold(light, level, 1, cv2.THRESH_BINARY)[1]
    # Opening removes text and the camera's orientation notch.
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((13, 13), np.uint8))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    patches = [each for each in contours if cv2.contourArea(each) > 0.03 * lit.size]
    if not patches:
        return whole, 0
    largest = max(patches, key=cv2.contourArea)
    fields = sum(cv2.contourArea(each) > cv2.contourArea(largest) / 2 for each in patches)
    return ((cv2.convexHull(largest)[:, 0] + 0.5) / size).astype(np.float32), fields


def _square(picture: NDArray[np.uint8], side: int, shrunk_by: int) -> NDArray[np.uint8]:
    span = FIELD_DIAMETER / shrunk_by
    corner = (picture.shape[1] - span) / 2, (picture.shape[0] - span) / 2
    return _resample(picture, corner, span / side, (side, side))


def _resample(
    picture: NDArray[np.uint8], corner: Point, step: float, size: tuple[int, int]
) -> NDArray[np.uint8]:
    """A grid of `size`, `step` pixels apart, whose outer corner lies at `corner`."""
    x, y = (each + (step - 1) / 2 for each in corner)
    matrix = np.array([[step, 0, x], [0, step, y]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(picture, matrix, size, flags=flags), np.uint8)
