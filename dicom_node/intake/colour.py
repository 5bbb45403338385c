"""From stored samples to 8-bit RGB. Gateways recode pixels and leave the old labels, so the
samples themselves are asked first."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.photograph import Pixels

Samples = NDArray[np.unsignedinteger[Any]]
"""Rows x columns x channels, at any depth."""

_USUAL_DEPTHS = (8, 10, 12, 14, 16)


def eight_bits(samples: Samples, stated_bits: int = 16) -> Pixels:
    if samples.dtype.itemsize == 1:
        return np.ascontiguousarray(samples, np.uint8)
    wide = np.ascontiguousarray(samples, np.uint16)
    bits = _depth(wide, stated_bits)
    return np.asarray(cv2.convertScaleAbs(wide, alpha=255 / (2**bits - 1)), np.uint8)


def _depth(samples: NDArray[np.uint16], stated_bits: int) -> int:
    """A sensor's 12 or 14 bits are often stored unscaled in 16 that claim to be full."""
    used = int(samples.max()).bit_length()
    if used <= stated_bits < 16:
        return max(stated_bits, 8)
    some = _thinned(samples)
    if not (some % 257).any() or not (some % 16).any():  # scaled up to 16 bits, and merely dark
        return 16
    return next(depth for depth in _USUAL_DEPTHS if depth >= used)


def to_rgb(samples: Pixels, labelled_ybr: bool) -> Pixels:
    return _from_ycbcr(samples) if is_ycbcr(samples, labelled_ybr) else samples


def is_ycbcr(samples: Pixels, labelled_ybr: bool) -> bool:
    """RGB read as YCbCr gives impossible colours, above all in the black margin. A fundus in
    YCbCr is nowhere much bluer or less red than grey, which is far from any fundus in RGB."""
    some = np.ascontiguousarray(_thinned(samples), np.uint8)
    restored = cv2.cvtColor(_from_ycbcr(some), cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    if (np.abs(restored.astype(int) - some).max(axis=2) > 16).mean() > 0.02:
        return False
    return labelled_ybr or bool(((some[..., 1] < 160) & (some[..., 2] > 104)).mean() > 0.99)


def _from_ycbcr(samples: Pixels) -> Pixels:
    """PS3.3 C.7.6.3.1.2, YBR_FULL."""
    chroma = np.array([[0, 1.402], [-0.344136, -0.714136], [1.772, 0]])
    matrix = np.column_stack([np.ones(3), chroma, -128 * chroma.sum(axis=1)])
    return np.asarray(cv2.transform(samples, matrix), np.uint8)


def _thinned(samples: Samples) -> Samples:
    step = max(1, min(samples.shape[:2]) // 64)
    return samples[::step, ::step]
