"""What a site may choose about the analysis. Light to import."""

from dataclasses import dataclass
from pathlib import Path

DEVICES = r"^(auto|cpu|cuda(:\d+)?)$"


@dataclass(frozen=True, slots=True)
class Options:
    device: str = "auto"  # "cpu", "cuda" or "cuda:N"; "auto" is CUDA if present
    weights: Path | None = None  # a folder from `retinode train`; None is what ships
    threshold: float | None = None  # refer from this score; None is the manifest's
    second_readers: tuple[str, ...] = ()  # research engines, by name
    exact: bool = False  # float32 throughout: the reference that fast paths are held to
