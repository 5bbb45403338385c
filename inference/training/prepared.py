"""Training photographs, cut to their fields once and kept in the work folder."""

import json
import re
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.field import CELL, FIELD_DIAMETER, Field, find_field
from inference.findings import Point
from inference.photograph import Photograph
from inference.training.labels import (
    MASK_CLASSES,
    Labelled,
    LabelsError,
    find_sets,
    read_labels,
    read_mask,
)

SIDE = FIELD_DIAMETER
COARSE_BELOW = 800  # source pixels across the field: too few to learn small lesions from
FOLDS = 5
NEIGHBOURS = 8  # files in a row that stay in one fold when patients are unknown


@dataclass(frozen=True, slots=True)
class Example:
    """Labels on a square canvas. Its files are `NAME.jpg`, `NAME.inside.png`, `NAME.masks.png`."""

    name: str
    set_name: str
    held_out: bool  # no network learns from it; the grader is calibrated on it
    coarse: bool
    gain: float  # a dark photograph is stored brightened by this, to survive compression
    dr_grade: int | None
    dr_any: bool | None
    dme_risk: int | None
    disc: Point | None
    fovea: Point | None
    masked: tuple[str, ...]  # the classes with pixel labels

    @property
    def healthy(self) -> bool:
        return self.dr_grade == 0 or self.dr_any is False

    @property
    def diseased(self) -> bool:
        return bool(self.dr_grade or self.dr_any)


def training_rows(data: Path) -> list[tuple[Labelled, bool]]:
    """Every row of the `train` split, and whether it is held out. Other splits are never read."""
    rows = []
    for folder in find_sets(data):
        train = [row for row in read_labels(folder) if row.split in ("train", None)]
        train.sort(key=lambda row: re.sub(r"\d+", lambda n: n[0].zfill(9), str(row.path)))
        for number, row in enumerate(train):
            group = zlib.crc32(row.patient.encode()) if row.patient else number // NEIGHBOURS
            rows.append((row, row.masks is None and group % FOLDS == 0))
    if not rows:
        raise LabelsError(f"no row under {data} has the split 'train'; there is nothing to learn")
    return rows


def example_name(row: Labelled) -> str:
    return f"{row.set_name}-{row.path.stem}-{zlib.crc32(row.path.parent.name.encode()):08x}"


def read_photograph(path: Path) -> Photograph:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return Photograph(path.read_bytes())
    pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise LabelsError(f"{path} is not a readable picture; use JPEG, PNG or TIFF")
    return Photograph(cast(NDArray[np.uint8], pixels))


def prepare(data: Path, folder: Path) -> list[Example]:
    index = folder / "index.json"
    if not index.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            made = list(pool.map(lambda row: _prepare(row[0], row[1], folder), training_rows(data)))
        index.write_text(json.dumps([asdict(each) for each in _distinct(made)]))
    return [Example(**each) for each in json.loads(index.read_text())]


def write_masks(path: Path, masks: NDArray[np.uint8]) -> None:
    """One PNG, the classes one above the other; 255 is certain."""
    cv2.imwrite(str(path), masks.reshape(-1, SIDE))


def _prepare(row: Labelled, held_out: bool, folder: Path) -> tuple[Example, NDArray[np.uint8]]:
    field = find_field(read_photograph(row.path))
    square = replace(field.placement, size=(SIDE, SIDE))
    name, coarse = example_name(row), square.diameter < COARSE_BELOW
    canvas = _padded(field.canvas, SIDE)
    gain = float(np.clip(200 / max(np.percentile(canvas[::8, ::8], 99.7), 1), 1, 3))
    stored = cv2.convertScaleAbs(canvas[..., ::-1], alpha=gain)
    if coarse:
        stored = cv2.resize(stored, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    quality = [cv2.IMWRITE_JPEG_QUALITY, 85]
    if row.masks:
        write_masks(folder / f"{name}.masks.png", _masks(row, field))
        full_colour = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
        quality = [cv2.IMWRITE_JPEG_QUALITY, 96, *full_colour]
    cv2.imwrite(str(folder / f"{name}.jpg"), stored, [*quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])
    cv2.imwrite(str(folder / f"{name}.inside.png"), _padded(field.inside, SIDE // CELL))
    example = Example(
        name=name,
        set_name=row.set_name,
        held_out=held_out,
        coarse=coarse,
        gain=gain,
        dr_grade=row.dr_grade,
        dr_any=row.dr_any,
        dme_risk=row.dme_risk,
        disc=row.disc and square.to_canvas(row.disc),
        fovea=row.fovea and square.to_canvas(row.fovea),
        masked=tuple(row.masks or ()),
    )
    small = cv2.resize(canvas[..., 1], (32, 32), interpolation=cv2.INTER_AREA)
    return example, cast(NDArray[np.uint8], small)


def _masks(row: Labelled, field: Field) -> NDArray[np.uint8]:
    square = replace(field.placement, size=(SIDE, SIDE))
    masks = np.zeros((len(MASK_CLASSES), SIDE, SIDE), np.uint8)
    for name, path in (row.masks or {}).items():
        masks[MASK_CLASSES.index(name)] = square.canvas_from(read_mask(path) * np.uint8(255))
    return masks


def _padded(picture: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    margins = [((side - length) // 2,) * 2 for length in picture.shape[:2]]
    return np.pad(picture, margins + [(0, 0)] * (picture.ndim - 2))


def _distinct(made: Sequence[tuple[Example, NDArray[np.uint8]]]) -> list[Example]:
    """Drop copies of a photograph, keeping the one with masks, so that none straddles the folds."""
    ordered = sorted(made, key=lambda each: not each[0].masked)
    thumbnails = np.stack([small.ravel() for _, small in ordered]).astype(np.int16)
    return [
        example
        for number, (example, _) in enumerate(ordered)
        if not (np.abs(thumbnails[:number] - thumbnails[number]).mean(axis=1) < 0.3).any()
    ]
