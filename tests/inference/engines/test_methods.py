"""What is particular to each paper."""

import cv2
import numpy as np
import pytest
import torch
from skimage.data import retina

from inference.anatomy import Anatomy
from inference.engines.nfovstn_candidates import find_candidates
from inference.engines.quiet_ultralytics import C2f
from inference.engines.research import create
from inference.engines.unet_densenet import regions
from inference.engines.yolo import ChannelAttention
from inference.field import find_field
from inference.findings import Lesion, LesionKind, Region
from inference.photograph import Photograph

DOT = 900, 880  # on the canvas, clear of vessels


@pytest.fixture(scope="module")
def dotted():
    field = find_field(Photograph(retina()))
    cv2.circle(field.canvas, DOT, 4, (field.canvas[DOT[::-1]] * 0.7).tolist(), cv2.FILLED)
    return field


def test_hough_is_surest_of_a_dark_dot(dotted):
    [plane] = create("hough").confidences(dotted)
    assert plane[DOT[::-1]] == plane.max() > 0


def test_nfovstn_puts_a_dark_dot_first_among_its_candidates(dotted):
    assert find_candidates(dotted).circles[0] == pytest.approx((*DOT, 4), abs=1)


def test_nfovstn_finds_nothing_in_an_empty_picture():
    field = find_field(Photograph(np.zeros((200, 200, 3), np.uint8)))
    assert not create("nfovstn").confidences(field).any()


def test_erep_yolo_replaces_every_c2f_block_and_is_smaller_for_it():
    plain, erep = create("yolov8n"), create("erep-yolo")

    def count(network, block):
        return sum(isinstance(each, block) for each in network.modules())

    assert (count(plain, C2f), count(erep, C2f), count(erep, ChannelAttention)) == (8, 0, 8)
    assert sum(map(torch.numel, erep.parameters())) < sum(map(torch.numel, plain.parameters()))


def test_exudates_that_are_thin_or_under_50_pixels_are_dropped():
    probability = np.zeros((64, 64), np.float32)
    probability[5:15, 5:15] = probability[30:32, :] = probability[50:54, 50:54] = 0.9
    kept = regions(probability) > 0
    assert kept[5:15, 5:15].all() and not kept[20:].any()


def test_only_a_haemorrhage_within_two_disc_diameters_of_the_fovea_suggests_dme():
    rcnn, anatomy = create("faster-rcnn"), Anatomy(None, None, 100, (500, 500), True)

    def remark(x):
        region = Region.from_mask(x, 499, np.ones((2, 2), bool))
        return rcnn.remark(None, None, [Lesion(LesionKind.HAEMORRHAGE, region, 1)], anatomy)

    assert "DME" in remark(690)
    assert remark(710) is None
