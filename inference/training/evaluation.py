"""Evaluate the analyzer on labelled sets, one set at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from inference.analyzer import Analyzer
from inference.findings import Algorithm, LesionKind
from inference.options import Options
from inference.photograph import Photograph
from inference.training import lesion_measures, screening_measures, worst_cases
from inference.training.alterations import HARMLESS, SPOILING
from inference.training.labels import Labelled, LabelsError, find_sets, read_labels
from inference.training.metrics import Bootstrap, Curve
from inference.training.outcomes import Load, Outcome, Run, Track, picture, run, run_altered
from inference.training.tables import Table
from inference.training.worst_cases import Case

TRAINING_SPLIT = "train"
EVERY_SPLIT = "all"
ENOUGH_REFERABLE = 50  # to trust a threshold: its sensitivity is then known to about 10 points


@dataclass(frozen=True, slots=True)
class Checks:
    sensitivity: float  # to suggest a threshold for
    stability: bool = False
    unreadable: bool = False
    against_float32: bool = False


@dataclass(frozen=True, slots=True)
class Evaluation:
    """Of one set."""

    name: str
    outcomes: Sequence[Outcome]
    engine: Algorithm | None
    kinds: Sequence[LesionKind]  # those scored: all, or the engine's
    tables: Sequence[Table]
    warnings: Sequence[str]
    suggested_threshold: float | None
    confusion: Sequence[Sequence[int]]
    roc: Curve
    precision_recall: Curve
    pixel_curves: Mapping[LesionKind, Curve]
    worst: Mapping[str, Sequence[Case]]

    @property
    def splits(self) -> list[str]:
        return _splits([outcome.labelled for outcome in self.outcomes])


def select(
    folder: Path, splits: Sequence[str] = (), limit: int | None = None
) -> tuple[dict[str, list[Labelled]], list[str]]:
    """Each set's rows in `splits`, or by default outside training; and the sets that have none."""
    sets = {rows[0].set_name: rows for rows in map(read_labels, find_sets(folder))}
    wanted = [split.lower() for split in splits]
    chosen = {
        name: _spread([row for row in rows if _is_wanted(row.split, wanted)], limit)
        for name, rows in sets.items()
    }
    if not any(chosen.values()):
        present = ", ".join(_splits([row for rows in sets.values() for row in rows]))
        fault = (
            f"no row in {folder} has the split {' or '.join(wanted)} (it has: {present})"
            if wanted
            else f"every row in {folder} has the split '{TRAINING_SPLIT}', which is left out "
            "because figures on a model's own training photographs flatter it"
        )
        raise LabelsError(f"{fault}; choose with --split NAME, or --split {EVERY_SPLIT}")
    empty = [name for name, rows in chosen.items() if not rows]
    return {name: rows for name, rows in chosen.items() if rows}, empty


class Evaluator:
    """Holds the analyzers that the checks need."""

    def __init__(self, options: Options, checks: Checks, load: Load, track: Track) -> None:
        self._checks, self._load, self._track = checks, load, track
        self._analyzer = Analyzer(options)
        self._has_engine = bool(options.second_readers)
        alone = options.for_default()
        self._default = Analyzer(alone) if self._has_engine else self._analyzer
        self._float32 = Analyzer(replace(alone, exact=True)) if checks.against_float32 else None

    def evaluate(self, rows: Sequence[Labelled]) -> Evaluation:
        engine, sensitivity = self._has_engine, self._checks.sensitivity
        main = self._run(self._analyzer, rows, aupr=not engine)
        default = main
        if engine:
            default = self._run(self._default, rows, aupr=self._checks.against_float32)
        outcomes = main.outcomes
        kinds = main.engine_kinds if engine else list(LesionKind)
        bootstrap = Bootstrap([row.patient for row in rows])
        threshold = screening_measures.suggested_threshold(outcomes, sensitivity)
        tables = [
            screening_measures.referral(outcomes, bootstrap),
            screening_measures.decisions(outcomes, bootstrap),
            screening_measures.patients(outcomes),
            screening_measures.at_threshold(outcomes, bootstrap, sensitivity, threshold),
            screening_measures.grading(outcomes, bootstrap),
            screening_measures.anatomy(outcomes, bootstrap),
            lesion_measures.healthy_eyes(outcomes, bootstrap, kinds, engine),
            *lesion_measures.against_masks(main, bootstrap, kinds),
            *self._robustness(main, bootstrap),
            lesion_measures.timing(main, bootstrap, default if engine else None),
        ]
        if self._float32:
            exact = self._run(self._float32, rows, aupr=True)
            tables.append(lesion_measures.against_float32(default, exact, bootstrap))
        readings = (each for outcome in outcomes for each in outcome.findings.second_readings)
        algorithm = next((reading.algorithm for reading in readings), None)
        roc, precision_recall = screening_measures.referral_curves(outcomes)
        return Evaluation(
            name=rows[0].set_name,
            outcomes=outcomes,
            engine=algorithm,
            kinds=kinds,
            tables=[table for table in tables if table.measured],
            warnings=[
                *self._engine_warnings(algorithm, kinds),
                *_warnings(outcomes, sensitivity, threshold),
            ],
            suggested_threshold=threshold,
            confusion=screening_measures.confusion(outcomes),
            roc=roc,
            precision_recall=precision_recall,
            pixel_curves=lesion_measures.pixel_curves(main),
            worst={
                title: [self._drawn(outcome, kinds) for outcome in worst]
                for title, worst in worst_cases.choose(outcomes, kinds).items()
            },
        )

    def _run(self, analyzer: Analyzer, rows: Sequence[Labelled], *, aupr: bool) -> Run:
        return run(analyzer, rows, self._load, self._track, aupr=aupr)

    def _robustness(self, main: Run, bootstrap: Bootstrap) -> list[Table]:
        rows = [outcome.labelled for outcome in main.outcomes]
        tables = []
        if self._checks.stability:
            altered = run_altered(self._analyzer, rows, self._load, self._track, list(HARMLESS))
            tables.append(screening_measures.stability(main.outcomes, bootstrap, altered))
        if self._checks.unreadable:
            altered = run_altered(self._default, rows, self._load, self._track, list(SPOILING))
            tables.append(screening_measures.unreadable(main.outcomes, altered))
        return tables

    def _engine_warnings(self, engine: Algorithm | None, kinds: Sequence[LesionKind]) -> list[str]:
        if engine is None:
            return ["The engine read none of these photographs."] if self._has_engine else []
        return [
            f"Lesions ({', '.join(kind.label.lower() for kind in kinds)}) are those of "
            f"{engine.name} {engine.version}, an engine for research. "
            "Quality, anatomy, grade and referral are the default model's."
        ]

    def _drawn(self, outcome: Outcome, kinds: Sequence[LesionKind]) -> Case:
        loaded = self._load(outcome.labelled.path)
        pixels = picture(loaded)
        if pixels is None or not isinstance(loaded, Photograph):
            return Case(outcome, None)
        [findings] = self._analyzer.analyze([replace(loaded, eye=None)])
        return Case(outcome, worst_cases.draw(pixels, findings, outcome.labelled, kinds))


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "splits": evaluation.splits,
        "engine": evaluation.engine and asdict(evaluation.engine),
        "warnings": evaluation.warnings,
        "suggested_threshold": evaluation.suggested_threshold,
        "measures": {
            measure.key: asdict(measure.estimate)
            for table in evaluation.tables
            for measure in table
        },
        "confusion": evaluation.confusion,
        "photographs": [_photograph(outcome, evaluation.kinds) for outcome in evaluation.outcomes],
    }


def _photograph(outcome: Outcome, kinds: Sequence[LesionKind]) -> dict[str, Any]:
    found = ("status", "reason", "eye", "dr_grade", "dme_risk", "referable_score", "disc", "fovea")
    labels = ("eye", "dr_grade", "dr_any", "dme_risk", "disc", "fovea", "note")
    return {
        "file": str(outcome.labelled.path),
        "decision": outcome.decision,
        **{name: getattr(outcome.findings, name) for name in found},
        "counts": {kind: outcome.counts[kind] for kind in kinds} if outcome.graded else None,
        "labels": {name: getattr(outcome.labelled, name) for name in labels},
    }


def _warnings(
    outcomes: Sequence[Outcome], sensitivity: float, threshold: float | None
) -> list[str]:
    warnings = []
    if trained := sum(outcome.labelled.split == TRAINING_SPLIT for outcome in outcomes):
        warnings.append(
            f"Training rows: {trained}. If the model learned from them, these figures flatter it."
        )
    if unscored := sum(outcome.findings.referable_score is None for outcome in outcomes):
        warnings.append(
            f"Skipped or failed, so without a score: {unscored}. They count as ungradable, and "
            "are left out of the AUC and its curves. The JSON file gives each reason."
        )
    if all(outcome.true_grade is None for outcome in outcomes):
        warnings.append("No row has a dr_grade, so sensitivity and specificity are not measured.")
    referable = sum(outcome.true_grade in screening_measures.REFERABLE for outcome in outcomes)
    if referable and threshold is None:
        warnings.append(
            f"No threshold gives {sensitivity * 100:g}% sensitivity: "
            "too many referable photographs are ungradable. Ask for less with --sensitivity."
        )
    elif 0 < referable < ENOUGH_REFERABLE:
        warnings.append(
            f"Referable photographs: {referable}. Do not adopt the suggested threshold "
            f"until it rests on at least {ENOUGH_REFERABLE}."
        )
    return warnings


def _is_wanted(split: str | None, wanted: Sequence[str]) -> bool:
    return (split in wanted or EVERY_SPLIT in wanted) if wanted else split != TRAINING_SPLIT


def _spread(rows: list[Labelled], limit: int | None) -> list[Labelled]:
    """Evenly through the file, since labels are often sorted by grade."""
    if limit is None or len(rows) <= limit:
        return rows
    return [rows[index] for index in np.linspace(0, len(rows) - 1, limit).astype(int)]


def _splits(rows: Sequence[Labelled]) -> list[str]:
    return sorted({row.split or "(blank)" for row in rows})
