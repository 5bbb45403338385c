"""Choose an engine's confidence thresholds on training photographs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from inference.engines.method import Method
from inference.engines.painting import lesions_from
from inference.field import Field
from inference.training.engines.course import Course
from inference.training.overlap import overlap
from inference.training.prepared import Example

CHOICES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MOST_PHOTOGRAPHS = 18


def choose_thresholds(method: Method, examples: Sequence[Example], course: Course) -> list[float]:
    """For each kind, the one that gives the best lesion-level F1."""

    def tally(example: Example, field: Field) -> NDArray[np.int64]:
        truths = (course.masks(example, method.kinds) > 0.5).cpu().numpy()
        counts = np.zeros((2, len(method.kinds), len(CHOICES)), np.int64)
        for number, plane in enumerate(method.confidences(field)):
            for choice, threshold in enumerate(CHOICES):
                kinds = [method.kinds[number]]
                lesions = lesions_from(plane[None], field.placement, kinds, [threshold])
                scored = overlap(truths[number], lesions)
                counts[:, number, choice] = scored.matched, scored.true_lesions + len(lesions)
        return counts

    chosen = examples[:: -(-len(examples) // MOST_PHOTOGRAPHS)]
    matched, both = np.sum(course.fields(tally, chosen), axis=0)
    f1 = 2 * matched / both.clip(1)
    for kind, scores in zip(method.kinds, f1, strict=True):
        best = f"F1 {scores.max():.2f} at confidence {CHOICES[scores.argmax()]}"
        print(f"{kind.label}: {best}, on {len(chosen)} training photographs", flush=True)
    return [CHOICES[best] for best in f1.argmax(axis=1)]
