"""Prepared photographs as tensors on the training device."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inference.field import CELL
from inference.networks import LESION_MAPS
from inference.training.prepared import SIDE, Example

CPU_CACHE = 1500  # files, about 3 GB; a GPU holds them all
ON_A_LESION = 0.7  # share of windows


@dataclass(frozen=True, slots=True)
class Crop:
    """A square window on an example's canvas, in whole cells."""

    example: Example
    x: int = 0
    y: int = 0
    side: int = SIDE

    def of(self, planes: Tensor) -> Tensor:
        x, y, side = (n * planes.shape[-1] // SIDE for n in (self.x, self.y, self.side))
        return planes[..., y : y + side, x : x + side]


class Bank:
    def __init__(self, examples: Sequence[Example], folder: Path, device: torch.device) -> None:
        self.examples = [each for each in examples if not each.held_out]
        self.folder, self.device = folder, device
        self.random = np.random.default_rng()
        self._read = lru_cache(None if device.type == "cuda" else CPU_CACHE)(self._load)
        self._spots = lru_cache(None)(self._find_spots)

    def warm(self, examples: Sequence[Example], suffixes: Sequence[str]) -> None:
        """Fill a GPU's cache on all cores, rather than one file at a time while training."""
        if self.device.type == "cuda":
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._read, {e.name + s for e in examples for s in suffixes}))

    def crop(self, example: Example, side: int, on_a_lesion: float = ON_A_LESION) -> Crop:
        """A window, often about a lesion. Every kind that is present is as likely as another."""
        if side >= SIDE:
            return Crop(example)
        spots = self._spots(example.name)
        centre = self.random.uniform(0.1, 0.9, 2) * SIDE
        if spots and self.random.random() < on_a_lesion:
            cells = spots[self.random.integers(len(spots))]
            centre = self.random.choice(cells) * CELL + self.random.uniform(-0.2, 0.2, 2) * side
        y, x = ((centre - side / 2).clip(0, SIDE - side) // CELL * CELL).astype(int).tolist()
        return Crop(example, x, y, side)

    def pictures(self, crops: Sequence[Crop]) -> tuple[Tensor, Tensor]:
        """Canvases as they were exposed, and their `inside` cells."""
        gains = self.tensor([crop.example.gain for crop in crops]).view(-1, 1, 1, 1)
        return self._stack(crops, ".jpg") / gains, self._stack(crops, ".inside.png").float()

    def masks(self, crops: Sequence[Crop]) -> Tensor:
        """The makers' masks, else the teacher's, else zeros; 255 is certain."""
        return self._stack(crops, ".masks.png")

    def forget(self) -> None:
        self._read.cache_clear()
        self._spots.cache_clear()

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.float32).to(self.device, non_blocking=True)

    def drawer(self, examples: Sequence[Example]) -> Callable[[int], list[Example]]:
        """Draws at random, lifting small sets and rare grades part of the way to parity."""
        sizes = Counter((each.set_name, each.dr_grade) for each in examples)
        weights = np.array([sizes[each.set_name, each.dr_grade] ** -0.4 for each in examples])

        def draw(count: int) -> list[Example]:
            chosen = self.random.choice(len(examples), count, p=weights / weights.sum())
            return [examples[n] for n in chosen]

        return draw

    def _stack(self, crops: Sequence[Crop], suffix: str) -> Tensor:
        return torch.stack([crop.of(self._read(crop.example.name + suffix)) for crop in crops])

    def _find_spots(self, name: str) -> list[NDArray[np.int64]]:
        """By map, the cells with a lesion or, in a healthy eye, with the teacher's false alarm."""
        if (self.folder / f"{name}.alarms.png").exists():
            cells = self._read(f"{name}.alarms.png")
        elif (self.folder / f"{name}.masks.png").exists():
            masks = self._read(f"{name}.masks.png")
            cells = masks.unflatten(1, (-1, CELL)).amax(2).unflatten(2, (-1, CELL)).amax(3)
        else:
            return []
        return [np.argwhere(plane) for plane in (cells > 127).cpu().numpy() if plane.any()]

    def _load(self, name: str) -> Tensor:
        path = self.folder / name
        if not path.exists() and name.endswith(".masks.png"):
            nothing = torch.zeros((), dtype=torch.uint8, device=self.device)
            return nothing.expand(LESION_MAPS, SIDE, SIDE)
        colour = name.endswith(".jpg")
        stored = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB if colour else cv2.IMREAD_GRAYSCALE)
        if stored is None:
            raise FileNotFoundError(f"{path} is unreadable; delete {self.folder} to rebuild it")
        if colour:
            stored = cv2.resize(stored, (SIDE, SIDE)).transpose(2, 0, 1).copy()
        return torch.from_numpy(stored).to(self.device).view(-1, *(stored.shape[-1],) * 2)
