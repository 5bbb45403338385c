"""What a site may choose about the analysis. Light to import."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

DEVICES = r"^(auto|cpu|cuda(:\d+)?)$"


@dataclass(frozen=True, slots=True)
class Options:
    device: str = "auto"  # "cpu", "cuda" or "cuda:N"; "auto" is CUDA if present
    weights: Path | None = None  # a folder from `retinode train`; None is what ships
    threshold: float | None = None  # refer from this score; None is the manifest's
    second_readers: tuple[str, ...] = ()  # research engines, by name
    exact: bool = False  # float32 throughout: the reference that fast paths are held to

    def for_default(self) -> Self:
        """Without the second readers, and without a weights folder that is theirs alone."""
        from inference.manifest import MANIFEST, NETWORKS, record_file, weights_file  # loads NumPy

        if folder := self.weights:
            defaults = folder / MANIFEST, *(weights_file(folder, name) for name in NETWORKS)
            theirs = (record_file(folder, name) for name in self.second_readers)
            if any(map(Path.exists, theirs)) and not any(map(Path.exists, defaults)):
                folder = None
        return replace(self, weights=folder, second_readers=())
