"""Let a trained network label the photographs that have no masks.

These masks are model-labelled. They are what carries lesions to cameras that have none drawn.
"""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from inference.field import CELL
from inference.findings import DmeRisk, Grade, LesionKind
from inference.networks import LesionNetwork, enlarge, mixed_precision
from inference.training.bank import Bank, Crop
from inference.training.loop import place
from inference.training.prepared import Example, write_masks

LEVELS = 15  # few, so that the files stay small
# Taught its own doubts, the network would stay unsure on other cameras. In logits:
SHARPENING, BENEFIT_OF_DOUBT = 2, 0.5
ALARM = 0.25  # a healthy eye's cells above this are visited more often


@torch.no_grad()
def teach(teacher: LesionNetwork, bank: Bank) -> None:
    """Write its masks, less what each grade rules out, and its false alarms on healthy eyes."""
    # On an ungraded eye its masks would only teach its own false alarms back to it.
    graded = [each for each in bank.examples if each.healthy or each.diseased]
    waiting = [each for each in graded if not each.coarse and not each.masked]
    place(teacher.eval(), bank.device)
    bank.warm(waiting, (".jpg", ".inside.png"))

    def predict(picture: Tensor, inside: Tensor) -> Tensor:
        with mixed_precision(bank.device):
            maps, _ = teacher(picture.contiguous(memory_format=torch.channels_last), inside)
        return functional.pixel_shuffle(maps.sigmoid(), 2).contiguous()

    def write(example: Example, levels: NDArray[np.uint8]) -> None:
        if example.healthy:
            rows = levels[: len(LesionKind)].reshape(-1, CELL, levels.shape[-1]).max(axis=1)
            cells = rows.reshape(len(rows), -1, CELL).max(axis=2)
            alarms = (cells > 255 * ALARM) * np.uint8(255)
            cv2.imwrite(str(bank.folder / f"{example.name}.alarms.png"), alarms)
        else:
            levels[_ruled_out(example)] = 0
            write_masks(bank.folder / f"{example.name}.masks.png", levels)

    with ThreadPoolExecutor() as pool:
        writes = []
        for example in waiting:
            picture, inside = bank.pictures([Crop(example)])
            maps = predict(picture, inside)
            if not example.healthy:  # two looks label better than the network itself sees
                maps = (maps + _turn(predict(_turn(picture), _turn(inside)))) / 2
                maps = (SHARPENING * (maps.float().logit(1e-4) + BENEFIT_OF_DOUBT)).sigmoid()
            maps *= enlarge(inside, CELL) * LEVELS
            levels = maps[0].round_().to(torch.uint8) * (255 // LEVELS)
            writes.append(pool.submit(write, example, levels.cpu().numpy()))
        for each in writes:
            each.result()
    bank.forget()


def _turn(square: Tensor) -> Tensor:
    """A reflection in the diagonal, so its own inverse."""
    return square.transpose(2, 3).flip(2, 3)


def _ruled_out(example: Example) -> list[bool]:
    """By map. The last is the disc, which the overview network places better."""
    possible = set(LesionKind)
    if example.dr_grade == Grade.MILD:
        possible &= {LesionKind.MICROANEURYSM}
    if example.dme_risk == DmeRisk.NO_EXUDATE:
        possible -= {LesionKind.HARD_EXUDATE}
    return [*(kind not in possible for kind in LesionKind), True]
