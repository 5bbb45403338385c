"""The networks as they are served: one picture of bytes in, little out."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from inference.field import CELL
from inference.lesions import LEVELS_PER_LOGIT
from inference.manifest import weights_file
from inference.networks import LesionNetwork, OverviewNetwork


def _batch(picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    return picture[None].permute(0, 3, 1, 2).float(), inside[None, None].float()


def _levels(logits: Tensor) -> Tensor:
    return (logits.float() * LEVELS_PER_LOGIT + 128.5).clamp(0, 255).to(torch.uint8)


class ServedLesions(nn.Module):
    """Gives the two arrays of `lesions.Maps`, and the grade logits."""

    def __init__(self) -> None:
        super().__init__()
        self.network = LesionNetwork()

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps, grade = self.network(*_batch(picture, inside))
        peaks = functional.max_pool2d(maps, CELL // 2)[0]
        peaks = peaks.reshape(-1, 4, peaks.shape[1], peaks.shape[2]).amax(1)
        return _levels(maps).permute(0, 2, 3, 1)[0], _levels(peaks), grade[0].float()


class ServedOverview(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = OverviewNetwork()

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        maps, logits = self.network(*_batch(picture, inside))
        return maps[0].float(), logits[0].float()


def load_served(name: str, weights: Path | None) -> nn.Module:
    served = ServedLesions() if name == "lesions" else ServedOverview()
    served.network.load_state_dict(load_file(weights_file(weights, name)))
    return served.eval().requires_grad_(False)
