from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.findings import (
    DmeRisk,
    Eye,
    EyeReading,
    Flag,
    Grade,
    Lesion,
    LesionKind,
    PhotoFindings,
    Region,
    Result,
    Status,
    Urgency,
)
from inference.rollup import Advice, roll_up

ADVICE = Advice()


def graded(eye, grade=Grade.NONE, risk=DmeRisk.NO_EXUDATE, fovea=(1, 1), flags=()):
    return PhotoFindings(
        Status.GRADED, None, eye, None, grade, risk, grade >= 2, fovea=fovea, flags=tuple(flags)
    )


HEALTHY = [graded(Eye.RIGHT), graded(Eye.LEFT)]
eyes = st.sampled_from([*Eye, *Eye, None])
photos = st.one_of(
    st.builds(graded, eyes),
    st.builds(
        graded,
        eyes,
        st.sampled_from(Grade),
        fovea=st.sampled_from([(1, 1), None]),
        flags=st.sets(st.sampled_from(Flag), max_size=2),
    ),
    st.builds(
        PhotoFindings,
        st.just(Status.UNGRADABLE),
        st.just("too dark"),
        eyes,
        referable=st.sampled_from([None, True]),
    ),
    st.builds(PhotoFindings, st.sampled_from([Status.SKIPPED, Status.FAILED]), st.just("x"), eyes),
)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(photos, max_size=5))
def test_nothing_is_cleared_without_two_gradable_eyes_and_nothing_referable_is_lost(study):
    clearing = {
        photo.eye
        for photo in study
        if photo.status is Status.GRADED
        and photo.fovea
        and not {Flag.EYE_CONFLICT, Flag.MACULA_NOT_IN_VIEW} & set(photo.flags)
    }
    diseased = any(photo.referable for photo in study)
    failed = any(photo.status is Status.FAILED for photo in study)
    found = roll_up(study, ADVICE)
    assert (found.result is Result.REFER) == diseased
    assert (found.result is Result.NO_REFER) == (set(Eye) <= clearing and not (diseased or failed))
    assert found.reason or found.result is not Result.INCOMPLETE


def test_one_healthy_eye_is_incomplete_and_names_the_other():
    found = roll_up(HEALTHY[:1], ADVICE)
    assert (found.result, found.reason) == (Result.INCOMPLETE, "no photograph of the left eye")


@pytest.mark.parametrize(
    ("grade", "risk", "urgency"),
    [(2, 1, Urgency.ROUTINE), (2, 2, Urgency.URGENT), (3, 0, Urgency.URGENT)],
)
def test_urgency_follows_the_table(grade, risk, urgency):
    assert roll_up([graded(Eye.LEFT, Grade(grade), DmeRisk(risk))], ADVICE).urgency is urgency


def test_an_eye_takes_the_largest_count_and_never_the_sum():
    dot = Lesion(LesionKind.MICROANEURYSM, Region(0, 0, 1, 1, b"\x80"), 0.9)
    study = [replace(graded(Eye.LEFT, Grade.MILD), lesions=(dot,) * n) for n in (2, 3)]
    assert roll_up(study, ADVICE).eyes[Eye.LEFT].counts[LesionKind.MICROANEURYSM] == 3


@pytest.mark.parametrize(
    ("reading", "result"),
    [
        (EyeReading(Grade.MILD, DmeRisk.NO_EXUDATE), Result.NO_REFER),
        (EyeReading(None, None), Result.INCOMPLETE),
        (EyeReading(Grade.NONE, None), Result.INCOMPLETE),
        (EyeReading(Grade.NONE, DmeRisk.NEAR_FOVEA), Result.REFER),
    ],
)
def test_a_clinicians_reading_replaces_the_models(reading, result):
    study = [graded(Eye.RIGHT), graded(Eye.LEFT, Grade.SEVERE)]
    assert roll_up(study, ADVICE, {Eye.LEFT: reading}).result is result


def test_a_reading_cannot_clear_an_eye_that_was_never_photographed():
    reading = {Eye.LEFT: EyeReading(Grade.NONE, DmeRisk.NO_EXUDATE)}
    assert roll_up(HEALTHY[:1], ADVICE, reading).result is Result.INCOMPLETE


def test_another_finding_refers_healthy_eyes():
    found = roll_up(HEALTHY, ADVICE, other_finding="cupped disc")
    assert (found.result, found.urgency) == (Result.REFER, Urgency.ROUTINE)
    assert "cupped disc" in found.reason
