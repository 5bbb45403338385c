"""The optic disc, the fovea, and which eye they belong to."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.field import CELL, FIELD_DIAMETER, Field, Placement
from inference.findings import Eye, Point, Region
from inference.lesions import DISC, Maps, find_regions

DISC_IN_VIEW = 0.25  # the overview network's confidence
FOVEA_IN_VIEW = 0.25
FOVEA_DISTANCES = (1.8, 3.8)  # from the disc's centre, in disc diameters
USUAL_FOVEA_DISTANCE = 2.5
USUAL_DISC = 0.15  # of the diameter of a 45 degree field
MACULA_MARGIN = 1.0  # disc diameters of retina needed all round the fovea
DISC_MILLIMETRES = (1.0, 2.8)  # a PixelSpacing that puts the disc outside this is a placeholder


@dataclass(frozen=True, slots=True)
class Anatomy:
    disc: Point | None
    disc_region: Region | None
    disc_diameter: float
    fovea: Point | None
    macula_in_view: bool

    @property
    def eye(self) -> Eye | None:
        """The disc is nasal to the fovea: on the picture's right in a right eye."""
        if self.disc is None or self.fovea is None:
            return None
        across, down = self.disc[0] - self.fovea[0], self.disc[1] - self.fovea[1]
        if abs(across) < abs(down):
            return None
        return Eye.RIGHT if across > 0 else Eye.LEFT

    def plausible(self, mm_per_pixel: float | None) -> float | None:
        low, high = DISC_MILLIMETRES
        fits = mm_per_pixel is not None and low <= mm_per_pixel * self.disc_diameter <= high
        return mm_per_pixel if fits else None


def find_landmarks(logits: NDArray[np.float32]) -> list[tuple[Point, float]]:
    """Each square map's peak, in shares of its side, and the confidence there."""
    found = []
    for heat in 1 / (1 + np.exp(-logits.clip(-30, 30))):
        row, column = divmod(int(heat.argmax()), len(heat))
        top, left = max(row - 3, 0), max(column - 3, 0)
        peak = float(heat[row, column])
        near = cv2.moments((heat[top : row + 4, left : column + 4] - 0.2 * peak).clip(0) / peak)
        x, y = left + 0.5 + near["m10"] / near["m00"], top + 0.5 + near["m01"] / near["m00"]
        found.append(((x / len(heat), y / len(heat)), peak))
    return found


def find_anatomy(field: Field, landmark_logits: NDArray[np.float32], maps: Maps) -> Anatomy:
    """The overview says where the landmarks are; the lesion network outlines the disc."""
    placement = field.placement
    (disc_at, disc_seen), (fovea_at, fovea_seen) = find_landmarks(landmark_logits)
    disc = _in_source(disc_at, placement) if disc_seen >= DISC_IN_VIEW else None
    fovea = _in_source(fovea_at, placement) if fovea_seen >= FOVEA_IN_VIEW else None
    diameter = USUAL_DISC * placement.diameter
    region = disc and _disc_region(disc, maps, placement)
    if region:
        diameter = max(2 * math.sqrt(region.area / math.pi), 0.9 * max(region.width, region.height))
        if min(region.width, region.height) > 0.8 * diameter:  # whole, not cut by the rim
            disc = region.centre
    if disc and fovea:
        distance = math.dist(disc, fovea)
        if distance < diameter:
            fovea = None
        elif not region or not FOVEA_DISTANCES[0] <= distance / diameter <= FOVEA_DISTANCES[1]:
            diameter = distance / USUAL_FOVEA_DISTANCE
    in_view = fovea is not None and _depth(fovea, field) >= MACULA_MARGIN * diameter
    return Anatomy(disc, region, diameter, fovea, in_view)


def _in_source(share: Point, placement: Placement) -> Point:
    x, y = (n / 2 + (s - 0.5) * FIELD_DIAMETER for n, s in zip(placement.size, share, strict=True))
    x, y = placement.to_source((x, y))
    columns, rows = placement.source_size
    return min(max(x, 0), columns), min(max(y, 0), rows)


def _disc_region(near: Point, maps: Maps, placement: Placement) -> Region | None:
    usual = USUAL_DISC * placement.diameter
    regions = (
        region
        for region, _ in find_regions(maps, placement, DISC, 0.0)
        if math.dist(region.centre, near) < usual / 2 and region.area > (usual / 3) ** 2
    )
    return max(regions, key=lambda region: region.area, default=None)


def _depth(point: Point, field: Field) -> float:
    """Source pixels from the point to the field's nearest edge."""
    depths = cv2.distanceTransform(np.pad(field.inside, 1), cv2.DIST_L2, 5)
    x, y = field.placement.to_canvas(point)
    row, column = (
        min(max(int(at / CELL) + 1, 0), n - 1) for at, n in zip((y, x), depths.shape, strict=True)
    )
    return float(depths[row, column]) * CELL * field.placement.scale
