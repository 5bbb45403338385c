"""Train a lesion network on drawn, taught and pasted masks, and on healthy eyes."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from inference.field import CELL
from inference.networks import LesionNetwork, enlarge, mixed_precision
from inference.training.bank import Bank, Crop
from inference.training.cameras import another_camera
from inference.training.grade_labels import grade_loss, grade_steps
from inference.training.labels import MASK_CLASSES
from inference.training.loop import Losses, Schedule, fit, place
from inference.training.pasting import KINDS, make_donor, pasted_layers
from inference.training.prepared import SIDE, Example
from inference.training.views import Dice, View, coordinates, random_view

TEACHER_ENCODER = "convnext_tiny.fb_in22k_ft_in1k"
# Canvas pixels from the disc's centre: nearer is disc and farther is not, on any camera.
DISC_RADII = (50, 140)


@dataclass(frozen=True, slots=True)
class Mix:
    """How many pictures of each kind make a batch, and their side."""

    side: int
    masked: int
    taught: int  # diseased, with the teacher's masks
    healthy: int
    pasted: int


@dataclass(frozen=True, slots=True)
class Batch:
    picture: Tensor
    inside: Tensor
    masks: Tensor
    known: Tensor  # by picture and map
    doubtful: Tensor  # pixels that may or may not be disc
    grade_steps: Tensor
    grade_weights: Tensor


def make_teacher(pretrained: bool) -> LesionNetwork:
    return LesionNetwork(pretrained, TEACHER_ENCODER, (48, 64, 128, 192, 256), drop_path=0.2)


class Batches:
    def __init__(self, bank: Bank, mix: Mix) -> None:
        fine = [each for each in bank.examples if not each.coarse]
        masked = [each for each in fine if each.masked]
        healthy = [each for each in fine if each.healthy and not each.masked]
        taught = [each for each in fine if each.diseased and not each.masked]
        self.bank, self.side = bank, mix.side
        self.window = min(mix.side * 3 // 2, SIDE)  # room to turn in
        self.pasted = mix.pasted if masked and healthy else 0
        groups = [(masked, mix.masked), (taught, mix.taught), (healthy, mix.healthy + self.pasted)]
        groups = [(examples, count) for examples, count in groups if examples and count]
        if not groups:
            raise ValueError("no training photograph is large enough to learn lesions from")
        used = [each for examples, _ in groups for each in examples]
        bank.warm(used, (".jpg", ".inside.png", ".masks.png"))
        self.draws = [(bank.drawer(examples), count) for examples, count in groups]
        self.donors = [make_donor(bank, each) for each in masked] if self.pasted else []
        self.known = {each.name: self._known(each) for each in used}

    def _known(self, example: Example) -> list[bool]:
        if example.masked:
            return [name in example.masked for name in MASK_CLASSES]
        taught = (self.bank.folder / f"{example.name}.masks.png").exists()
        return [taught or example.healthy] * KINDS + [example.disc is not None]

    def draw(self) -> Batch:
        bank, side = self.bank, self.side
        examples = [each for draw, count in self.draws for each in draw(count)]
        dice = Dice(len(examples), bank.device)
        turned = dice.chance(0.8)  # the rest keep their pixels' sharpness
        zoom = torch.where(
            dice.chance(0.1) > 0, dice.log_uniform(1.3, 1.7), dice.log_uniform(0.8, 1.3)
        )
        zoom = zoom**turned
        extent = side / self.window / zoom
        reach = (1 - extent).clamp(min=0) * 0.7 * turned
        view = random_view(dice, extent, reach, dice.uniform(0, math.tau) * turned)
        crops = [bank.crop(each, self.window) for each in examples]
        picture, inside = bank.pictures(crops)
        picture = view.sample(picture, side, "bicubic")
        inside = view.sample(inside, side // CELL).round()
        masks = view.sample(bank.masks(crops), side) / 255
        core, doubtful = self._rough_disc(crops, view, zoom)
        masks[:, KINDS:] += core
        masks *= enlarge(inside, CELL)
        steps = bank.tensor([grade_steps(each.dr_grade, each.dr_any) for each in examples])
        # A zoomed view may have lost the lesions that earned the grade.
        steps = torch.where((zoom.view(-1, 1) > 1.3) & (steps > 0), math.nan, steps)
        if self.pasted:
            self._paste(*(each[-self.pasted :] for each in (picture, inside, masks, steps)))
        return Batch(
            picture=another_camera(picture, inside, dice),
            inside=inside,
            masks=masks,
            known=bank.tensor([self.known[each.name] for each in examples]),
            doubtful=doubtful,
            grade_steps=steps,
            grade_weights=bank.tensor([0.25 if each.masked else 1 for each in examples]),
        )

    def _rough_disc(self, crops: list[Crop], view: View, zoom: Tensor) -> tuple[Tensor, Tensor]:
        """Where only the disc's centre is known: its core, and the ring that its edge lies in.

        With no word on other cameras' discs, the network would call their whole retina disc.
        """
        centres = self.bank.tensor(
            [
                (crop.example.disc[0] - crop.x, crop.example.disc[1] - crop.y)
                if crop.example.disc and not crop.example.masked
                else (math.nan, math.nan)
                for crop in crops
            ]
        )
        at = view.locate(centres[:, None] * (2 / self.window) - 1)[..., None, None]
        x, y = coordinates(self.side, self.bank.device)
        distance = torch.hypot(x - at[:, :, 0], y - at[:, :, 1]) * (self.side / 2 / zoom)
        inner, outer = DISC_RADII
        return distance < inner, (distance >= inner) & (distance < outer)

    def _paste(self, picture: Tensor, inside: Tensor, masks: Tensor, steps: Tensor) -> None:
        donors = [self.donors[n] for n in self.bank.random.choice(len(self.donors), self.pasted)]
        crops = [self.bank.crop(donor.example, self.window, on_a_lesion=1) for donor in donors]
        change, lesions = pasted_layers(donors, crops, picture, inside)
        room = enlarge(inside, CELL) * (1 - masks[:, KINDS:])
        picture += change * room
        masks[:, :KINDS] = lesions * room
        present = masks[:, :KINDS].amax((2, 3)) > 0.5
        steps[:, 0], steps[:, 1] = present.any(1), present[:, 1:].any(1)
        steps[:, 2] = torch.where(steps[:, 1] > 0, math.nan, 0)


def map_losses(
    folded: Tensor, masks: Tensor, known: Tensor, doubtful: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Cross-entropy, Dice by pixel and by lesion, and a penalty on the worst false alarms."""
    target = functional.pixel_unshuffle(masks, 2).contiguous(memory_format=torch.channels_last)
    unscored = functional.pad(functional.pixel_unshuffle(doubtful, 2), (0, 0, 0, 0, 4 * KINDS, 0))
    logits = folded.masked_fill(unscored, -20).float().contiguous(memory_format=torch.channels_last)

    def by_map(values: Tensor) -> Tensor:
        return torch.unflatten(values.sum((2, 3)), 1, (-1, 4)).sum(2) * known

    entropy = by_map(functional.binary_cross_entropy_with_logits(logits, target, reduction="none"))
    probability = logits.sigmoid()
    # Squares make a soft target its own optimum.
    overlap = by_map(probability * target).sum(0)
    total = by_map(probability * probability + target * target).sum(0)
    by_pixel = (1 - (2 * overlap + 50) / (total + 50)).mean()
    found = functional.pixel_shuffle(probability[:, : 4 * KINDS], 2)
    by_lesion = lesion_dice_loss(found, masks[:, :KINDS], known[:, :KINDS])

    peaks = functional.max_pool2d(folded, 16).float().unflatten(1, (-1, 4)).amax(2)
    near = functional.max_pool2d(functional.max_pool2d(masks.amax(1, keepdim=True), 32), 3, 1, 1)
    alarms = (functional.softplus(peaks) * (near < 0.05))[:, :KINDS].flatten(2)
    worst = alarms.topk(4, dim=2).values.mean(2) * known[:, :KINDS]
    return 20 * entropy.sum() / masks.numel(), (by_pixel + by_lesion) / 2, 0.1 * worst.mean()


def lesion_dice_loss(found: Tensor, masks: Tensor, known: Tensor) -> Tensor:
    """A cell counts for less the more lesion lies about it, so that small lesions matter too."""
    either = functional.avg_pool2d(torch.maximum(found.detach(), masks), CELL)
    nearby = functional.avg_pool2d(either, 5, 1, 2, divisor_override=1)
    weights = known[..., None, None] / (nearby + 0.01)
    overlap, total = (
        (functional.avg_pool2d(each, CELL) * weights).sum((0, 2, 3))
        for each in (found * masks, found * found + masks * masks)
    )
    return (1 - (2 * overlap + 1) / (total + 1)).mean()


def train_lesions(
    network: LesionNetwork, bank: Bank, mix: Mix, schedule: Schedule, out: Path
) -> None:
    batches = Batches(bank, mix)
    place(network, bank.device)
    idle = bank.device.type != "cuda"
    forward = torch.compile(network, disable=idle, dynamic=False)
    score = torch.compile(map_losses, disable=idle, dynamic=False)

    def losses() -> Losses:
        batch = batches.draw()
        picture = batch.picture.contiguous(memory_format=torch.channels_last)
        with mixed_precision(bank.device):
            maps, grade = forward(picture, batch.inside)
        terms = score(maps, batch.masks, batch.known, batch.doubtful)
        named = dict(zip(("entropy", "dice", "alarms"), terms, strict=True))
        if mix.side == SIDE:  # a crop has no grade
            named["grade"] = 0.15 * grade_loss(grade, batch.grade_steps, batch.grade_weights)
        return named

    fit(network, losses, schedule, out)
