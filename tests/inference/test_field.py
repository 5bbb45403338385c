import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.field import find_field
from inference.findings import LesionKind
from inference.lesions import Maps, find_lesions
from inference.photograph import Photograph

RETINA = (170, 80, 30)


def camera_picture(size, centre, radius, border=0):
    pixels = np.full((size[1], size[0], 3), border, np.uint8)
    return cv2.circle(pixels, centre, radius, RETINA, -1)


def as_jpeg(pixels):
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    rows=st.integers(450, 3000),
    aspect=st.floats(1, 1.6),
    fill=st.floats(0.4, 0.6),
    shift=st.floats(-0.05, 0.05),
    place=st.tuples(st.floats(-0.5, 0.5), st.floats(-0.5, 0.5)),
    encoded=st.booleans(),
)
def test_a_lesion_returns_to_its_source_pixel_at_any_size_and_crop(
    rows, aspect, fill, shift, place, encoded
):
    size, radius = (int(rows * aspect), rows), int(rows * fill)
    centre = int(size[0] * (0.5 + shift)), rows // 2
    spot = int(centre[0] + place[0] * radius), int(centre[1] + place[1] * radius)
    pixels = camera_picture(size, centre, radius)
    cv2.circle(pixels, spot, radius // 60 + 2, (255, 255, 255), -1)

    field = find_field(Photograph(as_jpeg(pixels) if encoded else pixels))
    brightness = (field.canvas[None, ..., 1].astype(np.float32) - RETINA[1]) / (255 - RETINA[1])
    maps = Maps.from_probabilities(brightness)
    (lesion,) = find_lesions(maps, field.placement, [LesionKind.HARD_EXUDATE], [0.0])

    down, across = np.nonzero(lesion.region.mask())
    found = lesion.region.x + across.mean(), lesion.region.y + down.mean()
    assert math.dist(found, spot) < max(1, field.placement.scale / 2)


@pytest.mark.parametrize("border", [0, 25, 255])
def test_the_field_is_found_despite_border_colour_notch_and_text(border):
    pixels = camera_picture((1500, 1000), (700, 500), 600, border)
    cv2.circle(pixels, (1200, 160), 14, RETINA, -1)
    cv2.putText(pixels, "OD 45", (10, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (128, 128, 128), 3)
    placement = find_field(Photograph(pixels)).placement
    assert placement.diameter == pytest.approx(1200, rel=0.02)
    assert math.dist(placement.centre, (700, 500)) < 8


def test_lesions_of_one_kind_never_touch_in_source_pixels():
    field = find_field(Photograph(camera_picture((700, 600), (350, 300), 290)))
    noise = np.random.default_rng(1).normal(size=field.canvas.shape[:2]).astype(np.float32)
    speckle = cv2.GaussianBlur(noise, (0, 0), 2)
    maps = Maps.from_probabilities(0.5 + 2 * (speckle[None] - 0.25))
    lesions = find_lesions(maps, field.placement, [LesionKind.HAEMORRHAGE], [0.0])
    mask = np.zeros((600, 700), bool)
    for lesion in lesions:
        mask[lesion.region.window] |= lesion.region.mask()
    assert len(lesions) > 500
    assert cv2.connectedComponents(mask.view(np.uint8))[0] - 1 == len(lesions)
    assert mask.sum() == sum(lesion.region.area for lesion in lesions)
