"""Retinode's own lesion engine: the only one calibrated for grading."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.field import Field
from inference.findings import Lesion, LesionKind
from inference.lesions import Maps, find_lesions
from inference.manifest import Manifest
from inference.runtimes import Runtime


@dataclass(frozen=True, slots=True)
class Detection:
    lesions: tuple[Lesion, ...]
    maps: Maps  # valid until this thread's next detection
    grade_logits: NDArray[np.float32]


class DefaultEngine:
    kinds = tuple(LesionKind)

    def __init__(self, runtime: Runtime, manifest: Manifest) -> None:
        self.algorithm = manifest.algorithm
        self._runtime, self._mask_logits = runtime, manifest.calibration.mask_logits

    def find(self, field: Field) -> tuple[Lesion, ...]:
        return self.detect(field).lesions

    def detect(self, field: Field) -> Detection:
        folded, grade_logits = self._runtime.run("lesions", field.canvas, field.inside)
        maps = Maps.from_folded(folded)
        lesions = find_lesions(maps, field.placement, self.kinds, self._mask_logits)
        return Detection(_counted_once(lesions), maps, grade_logits)


def _counted_once(lesions: tuple[Lesion, ...]) -> tuple[Lesion, ...]:
    """A red dot that both maps mark is one lesion, of the kind that the network is surer of."""
    dots = [each for each in lesions if each.kind is LesionKind.MICROANEURYSM]
    blots = [each for each in lesions if each.kind is LesionKind.HAEMORRHAGE]
    if not (dots and blots):
        return lesions
    dot_boxes, blot_boxes = (
        np.array([(*each.region.centre, each.region.width, each.region.height) for each in kind])
        for kind in (dots, blots)
    )
    apart = np.abs(dot_boxes[:, None, :2] - blot_boxes[:, :2])
    same = (apart < np.minimum(dot_boxes[:, None, 2:], blot_boxes[:, 2:]) / 2).all(axis=2)
    doubles = {
        id(min(blots[blot], dots[dot], key=lambda each: each.confidence))
        for dot, blot in np.argwhere(same)
    }
    return tuple(each for each in lesions if id(each) not in doubles)
