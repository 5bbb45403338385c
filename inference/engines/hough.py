"""Microaneurysms by the circular Hough transform of the masked candidate map."""

import cv2
import numpy as np

from inference.engines.dots import DOT_WIDTHS, dot_like, preprocess
from inference.engines.method import Method
from inference.engines.painting import Planes, circle_boxes, paint
from inference.field import Field
from inference.findings import LesionKind

ZOOM = 2  # the transform needs a radius of several pixels
LEAST_VOTES = 8


class Hough(Method):
    kinds = (LesionKind.MICROANEURYSM,)

    def confidences(self, field: Field) -> Planes:
        """A circle's confidence is how dark its centre is."""
        steps = preprocess(field)
        large = cv2.resize(steps.candidates, None, fx=ZOOM, fy=ZOOM)
        narrowest, widest = (ZOOM * width for width in DOT_WIDTHS)
        found = cv2.HoughCircles(
            cv2.GaussianBlur(large, (5, 5), 0),
            cv2.HOUGH_GRADIENT,
            dp=1,
            minDist=widest // 2,
            param1=200,
            param2=LEAST_VOTES,
            minRadius=narrowest // 2 + 1,
            maxRadius=widest // 2,
        )
        circles: Planes = np.array([] if found is None else found / ZOOM, np.float32).reshape(-1, 3)
        columns, rows = circles[:, :2].astype(int).T
        darkness = (1 - steps.difference[rows, columns] / 128).astype(np.float32)
        boxes = circle_boxes(circles - np.array([0.5, 0.5, 0], np.float32))
        kept = dot_like(boxes) & (steps.candidates[rows, columns] > 0)
        return paint(field, boxes[kept], darkness[kept])[None]


def create(name: str, pretrained: bool) -> Hough:
    return Hough()
