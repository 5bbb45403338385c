"""Paste real lesions onto healthy eyes from other cameras.

Every photograph with masks is diseased and from one camera. Pasting shows the network a lone
microaneurysm in an otherwise healthy eye, which is what screening has to find.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inference.findings import LesionKind
from inference.networks import enlarge, lighting, local_mean
from inference.training.bank import Bank, Crop
from inference.training.cameras import blur
from inference.training.prepared import Example
from inference.training.views import Dice, random_view

KINDS = len(LesionKind)
MOST_CLUSTERS = 2048
SPAN = 15


@dataclass(frozen=True, slots=True)
class Donor:
    example: Example
    layer: Tensor  # each channel's relative change in units of the spread, then each kind's mask
    clusters: Tensor  # each pixel's cluster of touching lesions; 0 is none
    only_microaneurysms: Tensor  # by cluster


def make_donor(bank: Bank, example: Example) -> Donor:
    picture, inside = bank.pictures([Crop(example)])
    masks = bank.masks([Crop(example)])[:, :KINDS] / 255
    near = functional.max_pool2d((masks.amax(1, keepdim=True) > 0.1).float(), 7, 1, 3)
    clear = functional.avg_pool2d(1 - near, 4) * enlarge(inside, 2)
    coarse = functional.avg_pool2d(picture * (1 - near), 4) / (
        functional.avg_pool2d(1 - near, 4) + 1e-4
    )
    filled = local_mean(coarse, clear, 41).lerp(coarse, clear)
    background = enlarge(local_mean(filled, clear + 0.02, 5), 4)
    feather = (blur(near, bank.tensor([1.0]), radius=3) * 2 - 1).clamp(min=0)
    change = ((picture + 8) / (background + 8) - 1).clamp(-0.9, 2) * feather
    change /= lighting(picture, inside, SPAN)[2]

    _, labels = cv2.connectedComponents(near[0, 0].cpu().numpy().astype(np.uint8))
    clusters = torch.from_numpy(labels).to(bank.device).long().clamp(max=MOST_CLUSTERS - 1)
    only_microaneurysms = torch.ones(MOST_CLUSTERS, device=bank.device)
    only_microaneurysms[clusters[masks[0, 1:].amax(0) > 0.1]] = 0
    return Donor(
        example, torch.cat([change, masks], dim=1)[0].half(), clusters, only_microaneurysms
    )


def pasted_layers(
    donors: list[Donor], crops: list[Crop], picture: Tensor, inside: Tensor
) -> tuple[Tensor, Tensor]:
    """A few or many of each donor's lesions, moved: what to add to each picture, and the masks."""
    side, dice = picture.shape[-1], Dice(len(picture), picture.device)
    share, mild = dice.log_uniform(0.03, 1).view(-1, 1), dice.chance(0.45).view(-1, 1)
    allowed = torch.stack([donor.only_microaneurysms for donor in donors]).maximum(1 - mild)
    kept = (torch.rand_like(allowed) < share * (1 + 2 * mild)) * allowed
    layers = torch.stack(
        [
            crop.of(donor.layer) * keep[crop.of(donor.clusters)]
            for donor, crop, keep in zip(donors, crops, kept, strict=True)
        ]
    )
    extent = side / crops[0].side / dice.log_uniform(0.85, 1.3)
    view = random_view(dice, extent, 0.15, dice.uniform(0, math.tau))
    moved = view.sample(layers, side)
    # The donors' red channel is often saturated, which would turn pasted exudates green.
    moved[:, :1] = (
        moved[:, :1]
        .maximum(moved[:, 1:2].clamp(min=0) * dice.uniform(0.2, 0.7))
        .where(moved[:, 1:2] > 0, moved[:, :1])
    )
    strength = lighting(picture, inside, SPAN)[2] * dice.uniform(0.9, 1.7)
    return (picture + 8) * (moved[:, :3] * strength).clamp(-0.7, 2), moved[:, 3:]
