import io
from dataclasses import replace

import highdicom
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.findings import Algorithm, Lesion, LesionKind, Region, SecondReading
from structured_reports.composite import encode
from structured_reports.segmentation import build_second_readings, build_segmentation
from tests.peers.dicom_tools import dciodvfy_errors
from tests.structured_reports.examples import (
    UNGRADABLE,
    diseased,
    healthy,
    reread,
    saved,
    scattered,
    source,
)
from tests.structured_reports.readers import masks

LABELS = ["Microaneurysm", "Haemorrhage", "Hard exudate", "Cotton wool spot", "Optic disc"]


def painted(regions, size):
    canvas = np.zeros(size[::-1], bool)
    for region in regions:
        canvas[region.window] |= region.mask()
    return canvas


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(96, 140), st.integers(96, 140), st.integers(0, 99))
def test_every_lesion_lies_on_its_source_pixels_at_any_size(columns, rows, seed):
    size = columns, rows
    last_pixel = Region.from_mask(columns - 1, rows - 1, np.ones((1, 1), bool))
    lesions = (*scattered(9, size, seed), Lesion(LesionKind.HAEMORRHAGE, last_pixel, 1.0))
    found = healthy(size=size, lesions=lesions)

    read = masks(build_segmentation(source(found)))

    assert list(read) == LABELS
    assert np.array_equal(read["Optic disc"], painted([found.disc_region], size))
    for kind in LesionKind:
        regions = [each.region for each in lesions if each.kind is kind]
        assert np.array_equal(read[kind.label], painted(regions, size))


def test_highdicom_finds_the_masks_by_their_photograph():
    photo = source(diseased())
    read = highdicom.seg.segread(io.BytesIO(encode(build_segmentation(photo))))
    pixels = read.get_pixels_by_source_instance([photo.header.SOPInstanceUID])
    areas = [*photo.findings.areas.values(), photo.findings.disc_region.area]
    assert pixels.sum(axis=(0, 1, 2)).tolist() == areas


@pytest.mark.parametrize("disc", [{}, {"disc_region": None}])
def test_a_healthy_photograph_has_a_valid_segmentation_of_one_frame(disc, tmp_path):
    segmentation = build_segmentation(source(healthy(**disc)))
    marked = [label for label, mask in masks(segmentation).items() if mask.any()]
    assert marked == ([] if disc else ["Optic disc"])
    assert segmentation.NumberOfFrames == 1
    assert dciodvfy_errors(saved(segmentation, tmp_path)) == []


def test_deflating_changes_only_the_size():
    segmentation = build_segmentation(source(diseased()))
    assert len(encode(segmentation, deflate=True)) < len(encode(segmentation)) / 30
    plain, deflated = masks(segmentation), masks(segmentation, deflate=True)
    assert all(np.array_equal(plain[label], deflated[label]) for label in LABELS)


def test_a_corrected_segmentation_says_so():
    corrected = reread(build_segmentation(replace(source(diseased()), rejected=2)))
    assert corrected.SeriesDescription == "Retinode lesions, right eye, corrected (2 rejected)"
    assert corrected.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"


def test_a_second_reader_gets_its_own_segmentation_labelled_for_research(tmp_path):
    dots = tuple(each for each in scattered(20, seed=5) if each.kind is LesionKind.MICROANEURYSM)
    reading = SecondReading(Algorithm("hough", "1", True), (LesionKind.MICROANEURYSM,), dots)
    photo = source(healthy(second_readings=(reading,)))

    (research,) = build_second_readings(photo)

    assert research.SOPInstanceUID == photo.second_reading_uid(reading) != photo.segmentation_uid
    assert research.SeriesDescription.startswith("RESEARCH ONLY hough")
    assert {label: mask.sum() for label, mask in masks(research).items()} == {
        "Microaneurysm": sum(each.region.area for each in dots)
    }
    assert not masks(build_segmentation(photo))["Microaneurysm"].any()
    assert dciodvfy_errors(saved(research, tmp_path)) == []


def test_an_ungradable_photograph_gets_no_segmentation_that_would_look_healthy():
    with pytest.raises(ValueError, match="ungradable"):
        build_segmentation(source(UNGRADABLE))


def test_a_region_past_the_edge_is_refused_rather_than_wrapped_round():
    region = Region.from_mask(1410, 5, np.ones((2, 2), bool))
    with pytest.raises(ValueError, match="outside"):
        build_segmentation(source(healthy(disc_region=region)))
