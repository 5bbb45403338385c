import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from inference.findings import Lesion, LesionKind, Region
from inference.training.overlap import PixelRanking, dice, overlap


def square(x, y, side, confidence=0.9):
    region = Region.from_mask(x, y, np.ones((side, side), bool))
    return Lesion(LesionKind.HAEMORRHAGE, region, confidence)


def mask(*lesions):
    painted = np.zeros((100, 100), bool)
    for lesion in lesions:
        painted[lesion.region.window] = True
    return painted


@pytest.mark.parametrize("decimals", [1, 7])
def test_pooled_average_precision_equals_scikit_learns(decimals):
    random = np.random.default_rng(0)
    truths = [random.random((90, 70 + size)) < share for size, share in enumerate([0.1, 0, 0.3])]
    probabilities = [
        (0.3 * truth + random.normal(0.3, 0.3, truth.shape)).clip(0, 1).round(decimals).astype("f")
        for truth in truths
    ]
    pairs = list(zip(truths, probabilities, strict=True))
    ranking = PixelRanking([probability[truth] for truth, probability in pairs])
    counts = [ranking.add(*pair) for pair in pairs]
    pooled = [np.concatenate(each, axis=None) for each in (truths, probabilities)]
    assert ranking.average_precision == pytest.approx(average_precision_score(*pooled), abs=1e-12)
    assert [each[:, -1].tolist() for each in counts] == [[t.sum(), (~t).sum()] for t in truths]


def test_no_true_pixel_gives_no_average_precision():
    ranking = PixelRanking([])
    ranking.add(mask(), np.ones((100, 100), np.float32))
    assert ranking.average_precision is None


def test_a_true_lesion_is_claimed_once():
    truth = mask(square(10, 10, 20), square(60, 60, 10), square(90, 0, 4))
    pieces = [square(10, 10, 5, 0.5), square(20, 20, 5, 0.6)]
    result = overlap(truth, [*pieces, square(61, 61, 10, 0.8), square(0, 80, 3, 0.7)])
    assert (result.true_lesions, result.found_lesions, result.matched) == (3, 4, 2)
    assert (result.true_pixels, result.found_pixels, result.shared_pixels) == (516, 159, 131)
    assert result.confidences == (0.8, 0.7, 0.6, 0.5)
    assert result.box_matches == (True, False, False, False)


def test_one_large_lesion_does_not_find_two():
    assert overlap(mask(square(0, 0, 5), square(10, 10, 5)), [square(0, 0, 50)]).matched == 1


def test_empty_sides_are_counted():
    assert overlap(mask(), [square(0, 0, 2)]).box_matches == (False,)
    assert overlap(mask(square(0, 0, 2)), []).true_lesions == 1


def test_dice_of_a_region():
    truth = mask(square(0, 0, 10))
    assert dice(truth, square(5, 0, 10).region) == 0.5
    assert (dice(truth, None), dice(mask(), None)) == (0, None)
