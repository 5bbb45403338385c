"""A published method with its trained weights and thresholds, as an engine."""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path

from inference.anatomy import Anatomy
from inference.engines import module_of
from inference.engines.method import Method
from inference.engines.painting import lesions_from
from inference.field import Field
from inference.findings import Algorithm, Lesion
from inference.manifest import SHIPPED, WeightsError, checksum, record_file, weights_file
from inference.options import Options
from inference.runtimes import resolve_device

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Record:
    """`NAME.json`, which training writes last: weights without it never load."""

    thresholds: Sequence[float]  # by kind: the least confidence that is reported
    sha256: str | None  # of `NAME.safetensors`, if the method has a network
    photographs: int
    steps: int
    seconds: int
    device: str

    @property
    def version(self) -> str:
        return hashlib.sha256(f"{self.sha256}{list(self.thresholds)}".encode()).hexdigest()[:8]

    def write(self, name: str, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=1)
        record_file(folder, name).write_text(text + "\n")


def find_record(name: str, folder: Path | None) -> tuple[Record, Path]:
    """The record, and the folder that holds it."""
    module_of(name)
    chosen = folder if folder and record_file(folder, name).exists() else SHIPPED
    advice = (
        f"train it with `retinode train DATA --engine {name} --out FOLDER`, "
        "then name FOLDER as the weights"
    )
    if not (path := record_file(chosen, name)).exists():
        raise WeightsError(f"the engine {name} has no weights; {advice}")
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) != FORMAT:
            raise WeightsError(f"{path} has format {found}; this release reads format {FORMAT}")
        record = Record(**fields)
    except (ValueError, TypeError, KeyError) as error:
        raise WeightsError(f"{path} is damaged ({error}); copy it again, or {advice}") from error
    weights = weights_file(chosen, name)
    if record.sha256 and not (weights.is_file() and checksum(weights) == record.sha256):
        raise WeightsError(f"{weights} is missing or differs from {path.name}; copy it again")
    return record, chosen


def create(name: str, pretrained: bool = False) -> Method:
    """Untrained. `pretrained` downloads its ImageNet backbone, if it has one."""
    method: Method = import_module(f"inference.engines.{module_of(name)}").create(name, pretrained)
    return method


class ResearchEngine:
    def __init__(self, name: str, options: Options) -> None:
        self.record, folder = find_record(name, options.weights)
        self.method = create(name)
        self.method.restore(weights_file(folder, name), resolve_device(options.device))
        self.algorithm = Algorithm(name, self.record.version, for_research=True)
        self.kinds = self.method.kinds
        self._turn = threading.Lock()  # one photograph at a time bounds the memory

    def find(self, field: Field) -> tuple[Lesion, ...]:
        return self.read(field, None)[0]

    def read(self, field: Field, anatomy: Anatomy | None) -> tuple[tuple[Lesion, ...], str | None]:
        """The lesions, and what the paper concludes from them. No grade rests on either."""
        with self._turn:
            planes = self.method.confidences(field)
            lesions = lesions_from(planes, field.placement, self.kinds, self.record.thresholds)
            remark = self.method.remark(field, planes, lesions, anatomy) if anatomy else None
        return lesions, remark
