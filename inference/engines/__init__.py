"""Lesion engines behind one protocol: the default, and published methods for research.

Light to import: an engine's libraries load only when it is chosen.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from inference.engines.research import ResearchEngine
    from inference.field import Field
    from inference.findings import Algorithm, Lesion, LesionKind
    from inference.options import Options

MODULES = {
    "hough": "hough",
    "yolov9": "yolo",
    "erep-yolo": "yolo",
    "yolov8n": "yolo",  # what erep-yolo is measured against
    "faster-rcnn": "rcnn",
    "mask-rcnn": "rcnn",
    "unet-densenet": "unet_densenet",
    "nfovstn": "nfovstn",
}
NAMES = tuple(MODULES)


class Engine(Protocol):
    @property
    def algorithm(self) -> Algorithm: ...

    @property
    def kinds(self) -> tuple[LesionKind, ...]: ...

    def find(self, field: Field) -> tuple[Lesion, ...]:
        """Called from several threads at once."""


def module_of(name: str) -> str:
    if name not in MODULES:
        raise ValueError(f"there is no engine named {name!r}; choose from {', '.join(NAMES)}")
    return MODULES[name]


def load_engine(name: str, options: Options) -> ResearchEngine:
    """Its weights come from `options.weights` if they are there, else from what ships."""
    from inference.engines.research import ResearchEngine

    return ResearchEngine(name, options)
