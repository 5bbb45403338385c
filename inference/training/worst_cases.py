"""Choose the photographs that the model got most wrong, and draw what it saw."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from inference.findings import Grade, LesionKind, PhotoFindings
from inference.photograph import Pixels
from inference.training.alterations import at_most
from inference.training.labels import Labelled, read_mask
from inference.training.outcomes import Decision, Outcome, scored
from inference.training.screening_measures import REFERABLE

CASES_OF_EACH_FAULT = 4
PICTURE_WIDTH = 1400
WHITE = (255, 255, 255)
LANDMARK = (0, 255, 255)
COLOURS = {
    LesionKind.MICROANEURYSM: (0, 230, 118),
    LesionKind.HAEMORRHAGE: (64, 140, 255),
    LesionKind.HARD_EXUDATE: (230, 80, 255),
    LesionKind.COTTON_WOOL_SPOT: (30, 30, 30),
}

Badness = tuple[float, ...] | None


@dataclass(frozen=True, slots=True)
class Case:
    outcome: Outcome
    jpeg: bytes | None  # None when the file holds no readable photograph


def choose(outcomes: Sequence[Outcome], kinds: Sequence[LesionKind]) -> dict[str, list[Outcome]]:
    def missed(o: Outcome) -> Badness:
        if o.true_grade not in REFERABLE or o.decision is not Decision.CLEARED:
            return None
        return o.true_grade or 0, -(o.findings.referable_score or 0)

    def false_alarm(o: Outcome) -> Badness:
        referred, lesions = o.decision is Decision.REFERRED, o.counts.total()
        return (referred, lesions) if o.true_grade is Grade.NONE and (referred or lesions) else None

    def not_graded(o: Outcome) -> Badness:
        return None if o.graded else (o.decision is Decision.UNGRADABLE, o.true_grade or 0)

    def mask_mismatch(o: Outcome) -> Badness:
        overlaps = [each for kind, each in o.overlaps.items() if kind in kinds]
        pixels = sum(each.true_pixels + each.found_pixels for each in overlaps)
        wrong = pixels - 2 * sum(each.shared_pixels for each in overlaps)
        return (wrong / pixels,) if wrong else None

    def misplaced(o: Outcome) -> Badness:
        """The wrong eye, or a landmark more than half a disc diameter out."""
        truth, found = o.labelled, o.findings
        pairs = (truth.disc, found.disc), (truth.fovea, found.fovea)
        error = max((math.dist(a, b) for a, b in pairs if a and b), default=0)
        discs = error / (found.disc_diameter or math.inf)
        wrong_eye = bool(truth.eye and found.eye and truth.eye is not found.eye)
        return (wrong_eye, discs) if wrong_eye or discs > 0.5 else None

    faults: dict[str, Callable[[Outcome], Badness]] = {
        "Referable, but cleared": missed,
        "Healthy, but referred or marked": false_alarm,
        "Not graded": not_graded,
        "Least like their masks": mask_mismatch,
        "Wrong eye, disc or fovea": misplaced,
    }
    ranked = {
        title: sorted(filter(badness, outcomes), key=lambda o: badness(o) or (), reverse=True)
        for title, badness in faults.items()
    }
    return {title: worst[:CASES_OF_EACH_FAULT] for title, worst in ranked.items() if worst}


def draw(
    pixels: Pixels, findings: PhotoFindings, labelled: Labelled, kinds: Sequence[LesionKind]
) -> bytes:
    """Labels in white and findings in colour, as a JPEG."""
    canvas = at_most(pixels, PICTURE_WIDTH).copy()
    scale = canvas.shape[1] / pixels.shape[1]

    def outline(
        mask: np.ndarray, x: int, y: int, colour: tuple[int, int, int], thickness: int
    ) -> None:
        contours, _ = cv2.findContours(
            mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y)
        )
        shrunk = [np.rint(contour * scale).astype(np.int32) for contour in contours]
        cv2.polylines(canvas, shrunk, True, colour, thickness, cv2.LINE_AA)

    for lesion in scored(findings):
        region, colour = lesion.region, COLOURS[lesion.kind]
        if max(region.width, region.height) * scale < 12:  # an outline would hide it
            centre = [round(each * scale) for each in region.centre]
            cv2.circle(canvas, centre, 11, colour, 2, cv2.LINE_AA)
        else:
            outline(region.mask(), region.x, region.y, colour, 2)
    for name, path in (labelled.masks or {}).items():
        if name in kinds:
            outline(read_mask(path), 0, 0, WHITE, 1)
    for points, colour, marker in (
        ((labelled.disc, labelled.fovea), WHITE, cv2.MARKER_TILTED_CROSS),
        ((findings.disc, findings.fovea), LANDMARK, cv2.MARKER_CROSS),
    ):
        for point in filter(None, points):
            cv2.drawMarker(canvas, [round(each * scale) for each in point], colour, marker, 30, 2)
    quality = [cv2.IMWRITE_JPEG_QUALITY, 85]
    return cv2.imencode(".jpg", cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR), quality)[1].tobytes()
