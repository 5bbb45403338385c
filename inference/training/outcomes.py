"""Run the analyzer over labelled photographs, and keep of each only what the measures need."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from inference.decoding import decode_jpeg
from inference.findings import Grade, Lesion, LesionKind, PhotoFindings, Status
from inference.photograph import Photograph, Pixels
from inference.training import alterations
from inference.training.labels import OPTIC_DISC, Labelled, LabelsError, read_mask
from inference.training.overlap import Counts, Overlap, PixelRanking, dice, overlap

if TYPE_CHECKING:
    from inference.analyzer import Analyzer, Examination

Load = Callable[[Path], Photograph | PhotoFindings]
"""Reads a file as the service does; findings say why it holds no photograph."""

Track = Callable[[Sequence[Labelled], str], Iterable[Labelled]]
"""Yields the rows, showing progress under a description."""


class Decision(StrEnum):
    REFERRED = "referred"
    CLEARED = "cleared"
    UNGRADABLE = "ungradable"  # or skipped, or failed

    @classmethod
    def of(cls, findings: PhotoFindings) -> Decision:
        if findings.referable:
            return cls.REFERRED
        return cls.CLEARED if findings.status is Status.GRADED else cls.UNGRADABLE


@dataclass(frozen=True, slots=True)
class Outcome:
    labelled: Labelled
    findings: PhotoFindings  # without its regions, which would not fit in memory for an archive
    counts: Counter[LesionKind] = field(default_factory=Counter)
    candidates: Counter[LesionKind] = field(default_factory=Counter)
    referred_by_lesions: bool = False  # and so at any threshold
    seconds: float | None = None
    overlaps: Mapping[LesionKind, Overlap] = field(default_factory=dict)
    pixel_counts: Mapping[LesionKind, Counts] = field(default_factory=dict)
    disc_dice: float | None = None

    @property
    def decision(self) -> Decision:
        return Decision.of(self.findings)

    @property
    def graded(self) -> bool:
        return self.findings.status is Status.GRADED

    @property
    def true_grade(self) -> Grade | None:
        return Grade.NONE if self.labelled.dr_any is False else self.labelled.dr_grade


@dataclass(frozen=True, slots=True)
class Run:
    """One pass over a set."""

    outcomes: Sequence[Outcome]
    aupr: Mapping[LesionKind, float | None] = field(default_factory=dict)

    @property
    def engine_kinds(self) -> list[LesionKind]:
        readings = (each for outcome in self.outcomes for each in outcome.findings.second_readings)
        covered = {kind for reading in readings for kind in reading.kinds}
        return [kind for kind in LesionKind if kind in covered]


def run(
    analyzer: Analyzer, rows: Sequence[Labelled], load: Load, track: Track, *, aupr: bool
) -> Run:
    """`aupr` costs a second look at the photographs that have masks."""
    masked = [row for row in rows if row.masks]
    rankings = _rankings(analyzer, masked, load, track) if aupr and masked else {}
    _examine(analyzer, load(rows[0].path))  # so that no start-up cost is timed
    outcomes = []
    for row in track(rows, "Analysing"):
        findings, examination, seconds = _examine(analyzer, load(row.path))
        masks = _masks(row, findings)
        lesion_masks = {kind: masks[kind] for kind in LesionKind if kind in masks}
        outcomes.append(
            replace(
                _outcome(row, findings),
                candidates=_counted(examination.candidates if examination else ()),
                seconds=seconds,
                overlaps={
                    kind: overlap(mask, (each for each in scored(findings) if each.kind is kind))
                    for kind, mask in lesion_masks.items()
                },
                pixel_counts={
                    kind: rankings[kind].add(mask, _probability(examination, kind, mask))
                    for kind, mask in lesion_masks.items()
                    if rankings
                },
                disc_dice=dice(masks[OPTIC_DISC], findings.disc_region)
                if OPTIC_DISC in masks
                else None,
            )
        )
    return Run(outcomes, {kind: ranking.average_precision for kind, ranking in rankings.items()})


def run_altered(
    analyzer: Analyzer, rows: Sequence[Labelled], load: Load, track: Track, names: Sequence[str]
) -> dict[str, list[Outcome | None]]:
    """For each alteration, an outcome a row; None where there was no photograph to alter."""
    altered: dict[str, list[Outcome | None]] = {name: [] for name in names}
    for number, row in enumerate(track(rows, "Altering")):
        pixels = picture(load(row.path))
        for name in names:
            outcome = None
            if pixels is not None:
                photograph = Photograph(alterations.alter(name, pixels, seed=number))
                outcome = _outcome(row, analyzer.analyze([photograph])[0])
            altered[name].append(outcome)
    return altered


def scored(findings: PhotoFindings) -> tuple[Lesion, ...]:
    """The lesions under test: a second reader's, if there is one."""
    readings = findings.second_readings
    return readings[0].lesions if readings else findings.lesions


def picture(loaded: Photograph | PhotoFindings) -> Pixels | None:
    if isinstance(loaded, PhotoFindings):
        return None
    try:
        return decode_jpeg(loaded.pixels) if isinstance(loaded.pixels, bytes) else loaded.pixels
    except ValueError:
        return None


def _examine(
    analyzer: Analyzer, loaded: Photograph | PhotoFindings
) -> tuple[PhotoFindings, Examination | None, float | None]:
    """The eye is withheld, so that it must be told from the anatomy."""
    if isinstance(loaded, PhotoFindings):
        return replace(loaded, eye=None), None, None
    start = time.perf_counter()
    [examination] = analyzer.examine([replace(loaded, eye=None)])
    return examination.findings, examination, time.perf_counter() - start


def _outcome(row: Labelled, findings: PhotoFindings) -> Outcome:
    readings = tuple(replace(reading, lesions=()) for reading in findings.second_readings)
    light = replace(findings, lesions=(), disc_region=None, second_readings=readings)
    beyond_mild = any(each.kind is not LesionKind.MICROANEURYSM for each in findings.lesions)
    return Outcome(row, light, _counted(scored(findings)), referred_by_lesions=beyond_mild)


def _counted(lesions: Iterable[Lesion]) -> Counter[LesionKind]:
    return Counter(lesion.kind for lesion in lesions)


def _rankings(
    analyzer: Analyzer, rows: Sequence[Labelled], load: Load, track: Track
) -> dict[LesionKind, PixelRanking]:
    probabilities: dict[LesionKind, list[NDArray[np.float32]]] = {kind: [] for kind in LesionKind}
    for row in track(rows, "Reading masks"):
        findings, examination, _ = _examine(analyzer, load(row.path))
        masks = _masks(row, findings)
        for kind in LesionKind:
            if kind in masks:
                mask = masks[kind]
                probabilities[kind].append(_probability(examination, kind, mask)[mask])
    return {kind: PixelRanking(each) for kind, each in probabilities.items()}


def _masks(row: Labelled, findings: PhotoFindings) -> dict[str, NDArray[np.bool_]]:
    masks = {}
    for name, path in (row.masks or {}).items():
        masks[name] = read_mask(path)
        rows, columns = masks[name].shape
        if findings.size and findings.size != (columns, rows):
            raise LabelsError(
                f"{path} is {columns}x{rows} but its photograph is "
                f"{findings.size[0]}x{findings.size[1]}; save the mask at the photograph's size"
            )
    return masks


def _probability(
    examination: Examination | None, kind: LesionKind, mask: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """Every lesion of a photograph that cannot be read counts as missed."""
    if examination is None or examination.findings.size is None:
        return np.zeros(mask.shape, np.float32)
    return examination.probability(kind)
