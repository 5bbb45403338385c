"""Haemorrhages by Faster R-CNN or Mask R-CNN, with a ResNet-50 feature pyramid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from inference.anatomy import Anatomy
from inference.engines.network import Network
from inference.engines.painting import Planes, paint
from inference.field import Field
from inference.findings import Lesion, LesionKind
from inference.networks import mixed_precision

ENCODER = "resnet50.tv_in1k"
FROZEN = ("conv1", "bn1", "layer1")  # as in Detectron2
ANCHOR_SIDES = (12, 24, 48, 96, 192)  # canvas pixels, by level
NEAR_MACULA = 2  # disc diameters from the fovea


class Pyramid(nn.Module):
    out_channels = 256

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            ENCODER, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        for name in FROZEN:
            self.encoder.get_submodule(name).requires_grad_(False)
        self.merge = FeaturePyramidNetwork(
            [256, 512, 1024, 2048], self.out_channels, LastLevelMaxPool(), nn.BatchNorm2d
        )

    def forward(self, pictures: Tensor) -> Any:
        levels = self.encoder(pictures.contiguous(memory_format=torch.channels_last))
        return self.merge({str(number): level for number, level in enumerate(levels)})


class Rcnn(Network):
    kinds = (LesionKind.HAEMORRHAGE,)

    def __init__(self, outlines: bool, pretrained: bool) -> None:
        super().__init__()
        sides = tuple((side,) for side in ANCHOR_SIDES)
        self.detector = (MaskRCNN if outlines else FasterRCNN)(
            Pyramid(pretrained),
            num_classes=2,
            rpn_anchor_generator=AnchorGenerator(sides, ((0.5, 1.0, 2.0),) * len(sides)),
            rpn_batch_size_per_image=512,
            rpn_post_nms_top_n_test=500,
            box_nms_thresh=0.3,
            box_detections_per_img=200,
        )

    def forward(
        self, pictures: Tensor, targets: Sequence[Mapping[str, Tensor]] | None = None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """Detections or, in training, losses. The detector's own `forward` would resize."""
        with mixed_precision(self.device):
            levels = self.detector.backbone(pictures)
        levels = {name: level.float() for name, level in levels.items()}
        sizes = [(pictures.shape[2], pictures.shape[3])] * len(pictures)
        proposals, proposing = self.detector.rpn(ImageList(pictures, sizes), levels, targets)
        found, judging = self.detector.roi_heads(levels, proposals, sizes, targets)
        return found, proposing | judging

    @torch.inference_mode()
    def confidences(self, field: Field) -> Planes:
        [found], _ = self(self.picture(field)[None])
        boxes, scores = (found[key].cpu().numpy() for key in ("boxes", "scores"))
        shapes = list(found["masks"][:, 0].cpu().numpy()) if "masks" in found else None
        return paint(field, boxes, scores, shapes)[None]

    def remark(
        self, field: Field, planes: Planes, lesions: Sequence[Lesion], anatomy: Anatomy
    ) -> str | None:
        reach, fovea = NEAR_MACULA * anatomy.disc_diameter, anatomy.fovea
        if fovea and any(math.dist(each.region.centre, fovea) <= reach for each in lesions):
            return "a haemorrhage within two disc diameters of the fovea suggests DME"
        return None


def create(name: str, pretrained: bool) -> Rcnn:
    return Rcnn(name == "mask-rcnn", pretrained)
