"""NFOVSTN's stages that learn nothing: vessel enhancement, candidates, and their texture."""

# scikit-image has no annotations.
# mypy: allow-untyped-calls

from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from skimage.filters import frangi, threshold_otsu
from skimage.transform import hough_circle

from inference.engines.dots import Grey, retina
from inference.engines.painting import Planes
from inference.field import FIELD_DIAMETER, Field

# Lengths are in canvas pixels.
MOST_CANDIDATES = 600
PASS_BAND = (1.3, 5.0)  # the Gaussian widths between which detail is kept
RADII = np.arange(2, 8)
CLEARINGS = (5, 8)  # radii at which a dot has ended, and a vessel has not
PATCH = 32
NEIGHBOURS = 8
GLCM_LEVELS = 16
GLCM_PROPERTIES = ("contrast", "homogeneity", "energy", "correlation")
LBP_CODES = 10  # the uniform patterns of 8 points
VASCULAR_FEATURES = len(GLCM_PROPERTIES) + 3
NODE_FEATURES = 7

Value = TypeVar("Value", bound=np.generic)


@dataclass(frozen=True, slots=True)
class Candidates:
    circles: Planes  # column, row, radius
    vascular: Planes  # CLAHE, Frangi and GLCM
    graph: Planes  # each candidate's own node, then its nearest neighbours'
    texture: Planes  # the histogram of local binary patterns


def find_candidates(field: Field) -> Candidates | None:
    """None if nothing in the field is darker than its surroundings."""
    inside = retina(field)
    enhanced = np.asarray(cv2.createCLAHE(2.0, (8, 8)).apply(field.canvas[..., 1]), np.uint8)
    darkness = (-_band_pass(enhanced)).clip(0) * inside
    if darkness.max() < 0.5:
        return None
    # On the root, or the split would fall between the large vessels and all else.
    level = threshold_otsu(np.sqrt(darkness[darkness > 0])) ** 2
    peaks = (darkness == cv2.dilate(darkness, np.ones((7, 7), np.uint8))) & (darkness >= level)
    rows, columns = np.nonzero(peaks)
    votes = _votes(darkness, level, rows, columns)
    strength, roundness = darkness[rows, columns] / level, votes.max(axis=0)
    isolation = strength - _surroundings(darkness)[rows, columns] / level
    best = np.argsort(-roundness * isolation)[:MOST_CANDIDATES]
    rows, columns, radii = rows[best], columns[best], RADII[votes.argmax(axis=0)[best]]

    half = cv2.resize(enhanced, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    vessels = frangi(half.astype(np.float32), sigmas=(1, 2), gamma=15)
    around = ndimage.uniform_filter(vessels, PATCH // 2)
    vesselness = [each[rows // 2, columns // 2] for each in (vessels, around)]
    circles = np.column_stack([columns, rows, radii]).astype(np.float32)
    squares = patches(enhanced, circles)
    own = np.log(strength[best]), isolation[best], roundness[best], radii / 4
    nodes = np.column_stack([*own, *vesselness])
    vascular = np.column_stack([enhanced[rows, columns] / 128, *vesselness, _glcm(squares)])
    return Candidates(circles, vascular.astype(np.float32), _graph(nodes, circles), _lbp(squares))


def patches(picture: NDArray[Value], circles: Planes) -> NDArray[Value]:
    """The square about each circle; any channels follow the candidate's axis."""
    margins = [(PATCH // 2, PATCH // 2)] * 2 + [(0, 0)] * (picture.ndim - 2)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(picture, margins), (PATCH, PATCH), axis=(0, 1)
    )
    return np.asarray(windows[circles[:, 1].astype(int), circles[:, 0].astype(int)])


def _band_pass(picture: Grey) -> Planes:
    spectrum = fft.rfft2(picture.astype(np.float32))
    fine, coarse = (ndimage.fourier_gaussian(spectrum, s, picture.shape[1]) for s in PASS_BAND)
    return np.asarray(fft.irfft2(fine - coarse, picture.shape), np.float32)


def _votes(
    darkness: Planes, level: float, rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> Planes:
    """By radius and peak: the share of a circle about it that lies on the Otsu mask's outline."""
    mask = (darkness >= level).view(np.uint8)
    outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray(hough_circle(outline, RADII)[:, rows, columns], np.float32)


def _surroundings(darkness: Planes) -> Planes:
    """The darkest place on the clearest ring about each pixel."""
    rings = (cv2.circle(np.zeros((2 * r + 1,) * 2, np.uint8), (r, r), r, (1,)) for r in CLEARINGS)
    return np.asarray(np.min([cv2.dilate(darkness, ring) for ring in rings], axis=0), np.float32)


def _graph(nodes: NDArray[np.float64], circles: Planes) -> Planes:
    distances = np.linalg.norm(circles[:, None, :2] - circles[:, :2], axis=2)
    nearest = distances.argsort(axis=1).take(range(NEIGHBOURS + 1), axis=1, mode="clip")
    away = np.take_along_axis(distances, nearest, axis=1) * (16 / FIELD_DIAMETER)
    return np.dstack([nodes[nearest], away]).astype(np.float32)


def _glcm(squares: Grey) -> NDArray[np.float64]:
    """Of each patch's own range of greys, averaged over two directions."""
    lifted = squares - squares.min(axis=(1, 2), keepdims=True)
    levels = lifted / (lifted.max(axis=(1, 2), keepdims=True) + 1.0) * GLCM_LEVELS
    matrices = [
        graycomatrix(square, [2], [0, np.pi / 2], GLCM_LEVELS) for square in levels.astype(np.uint8)
    ]
    stacked = np.concatenate(matrices, axis=2)
    return np.column_stack([graycoprops(stacked, name).mean(axis=1) for name in GLCM_PROPERTIES])


def _lbp(squares: Grey) -> Planes:
    middles = squares[:, PATCH // 4 : -PATCH // 4, PATCH // 4 : -PATCH // 4]
    codes = local_binary_pattern(np.concatenate(middles), 8, 2, "uniform").reshape(middles.shape)
    counted = codes[:, 2:-2, 2:-2, None] == np.arange(LBP_CODES)
    return np.asarray(counted.mean(axis=(1, 2)), np.float32)
