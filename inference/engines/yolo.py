"""YOLOv9, ERep-YOLO and its baseline YOLOv8n, on enlarged tiles of the canvas."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, nms

from inference.engines.dots import dot_like, preprocess
from inference.engines.network import Network
from inference.engines.painting import Boxes, Planes, paint
from inference.engines.quiet_ultralytics import C2f, DetectionModel, RepNCSPELAN4
from inference.field import Field
from inference.findings import LesionKind
from inference.networks import enlarge

TILE = 256  # canvas pixels
MARGIN = 16  # a box whose centre is this near a tile's edge is its neighbour's
ZOOM = 2  # on the canvas a microaneurysm is smaller than the finest stride, 8
TILES_AT_ONCE = 6
LEAST_CONFIDENCE = 0.02
MOST_BOXES = 10_000  # before suppression
SAME_LESION_IOU = 0.3


class ChannelAttention(nn.Module):
    """ECA: each channel is gated by its own and its neighbours' means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        span = int((math.log2(channels) + 1) / 2) | 1
        self.mix = nn.Conv1d(1, 1, span, padding=span // 2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        gates: Tensor = self.mix(features.mean((2, 3))[:, None]).sigmoid()
        return features * gates[:, 0, :, None, None]


class Yolo(Network):
    kinds: tuple[LesionKind, ...] = (LesionKind.MICROANEURYSM, LesionKind.HAEMORRHAGE)

    def __init__(self, layout: str = "yolov8n.yaml") -> None:
        super().__init__()
        detector: Any = DetectionModel(layout, nc=len(self.kinds), verbose=False)  # type: ignore[no-untyped-call]
        self.detector = detector
        # Boxes start two strides wide, not fifteen: those would overlap no lesion enough to learn.
        head = detector.model[-1]
        for branch in head.cv2:
            branch[-1].bias.data = -0.7 * torch.arange(head.reg_max).repeat(4)

    def restore(self, weights: Path, device: str) -> None:
        super().restore(weights, "cpu")
        self.detector.fuse(verbose=False)
        self.place(device)

    def forward(self, tiles: Tensor) -> Any:
        return self.detector(tiles.contiguous(memory_format=torch.channels_last))

    @torch.inference_mode()
    def confidences(self, field: Field) -> Planes:
        boxes, scores = self._detect(self.picture(field))
        planes = []
        for confidence in scores.T:
            likely = (confidence > LEAST_CONFIDENCE).nonzero()[:, 0]
            likely = likely[confidence[likely].argsort(descending=True)[:MOST_BOXES]]
            kept = likely[nms(boxes[likely], confidence[likely], SAME_LESION_IOU)]
            found = self.sift(boxes[kept].cpu().numpy(), confidence[kept].cpu().numpy())
            planes.append(paint(field, *found))
        return np.stack(planes)

    def sift(self, boxes: Boxes, confidences: Planes) -> tuple[Boxes, Planes]:
        return boxes, confidences

    def _detect(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        """Every anchor's box on the canvas, and its confidence for each kind."""
        starts = (range(0, length, TILE - 2 * MARGIN) for length in picture.shape[1:])
        corners = [(x, y) for y, x in product(*starts)]
        padded = functional.pad(picture, (MARGIN, TILE, MARGIN, TILE))
        tiles = torch.stack([padded[:, y : y + TILE, x : x + TILE] for x, y in corners])
        batches = torch.split(tiles, TILES_AT_ONCE)
        found = torch.cat([self(enlarge(batch, ZOOM))[0] for batch in batches]).mT
        centres, sizes = found[..., :2] / ZOOM, found[..., 2:4] / ZOOM
        own = ((centres - TILE / 2).abs() <= TILE / 2 - MARGIN + 2).all(dim=2)
        centres = centres + found.new_tensor(corners)[:, None] - MARGIN
        boxes = box_convert(torch.cat([centres, sizes], dim=2)[own], "cxcywh", "xyxy")
        return boxes, found[..., 4:][own]


class ERepYolo(Yolo):
    """YOLOv8n with every C2f block replaced by RepNCSPELAN and ECA."""

    def __init__(self) -> None:
        super().__init__()
        layers = self.detector.model
        for number, old in enumerate(list(layers)):
            if isinstance(old, C2f):
                inputs, outputs = old.cv1.conv.in_channels, old.cv2.conv.out_channels
                aggregation = RepNCSPELAN4(inputs, outputs, outputs, max(outputs // 4, 16))
                block: Any = nn.Sequential(aggregation, ChannelAttention(outputs))
                block.i, block.f = old.i, old.f  # ultralytics routes features by these
                layers[number] = block


class YoloV9(Yolo):
    """Looks at the paper's three preprocessed pictures, and keeps boxes shaped like a dot."""

    kinds = (LesionKind.MICROANEURYSM,)

    def __init__(self) -> None:
        super().__init__("yolov9t.yaml")

    def picture(self, field: Field) -> Tensor:
        steps = preprocess(field)
        planes = np.stack([steps.difference, steps.enhanced, 128 + steps.candidates // 8])
        return (torch.tensor(planes, device=self.device).float() - 128) / 32

    def sift(self, boxes: Boxes, confidences: Planes) -> tuple[Boxes, Planes]:
        kept = dot_like(boxes)
        return boxes[kept], confidences[kept]


def create(name: str, pretrained: bool) -> Yolo:
    return {"yolov9": YoloV9, "erep-yolo": ERepYolo, "yolov8n": Yolo}[name]()
