"""The networks as they are served: one picture of bytes in, little out."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from inference.lesions import LEVELS_PER_LOGIT
from inference.manifest import weights_file
from inference.networks import LesionNetwork, OverviewNetwork


def _batch(picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    return picture[None].permute(0, 3, 1, 2).float(), inside[None, None].float()


def _levels(logits: Tensor) -> Tensor:
    """Rounded in the form that OpenVINO merges into the last convolution."""
    levels = logits.float() * LEVELS_PER_LOGIT + 128
    return torch.fake_quantize_per_tensor_affine(levels, 1.0, 0, 0, 255).to(torch.uint8)


class ServedLesions(nn.Module):
    """Gives `lesions.Maps.folded`, and the grade logits."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.network = LesionNetwork.holding(weights)

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        maps, grade = self.network(*_batch(picture, inside))
        return _levels(maps).permute(0, 2, 3, 1)[0], grade[0].float()


class ServedOverview(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.network = OverviewNetwork()
        self.network.load_state_dict(weights)

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        maps, logits = self.network(*_batch(picture, inside))
        return maps[0].float(), logits[0].float()


def load_served(name: str, folder: Path | None) -> ServedLesions | ServedOverview:
    kind = ServedLesions if name == "lesions" else ServedOverview
    return kind(load_file(weights_file(folder, name))).eval().requires_grad_(False)
