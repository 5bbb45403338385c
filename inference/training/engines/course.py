"""One engine's training: its photographs, its budget, and its stages."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import safe_open
from torch import Tensor, nn

from inference.field import Field, Placement
from inference.findings import LesionKind
from inference.manifest import weights_file
from inference.training.bank import Bank, Crop
from inference.training.labels import MASK_CLASSES
from inference.training.loop import Losses, Schedule, fit, load_weights
from inference.training.prepared import SIDE, Example

CANVAS_AS_SOURCE = Placement((SIDE, SIDE), (SIDE / 2, SIDE / 2), SIDE, (SIDE, SIDE))

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Course:
    bank: Bank
    work: Path  # keeps finished stages and checkpoints, so that a stopped run resumes
    share: float = 1.0  # of each stage's steps
    minutes: float = math.inf  # for all stages together

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.bank.device) if self.on_gpu else "CPU"

    @property
    def on_gpu(self) -> bool:
        return self.bank.device.type == "cuda"

    def batch(self, full: int) -> int:
        """A CPU learns more from many small steps than from few large ones."""
        return full if self.on_gpu else full // 4

    def side(self, full: int) -> int:
        """A tile's side: halved on a CPU, for the same reason."""
        return full if self.on_gpu else full // 2

    def fields(
        self, work: Callable[[Example, Field], Result], examples: Sequence[Example]
    ) -> list[Result]:
        """`work` on each example as an engine would meet it."""

        def one(example: Example) -> Result:
            picture, inside = (
                each[0].round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
                for each in self.bank.pictures([Crop(example)])
            )
            return work(example, Field(CANVAS_AS_SOURCE, picture, inside[..., 0], framed=True))

        with ThreadPoolExecutor(4 if self.on_gpu else 1) as pool:
            return list(pool.map(one, examples))

    def masks(self, example: Example, kinds: Sequence[LesionKind]) -> Tensor:
        """Kind x rows x columns, from 0 to 1."""
        masks = self.bank.masks([Crop(example)])[0]
        return torch.stack([masks[MASK_CLASSES.index(kind)] for kind in kinds]) / 255

    def stage(
        self,
        name: str,
        network: nn.Module,
        losses: Callable[[], Losses],
        schedule: Schedule,
        time_share: float = 1.0,
    ) -> None:
        """Train `network`, and leave it with its averaged weights, ready to predict."""
        if not (path := weights_file(self.work, name)).exists():
            steps = max(round(schedule.steps * self.share), 1)
            schedule = replace(schedule, steps=steps, minutes=self.minutes * time_share)
            fit(network, losses, schedule, path)
        load_weights(network, path)
        network.eval()

    def spent(self) -> tuple[int, int]:
        """The steps and seconds of the finished stages."""
        steps = seconds = 0
        for path in self.work.glob("*.safetensors"):
            with safe_open(path, "np") as file:
                steps += int(file.metadata()["steps"])
                seconds += int(file.metadata()["seconds"])
        return steps, seconds
