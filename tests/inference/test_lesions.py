import numpy as np
import pytest
from scipy import ndimage

from inference.field import CELL, FIELD_DIAMETER, Placement
from inference.lesions import PROBABILITIES, SMALLEST_LESION, Maps, find_regions, to_level

SIZE = 192, 128
UNSCALED = Placement(SIZE, (SIZE[0] / 2, SIZE[1] / 2), FIELD_DIAMETER, SIZE)


def cloudy_maps(seed):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, 128, 192)), (0, 2, 2)
    )
    return Maps.from_probabilities((0.35 + 1.5 * noise).clip(0, 1).astype(np.float32))


def test_a_cells_peak_is_its_highest_pixel():
    maps = cloudy_maps(0)
    for index, peaks in enumerate(maps.peaks):
        cells = maps.plane(index).reshape(-1, CELL, SIZE[0] // CELL, CELL)
        assert np.array_equal(peaks, cells.max(axis=(1, 3)))


@pytest.mark.parametrize("logit", [-1.5, 0, 1], ids=["with holes and islands", "blots", "specks"])
def test_regions_are_the_connected_patches_with_their_peaks(logit):
    maps = cloudy_maps(1)
    plane = maps.plane(1)
    labels, count = ndimage.label(plane > to_level(logit), np.ones((3, 3)))
    patches = [labels == number for number in range(1, count + 1)]
    expected = {
        (patch.tobytes(), PROBABILITIES[plane[patch].max()])
        for patch in patches
        if patch.sum() >= SMALLEST_LESION
    }
    found = []
    for region, confidence in find_regions(maps, UNSCALED, 1, logit):
        whole = np.zeros(plane.shape, bool)
        whole[region.window] = region.mask()
        found.append((whole.tobytes(), confidence))
    assert len(found) == len(expected) > 1
    assert set(found) == expected


def test_a_plane_comes_back_as_it_was_folded():
    planes = np.random.default_rng(2).uniform(0.01, 0.99, (3, 16, 24)).astype(np.float32)
    maps = Maps.from_probabilities(planes)
    for index, plane in enumerate(planes):
        assert PROBABILITIES[maps.plane(index)] == pytest.approx(plane, abs=0.011)
