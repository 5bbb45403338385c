"""Train the U-Net on the masks, then the DenseNet on every photograph that has a DME risk."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from inference.engines.unet_densenet import UNetDenseNet
from inference.field import OVERVIEW_SIDE, Field
from inference.networks import mixed_precision
from inference.training.engines.course import Course
from inference.training.engines.tiles import Tiles
from inference.training.labels import LabelsError
from inference.training.loop import Losses, Schedule
from inference.training.prepared import SIDE, Example
from inference.training.views import Dice, random_view

SEGMENTING = Schedule(2000, 1e-3)
GRADING = Schedule(400, 3e-4)
BATCH = 16
TILE = 192  # pixels at 512


def train(network: UNetDenseNet, examples: Sequence[Example], course: Course) -> Sequence[Example]:
    graded = [each for each in course.bank.examples if each.dme_risk is not None]
    if not graded:
        raise LabelsError("unet-densenet learns severity from dme_risk, which no training row has")
    _learn_exudates(network, examples, course)
    _learn_severity(network, graded, course)
    return examples


def _learn_exudates(network: UNetDenseNet, examples: Sequence[Example], course: Course) -> None:
    tiles, side = Tiles(network, examples, course), course.side(TILE)

    def losses() -> Losses:
        pictures, masks = tiles.draw(course.batch(BATCH), side * SIDE // OVERVIEW_SIDE, side)
        with mixed_precision(network.device):
            logits = network.unet(pictures).float()
        found = logits.sigmoid()
        return {
            "entropy": 5 * functional.binary_cross_entropy_with_logits(logits, masks),
            "dice": 1 - (2 * (found * masks).sum() + 1) / (found.sum() + masks.sum() + 1),
        }

    course.stage("unet", network.unet, losses, SEGMENTING, time_share=0.65)


def _learn_severity(network: UNetDenseNet, graded: Sequence[Example], course: Course) -> None:
    def seen(_: Example, field: Field) -> Tensor:
        return network.with_exudates(field, network.confidences(field)).half()

    pictures = torch.stack(course.fields(seen, graded))
    risks = torch.tensor([each.dme_risk for each in graded], device=network.device)
    dice = Dice(course.batch(BATCH), network.device)

    def losses() -> Losses:
        chosen = torch.randint(len(graded), (dice.count,), device=network.device)
        view = random_view(dice, dice.log_uniform(0.9, 1.1), 0.05, dice.uniform(0, math.tau))
        batch = view.sample(pictures[chosen], OVERVIEW_SIDE)
        with mixed_precision(network.device):
            logits = network.densenet(batch.contiguous(memory_format=torch.channels_last))
        return {"severity": functional.cross_entropy(logits.float(), risks[chosen])}

    course.stage("densenet", network.densenet, losses, GRADING, time_share=0.35)
