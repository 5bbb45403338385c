"""The networks, defined once. Training, the CPU runtime and the CUDA runtime all derive from here.

Each takes a picture (batch x RGB x rows x columns, levels 0-255) and its `inside` cells.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from inference.field import CELL
from inference.findings import Grade, LesionKind

ENCODER = "mobilenetv3_large_100.ra_in1k"
LESION_MAPS = len(LesionKind) + 1  # and the optic disc
GRADE_STEPS = len(Grade) - 1  # logits of "grade 1 or worse" ... "grade 4"
RARE = -6.0  # a map's starting logit


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the processor has it; emulated, it is slower than float32."""
    native = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def enlarge(coarse: Tensor, factor: int) -> Tensor:
    return functional.interpolate(coarse, scale_factor=float(factor), mode="bilinear")


def _strips(picture: Tensor) -> Tensor:
    """Batch x rows of cells x the cell's rows x (columns, channels): the order in memory."""
    return torch.unflatten(picture.permute(0, 2, 3, 1).flatten(2), 1, (-1, CELL))


def _from_strips(strips: Tensor, channels: int) -> Tensor:
    return torch.unflatten(strips.flatten(1, 2), 2, (-1, channels)).permute(0, 3, 1, 2)


def _enlarged_strips(cells: Tensor) -> Tensor:
    """`_strips(enlarge(cells, CELL))`, in a form that a CPU runs ten times faster."""
    offsets = (torch.arange(CELL, device=cells.device) + 0.5) / CELL - 0.5
    # What the previous cell, the cell itself and the next give to each of a cell's pixels.
    shares = torch.stack([(-offsets).clamp(min=0), 1 - offsets.abs(), offsets.clamp(min=0)], dim=1)
    each_colour = torch.eye(3, device=cells.device)[None, :, :, None] * shares[:, None, None]
    padded = functional.pad(cells, (1, 1, 1, 1), mode="replicate")
    wide = functional.conv2d(padded, each_colour.reshape(3 * CELL, 3, 1, 3))
    wide = wide.permute(0, 2, 3, 1).flatten(2)[:, :, None]
    above, own, below = shares[:, :1], shares[:, 1:2], shares[:, 2:]
    return wide[:, :-2] * above + wide[:, 1:-1] * own + wide[:, 2:] * below


def local_mean(values: Tensor, weights: Tensor, span: int) -> Tensor:
    """A smooth mean about `span` cells wide, over the cells that have weight."""
    both = torch.cat([values * weights, weights], dim=1)
    for _ in range(2):
        both = functional.avg_pool2d(both, (1, span), 1, (0, span // 2))
        both = functional.avg_pool2d(both, (span, 1), 1, (span // 2, 0))
    return both[:, :-1] / (both[:, -1:] + 1e-5)


def field_mean(values: Tensor, inside: Tensor) -> Tensor:
    return (values * inside).mean((2, 3), keepdim=True) / (inside.mean((2, 3), keepdim=True) + 1e-4)


def lighting(picture: Tensor, inside: Tensor, span: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each cell's background and its reciprocal, and the picture's spread about it in green."""
    mean = torch.eye(3, device=picture.device).repeat(CELL, 1) / CELL  # of a cell's columns
    coarse = (_strips(picture).mean(2).unflatten(2, (-1, 3 * CELL)) @ mean).permute(0, 3, 1, 2)
    background = local_mean(coarse, inside, span)
    gain = 1 / (background + 0.25 * background.mean(1, keepdim=True) + 6)
    green = ((coarse - background) * gain)[:, 1:2].abs().clamp(max=0.1)
    return background, gain, 3 * field_mean(green, inside) + 0.012


def contrast(picture: Tensor, inside: Tensor, span: int) -> Tensor:
    """Each channel against its own background, in units of the vessels' contrast.

    This takes out most of what differs between cameras: exposure, white balance, shading, haze.
    """
    with torch.autocast(picture.device.type, enabled=False):
        background, gain, spread = lighting(picture, inside, span)
        gain = gain * inside / spread
        strips = (_strips(picture) - _enlarged_strips(background)) * _enlarged_strips(gain)
        return _from_strips(strips.clamp(-8, 8), 3)


def convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Decoder(nn.Module):
    """Merges an encoder's levels from coarse to fine. Both lists run from fine to coarse."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        top = widths[-1]
        self.laterals = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip(channels, widths, strict=True)
        )
        self.narrowings = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.merges = nn.ModuleList(convolution(width, width) for width in widths)
        self.context = nn.Sequential(*(convolution(top, top, dilation=n) for n in (2, 4)))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        top = self.merges[-1](self.laterals[-1](levels[-1]))
        merged = [top + self.context(top)]
        for n in reversed(range(len(levels) - 1)):
            above = functional.interpolate(self.narrowings[n](merged[0]), scale_factor=2.0)
            merged.insert(0, self.merges[n](above + self.laterals[n](levels[n])))
        return merged


class PooledHead(nn.Module):
    """Logits for the whole photograph, from the mean and the peak of stride-32 features."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(channels, 128, 1, bias=False), nn.BatchNorm2d(128), nn.ReLU()
        )
        last = nn.Linear(256, outputs)
        nn.init.zeros_(last.weight)  # until it is trained it has no opinion
        nn.init.zeros_(last.bias)
        self.logits = nn.Sequential(nn.Dropout(0.3), last)

    def forward(self, features: Tensor, inside: Tensor) -> Tensor:
        inside = functional.avg_pool2d(inside, 32 // CELL)
        features = self.features(features)
        pooled = [field_mean(features, inside).flatten(1), (features * inside).amax((2, 3)) / 3]
        logits: Tensor = self.logits(torch.cat(pooled, dim=1))
        return logits


def map_head(channels: int, maps: int, start: float) -> nn.Conv2d:
    head = nn.Conv2d(channels, maps, 1)
    assert head.bias is not None
    nn.init.constant_(head.bias, start)
    return head


class LesionNetwork(nn.Module):
    """The canvas to lesion and disc logits, and to grade logits.

    The maps come at half size, four channels to a map: `pixel_shuffle` unfolds them.
    """

    def __init__(
        self,
        pretrained: bool = False,
        encoder: str = ENCODER,
        widths: Sequence[int] = (32, 48, 64, 96, 128),
        drop_path: float = 0.1,
        gated: bool = False,
    ) -> None:
        """`gated` keeps the encoder's squeeze-and-excitation gates.

        They average over all that is in view, so they learn on crops what is wrong on a photograph.
        """
        super().__init__()
        self.encoder = timm.create_model(
            encoder, pretrained=pretrained, features_only=True, drop_path_rate=drop_path
        )
        for block in list(self.encoder.modules()):
            if not gated and hasattr(block, "se"):
                block.se = nn.Identity()
        channels = list(self.encoder.feature_info.channels())  # type: ignore[union-attr,operator]
        self.stem = None
        if len(channels) < len(widths):  # the encoder starts at stride 4
            self.stem = nn.Sequential(convolution(3, 32, stride=2), convolution(32, 32))
            channels.insert(0, 32)
        self.decoder = Decoder(channels, widths)
        self.maps = map_head(widths[0], 4 * LESION_MAPS, RARE)
        self.grade = PooledHead(channels[-1] + widths[2], GRADE_STEPS)

    @classmethod
    def holding(cls, weights: Mapping[str, Tensor]) -> Self:
        network = cls(gated=any(".se." in name for name in weights))
        network.load_state_dict(weights)
        return network

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        normalised = contrast(picture, inside, span=15)
        levels = self.encoder(normalised)
        if self.stem:
            levels = [self.stem(normalised), *levels]
        merged = self.decoder(levels)
        whole = torch.cat([levels[-1], functional.max_pool2d(merged[2], 4)], dim=1)
        return self.maps(merged[0]), self.grade(whole, inside)


class OverviewNetwork(nn.Module):
    """The small square overview to four maps of cells and five logits.

    Maps: disc and fovea logits, log clarity, log blur. Logits: colour fundus, then the grade's.
    It sees true colour as well as contrast, since quality and kind of picture lie in the former.
    """

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            ENCODER, pretrained=pretrained, features_only=True, in_chans=6, out_indices=(2, 3, 4)
        )
        channels = self.encoder.feature_info.channels()  # type: ignore[union-attr,operator]
        self.decoder = Decoder(channels, (48, 64, 128))
        self.landmarks = map_head(48, 2, RARE)
        self.quality = map_head(48, 2, 0.0)
        self.whole = PooledHead(channels[-1], 1 + GRADE_STEPS)

    def forward(self, picture: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        seen = _enlarged_strips(torch.cat([inside] * 3, dim=1))
        colour = _from_strips((_strips(picture) / 64 - 1) * seen, 3)
        levels = self.encoder(torch.cat([colour, contrast(picture, inside, span=7)], dim=1))
        cells = self.decoder(levels)[0]
        maps = torch.cat([self.landmarks(cells), self.quality(cells)], dim=1)
        return maps, self.whole(levels[-1], inside)
