import cv2
import numpy as np
import pytest

from inference.engines.dots import dot_like
from inference.engines.painting import lesions_from, paint
from inference.field import Field, Placement
from inference.findings import LesionKind

PLACEMENT = Placement((3840, 3072), (1920, 1536), 3840, (1280, 1024))
FIELD = Field(PLACEMENT, np.zeros((1024, 1280, 3), np.uint8), np.ones((128, 160), np.uint8), True)


def lesions(boxes, confidences, threshold=0.2, shapes=None):
    plane = paint(FIELD, np.float32(boxes).reshape(-1, 4), np.float32(confidences), shapes)
    return lesions_from(plane[None], PLACEMENT, [LesionKind.HAEMORRHAGE], [threshold])


@pytest.mark.parametrize("confidence", [0.21, 0.5, 0.95])
def test_a_box_becomes_its_ellipse_on_the_source_whatever_its_confidence(confidence):
    [lesion] = lesions([100, 200, 120, 210], [confidence])
    region = lesion.region
    box = region.x, region.y, region.width, region.height
    assert box == pytest.approx((300, 600, 60, 30), abs=2)
    assert region.area == pytest.approx(np.pi * 30 * 15, rel=0.12)
    assert lesion.confidence == pytest.approx(confidence, abs=0.02)


def test_boxes_that_touch_are_one_lesion_unless_one_is_too_doubtful():
    boxes = [[100, 100, 120, 120], [115, 100, 135, 120]]
    [both], [first] = lesions(boxes, [0.9, 0.5]), lesions(boxes, [0.9, 0.1])
    assert (both.region.width, first.region.width) == pytest.approx((105, 60), abs=2)


def test_a_box_is_cut_at_the_edge_and_no_box_is_no_lesion():
    [lesion] = lesions([[-10, 1014, 10, 1034], [1300, 0, 1310, 10]], [0.9, 0.9])
    assert (lesion.region.x, lesion.region.window[0].stop) == (0, 3072)
    assert lesions([], []) == ()


def test_an_outline_is_stretched_over_its_box():
    left_half = cv2.rectangle(np.zeros((28, 28), np.float32), (0, 0), (13, 27), 1, cv2.FILLED)
    [lesion] = lesions([100, 100, 140, 120], [0.5], shapes=[left_half])
    assert (lesion.region.width, lesion.region.height) == pytest.approx((60, 60), abs=1)


def test_only_small_round_boxes_are_dots():
    boxes = np.float32([[0, 0, 6, 7], [0, 0, 1, 1], [0, 0, 30, 30], [0, 0, 4, 14]])
    assert dot_like(boxes).tolist() == [True, False, False, False]
