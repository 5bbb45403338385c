"""Train the overview network: landmarks, quality, kind of picture, and a second view of the grade.

No set has quality labels. Photographs are spoilt by known amounts, and the network learns to
measure those: how much vessel contrast is left, and how wide the blur is, cell by cell.
"""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from inference.anatomy import find_landmarks
from inference.field import CELL, OVERVIEW_SIDE
from inference.networks import OverviewNetwork, enlarge, field_mean, local_mean, mixed_precision
from inference.training.bank import Bank, Crop
from inference.training.cameras import blur, compress, dust, grain, recolour, veil
from inference.training.grade_labels import grade_loss, grade_steps
from inference.training.impostors import impostors
from inference.training.loop import Losses, Schedule, fit, place
from inference.training.prepared import SIDE, Example
from inference.training.views import Dice, View, coordinates, random_view

CELLS = OVERVIEW_SIDE // CELL
LANDMARK_SPREAD = 0.045  # of the field's radius
OWN_BLUR = 0.6  # overview pixels, assumed for an unspoilt photograph
CLEAR_VESSELS = 0.05  # ridge contrast that counts as a clarity of 1
CONFIDENT = 0.6


def train_overview(
    network: OverviewNetwork, bank: Bank, size: int, schedule: Schedule, out: Path
) -> None:
    bank.warm(bank.examples, (".jpg", ".inside.png"))
    located = [each for each in bank.examples if each.fovea] or bank.examples
    draws = (
        (bank.drawer(located), size * 3 // 8),
        (bank.drawer(bank.examples), size - size * 3 // 8),
    )
    place(network, bank.device)

    def losses() -> Losses:
        examples = [each for draw, count in draws for each in draw(count)]
        dice = Dice(size, bank.device)
        source, source_inside = _halved(bank, examples)
        view, zoomed = _view(dice)
        inside = view.sample(source_inside, CELLS).round()
        inside *= _aperture(dice).maximum(zoomed * dice.chance(0.25))
        clean = view.sample(source, OVERVIEW_SIDE)
        own_clarity = _vessel_contrast(*_upright(source, source_inside)) / CLEAR_VESSELS
        picture, kept, width = _spoilt(clean, inside, dice)
        clarity = (kept * own_clarity).clamp(0.04, 3).log()

        fakes = Dice(max(size // 6, 1), bank.device)
        model = (clean * enlarge(inside, CELL))[-fakes.count :]
        picture = torch.cat([picture, impostors(model, fakes)])
        frames = inside[-fakes.count :].maximum(fakes.chance(0.4))
        everyone = Dice(len(picture), bank.device)
        picture = grain(picture, everyone, most=3)
        picture = picture.lerp(compress(picture, everyone), everyone.chance(0.15))
        picture = picture.clamp(0, 255).round().contiguous(memory_format=torch.channels_last)
        with mixed_precision(bank.device):
            maps, logits = network(picture, torch.cat([inside, frames]))
        maps, logits = maps.float(), logits.float()

        readable = (field_mean(kept, inside) > 0.4).flatten()
        fine = bank.tensor([not each.coarse for each in examples]).view(-1, 1, 1, 1)
        # A photograph that was soft to begin with has more blur than was added.
        sharp = (own_clarity.clamp(max=1) ** 2 * fine).maximum((width > 2).float())
        steps = bank.tensor([grade_steps(each.dr_grade, each.dr_any) for each in examples])
        is_fundus = (torch.arange(len(picture), device=bank.device) < size).float()
        return {
            "landmarks": _landmark_loss(maps[:size, :2], view, inside, bank, examples),
            "no landmarks": 0.1 * functional.softplus(maps[size:, :2].amax((2, 3))).mean(),
            "clarity": field_mean((maps[:size, 2:3] - clarity).abs(), inside).mean(),
            "blur": field_mean((maps[:size, 3:] - width.log()).abs() * sharp, inside).mean(),
            "kind": functional.binary_cross_entropy_with_logits(logits[:, 0], is_fundus),
            "grade": grade_loss(logits[:size, 1:], steps, readable * (1 - zoomed.flatten())),
        }

    fit(network, losses, schedule, out)


@torch.no_grad()
def with_found_landmarks(network: OverviewNetwork, bank: Bank) -> list[Example]:
    """Model-label the disc and fovea where the network is sure, so that other cameras have them."""
    network.to(bank.device).eval()
    bank.warm(bank.examples, (".jpg", ".inside.png"))
    examples = []
    for start in range(0, len(bank.examples), 16):
        batch = bank.examples[start : start + 16]
        maps, _ = network(*_upright(*_halved(bank, batch)))
        for example, heat in zip(batch, maps[:, :2].float().cpu().numpy(), strict=True):
            disc, fovea = (
                (x * SIDE, y * SIDE) if confidence > CONFIDENT else None
                for (x, y), confidence in find_landmarks(heat)
            )
            examples.append(
                replace(example, disc=example.disc or disc, fovea=example.fovea or (disc and fovea))
            )
    return examples


def _halved(bank: Bank, examples: list[Example]) -> tuple[Tensor, Tensor]:
    picture, inside = bank.pictures([Crop(each) for each in examples])
    return functional.avg_pool2d(picture, 2), inside


def _upright(picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    return (
        functional.interpolate(picture, OVERVIEW_SIDE, mode="bilinear"),
        functional.interpolate(inside, CELLS, mode="bilinear").round(),
    )


def _view(dice: Dice) -> tuple[View, Tensor]:
    """Mostly the whole field; else a narrower one, which may miss the disc or the fovea."""
    zoomed = dice.chance(0.35)
    extent = 1 / dice.log_uniform(0.85, 1.12).lerp(dice.log_uniform(1.15, 2.0), zoomed)
    reach = (1 - extent).clamp(min=0) * 1.2 + 0.06 + 0.25 * zoomed
    angle = dice.uniform(-0.4, 0.4) + math.pi * dice.chance(0.25)
    return random_view(dice, extent, reach, angle), zoomed


def _aperture(dice: Dice) -> Tensor:
    """A circle, often clipped above and below, now and then on all sides."""
    x, y = coordinates(CELLS, dice.device)
    height = 1 - dice.uniform(0, 0.33) * dice.chance(0.5)
    width = 1 - dice.uniform(0, 0.3) * dice.chance(0.12)
    return ((x**2 + y**2 < 0.97) & (y.abs() < height) & (x.abs() < width)).float()


def _ridges(picture: Tensor) -> Tensor:
    """How far dark lines as wide as a vessel stand out in the green channel."""
    green, one = picture[:, 1:2], torch.ones(len(picture), device=picture.device)
    wide = blur(green, 2.2 * one, radius=6)
    return ((wide - blur(green, 0.8 * one, radius=2)) / (wide + 15)).clamp(min=0)


def _away_from_rim(inside: Tensor) -> Tensor:
    return 1 - functional.max_pool2d(functional.pad(1 - inside, (1, 1, 1, 1), value=1), 3, 1)


def _vessel_contrast(picture: Tensor, inside: Tensor) -> Tensor:
    peaks = functional.max_pool2d(_ridges(picture), CELL) * _away_from_rim(inside)
    return peaks.flatten(1).topk(CELLS**2 // 4).values.mean(1).view(-1, 1, 1, 1)


def _spoilt(clean: Tensor, inside: Tensor, dice: Dice) -> tuple[Tensor, Tensor, Tensor]:
    """The picture, the share of vessel contrast kept in each cell, and each cell's blur."""

    def somewhere(share: float) -> Tensor:
        patch = ((dice.cloud(3, OVERVIEW_SIDE) + dice.uniform(-0.6, 0.8)) * 4).sigmoid()
        return patch.maximum(dice.chance(0.6)) * dice.chance(share)

    picture = dust(recolour(clean, inside, dice), dice, spots=3)
    sigma, blurred = dice.log_uniform(0.5, 7), somewhere(0.4)
    seen = enlarge(inside, CELL)
    smear = blur(torch.cat([picture * seen, seen], dim=1), sigma, radius=18)
    picture = picture.lerp(smear[:, :3] / (smear[:, 3:] + 1e-4), blurred)
    picture = veil(picture, inside, dice.uniform(0.1, 0.93) * somewhere(0.3), dice)
    picture = picture * dice.log_uniform(0.02, 0.7) ** somewhere(0.15)
    glare = somewhere(0.1)
    picture = picture * dice.log_uniform(1.3, 6) ** glare + dice.uniform(0, 120) * glare
    picture = picture.clamp(0, 255)

    before, after = (functional.max_pool2d(_ridges(each), CELL) for each in (clean, picture))
    means = local_mean(torch.cat([before, after], dim=1), _away_from_rim(inside), 7)
    kept = (means[:, 1:] + 1e-5) / (means[:, :1] + 1e-4)
    added = sigma * functional.avg_pool2d(blurred, CELL) ** 2
    return picture, kept, (added**2 + OWN_BLUR**2).sqrt()


def _landmark_loss(
    logits: Tensor, view: View, inside: Tensor, bank: Bank, examples: list[Example]
) -> Tensor:
    unknown = (math.nan, math.nan)
    points = bank.tensor([[each.disc or unknown, each.fovea or unknown] for each in examples])
    known = ~points[..., 0].isnan()
    points = view.locate(points.nan_to_num() * (2 / SIDE) - 1)[..., None, None]
    x, y = coordinates(CELLS, bank.device)
    distance = (x - points[:, :, 0]) ** 2 + (y - points[:, :, 1]) ** 2
    target = (-0.5 * distance / LANDMARK_SPREAD**2).exp() * inside
    loss = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    floor = functional.binary_cross_entropy(target, target, reduction="none")
    return ((loss - floor).sum((2, 3)) * known).mean() / 3
