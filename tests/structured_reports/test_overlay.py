from itertools import combinations

import cv2
import numpy as np
import pytest

from inference.findings import Lesion, LesionKind, Region
from structured_reports.overlay import COLOURS, LEGEND_HEIGHT, MIN_SIDE, build_overlay, draw
from tests.structured_reports.examples import diseased, healthy, reread, source

RETINA = (170, 80, 40)
NO_LANDMARKS = {"disc": None, "fovea": None}
# Machado, Oliveira and Fernandes (2009), at full severity.
COLOUR_BLINDNESS = {
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


def plain(columns, rows):
    return np.full((rows, columns, 3), RETINA, np.uint8)


@pytest.mark.parametrize("kind", LesionKind)
def test_a_mark_surrounds_its_lesion_without_hiding_it(kind):
    lesion = Lesion(kind, Region.from_mask(2000, 1200, np.ones((8, 8), bool)), 1.0)
    photo = source(healthy(size=(4288, 2848), lesions=(lesion,), **NO_LANDMARKS))

    picture = draw(photo, plain(1608, 1068))[:-LEGEND_HEIGHT]

    assert (picture[449:454, 749:754] == RETINA).all()
    rows, columns = np.nonzero((picture == COLOURS[kind]).all(axis=2))
    assert np.allclose((columns.mean(), rows.mean()), (751, 451), atol=1.5)
    assert 8 <= np.ptp(columns) <= 26


@pytest.mark.parametrize("size", [(641, 481), (1411, 1411), (2001, 3001)])
def test_any_photograph_gives_a_picture_of_legible_size_and_true_colour(size):
    pixels = plain(*size)
    picture = reread(build_overlay(source(healthy(size=size)), pixels)).pixel_array
    rows, columns = picture[:-LEGEND_HEIGHT].shape[:2]
    assert min(rows, columns) >= MIN_SIDE
    assert columns / rows == pytest.approx(size[0] / size[1], rel=0.01)
    assert np.allclose(picture[20, 20], RETINA, atol=3)
    assert (pixels == RETINA).all()


def test_the_legend_shows_every_mark_and_fits_the_narrowest_picture():
    legend = draw(source(diseased(count=3000)), plain(MIN_SIDE, MIN_SIDE))[-LEGEND_HEIGHT:]
    assert all((legend == colour).all(axis=2).any() for colour in COLOURS.values())
    assert np.ptp(legend[:, -8:], axis=(0, 1)).max() == 0


@pytest.mark.parametrize("deficiency", COLOUR_BLINDNESS)
def test_colour_blind_readers_tell_the_marks_apart_and_from_the_retina(deficiency):
    linear = (np.array([[RETINA, *COLOURS.values()]]) / 255) ** 2.2
    seen = (linear @ np.transpose(COLOUR_BLINDNESS[deficiency])).clip(0, 1) ** (1 / 2.2)
    lab = cv2.cvtColor(seen.astype(np.float32), cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(one - other) for one, other in combinations(lab, 2)) > 25
