"""What was found in a photograph, an eye and a study: the vocabulary all three packages share."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

Point = tuple[float, float]
"""x, y in source pixels; 0, 0 is the outer corner of the first pixel."""


class Eye(StrEnum):
    RIGHT = "R"
    LEFT = "L"

    @property
    def label(self) -> str:
        return f"{self.name.lower()} eye"


class Status(StrEnum):
    GRADED = "graded"
    UNGRADABLE = "ungradable"  # a fundus photograph too poor to read
    SKIPPED = "skipped"  # not a colour fundus photograph
    FAILED = "failed"  # unreadable


class LesionKind(StrEnum):
    MICROANEURYSM = "microaneurysm"
    HAEMORRHAGE = "haemorrhage"
    HARD_EXUDATE = "hard_exudate"
    COTTON_WOOL_SPOT = "cotton_wool_spot"

    @property
    def label(self) -> str:
        return self.value.replace("_", " ").capitalize()

    @property
    def short(self) -> str:
        return ("MA", "HE", "EX", "CWS")[list(LesionKind).index(self)]


class Grade(IntEnum):
    """The International Clinical Diabetic Retinopathy scale."""

    NONE = 0
    MILD = 1
    MODERATE = 2
    SEVERE = 3
    PROLIFERATIVE = 4


REFERABLE_GRADE = Grade.MODERATE


class DmeRisk(IntEnum):
    """Where hard exudate lies. A risk seen on a photograph, not a diagnosis of oedema."""

    NO_EXUDATE = 0
    AWAY_FROM_FOVEA = 1
    NEAR_FOVEA = 2


class Result(StrEnum):
    REFER = "refer"
    NO_REFER = "no_refer"
    INCOMPLETE = "incomplete"
    NOT_ANALYSED = "not_analysed"


class Urgency(StrEnum):
    URGENT = "urgent"
    ROUTINE = "routine"


class Flag(StrEnum):
    """Something a reader should know about a photograph's findings."""

    EYE_FROM_ANATOMY = "eye_from_anatomy"
    EYE_CONFLICT = "eye_conflict"
    MACULA_NOT_IN_VIEW = "macula_not_in_view"
    GRADE_WITHOUT_LESIONS = "grade_without_lesions"

    @property
    def text(self) -> str:
        return {
            Flag.EYE_FROM_ANATOMY: "the header names no eye; it was told from the anatomy",
            Flag.EYE_CONFLICT: "the header and the anatomy disagree about which eye this is",
            Flag.MACULA_NOT_IN_VIEW: "macula not in view",
            Flag.GRADE_WITHOUT_LESIONS: "graded from the whole photograph, with no lesion to show",
        }[self]


@dataclass(frozen=True, slots=True)
class Region:
    """One 8-connected patch of source pixels: its box, and a bit for each pixel of the box."""

    x: int
    y: int
    width: int
    height: int
    bits: bytes

    @classmethod
    def from_mask(cls, x: int, y: int, mask: NDArray[np.bool_]) -> Self:
        return cls(x, y, mask.shape[1], mask.shape[0], np.packbits(mask).tobytes())

    def mask(self) -> NDArray[np.bool_]:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=self.width * self.height)
        return bits.reshape(self.height, self.width).view(np.bool_)

    @property
    def window(self) -> tuple[slice, slice]:
        """Index of the box in an array of the source's size."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def area(self) -> int:
        return int.from_bytes(self.bits).bit_count()

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2


@dataclass(frozen=True, slots=True)
class Lesion:
    """Lesions of one kind never touch, so a mask's connected patches are its count."""

    kind: LesionKind
    region: Region
    confidence: float


@dataclass(frozen=True, slots=True)
class Algorithm:
    name: str
    version: str
    for_research: bool = False


@dataclass(frozen=True, slots=True)
class SecondReading:
    """A research engine's lesions. They never bear on a grade or a referral."""

    algorithm: Algorithm
    kinds: tuple[LesionKind, ...]
    lesions: tuple[Lesion, ...]
    remark: str | None = None  # what its paper concludes about the whole photograph


@dataclass(frozen=True, slots=True)
class PhotoFindings:
    """Only a graded photograph has a grade and lesions; an ungradable one may be `referable`."""

    status: Status
    reason: str | None = None
    eye: Eye | None = None
    size: tuple[int, int] | None = None  # columns, rows
    dr_grade: Grade | None = None
    dme_risk: DmeRisk | None = None
    referable: bool | None = None
    referable_score: float | None = None
    macular_involvement: bool | None = None
    lesions: tuple[Lesion, ...] = ()
    disc: Point | None = None
    disc_region: Region | None = None
    disc_diameter: float | None = None  # source pixels; estimated when the disc is out of view
    fovea: Point | None = None
    mm_per_pixel: float | None = None  # only from a PixelSpacing that is plausible
    flags: tuple[Flag, ...] = ()
    second_readings: tuple[SecondReading, ...] = ()

    @property
    def counts(self) -> dict[LesionKind, int]:
        return {kind: sum(each.kind is kind for each in self.lesions) for kind in LesionKind}

    @property
    def areas(self) -> dict[LesionKind, int]:
        """Source pixels covered by each kind."""
        return {
            kind: sum(each.region.area for each in self.lesions if each.kind is kind)
            for kind in LesionKind
        }


@dataclass(frozen=True, slots=True)
class EyeReading:
    """A clinician's own reading of an eye, which replaces the model's. No grade: ungradable."""

    dr_grade: Grade | None
    dme_risk: DmeRisk | None


@dataclass(frozen=True, slots=True)
class EyeFindings:
    dr_grade: Grade | None  # None when no photograph of the eye could be graded
    dme_risk: DmeRisk | None
    referable: bool | None  # None when the eye can be neither referred nor cleared
    macular_involvement: bool | None
    counts: Mapping[LesionKind, int] | None  # the largest in any one photograph
    reason: str | None  # why the eye cannot be cleared, whatever its grade


@dataclass(frozen=True, slots=True)
class StudyFindings:
    result: Result
    urgency: Urgency | None
    advice: str
    reason: str | None
    eyes: Mapping[Eye, EyeFindings | None]  # both keys, always
