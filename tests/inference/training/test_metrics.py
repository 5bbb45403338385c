import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from inference.training import metrics
from inference.training.metrics import Bootstrap


@pytest.fixture
def cases():
    random = np.random.default_rng(1)
    truth = random.random(200) < 0.3
    tied_scores = (truth + random.normal(size=200)).round(1)
    return truth, tied_scores, random.integers(0, 4, (3, 200)).astype(float)


def test_auc_matches_scikit_learn_with_ties_and_weights(cases):
    truth, scores, weights = cases
    expected = [reference.roc_auc_score(truth, scores, sample_weight=each) for each in weights]
    assert metrics.auc(truth, scores)(weights) == pytest.approx(expected)


def test_curves_match_scikit_learn(cases):
    truth, scores, _ = cases
    roc, precision_recall = metrics.roc_and_precision_recall(truth, scores)
    alarms, hits, _ = reference.roc_curve(truth, scores, drop_intermediate=False)
    precision, recall, _ = reference.precision_recall_curve(truth, scores)
    assert np.allclose(roc, np.c_[alarms, hits])
    assert np.allclose(precision_recall[1:], np.c_[recall, precision][-2::-1])


def test_detection_precision_counts_lesions_never_found(cases):
    correct, scores, _ = cases
    lesions = [correct.sum(), correct.sum()]  # the second photograph has no detection
    statistic = metrics.detection_average_precision(correct, scores, np.zeros(200), lesions)
    whole = reference.average_precision_score(correct, scores)
    assert statistic(np.array([[1.0, 0], [1, 1]])) == pytest.approx([whole, whole / 2])
    assert metrics.detection_average_precision([], [], [], [3])(np.ones((1, 1))) == [0]


def test_kappa_matches_scikit_learn_when_a_grade_is_absent(cases):
    random = np.random.default_rng(2)
    truth = random.choice([0, 1, 2, 4], 200)
    given = np.where(random.random(200) < 0.7, truth, random.choice([0, 2, 4], 200))
    expected = [
        reference.cohen_kappa_score(
            truth, given, labels=range(5), weights="quadratic", sample_weight=each
        )
        for each in cases[2]
    ]
    assert metrics.quadratic_kappa(truth, given)(cases[2]) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "n"), [(0, 12), (12, 12), (70, 76)])
def test_a_shares_interval_is_at_least_wilsons(count, n):
    answers = [True] * count + [False] * (n - count)
    wilson = binomtest(count, n).proportion_ci(method="wilson")
    alone = metrics.share(answers)
    assert (alone.low, alone.high) == pytest.approx(wilson, abs=1e-6)
    estimate = Bootstrap([None] * (n + 1)).share([*answers, None])
    assert (estimate.value, estimate.count, estimate.n) == (count / n, count, n)
    assert estimate.low <= alone.low and estimate.high >= alone.high
    assert (estimate.low, estimate.high) == pytest.approx(wilson, abs=0.03)


@pytest.mark.parametrize("sick", [25, 50])
def test_more_photographs_of_the_same_patients_do_not_narrow_an_interval(sick):
    answers, patients = [number < sick for number in range(50)], list(range(50))
    once = Bootstrap(patients).share(answers)
    again = Bootstrap(patients * 4).share(answers * 4)
    strangers = Bootstrap([None] * 200).share(answers * 4)
    assert again.low == pytest.approx(once.low, abs=0.02)
    assert strangers.low > once.low + 0.04


def test_intervals_cover_the_true_auc_about_95_times_in_100():
    random, bootstrap = np.random.default_rng(3), Bootstrap([None] * 100)
    truth, true_auc = np.arange(100) < 40, 0.7602  # of two unit normals, one apart
    estimates = [
        bootstrap.estimate(metrics.auc(truth, truth + random.normal(size=100)), [True] * 100)
        for _ in range(100)
    ]
    assert 89 <= sum(each.low <= true_auc <= each.high for each in estimates) <= 99


def test_too_little_data_gives_no_figure_or_no_interval():
    bootstrap = Bootstrap(["a", "a"])
    assert bootstrap.mean([1, 3]) == metrics.Estimate(2, None, None, 2)
    assert bootstrap.share([None, None]).value is None
    assert bootstrap.estimate(metrics.auc([True, True], [1, 2]), [True, True]).value is None


def test_the_suggested_threshold_is_the_highest_that_reaches_the_sensitivity():
    scores = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.312389, 0.2, 0.0000123456, None]
    assert metrics.threshold_for(0.7, scores) == 0.3123
    assert metrics.threshold_for(0.71, scores) == 0.1999
    assert metrics.threshold_for(0.9, scores) == 0.00001234
    assert metrics.threshold_for(0.95, scores) is None
    assert metrics.threshold_for(0.95, []) is None
    assert metrics.threshold_for(1, [1.0]) == 0.999
