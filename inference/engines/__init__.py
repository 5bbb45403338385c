"""Lesion engines behind one protocol: the default, and published methods for research."""

from typing import Protocol

from inference.field import Field
from inference.findings import Algorithm, Lesion, LesionKind
from inference.options import Options

NAMES: tuple[str, ...] = ()


class Engine(Protocol):
    @property
    def algorithm(self) -> Algorithm: ...

    @property
    def kinds(self) -> tuple[LesionKind, ...]: ...

    def find(self, field: Field) -> tuple[Lesion, ...]:
        """Called from several threads at once."""


def load_engine(name: str, options: Options) -> Engine:
    raise ValueError(f"there is no engine named {name!r}")
