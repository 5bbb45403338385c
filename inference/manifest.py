"""A weights folder's manifest: what the weights are, where they came from, how to read them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from inference.findings import Algorithm

SHIPPED = Path(__file__).parent / "weights"
MANIFEST = "manifest.json"
FORMAT = 1
NETWORKS = ("lesions", "overview")
RANGES = "ranges"  # of the lesion network's layers; a folder without them never runs in eight bits


class WeightsError(RuntimeError):
    """The weights folder cannot be used."""


@dataclass(frozen=True, slots=True)
class Calibration:
    """What turns the networks' logits into findings. Lists by kind follow `LesionKind`."""

    mask_logits: Sequence[float]  # by kind: a pixel above this is lesion
    grader: Sequence[Sequence[float]]  # for grades 2 to 4: a weight per piece of evidence, a bias
    threshold: float  # refer from this score
    severe: float  # grade 3 from this score
    proliferative: float


@dataclass(frozen=True, slots=True)
class Manifest:
    version: str
    sha256: Mapping[str, str]  # by file
    command: str
    data: Mapping[str, int]  # photographs by set
    steps: Mapping[str, int]  # by stage of training
    calibration: Calibration

    @property
    def algorithm(self) -> Algorithm:
        return Algorithm("Retinode", self.version)


def weights_file(folder: Path | None, name: str) -> Path:
    return (folder or SHIPPED) / f"{name}.safetensors"


def record_file(folder: Path, engine: str) -> Path:
    return folder / f"{engine}.json"


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_manifest(folder: Path | None) -> Manifest:
    path = (folder or SHIPPED) / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) != FORMAT:
            raise WeightsError(f"{path} has format {found}; this release reads format {FORMAT}")
        return Manifest(**{**fields, "calibration": Calibration(**fields["calibration"])})
    except (OSError, ValueError, TypeError, KeyError) as error:
        advice = "name a folder that `retinode train` wrote"
        raise WeightsError(f"{path} is no weights manifest ({error}); {advice}") from error


def verify(manifest: Manifest, folder: Path | None) -> None:
    for name in sorted({*NETWORKS, *manifest.sha256}):
        path = weights_file(folder, name)
        if not path.is_file() or checksum(path) != manifest.sha256.get(name):
            raise WeightsError(f"{path} is missing or differs from its manifest; copy it again")


def write_manifest(manifest: Manifest, folder: Path) -> None:
    text = json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1)
    (folder / MANIFEST).write_text(text + "\n")
