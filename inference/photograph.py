"""What the analyzer takes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.findings import Eye

Pixels = NDArray[np.uint8]
"""Rows x columns x RGB."""


@dataclass(frozen=True, slots=True)
class Photograph:
    pixels: bytes | Pixels  # bytes: an 8-bit JPEG stream, decoded later at the size needed
    eye: Eye | None = None  # as the header names it
    mm_per_pixel: float | None = None  # as the header gives it, plausible or not
