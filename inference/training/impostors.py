"""Pictures that are not one colour fundus photograph, made from noise and from ones that are."""

import torch
from torch import Tensor
from torch.nn import functional

from inference.training.views import Dice, coordinates


def impostors(picture: Tensor, dice: Dice) -> Tensor:
    """As many as there are pictures, each of a random kind."""
    grey = (picture * dice.uniform(0, 1, 3).mul(4).softmax(1)).sum(1, keepdim=True)
    grey = grey * (dice.uniform(80, 250) / (grey.amax((2, 3), keepdim=True) + 1))
    tint = dice.uniform(0.1, 1, 3).lerp(torch.ones_like(picture[..., :1, :1]), dice.chance(0.6))
    tint = torch.cat([tint[:, :1].minimum(tint[:, 1:].amax(1, keepdim=True)), tint[:, 1:]], dim=1)
    kinds = [
        grey * tint,  # red-free or infrared
        (255 - grey) * dice.uniform(0.4, 1),  # an angiogram
        255 - picture,
        _warm(picture).flip(1),  # red and blue swapped
        _warm(picture).roll(1, dims=1),
        _montage(picture, 2),
        _montage(picture, 4),
        _outer_eye(picture, dice),
        *(_scene(picture, dice) for _ in range(4)),
    ]
    stacked = torch.stack([kind.expand_as(picture) for kind in kinds])
    chosen = torch.randint(len(kinds), (dice.count,), device=dice.device)
    return stacked[chosen, torch.arange(dice.count, device=dice.device)].clamp(0, 255)


def _warm(picture: Tensor) -> Tensor:
    """Some cameras render the retina nearly grey; only a plainly red one is wrong when swapped."""
    means = picture.mean((2, 3), keepdim=True) + 1
    ceiling = torch.cat([means[:, :1], 0.7 * means[:, :1], 0.55 * means[:, :1]], dim=1)
    return picture * (ceiling / means).clamp(max=1)


def _montage(picture: Tensor, across: int) -> Tensor:
    small = functional.avg_pool2d(picture, across)
    rows = [[small.roll(r * across + c, 0) for c in range(across)] for r in range(across)]
    return torch.cat([torch.cat(row, dim=3) for row in rows], dim=2)


def _colour(picture: Tensor, dice: Dice) -> Tensor:
    """Any colour or, as often, one of the retina's."""
    retinal = picture.mean((2, 3), keepdim=True) * dice.log_uniform(0.5, 2)
    return dice.uniform(0, 255, 3).lerp(retinal * dice.uniform(0.8, 1.2, 3), dice.chance(0.5))


def _texture(dice: Dice, side: int) -> Tensor:
    octaves = [dice.cloud(cells, side) * dice.uniform(0, 1) ** 2 for cells in (4, 12, 40, 128)]
    return (torch.stack(octaves).sum(0) * dice.uniform(0.03, 0.35)).exp()


def _scene(picture: Tensor, dice: Dice) -> Tensor:
    """Overlapping patches, boxes and rows of print."""
    side = picture.shape[-1]
    x, y = coordinates(side, dice.device)
    scene = _colour(picture, dice).lerp(dice.uniform(225, 255), dice.chance(0.2))
    for cells in (3, 6, 14):
        patch = (dice.cloud(cells, side) > dice.uniform(0, 2.5)).float()
        scene = scene.lerp(_colour(picture, dice), patch)
        box = ((x - dice.uniform(-1, 1)).abs() < dice.uniform(0, 0.6)) & (
            (y - dice.uniform(-1, 1)).abs() < dice.uniform(0, 0.6)
        )
        scene = scene.lerp(_colour(picture, dice), box * dice.chance(0.5))
    ink = (dice.cloud(160, side) > 0.3) & ((y * dice.uniform(40, 200)).sin() > 0)
    return (scene * _texture(dice, side)).lerp(dice.uniform(0, 80), ink * dice.chance(0.2))


def _outer_eye(picture: Tensor, dice: Dice) -> Tensor:
    """Lids, sclera, iris, and a pupil that may glow red."""
    side = picture.shape[-1]
    x, y = coordinates(side, dice.device)
    x, y = x - dice.uniform(-0.2, 0.2), y - dice.uniform(-0.2, 0.2)
    radius, iris = (x**2 + y**2).sqrt(), dice.uniform(0.3, 0.8)
    eye = dice.uniform(140, 240) * dice.uniform(0.85, 1, 3)
    for edge, colour in (
        (iris, _colour(picture, dice) * dice.uniform(0.2, 0.8)),
        (iris * dice.uniform(0.25, 0.7), _colour(picture, dice) * dice.chance(0.5)),
        (iris * 0.07, dice.uniform(230, 255)),
    ):
        eye = eye.lerp(colour, ((edge - radius) * 80).sigmoid())
    lids = ((y.abs() + 0.4 * x**2 - iris * dice.uniform(0.7, 1.3)) * 40).sigmoid()
    return eye.lerp(_colour(picture, dice), lids) * _texture(dice, side)
