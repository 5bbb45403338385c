"""Train Faster R-CNN and Mask R-CNN with torchvision's losses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inference.engines.rcnn import Rcnn
from inference.training.engines.course import Course
from inference.training.engines.tiles import Tiles, boxes_of
from inference.training.loop import Losses, Schedule
from inference.training.prepared import Example

SCHEDULE = Schedule(2000, 4e-4, encoder_rate_share=0.5)
MOSAIC = 4  # tiles along a side
TILE = 320
REGIONS = 512  # proposals that the second stage learns from in a step


def train(network: Rcnn, examples: Sequence[Example], course: Course) -> Sequence[Example]:
    """Tiles are laid out as one picture, since torchvision works through a batch one by one."""
    tiles, across = Tiles(network, examples, course), round(course.batch(MOSAIC**2) ** 0.5)
    side = course.side(TILE)
    network.detector.roi_heads.fg_bg_sampler.batch_size_per_image = course.batch(REGIONS)

    def mosaic(batch: Tensor) -> Tensor:
        grid = torch.unflatten(batch, 0, (across, across)).permute(2, 0, 3, 1, 4)
        return grid.reshape(1, -1, across * side, across * side)

    def losses() -> Losses:
        picture, mask = map(mosaic, tiles.draw(across**2, side, side))
        boxes = torch.tensor(boxes_of(mask)[:, 2:], device=network.device)
        target = {
            "boxes": boxes,
            "labels": boxes.new_ones(len(boxes), dtype=torch.int64),
            "masks": (mask[0] > 0.5).byte().expand(len(boxes), -1, -1),  # cut to each box later
        }
        return network.forward(picture, [target])[1]

    course.stage("rcnn", network, losses, SCHEDULE)
    return examples
