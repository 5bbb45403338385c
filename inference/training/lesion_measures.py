"""Lesions against masks and on healthy eyes; the fast path against float32; time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.findings import Grade, LesionKind
from inference.training import metrics
from inference.training.metrics import Bootstrap, Curve, Floats, Statistic, ratio
from inference.training.outcomes import Outcome, Run
from inference.training.overlap import COARSE_THRESHOLDS, Overlap
from inference.training.screening_measures import referral_changed
from inference.training.tables import AMOUNT, CHANGE, SCORE, Measure, Table

NO_MASK = Overlap(0, 0, 0, 0, 0, (), ())
PIXEL_COLUMNS = {"aupr": "AUPR", "dice": "Dice"}
LESION_COLUMNS = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
BOX_COLUMNS = {"ap50": "AP50", "count_error": "Count error"}


@dataclass(frozen=True, slots=True)
class Scoring:
    """One kind of lesion over a set. A photograph with no mask of it adds nothing to any sum."""

    statistics: Mapping[str, Statistic]
    masked: NDArray[np.bool_]
    has_lesions: bool


def against_masks(run: Run, bootstrap: Bootstrap, kinds: Sequence[LesionKind]) -> list[Table]:
    scorings = {kind: _scoring(run, kind) for kind in kinds}
    present = [scoring for scoring in scorings.values() if scoring.has_lesions]

    def rows(columns: Mapping[str, str]) -> dict[str, list[Measure]]:
        def row(name: str, over: Sequence[Scoring]) -> list[Measure]:
            masked = np.any([each.masked for each in over], axis=0)
            return [
                Measure(
                    f"{name}.{key}",
                    bootstrap.estimate(
                        metrics.mean_of([each.statistics[key] for each in over]), masked
                    ),
                    AMOUNT if key == "count_error" else SCORE,
                )
                for key in columns
            ]

        each_kind = {kind.label: row(kind, [scoring]) for kind, scoring in scorings.items()}
        return each_kind | ({"Mean": row("mean", present)} if len(present) > 1 else {})

    pixel_columns = PIXEL_COLUMNS if run.aupr else {"dice": "Dice"}
    return [
        Table(
            "Lesion pixels",
            "Pooled over the set at source resolution. Dice is of the masks as reported.",
            rows(pixel_columns),
            list(pixel_columns.values()),
        ),
        Table(
            "Single lesions",
            "A reported lesion is right if it overlaps a true one that no other has claimed.",
            rows(LESION_COLUMNS),
            list(LESION_COLUMNS.values()),
        ),
        Table(
            "Lesion boxes and counts",
            "AP50 asks for a box IoU of 0.5. Count error is the mean difference in a photograph.",
            rows(BOX_COLUMNS),
            list(BOX_COLUMNS.values()),
        ),
    ]


def healthy_eyes(
    outcomes: Sequence[Outcome], bootstrap: Bootstrap, kinds: Sequence[LesionKind], engine: bool
) -> Table:
    def mean(key: str, counts: Sequence[Mapping[LesionKind, int]]) -> Measure:
        values = [
            sum(each[kind] for kind in kinds) if o.graded and o.true_grade is Grade.NONE else None
            for o, each in zip(outcomes, counts, strict=True)
        ]
        return Measure(key, bootstrap.mean(values), ".2f")

    clean = [
        o.graded and not o.counts.total() if o.true_grade is Grade.NONE else None for o in outcomes
    ]
    measures = {
        "Graded with no lesion at all": Measure("healthy_without_lesions", bootstrap.share(clean)),
        "False lesions reported": mean("false_lesions", [o.counts for o in outcomes]),
    }
    if not engine:
        measures["False lesions before whole-photograph context"] = mean(
            "false_candidates", [o.candidates for o in outcomes]
        )
    return Table.listing(
        "Healthy eyes", "Grade 0. False lesions are the mean in a graded photograph.", measures
    )


def against_float32(fast: Run, exact: Run, bootstrap: Bootstrap) -> Table:
    pairs = zip(fast.outcomes, exact.outcomes, strict=True)
    changed = bootstrap.share([referral_changed(*pair) for pair in pairs])
    measures = {"Referrals changed": Measure("float32.referral_changed", changed)}
    if kinds := [kind for kind, aupr in fast.aupr.items() if aupr is not None]:
        ours, theirs = (metrics.mean_of([_aupr(run, k) for k in kinds]) for run in (fast, exact))
        lost = bootstrap.estimate(
            lambda weights: theirs(weights) - ours(weights),
            [bool(outcome.pixel_counts) for outcome in fast.outcomes],
        )
        measures["Mean AUPR lost"] = Measure("float32.aupr_lost", lost, CHANGE)
    return Table.listing(
        "The fast path against float32",
        "It may change under 1% of referrals and lose at most 0.005.",
        measures,
    )


def timing(run: Run, bootstrap: Bootstrap, without_engine: Run | None) -> Table:
    def mean(key: str, seconds: Sequence[float | None]) -> Measure:
        milliseconds = [None if each is None else 1000 * each for each in seconds]
        return Measure(key, bootstrap.mean(milliseconds), ".0f")

    measures = {"Analysis, ms": mean("milliseconds", [o.seconds for o in run.outcomes])}
    if without_engine:
        extra = [
            both.seconds - alone.seconds
            if both.seconds and alone.seconds and both.findings.second_readings
            else None
            for both, alone in zip(run.outcomes, without_engine.outcomes, strict=True)
        ]
        measures["Of which the engine, ms"] = mean("engine_milliseconds", extra)
    return Table.listing(
        "Time per photograph", "Mean wall time, one photograph at a time.", measures
    )


def pixel_curves(run: Run) -> dict[LesionKind, Curve]:
    return {
        kind: metrics.precision_recall(*_pixel_counts(run, kind).sum(axis=0))
        for kind, aupr in run.aupr.items()
        if aupr is not None
    }


def _scoring(run: Run, kind: LesionKind) -> Scoring:
    overlaps = [outcome.overlaps.get(kind, NO_MASK) for outcome in run.outcomes]
    masked = np.array([kind in outcome.overlaps for outcome in run.outcomes])
    true, found, matched = np.array(
        [(each.true_lesions, each.found_lesions, each.matched) for each in overlaps]
    ).T
    statistics = {
        "aupr": _aupr(run, kind),
        "dice": ratio(
            [2 * each.shared_pixels for each in overlaps],
            [each.true_pixels + each.found_pixels for each in overlaps],
        ),
        "precision": ratio(matched, found),
        "recall": ratio(matched, true),
        "f1": ratio(2 * matched, true + found),
        "ap50": metrics.detection_average_precision(
            [match for each in overlaps for match in each.box_matches],
            [confidence for each in overlaps for confidence in each.confidences],
            np.repeat(np.arange(len(overlaps)), found),
            true,
        ),
        "count_error": ratio(abs(found - true), masked),
    }
    return Scoring(statistics, masked, bool(true.any()))


def _aupr(run: Run, kind: LesionKind) -> Statistic:
    """Exact on the whole set. Resamples differ from it as they do at the coarse thresholds."""
    masked = [kind in outcome.pixel_counts for outcome in run.outcomes]
    hits, alarms = _pixel_counts(run, kind).transpose(1, 0, 2)

    def coarse(weights: Floats) -> Floats:
        found = weights @ hits
        return metrics.average_precision(found, weights @ alarms, found[:, -1])

    exact = run.aupr.get(kind)
    correction = np.nan if exact is None else exact - coarse(np.ones((1, len(hits))))[0]
    return lambda weights: coarse(weights[:, masked]) + correction


def _pixel_counts(run: Run, kind: LesionKind) -> Floats:
    counts = [each.pixel_counts[kind] for each in run.outcomes if kind in each.pixel_counts]
    return np.array(counts, float).reshape(-1, 2, COARSE_THRESHOLDS)
