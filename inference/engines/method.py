"""What each published method provides. Its module has `create(name, pretrained) -> Method`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from inference.anatomy import Anatomy
from inference.engines.painting import Planes
from inference.field import Field
from inference.findings import Lesion, LesionKind


class Method(ABC):
    kinds: tuple[LesionKind, ...]

    @abstractmethod
    def confidences(self, field: Field) -> Planes:
        """A canvas for each kind: every detection's confidence over its pixels, else 0."""

    def restore(self, weights: Path, device: str) -> None:
        """Load the trained network, if there is one."""
        return

    def remark(
        self, field: Field, planes: Planes, lesions: Sequence[Lesion], anatomy: Anatomy
    ) -> str | None:
        """What the paper concludes about the whole photograph, if anything."""
        return None
