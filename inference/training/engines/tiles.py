"""Random tiles of what a network looks at, with their masks and boxes."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from inference.engines.network import Network
from inference.field import CELL, Field
from inference.training.engines.course import Course
from inference.training.prepared import SIDE, Example
from inference.training.views import Dice, random_view


class Tiles:
    """Each photograph is preprocessed once, and kept on the device with its masks."""

    def __init__(self, network: Network, examples: Sequence[Example], course: Course) -> None:
        def layers(example: Example, field: Field) -> Tensor:
            picture = network.picture(field)
            masks = course.masks(example, network.kinds)[None]
            masks = functional.interpolate(masks, picture.shape[1:], mode="area")[0]
            return torch.cat([picture, masks]).half()

        self._bank, self._examples = course.bank, examples
        self._layers = course.fields(layers, examples)

    def draw(self, count: int, span: int, side: int) -> tuple[Tensor, Tensor]:
        """Pictures and masks of about `span` canvas pixels, `side` across: turned and mirrored."""
        bank, dice = self._bank, Dice(count, self._bank.device)
        window = min(span * 3 // 2 // CELL * CELL, SIDE)  # room to turn in
        windows = [
            bank.crop(self._examples[number], window).of(self._layers[number])
            for number in bank.random.integers(len(self._examples), size=count)
        ]
        extent = span / window * dice.log_uniform(0.85, 1.15)
        view = random_view(dice, extent, (1 - extent) * 0.7, dice.uniform(0, math.tau))
        tiles = view.sample(torch.stack(windows), side)
        return tiles[:, :3] * dice.log_uniform(0.75, 1.3), tiles[:, 3:]


def boxes_of(masks: Tensor) -> NDArray[np.float32]:
    """For each lesion: its tile, its kind, and its box's left, top, right and bottom."""
    planes = (masks > 0.5).byte().contiguous().cpu().numpy()
    rows = []
    for tile, kind in np.ndindex(planes.shape[:2]):
        outlines, _ = cv2.findContours(
            planes[tile, kind], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        for x, y, width, height in map(cv2.boundingRect, outlines):
            if min(width, height) > 2:  # else a sliver, cut off by the tile's edge
                rows.append((tile, kind, x, y, x + width, y + height))
    return np.array(rows, np.float32).reshape(-1, 6)
