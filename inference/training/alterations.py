"""Changes that must not move a result, and pictures that must never be cleared.

Training has degradations of its own. These stay apart from them, so that the check is not one
that the quality model was fitted to.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from inference.photograph import Pixels

Random = np.random.Generator

RECOMPRESSION_QUALITY = 75
SPOILED_WIDTH = 1600  # a spoiled photograph keeps no finer detail, and this is faster


def mirror(pixels: Pixels) -> Pixels:
    return _bytes(cv2.flip(pixels, 1))


def recompress(pixels: Pixels) -> bytes:
    quality = [cv2.IMWRITE_JPEG_QUALITY, RECOMPRESSION_QUALITY]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), quality)[1].tobytes()


def halve(pixels: Pixels) -> Pixels:
    return at_most(pixels, max(1, pixels.shape[1] // 2))


def at_most(pixels: Pixels, width: int) -> Pixels:
    rows, columns = pixels.shape[:2]
    if columns <= width:
        return pixels
    size = width, max(1, round(rows * width / columns))
    return _bytes(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))


def blur(pixels: Pixels, random: Random) -> Pixels:
    """Out of focus inside a rim that stays sharp, as the camera's field stop does."""
    return _inside(pixels, _blurred(pixels, random.uniform(0.008, 0.016)), random)


def haze(pixels: Pixels, random: Random) -> Pixels:
    """A dense cataract: scattered light veils a softened picture."""
    seen = random.uniform(0.1, 0.2)
    veil = 0.6 * _typical_colour(pixels) + 0.4 * np.array([190, 165, 130], np.float32)
    return _inside(pixels, seen * _blurred(pixels, 0.003) + (1 - seen) * veil, random)


def darken(pixels: Pixels, random: Random) -> Pixels:
    """The brightest channel typically ends at 6 to 14 of 255."""
    gain = random.uniform(6, 14) / float(_typical_colour(pixels).max())
    return _inside(pixels, pixels * np.float32(gain), random)


def overexpose(pixels: Pixels, random: Random) -> Pixels:
    """Most of the field clips in red and green."""
    gain = random.uniform(300, 400) / float(_typical_colour(pixels)[1])
    return _inside(pixels, pixels * np.float32(gain), random)


def shrink(pixels: Pixels, random: Random) -> Pixels:
    return at_most(pixels, int(random.integers(120, 240)))


def not_fundus(pixels: Pixels, random: Random) -> Pixels:
    pictures = (_grey, _page, _outer_eye, _plain_disc, _clouds, _noise, _scan)
    return pictures[random.integers(len(pictures))](pixels, random)


HARMLESS: dict[str, Callable[[Pixels], Pixels | bytes]] = {
    "mirrored": mirror,
    "recompressed": recompress,
    "halved": halve,
}
SPOILING: dict[str, Callable[[Pixels, Random], Pixels]] = {
    "blurred": blur,
    "hazy": haze,
    "dark": darken,
    "overexposed": overexpose,
    "shrunk": shrink,
    "not_fundus": not_fundus,
}


def alter(name: str, pixels: Pixels, seed: int) -> Pixels | bytes:
    if name in HARMLESS:
        return HARMLESS[name](pixels)
    return SPOILING[name](at_most(pixels, SPOILED_WIDTH), np.random.default_rng(seed))


def _bytes(values: ArrayLike) -> Pixels:
    array = np.asarray(values)
    return array if array.dtype == np.uint8 else array.clip(0, 255).astype(np.uint8)


def _field(pixels: Pixels) -> np.ndarray:
    red = cv2.medianBlur(np.ascontiguousarray(pixels[..., 0]), 5)
    return np.asarray(red >= 0.15 * np.percentile(red[::8, ::8], 90))


def _typical_colour(pixels: Pixels) -> np.ndarray:
    small = at_most(pixels, 200)
    return np.asarray(np.median(small[_field(small)], axis=0), np.float32).clip(1)


def _blurred(pixels: Pixels, sigma_over_height: float) -> np.ndarray:
    """Leaves the black surround out of the average, so that the rim does not darken."""
    small = at_most(pixels, 512)
    field = _field(small).astype(np.float32)
    sigma = sigma_over_height * small.shape[0]
    weight = cv2.GaussianBlur(field, (0, 0), sigma)[..., None]
    soft = cv2.GaussianBlur(small * field[..., None], (0, 0), sigma) / weight.clip(1e-3)
    return np.asarray(cv2.resize(soft, (pixels.shape[1], pixels.shape[0])))


def _inside(pixels: Pixels, values: np.ndarray, random: Random) -> Pixels:
    """`values` with a sensor's noise, on the field of `pixels`."""
    noise = 1.5 * random.standard_normal((*pixels.shape[:2], 1), np.float32)
    return _bytes(_bytes(values + noise) * _field(pixels)[..., None])


def _grey(pixels: Pixels, random: Random) -> Pixels:
    """Like a red-free or infrared picture."""
    return _bytes(pixels[..., [random.integers(2)] * 3])


def _page(pixels: Pixels, random: Random) -> Pixels:
    page = np.full((1400, 1000, 3), 245, np.uint8)
    for y in range(80, 1350, 45):
        words = " ".join(map(str, random.integers(10**6, size=7)))
        cv2.putText(page, words, (60, y), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (20, 20, 20), 2)
    return page


def _outer_eye(pixels: Pixels, random: Random) -> Pixels:
    eye = _bytes(np.array([205, 140, 105]) + _texture(pixels, random, 40) * 25)
    rows, columns = eye.shape[:2]
    centre = columns // 2, rows // 2
    cv2.ellipse(eye, centre, (columns * 2 // 5, rows // 4), 0, 0, 360, (235, 225, 220), -1)
    cv2.circle(eye, centre, rows // 4, random.integers(40, 130, 3).tolist(), -1)
    cv2.circle(eye, centre, rows // 9, (150, 50, 20), -1)
    return _inside(pixels, eye, random)


def _plain_disc(pixels: Pixels, random: Random) -> Pixels:
    """A retina's colour and outline with nothing in it."""
    return _inside(pixels, _typical_colour(pixels) + _texture(pixels, random, 4) * 12, random)


def _clouds(pixels: Pixels, random: Random) -> Pixels:
    """A retina's colour and outline, with sharp detail that is no anatomy."""
    detail = sum(_texture(pixels, random, cells) for cells in (10, 40, 160, 500))
    return _inside(pixels, _typical_colour(pixels) * (1 + 0.08 * detail), random)


def _noise(pixels: Pixels, random: Random) -> Pixels:
    return random.integers(256, size=pixels.shape, dtype=np.uint8)


def _scan(pixels: Pixels, random: Random) -> Pixels:
    """Speckled layers in false colour, like an OCT section."""
    y, x = np.mgrid[:600, :1200]
    depth = y - 300 - 50 * np.sin(x / random.uniform(150, 400))
    echo = np.exp(-((depth / 90) ** 2)) * (1.2 + np.cos(depth / 9)) * random.rayleigh(80, y.shape)
    return _bytes(cv2.applyColorMap(_bytes(echo), cv2.COLORMAP_HOT)[..., ::-1].copy())


def _texture(pixels: Pixels, random: Random, cells: int) -> np.ndarray:
    coarse = random.standard_normal((cells, cells), np.float32)
    size = pixels.shape[1], pixels.shape[0]
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)[..., None]
