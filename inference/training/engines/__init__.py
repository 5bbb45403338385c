"""`retinode train --engine NAME`: a published method, from the photographs that have masks."""

import shutil
from importlib import import_module
from pathlib import Path

import torch

from inference.engines import module_of
from inference.engines.network import Network
from inference.engines.research import Record, create
from inference.manifest import checksum, record_file, weights_file
from inference.runtimes import resolve_device
from inference.training.bank import Bank
from inference.training.engines.course import Course
from inference.training.engines.thresholds import choose_thresholds
from inference.training.labels import LabelsError
from inference.training.loop import save_weights
from inference.training.prepared import prepare


def train_engine(name: str, data: Path, out: Path, device: str, share: float = 1.0) -> Record:
    """Write `NAME.json` and `NAME.safetensors` in `out`, after `share` of the recipe's steps."""
    module_of(name)
    folder = out / "work" / "photographs"
    bank = Bank(prepare(data, folder), folder, torch.device(resolve_device(device)))
    return train_prepared(name, Course(bank, out / "work" / name, share), out)


def train_prepared(name: str, course: Course, out: Path) -> Record:
    method = create(name, pretrained=True)
    examples = [each for each in course.bank.examples if set(method.kinds) <= set(each.masked)]
    if not examples:
        folders = " and ".join(f"masks/{kind}" for kind in method.kinds)
        raise LabelsError(f"{name} learns from {folders}, which no training photograph has")
    course.work.mkdir(parents=True, exist_ok=True)
    judges, sha256 = examples, None
    if isinstance(method, Network):
        method.place(course.bank.device)
        trainer = import_module(f"{__name__}.{module_of(name)}")
        judges = trainer.train(method, examples, course)
        record_file(out, name).unlink(missing_ok=True)
        save_weights(method, weights_file(out, name))
        method.restore(weights_file(out, name), str(course.bank.device))
        sha256 = checksum(weights_file(out, name))
    thresholds = choose_thresholds(method, judges, course)
    record = Record(thresholds, sha256, len(examples), *course.spent(), course.device_name)
    record.write(name, out)
    shutil.rmtree(course.work)
    return record
