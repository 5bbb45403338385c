"""Made-up findings, whose measures can be worked out by hand."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from inference.findings import DmeRisk, Eye, Grade, LesionKind, PhotoFindings, Status
from inference.training import lesion_measures, screening_measures, worst_cases
from inference.training.labels import Labelled
from inference.training.metrics import Bootstrap
from inference.training.outcomes import Outcome, Run
from inference.training.overlap import Overlap, PixelRanking

MA, HE = LesionKind.MICROANEURYSM, LesionKind.HAEMORRHAGE
UNLABELLED = Labelled(Path("a.jpg"), "site", *[None] * 10)
FAILED = PhotoFindings(Status.FAILED, "truncated")


def graded(grade, score=0.5, **more):
    return PhotoFindings(
        Status.GRADED, dr_grade=Grade(grade), referable=grade >= 2, referable_score=score, **more
    )


def ungradable(referable, score=0.5):
    return PhotoFindings(Status.UNGRADABLE, "too dark", referable=referable, referable_score=score)


def outcome(truth, findings, lesions=0, candidates=0, **labels):
    labelled = replace(UNLABELLED, dr_grade=None if truth is None else Grade(truth), **labels)
    return Outcome(labelled, findings, Counter({MA: lesions}), Counter({MA: candidates}))


def strangers(outcomes):
    return Bootstrap([None] * len(outcomes))


def values(*tables):
    return {measure.key: measure.estimate.value for table in tables for measure in table}


SCREENED = [
    outcome(0, graded(0, 0.1), candidates=4),
    outcome(None, graded(0, 0.2), dr_any=False),
    outcome(0, graded(2, 0.7), lesions=3, candidates=5),
    outcome(0, ungradable(None, 0.3), candidates=50),
    outcome(1, graded(2, 0.6), lesions=2),
    outcome(2, graded(2, 0.9)),
    outcome(2, FAILED),
    outcome(3, ungradable(True, 0.8)),
    outcome(4, graded(1, 0.4)),
    outcome(None, graded(3), dr_any=True),
    outcome(None, graded(0), note="glaucoma"),
]


def test_rejecting_a_photograph_never_improves_sensitivity_or_specificity():
    assert values(screening_measures.referral(SCREENED, strangers(SCREENED))) == pytest.approx(
        {
            "sensitivity": 2 / 4,
            "specificity_grade_0": 2 / 4,
            "specificity": 2 / 5,
            "grade_3_or_4_cleared": 1 / 2,
            "gradable": 8 / 11,
            "auc": 13 / 15,
        }
    )


def test_every_photograph_is_counted_once_under_its_true_grade():
    table = screening_measures.decisions(SCREENED, strangers(SCREENED))
    counts = [[measure.estimate.count for measure in row] for row in table.measured.values()]
    assert counts == [[1, 2, 1], [1, 0, 0], [1, 0, 1], [1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0]]
    confusion = screening_measures.confusion(SCREENED)
    assert confusion[0] == [2, 0, 1, 0, 0, 1]
    assert confusion[4] == [0, 1, 0, 0, 0, 0]


def test_false_lesions_are_counted_before_and_after_context():
    table = lesion_measures.healthy_eyes(SCREENED, strangers(SCREENED), [MA], engine=False)
    assert values(table) == {
        "healthy_without_lesions": 0.5,
        "false_lesions": 1,
        "false_candidates": 3,
    }


def test_the_suggested_threshold_comes_with_its_cost():
    threshold = screening_measures.suggested_threshold(SCREENED, 0.75)
    table = screening_measures.at_threshold(SCREENED, strangers(SCREENED), 0.75, threshold)
    assert threshold == 0.3999
    assert list(values(table).values()) == [0.75, 0.5, 0.4]


def test_no_threshold_is_promised_to_refer_an_ungradable_eye_or_clear_a_marked_one():
    marked = replace(outcome(0, graded(2, 0.1)), referred_by_lesions=True)
    outcomes = [outcome(2, ungradable(None, 0.9)), outcome(2, graded(2, 0.6)), marked]
    assert screening_measures.suggested_threshold(outcomes, 1) is None
    table = screening_measures.at_threshold(outcomes, strangers(outcomes), 0.5, 0.5)
    assert list(values(table).values()) == [0.5, 0, 0]


def test_a_patient_is_cleared_only_with_both_eyes_readable():
    clear = graded(0, fovea=(1, 1))
    studies = {
        "sick": [(2, graded(2)), (0, clear)],
        "well": [(0, clear), (0, clear)],
        "blurred": [(0, clear), (0, ungradable(None))],
        "one eye": [(0, clear)],
    }
    outcomes = [
        outcome(truth, findings, patient=patient, eye=eye)
        for patient, study in studies.items()
        for eye, (truth, findings) in zip(Eye, study, strict=False)
    ]
    assert list(values(screening_measures.patients(outcomes)).values()) == [1, 0, 0, 0, 0.5, 0.5]


def test_a_missing_answer_is_wrong_and_a_missing_label_is_left_out():
    risk = {"dme_risk": DmeRisk.NEAR_FOVEA}
    labels = {"eye": Eye.LEFT, "fovea": (0, 0), **risk}
    outcomes = [
        outcome(2, graded(2, eye=Eye.LEFT, fovea=(3, 4), **risk), **labels),
        outcome(2, graded(2), **labels),
        outcome(3, graded(2, eye=Eye.RIGHT, fovea=(0, 15), **risk), **labels),
        outcome(None, graded(2, disc=(5, 5))),
    ]
    measures = (screening_measures.grading, screening_measures.anatomy)
    assert values(*(each(outcomes, strangers(outcomes)) for each in measures)) == pytest.approx(
        {
            "qwk": 0,
            "grade_accuracy": 2 / 3,
            "dme_accuracy": 2 / 3,
            "joint_accuracy": 1 / 3,
            "eye_accuracy": 1 / 3,
            "fovea_found": 2 / 3,
            "fovea_error": 10,
        }
    )


def test_gains_and_losses_of_lesions_do_not_cancel():
    before = [outcome(2, graded(2), 10), outcome(2, graded(2), 10), outcome(2, graded(2), 7)]
    after = [outcome(2, graded(2), 13), outcome(2, graded(1), 7), outcome(2, ungradable(True))]
    table = screening_measures.stability(before, strangers(before), {"halved": after})
    assert list(values(table).values()) == pytest.approx([1 / 3, 1 / 3, 0.3])


def test_only_graded_and_not_referable_counts_as_cleared():
    blurred = [outcome(0, graded(0)), outcome(0, ungradable(None)), None]
    dark = [outcome(0, graded(2)), outcome(0, ungradable(True)), None]
    found = values(screening_measures.unreadable(SCREENED[:3], {"blurred": blurred, "dark": dark}))
    assert [found[f"{name}.cleared"] for name in ("blurred", "dark", "unreadable")] == [
        0.5,
        0,
        0.25,
    ]


def test_lesion_measures_pool_the_photographs_that_have_masks():
    overlaps = [
        {
            MA: Overlap(10, 6, 4, 3, 2, (0.9, 0.7), (True, True)),
            HE: Overlap(5, 5, 5, 1, 1, (1,), (True,)),
        },
        {MA: Overlap(0, 4, 0, 0, 0, (0.8, 0.1, 0.1), (False,) * 3)},
        {},
    ]
    run = Run([replace(SCREENED[0], overlaps=each) for each in overlaps])
    found = values(*lesion_measures.against_masks(run, strangers(overlaps), list(LesionKind)))
    keys = "dice", "precision", "recall", "f1", "ap50", "count_error"
    assert [found[f"microaneurysm.{key}"] for key in keys] == pytest.approx(
        [0.4, 2 / 5, 2 / 3, 0.5, (1 + 2 / 3) / 3, 2]
    )
    assert found["mean.dice"] == pytest.approx(0.7)
    assert "hard_exudate.dice" not in found


def test_the_fast_path_is_compared_by_exact_aupr_and_referrals():
    def run(noise, findings):
        random = np.random.default_rng(0)
        truths = random.random((8, 50, 50)) < 0.2
        scores = (truths + noise * random.random(truths.shape)).astype(np.float32)
        ranking = PixelRanking([scores[truths]])
        outcomes = [
            replace(outcome(2, each), pixel_counts={MA: ranking.add(truth, score)})
            for each, truth, score in zip(findings, truths, scores, strict=True)
        ]
        return Run(outcomes, {MA: ranking.average_precision})

    fast, exact = run(3, [graded(1)] + [graded(2)] * 7), run(0.5, [graded(2)] * 8)
    changed, lost = lesion_measures.against_float32(fast, exact, strangers(range(8)))
    assert changed.estimate.value == 1 / 8
    assert lost.estimate.value == pytest.approx(1 - fast.aupr[MA], abs=1e-12)
    assert lost.estimate.low < lost.estimate.value < lost.estimate.high


def test_the_worst_cases_are_the_errors_worst_first():
    assert worst_cases.choose(SCREENED, [MA]) == {
        "Referable, but cleared": [SCREENED[8]],
        "Healthy, but referred or marked": [SCREENED[2]],
        "Not graded": [SCREENED[6], SCREENED[3], SCREENED[7]],
    }
