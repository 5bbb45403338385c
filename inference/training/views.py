"""Random geometry: turned, mirrored, zoomed and shifted views of a batch of canvases."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, slots=True)
class Dice:
    """Random values, one for each picture of a batch, shaped to broadcast over it."""

    count: int
    device: torch.device

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self.count, channels, 1, 1, device=self.device).uniform_(low, high)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels).exp()

    def chance(self, share: float) -> Tensor:
        """1 for that share of the pictures, else 0."""
        return (self.uniform(0, 1) < share).float()

    def cloud(self, cells: int, side: int, channels: int = 1) -> Tensor:
        """Smooth noise of about unit spread, with `cells` bumps along a side."""
        noise = torch.randn(self.count, channels, cells, cells, device=self.device)
        noise = functional.interpolate(noise, size=min(4 * cells, side), mode="bicubic")
        return functional.interpolate(noise, size=side, mode="bilinear")


@dataclass(frozen=True, slots=True)
class View:
    """Maps the view's square onto the canvas's; both run from -1 to 1."""

    matrix: Tensor

    def sample(self, source: Tensor, side: int, mode: str = "bilinear") -> Tensor:
        x, y = coordinates(side, source.device)
        m = self.matrix[..., None, None]
        grid = torch.stack([m[:, n, 0] * x + m[:, n, 1] * y + m[:, n, 2] for n in (0, 1)], dim=-1)
        return functional.grid_sample(source.float(), grid, mode, align_corners=False)

    def locate(self, points: Tensor) -> Tensor:
        """Canvas points (batch x point x 2) in the view."""
        linear, shift = self.matrix[:, :, :2], self.matrix[:, None, :, 2]
        return (points - shift) @ torch.linalg.inv_ex(linear)[0].transpose(1, 2)  # type: ignore[no-any-return]


def coordinates(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """x and y of the pixels' centres, to broadcast against each other."""
    steps = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    return steps[None, :], steps[:, None]


def random_view(dice: Dice, extent: Tensor, reach: Tensor | float, angle: Tensor) -> View:
    """`extent` is the share of the canvas's side in view; its centre moves up to `reach`."""
    mirror = dice.chance(0.5) * 2 - 1
    bearing, distance = dice.uniform(0, math.tau), dice.uniform(0, 1).sqrt() * reach
    cos, sin = angle.cos() * extent, angle.sin() * extent
    rows = [
        *(cos * mirror, -sin, distance * bearing.cos()),
        *(sin * mirror, cos, distance * bearing.sin()),
    ]
    return View(torch.stack(rows, dim=1).view(-1, 2, 3))
