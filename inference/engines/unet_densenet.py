"""Hard exudates by a U-Net at 512 px, and their severity by a DenseNet."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from inference.anatomy import Anatomy
from inference.engines.network import Network
from inference.engines.painting import Planes
from inference.field import FIELD_DIAMETER, OVERVIEW_SIDE, Field
from inference.findings import DmeRisk, Lesion, LesionKind
from inference.networks import convolution, map_head, mixed_precision

ENCODER = "densenet121.ra_in1k"
WIDTHS = (64, 128, 256, 512, 1024)
EROSION, DILATION = 3, 5
SMALLEST_REGION = 50  # pixels at 512
SEVERITY_CONFIDENCE = 0.7


def _twice(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs), convolution(outputs, outputs))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        rising = list(pairwise(reversed(WIDTHS)))
        self.down = nn.ModuleList(_twice(a, b) for a, b in pairwise((3, *WIDTHS)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in rising)
        self.merges = nn.ModuleList(_twice(a, b) for a, b in rising)
        self.logits = map_head(WIDTHS[0], 1, start=-3.0)

    def forward(self, pictures: Tensor) -> Tensor:
        levels = [self.down[0](pictures.contiguous(memory_format=torch.channels_last))]
        for block in list(self.down)[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for up, merge in zip(self.up, self.merges, strict=True):
            features = merge(torch.cat([levels.pop(), up(features)], dim=1))
        logits: Tensor = self.logits(features)
        return logits


class UNetDenseNet(Network):
    kinds = (LesionKind.HARD_EXUDATE,)

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.unet = UNet()
        self.densenet = timm.create_model(
            ENCODER, pretrained=pretrained, in_chans=4, num_classes=len(DmeRisk)
        )

    def picture(self, field: Field) -> Tensor:
        return self.contrast(*field.overview(), span=7)

    @torch.inference_mode()
    def confidences(self, field: Field) -> Planes:
        with mixed_precision(self.device):
            logits = self.unet(self.picture(field)[None])
        probability = logits.float().sigmoid()[0, 0].cpu().numpy()
        square = cv2.resize(
            regions(probability), (FIELD_DIAMETER,) * 2, interpolation=cv2.INTER_NEAREST_EXACT
        )
        return np.asarray(square[_canvas_window(field)][None], np.float32)

    def with_exudates(self, field: Field, planes: Planes) -> Tensor:
        """What the DenseNet looks at: the photograph, and the U-Net's regions."""
        square = np.zeros((FIELD_DIAMETER,) * 2, np.float32)
        square[_canvas_window(field)] = planes[0]
        found = torch.tensor(cv2.resize(square, (OVERVIEW_SIDE,) * 2), device=self.device)
        return torch.cat([self.picture(field), 4 * found[None]])

    @torch.inference_mode()
    def severity(self, field: Field, planes: Planes) -> tuple[DmeRisk, float]:
        """The likeliest DME risk, and its probability."""
        chances = self.densenet(self.with_exudates(field, planes)[None])[0].softmax(0)
        return DmeRisk(int(chances.argmax())), float(chances.max())

    def remark(
        self, field: Field, planes: Planes, lesions: Sequence[Lesion], anatomy: Anatomy
    ) -> str:
        risk, confidence = self.severity(field, planes)
        if confidence < SEVERITY_CONFIDENCE:
            return "exudate severity uncertain"
        return f"exudate severity {risk.value} ({risk.name.lower().replace('_', ' ')})"


def regions(probability: Planes) -> Planes:
    """The paper's cleaning. A region's confidence is the U-Net's mean probability in it."""
    mask = cv2.erode((probability > 0.5).view(np.uint8), np.ones((EROSION,) * 2, np.uint8))
    mask = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (DILATION,) * 2))
    numbers = cv2.connectedComponents(mask)[1].ravel()
    areas = np.bincount(numbers)
    means = np.bincount(numbers, probability.ravel()) / areas.clip(1) * (areas >= SMALLEST_REGION)
    return np.asarray(means[numbers].reshape(mask.shape) * mask, np.float32)


def _canvas_window(field: Field) -> tuple[slice, slice]:
    """Where the canvas lies in the field's square."""
    left, top = ((FIELD_DIAMETER - length) // 2 for length in field.placement.size)
    return slice(top, FIELD_DIAMETER - top), slice(left, FIELD_DIAMETER - left)


def create(name: str, pretrained: bool) -> UNetDenseNet:
    return UNetDenseNet(pretrained)
