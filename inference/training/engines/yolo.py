"""Train the YOLO engines with ultralytics' loss."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert, generalized_box_iou_loss

from inference.engines.quiet_ultralytics import DEFAULT_CFG, BboxLoss, v8DetectionLoss
from inference.engines.yolo import TILE, ZOOM, ERepYolo, Yolo
from inference.networks import mixed_precision
from inference.training.engines.course import Course
from inference.training.engines.tiles import Tiles, boxes_of
from inference.training.loop import Losses, Schedule
from inference.training.prepared import Example

SCHEDULE = Schedule(11000, 3e-3)
BATCH = 24


class GiouLoss(BboxLoss):
    """ERep-YOLO's box loss: GIoU in place of CIoU."""

    def forward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        _, predicted, _, targets, scores, total, assigned, *_ = arguments
        chosen = assigned.nonzero(as_tuple=True)
        losses = generalized_box_iou_loss(predicted[chosen], targets[chosen])
        return (losses * scores[chosen].sum(-1)).sum() / total, super().forward(*arguments)[1]


def train(network: Yolo, examples: Sequence[Example], course: Course) -> Sequence[Example]:
    # Small tiles hold more lesions for their cost, which matters on a CPU.
    count, span = BATCH if course.on_gpu else BATCH // 2, course.side(TILE)
    tiles, side = Tiles(network, examples, course), span * ZOOM
    network.detector.args = DEFAULT_CFG  # the weights of the loss's terms
    criterion = v8DetectionLoss(network.detector)
    if isinstance(network, ERepYolo):
        criterion.bbox_loss = GiouLoss(criterion.reg_max).to(network.device)

    def losses() -> Losses:
        pictures, masks = tiles.draw(count, span, side)
        rows = torch.from_numpy(boxes_of(masks))
        boxes = box_convert(rows[:, 2:], "xyxy", "cxcywh") / side
        with mixed_precision(network.device):
            found = network(pictures)
        found |= {key: found[key].float() for key in ("boxes", "scores")}
        terms, _ = criterion(found, {"batch_idx": rows[:, 0], "cls": rows[:, 1], "bboxes": boxes})
        return dict(zip(("box", "class", "edges"), terms / count, strict=True))

    course.stage("yolo", network, losses, SCHEDULE)
    return examples
