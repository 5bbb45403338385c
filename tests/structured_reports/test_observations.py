import pytest

from inference.findings import DmeRisk, Eye, EyeReading, Flag, Grade, PhotoFindings, Status
from structured_reports import codes, observations, wording
from structured_reports.observations import Absent, Quantity
from tests.structured_reports.examples import UNGRADABLE, diseased, healthy, report, successor


def left_eye(of):
    return {each.concept.value: each.value for each in observations.of_eye(of, Eye.LEFT).all}


@pytest.mark.parametrize(
    "uncleared",
    [
        report(healthy()),
        report(healthy(), UNGRADABLE),
        report(healthy(), PhotoFindings(Status.FAILED, "truncated", Eye.LEFT)),
        report(healthy(), healthy(Eye.LEFT, flags=(Flag.EYE_CONFLICT,))),
        report(healthy(), healthy(Eye.LEFT, fovea=None, dme_risk=None)),
        report(
            healthy(Eye.LEFT), PhotoFindings(Status.UNGRADABLE, "dark", Eye.LEFT, referable=True)
        ),
        successor(report(), readings={Eye.LEFT: EyeReading(None, None)}),
    ],
)
def test_an_eye_that_is_not_cleared_never_reads_as_healthy(uncleared):
    stated = left_eye(uncleared)
    assert all(isinstance(stated[code], Absent) for code in ("71490-7", "DME-RISK-L", "MACULA-L"))
    assert stated["REFERABLE-L"] != codes.YES_OR_NO[False]
    assert "Left eye: no apparent" not in wording.conclusion(uncleared)
    assert observations.of_study(uncleared)[0].interpretation != "N"


def test_disease_is_stated_even_where_the_macula_is_out_of_view():
    stated = left_eye(report(diseased(Eye.LEFT, fovea=None, dme_risk=None)))
    assert stated["71490-7"].value == "LA18646-2"
    assert stated["QUALITY-L"] == codes.LIMITED
    assert isinstance(stated["DME-RISK-L"], Absent)


def test_a_clinicians_grade_replaces_the_models():
    reading = EyeReading(Grade.PROLIFERATIVE, DmeRisk.AWAY_FROM_FOVEA)
    signed = successor(report(), readings={Eye.LEFT: reading})
    assert (left_eye(signed)["71490-7"].value, left_eye(signed)["DME-RISK-L"].value) == (
        "LA18648-8",
        "DME-1",
    )
    assert "Left eye: graded by the clinician." in wording.conclusion(signed)


@pytest.mark.parametrize(("scale", "unit", "factor"), [(0.01, "mm2", 1e-4), (None, "{pixels}", 1)])
def test_overlapping_fields_are_not_summed_and_millimetres_need_a_scale(scale, unit, factor):
    few, many = (
        diseased(Eye.LEFT, count=7, mm_per_pixel=scale),
        diseased(Eye.LEFT, count=70, mm_per_pixel=0.01),
    )
    stated = left_eye(report(few, many))
    assert stated["CWS-COUNT-L"] == Quantity(10, codes.LESION_COUNT)
    assert stated["CWS-AREA-L"].unit.value == unit
    assert stated["CWS-AREA-L"].number == pytest.approx(
        many.areas["cotton_wool_spot"] * factor, 1e-3
    )


def test_a_cleared_study_says_what_was_not_assessed():
    lines = wording.conclusion(report(healthy(), healthy(Eye.LEFT))).splitlines()
    assert lines[:2] == [
        "No referable diabetic retinopathy; other eye disease not assessed.",
        "Screen again in 12 months.",
    ]


def test_every_code_fits_dicom_and_has_one_meaning():
    named = [each for each in vars(codes).values() if isinstance(each, codes.Code | dict)]
    values = [
        code for each in named for code in (each.values() if isinstance(each, dict) else [each])
    ]
    stated = [each.concept for eye in Eye for each in observations.of_eye(report(), eye).all]
    every = {code for code in values + stated if isinstance(code, codes.Code)}
    assert all(len(code.value) <= 16 and len(code.meaning) <= 64 for code in every)
    assert len({code[:2] for code in every}) == len(every) > 100
