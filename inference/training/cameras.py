"""Make a photograph look as if another camera had taken it, well or badly."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from inference.field import CELL
from inference.networks import enlarge, field_mean
from inference.training.views import Dice, coordinates


def blur(picture: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """A Gaussian blur with each picture's own `sigma`."""
    offsets = torch.arange(-radius, radius + 1, device=picture.device)
    kernels = torch.softmax(-0.5 * (offsets / sigma.view(-1, 1).clamp(min=0.05)) ** 2, dim=1)
    kernels = kernels.repeat_interleave(picture.shape[1], dim=0)
    planes = picture.contiguous().flatten(0, 1)[None]
    planes = functional.conv2d(
        planes, kernels[:, None, None], None, 1, (0, radius), 1, len(kernels)
    )
    planes = functional.conv2d(
        planes, kernels[:, None, :, None], None, 1, (radius, 0), 1, len(kernels)
    )
    return planes.reshape(picture.shape)


def recolour(picture: Tensor, inside: Tensor, dice: Dice) -> Tensor:
    """Another sensor, tone curve, white balance, exposure and shading."""
    level = field_mean(functional.avg_pool2d(picture, CELL), inside).amax(1, keepdim=True) + 1
    picture = (picture / level).clamp(min=0) ** dice.log_uniform(0.75, 1.4)
    picture = picture.lerp(picture.mean(1, keepdim=True), dice.uniform(-0.15, 0.25))
    shading = (dice.cloud(4, picture.shape[-1]) * dice.uniform(0, 0.2)).exp()
    exposure = level.lerp(dice.uniform(60, 230), dice.uniform(0, 1))
    return (picture * shading * (exposure * dice.log_uniform(0.82, 1.2, channels=3))).clamp(0, 255)


def veil(picture: Tensor, inside: Tensor, share: Tensor, dice: Dice) -> Tensor:
    """Light scattered by a cloudy lens: `share` of the picture becomes an even glow."""
    colour = field_mean(functional.avg_pool2d(picture, CELL), inside)
    glow = colour.lerp(colour.amax(1, keepdim=True), dice.uniform(0, 1) ** 2 * 0.7)
    return picture.lerp(glow * dice.log_uniform(0.85, 1.15, channels=3), share)


def _spots(dice: Dice, side: int, count: int, sizes: tuple[float, float], spread: float) -> Tensor:
    """Round, soft-edged spots of 0 to 1, within `spread` of a random place."""
    x, y = coordinates(side, dice.device)
    size = dice.log_uniform(*sizes, count) * (2 / side)

    def along(axis: Tensor) -> Tensor:
        at = dice.uniform(spread - 0.85, 0.85 - spread) + dice.uniform(-spread, spread, count)
        return (-0.5 * ((axis - at) / size) ** 2).exp()

    return (along(y).squeeze(3).transpose(1, 2) @ along(x).squeeze(2))[:, None]


def dust(picture: Tensor, dice: Dice, spots: int = 6) -> Tensor:
    """Dark specks on the optics and pale reflections. Unlike blood and exudate they are greyish."""

    def marks(count: int, sizes: tuple[float, float], share: float) -> Tensor:
        soft = _spots(dice, picture.shape[-1], count, sizes, spread=0.85)
        return (soft * dice.uniform(1, 3)).clamp(max=1) ** 2 * dice.chance(share)

    # A tone curve flattens the bright red channel, so a speck may look brown.
    tint = torch.cat([dice.uniform(0.55, 1), dice.uniform(1, 1), dice.uniform(0.3, 1)], dim=1)
    picture = picture * (1 - marks(spots, (1.3, 5), 0.7) * dice.log_uniform(0.05, 0.4) * tint)
    glint = marks(spots // 3, (3, 25), 0.2) * dice.uniform(0.04, 0.3)
    return picture + glint * picture.amax(1, keepdim=True)


def drusen(picture: Tensor, dice: Dice) -> Tensor:
    """A cluster of an ageing eye's deposits: rounder, softer and more orange than exudate."""
    soft = _spots(dice, picture.shape[-1], 14, (1.8, 7), spread=0.4)
    tint = torch.cat([dice.uniform(0.4, 0.9), dice.uniform(1, 1), dice.uniform(0, 0.6)], dim=1)
    strength = dice.log_uniform(0.06, 0.35) * dice.chance(0.2)
    return picture * (1 + (soft * dice.uniform(0.8, 2)).tanh() * strength * tint)


def grain(picture: Tensor, dice: Dice, most: float) -> Tensor:
    """Sensor noise, fine and coarse, in levels."""
    count, _, side, _ = picture.shape
    fine = torch.randn(count, 1, side, side, device=picture.device)
    coarse = enlarge(torch.randn(count, 3, side // 2, side // 2, device=picture.device), 2)
    amount = dice.log_uniform(0.2, most)
    return picture + fine * (amount * dice.uniform(0, 1)) + coarse * (amount * dice.uniform(0, 1))


def compress(picture: Tensor, dice: Dice) -> Tensor:
    """What JPEG does: quantised 8 x 8 cosines, more coarsely for colour than for brightness."""
    n = torch.arange(8, device=picture.device)
    cosines = ((n + 0.5) * n[:, None] * math.pi / 8).cos() / 2
    cosines[0] /= math.sqrt(2)
    basis = torch.kron(cosines, cosines)
    red, green, blue = picture.unbind(1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = torch.stack([luma, 0.564 * (blue - luma), 0.713 * (red - luma)], dim=1)
    blocks = functional.pixel_unshuffle(planes, 8).unflatten(1, (3, 64))
    frequency = (n + n[:, None]).flatten()
    table = torch.stack([12 + 0.9 * frequency**2, *[17 + 4.0 * frequency**2] * 2]).clamp(max=100)
    step = dice.log_uniform(0.04, 0.6) * table[:, :, None]
    spectrum = ((basis @ blocks.flatten(3)) / step).round() * step
    blocks = (basis.T @ spectrum).view(blocks.shape).flatten(1, 2)
    luma, to_blue, to_red = functional.pixel_shuffle(blocks, 8).unbind(1)
    green = luma - 0.344 * to_blue - 0.714 * to_red
    return torch.stack([luma + 1.402 * to_red, green, luma + 1.772 * to_blue], dim=1)


def another_camera(picture: Tensor, inside: Tensor, dice: Dice) -> Tensor:
    """Still a gradable photograph. Some stay as they are, so that fine detail is learnt too."""
    other = dust(recolour(drusen(picture, dice), inside, dice), dice)
    other = veil(other, inside, dice.uniform(0, 0.5) * dice.chance(0.35), dice)
    softness = torch.where(dice.chance(0.6) > 0, dice.chance(0.6), -dice.uniform(0, 1.2))
    other = other.lerp(blur(other, dice.log_uniform(0.5, 1.9), radius=5), softness)
    other = grain(other, dice, most=4)
    other = other.lerp(compress(other, dice), dice.chance(0.35))
    return picture.lerp(other, dice.chance(0.7)).clamp(0, 255).round()
