import math
from dataclasses import replace

import numpy as np
import pytest

from inference.findings import (
    DmeRisk,
    Flag,
    Grade,
    Lesion,
    LesionKind,
    PhotoFindings,
    Region,
    Status,
)
from inference.grading import settle, without_lesions
from inference.manifest import read_manifest

PHOTO = PhotoFindings(Status.GRADED, fovea=(1000, 1000), disc_diameter=200)
MICROANEURYSM, HAEMORRHAGE, EXUDATE, _ = LesionKind
SHIPPED = read_manifest(None).calibration


def lesion(kind, x=1600, width=10, confidence=0.99):
    return Lesion(kind, Region.from_mask(x, 995, np.ones((10, width), bool)), confidence)


def settled(candidates, score, threshold=0.5, photo=PHOTO):
    logit = math.log(score / (1 - score))
    grader = [[logit], [-9], [-9]]
    calibration = replace(SHIPPED, grader=grader, threshold=0.5)
    return settle(photo, candidates, np.zeros(0), calibration, threshold)


@pytest.mark.parametrize(("kind", "floor"), [(MICROANEURYSM, 1), (HAEMORRHAGE, 2), (EXUDATE, 2)])
def test_reported_lesions_set_the_floor_whatever_the_sites_threshold(kind, floor):
    photo = settled([lesion(kind)], score=0.7, threshold=0.99)
    assert (photo.dr_grade, photo.referable) == (floor, floor == 2)


def test_a_positive_grade_with_no_lesion_says_so():
    photo = settled([], score=0.9)
    assert (photo.dr_grade, photo.flags) == (Grade.MODERATE, (Flag.GRADE_WITHOUT_LESIONS,))


def test_a_faint_mark_counts_only_in_an_eye_that_looks_diseased():
    faint = [lesion(HAEMORRHAGE, confidence=0.8)]
    assert len(settled(faint, score=0.95).lesions) == 1
    assert settled(faint, score=0.05).lesions == ()
    assert settled(faint, score=0.05).dr_grade is Grade.NONE


@pytest.mark.parametrize(
    ("found", "risk", "involved"),
    [
        (lesion(HAEMORRHAGE, 1100), DmeRisk.NO_EXUDATE, True),
        (lesion(EXUDATE, 1600), DmeRisk.AWAY_FROM_FOVEA, False),
        (lesion(EXUDATE, 1210), DmeRisk.AWAY_FROM_FOVEA, True),
        (lesion(EXUDATE, 1190, width=600), DmeRisk.NEAR_FOVEA, True),
    ],
)
def test_distances_run_from_the_fovea_to_a_lesions_nearest_pixel(found, risk, involved):
    photo = settled([found], score=0.9)
    assert (photo.dme_risk, photo.macular_involvement) == (risk, involved)


def test_risk_is_unknown_without_a_fovea():
    photo = settled([lesion(EXUDATE)], score=0.9, photo=replace(PHOTO, fovea=None))
    assert (photo.dr_grade, photo.dme_risk, photo.macular_involvement) == (2, None, None)


def test_an_ungradable_photograph_can_be_referred_but_never_cleared():
    poor = PhotoFindings(Status.UNGRADABLE, "too dark")
    assert settled([lesion(HAEMORRHAGE)], 0.99, photo=poor).referable is True
    cleared = settled([], 0.01, photo=poor)
    assert (cleared.referable, cleared.dr_grade) == (None, None)


def test_rejecting_the_exudate_lowers_the_risk_and_keeps_the_grade():
    photo = without_lesions(settled([lesion(EXUDATE, 1050), lesion(MICROANEURYSM)], 0.9), {0})
    assert (photo.counts[EXUDATE], photo.dme_risk, photo.dr_grade) == (0, 0, 2)
