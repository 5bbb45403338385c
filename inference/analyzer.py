"""Photographs to findings: the one entry point."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.anatomy import Anatomy, find_anatomy
from inference.decoding import DamagedJpegError
from inference.engines import load_engine
from inference.engines.default import DefaultEngine
from inference.field import Field, Placement, find_field
from inference.findings import (
    Eye,
    Flag,
    Lesion,
    LesionKind,
    PhotoFindings,
    SecondReading,
    Status,
)
from inference.grading import gather_evidence, settle
from inference.lesions import Maps
from inference.manifest import read_manifest, verify
from inference.options import Options
from inference.photograph import Photograph
from inference.quality import Overview, plain_lesions, reason_to_skip, reason_ungradable
from inference.runtimes import load_runtime


@dataclass(frozen=True, slots=True)
class Examination:
    """Findings with the workings behind them, for evaluation and calibration."""

    findings: PhotoFindings
    candidates: tuple[Lesion, ...] = ()  # before any whole-photograph context
    evidence: NDArray[np.float64] | None = None
    maps: Maps | None = None
    placement: Placement | None = None

    def probability(self, kind: LesionKind) -> NDArray[np.float32]:
        if self.maps and self.placement:
            return self.maps.probability(list(LesionKind).index(kind), self.placement)
        return np.zeros((self.findings.size or (1, 1))[::-1], np.float32)


class Analyzer:
    """The loaded networks. A bad photograph is a result; a failing device is an exception."""

    def __init__(self, options: Options) -> None:
        self._second_readers = [load_engine(name, options) for name in options.second_readers]
        options = options.for_default()
        manifest = read_manifest(options.weights)
        verify(manifest, options.weights)
        self.algorithm = manifest.algorithm
        self.calibration = manifest.calibration
        self.threshold = (
            self.calibration.threshold if options.threshold is None else options.threshold
        )
        self._runtime = load_runtime(options, manifest)
        self._engine = DefaultEngine(self._runtime, manifest)
        cv2.setNumThreads(1)  # the lanes fill the cores; OpenCV's own threads only slow small calls
        self._pool = ThreadPoolExecutor(self._runtime.lanes, "analysis")

    @property
    def device(self) -> str:
        return self._runtime.name

    def analyze(self, photographs: Sequence[Photograph]) -> list[PhotoFindings]:
        return list(self._pool.map(lambda each: self._examine(each).findings, photographs))

    def examine(self, photographs: Sequence[Photograph]) -> list[Examination]:
        def kept(photograph: Photograph) -> Examination:
            found = self._examine(photograph)
            return replace(found, maps=found.maps and found.maps.copy())

        return list(self._pool.map(kept, photographs))

    def _examine(self, photograph: Photograph) -> Examination:
        try:
            field = find_field(photograph)
        except DamagedJpegError as error:
            return Examination(PhotoFindings(Status.FAILED, str(error), photograph.eye))
        size = field.placement.source_size
        picture, inside = field.overview()
        maps, logits = self._runtime.run("overview", picture, inside)
        overview = Overview(picture, inside, maps, logits)
        if reason := reason_to_skip(field, overview):
            return Examination(PhotoFindings(Status.SKIPPED, reason, photograph.eye, size))

        detection = self._engine.detect(field)
        anatomy = find_anatomy(field, overview.maps[:2], detection.maps)
        if reason := reason_ungradable(field, overview, anatomy):
            eye, flags = _which_eye(photograph.eye, anatomy)
            flags = tuple(flag for flag in flags if flag is not Flag.EYE_CONFLICT)
            photo = PhotoFindings(Status.UNGRADABLE, reason, eye, size, flags=flags)
            believed = plain_lesions(detection.lesions, field, overview, anatomy)
        else:
            photo, believed = self._gradable(photograph, field, anatomy), detection.lesions
        evidence = gather_evidence(
            detection.lesions, detection.maps, detection.grade_logits, overview.logits[1:]
        )
        photo = settle(photo, believed, evidence, self.calibration, self.threshold)
        return Examination(photo, detection.lesions, evidence, detection.maps, field.placement)

    def _gradable(self, photograph: Photograph, field: Field, anatomy: Anatomy) -> PhotoFindings:
        eye, flags = _which_eye(photograph.eye, anatomy)
        return PhotoFindings(
            Status.GRADED,
            eye=eye,
            size=field.placement.source_size,
            disc=anatomy.disc,
            disc_region=anatomy.disc_region,
            disc_diameter=anatomy.disc_diameter,
            fovea=anatomy.fovea,
            mm_per_pixel=anatomy.plausible(photograph.mm_per_pixel),
            flags=flags if anatomy.macula_in_view else (*flags, Flag.MACULA_NOT_IN_VIEW),
            second_readings=tuple(
                SecondReading(engine.algorithm, engine.kinds, *engine.read(field, anatomy))
                for engine in self._second_readers
            ),
        )


def _which_eye(named: Eye | None, anatomy: Anatomy) -> tuple[Eye | None, tuple[Flag, ...]]:
    seen = anatomy.eye
    if named is None:
        return seen, (Flag.EYE_FROM_ANATOMY,) if seen else ()
    return named, (Flag.EYE_CONFLICT,) if seen and seen is not named else ()
