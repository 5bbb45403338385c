"""`retinode train`: the stages that make a weights folder. A finished stage is never repeated."""

import shutil
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from inference.analyzer import Analyzer
from inference.manifest import (
    NETWORKS,
    RANGES,
    Manifest,
    checksum,
    read_manifest,
    weights_file,
    write_manifest,
)
from inference.networks import LesionNetwork, OverviewNetwork
from inference.options import Options
from inference.runtimes import resolve_device
from inference.training.bank import Bank
from inference.training.calibration import UNFITTED, calibrate
from inference.training.lesion_training import Mix, make_teacher, train_lesions
from inference.training.loop import Schedule, load_weights
from inference.training.overview_training import train_overview, with_found_landmarks
from inference.training.prepared import SIDE, example_name, prepare, training_rows
from inference.training.ranges import measure_ranges
from inference.training.teaching import teach


@dataclass(frozen=True, slots=True)
class Recipe:
    large_teacher: bool  # else the lesion network is its own teacher, and carries on afterwards
    teacher_mix: Mix
    teacher: Schedule
    lesion_mix: Mix
    rounds: tuple[Schedule, ...]  # of the lesion network, each on labels made afresh
    overview_batch: int
    first_overview: Schedule  # before it labels the other cameras' landmarks
    overview: Schedule

    def shortened(self, share: float) -> "Recipe":
        def cut(each: Schedule) -> Schedule:
            return replace(each, steps=max(round(each.steps * share), 1))

        return replace(
            self,
            teacher=cut(self.teacher),
            rounds=tuple(map(cut, self.rounds)),
            first_overview=cut(self.first_overview),
            overview=cut(self.overview),
        )


STANDARD = Recipe(
    large_teacher=False,
    teacher_mix=Mix(256, masked=7, taught=0, healthy=2, pasted=3),
    teacher=Schedule(3900, 2e-3),
    lesion_mix=Mix(256, masked=6, taught=2, healthy=2, pasted=2),
    rounds=(Schedule(2750, 1e-3), Schedule(4100, 1.5e-3), Schedule(4500, 1e-3)),
    overview_batch=8,
    first_overview=Schedule(390, 1.5e-3),
    overview=Schedule(590, 1e-3),
)
# For a GPU. Whole photographs also train the lesion network's own view of the grade.
LARGE = Recipe(
    large_teacher=True,
    teacher_mix=Mix(640, masked=10, taught=0, healthy=3, pasted=3),
    teacher=Schedule(5000, 1.5e-3, encoder_rate_share=0.15),
    lesion_mix=Mix(SIDE, masked=3, taught=4, healthy=2, pasted=1),
    rounds=(Schedule(10000, 2.5e-3, encoder_rate_share=0.6),),
    overview_batch=48,
    first_overview=Schedule(1000, 2e-3, encoder_rate_share=0.6),
    overview=Schedule(2000, 2e-3, encoder_rate_share=0.6),
)
FINE_TUNE = replace(
    STANDARD,
    lesion_mix=Mix(256, masked=3, taught=5, healthy=3, pasted=1),
    rounds=(Schedule(600, 1e-4),),
    overview=Schedule(200, 1e-4),
)


def train(
    data: Path, out: Path, recipe: Recipe, device: str, start: Path | None, command: str
) -> Manifest:
    """From ImageNet encoders or, to fine-tune, from the weights folder `start`."""
    work = out / "work"
    calibration = read_manifest(start).calibration if start else UNFITTED
    examples = prepare(data, work / "photographs")
    bank = Bank(examples, work / "photographs", torch.device(resolve_device(device)))
    torch.backends.cudnn.benchmark = True
    _overview_stages(bank, work, recipe, start)
    lesions = _lesion_stages(bank, work, recipe, start)
    shutil.copyfile(lesions, weights_file(work, "lesions"))
    measure_ranges(_lesion_network(lesions), bank, weights_file(work, RANGES))

    sums = {}
    for name in (*NETWORKS, RANGES):
        sums[name] = checksum(shutil.copyfile(weights_file(work, name), weights_file(out, name)))
    manifest = Manifest(
        version="-".join(sums[network][:4] for network in NETWORKS),
        sha256=sums,
        command=command,
        data=dict(Counter(example.set_name for example in examples)),
        steps={
            path.stem: _steps(path)
            for path in sorted(work.glob("*.safetensors"))
            if path.stem not in ("lesions", RANGES)
        },
        calibration=calibration,
    )
    # The manifest appears in `out` only once calibrated: an uncalibrated folder must never load.
    write_manifest(manifest, work)
    distinct = {example.name for example in examples}
    rows = [(row, held) for row, held in training_rows(data) if example_name(row) in distinct]
    calibration = calibrate(Analyzer(Options(device, work)), rows)
    manifest = replace(manifest, calibration=calibration)
    write_manifest(manifest, out)
    return manifest


def _lesion_stages(bank: Bank, work: Path, recipe: Recipe, start: Path | None) -> Path:
    """The last round's weights."""
    network = (
        _lesion_network(weights_file(start, "lesions")) if start else LesionNetwork(pretrained=True)
    )
    # A network that teaches itself cannot forget lesions on photographs where none is outlined.
    teacher = make_teacher(pretrained=True) if recipe.large_teacher else network
    latest = weights_file(start, "lesions") if start else weights_file(work, "teacher")
    if not latest.exists():
        train_lesions(teacher, bank, recipe.teacher_mix, recipe.teacher, latest)
    for number, schedule in enumerate(recipe.rounds, 1):
        out = weights_file(work, f"round-{number}")
        if not out.exists():
            load_weights(teacher, latest)
            if not out.with_suffix(".checkpoint").exists():
                teach(teacher, bank)
            train_lesions(network, bank, recipe.lesion_mix, schedule, out)
        teacher, latest = network, out
    return latest


def _lesion_network(path: Path) -> LesionNetwork:
    return LesionNetwork.holding(load_file(path))


def _overview_stages(bank: Bank, work: Path, recipe: Recipe, start: Path | None) -> None:
    """Leaves the bank with model-labelled landmarks, which the lesion network learns from too."""
    network = OverviewNetwork(pretrained=start is None)
    first = weights_file(start, "overview") if start else weights_file(work, "first-overview")
    if not first.exists():
        train_overview(network, bank, recipe.overview_batch, recipe.first_overview, first)
    load_weights(network, first)
    bank.examples = with_found_landmarks(network, bank)
    if not (out := weights_file(work, "overview")).exists():
        train_overview(network, bank, recipe.overview_batch, recipe.overview, out)


def _steps(path: Path) -> int:
    with safe_open(path, "np") as file:
        return int(file.metadata()["steps"])
