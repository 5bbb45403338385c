"""Measures, laid out once for the terminal, the page and the JSON file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inference.training.metrics import Estimate

PERCENT, SCORE, AMOUNT, CHANGE = ".1%", ".3f", ".1f", "+.4f"


@dataclass(frozen=True, slots=True)
class Measure:
    key: str  # its name in the JSON file
    estimate: Estimate
    style: str = PERCENT

    @property
    def value(self) -> str:
        return "-" if self.estimate.value is None else format(self.estimate.value, self.style)

    @property
    def interval(self) -> str:
        low, high = self.estimate.low, self.estimate.high
        return "" if low is None or high is None else f"{low:{self.style}} to {high:{self.style}}"

    @property
    def basis(self) -> str:
        count, n = self.estimate.count, self.estimate.n
        return f"n = {n}" if count is None else f"{count} of {n}"


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    note: str
    rows: Mapping[str, Sequence[Measure]]
    columns: Sequence[str] = ()  # none: each row is one measure

    @classmethod
    def listing(cls, title: str, note: str, measures: Mapping[str, Measure]) -> "Table":
        return cls(title, note, {label: [measure] for label, measure in measures.items()})

    @property
    def measured(self) -> dict[str, Sequence[Measure]]:
        """The rows that this set has labels for."""
        return {
            label: row
            for label, row in self.rows.items()
            if any(measure.estimate.value is not None for measure in row)
        }

    def __iter__(self) -> Iterator[Measure]:
        return (measure for row in self.measured.values() for measure in row)
