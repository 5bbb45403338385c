"""A photograph's lesions and optic disc as a binary DICOM Segmentation (PS3.3 A.51)."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from pydicom import Dataset, uid

from inference.findings import Algorithm, Lesion, LesionKind, Region
from structured_reports import codes, composite, wording
from structured_reports.codes import Code
from structured_reports.elements import Attributes
from structured_reports.overlay import COLOURS, LANDMARK_COLOUR, Colour
from structured_reports.report import Source, derive_uid

SEGMENT_NUMBERS = {kind: number for number, kind in enumerate(LesionKind, 1)}
DISC_SEGMENT = len(LesionKind) + 1
SERIES_NUMBER, RESEARCH_SERIES_NUMBER = 9300, 9900


class _Segment(NamedTuple):
    label: str
    category: Code
    type: Code
    colour: Colour
    regions: Sequence[Region]


def build_segmentation(source: Source) -> Dataset:
    """Always five segments; only those that have pixels have a frame."""
    found = source.findings
    disc = [found.disc_region] if found.disc_region else []
    segments = [
        *_lesion_segments(LesionKind, found.lesions),
        _Segment("Optic disc", codes.ANATOMICAL_STRUCTURE, codes.OPTIC_DISC, LANDMARK_COLOUR, disc),
    ]
    return _build(source, source.segmentation_uid, source.algorithm, segments, source.rejected > 0)


def build_second_readings(source: Source) -> list[Dataset]:
    """One SEG for each research engine, with only the kinds of lesion that it looks for."""
    return [
        _build(
            source,
            source.second_reading_uid(reading),
            Algorithm(reading.algorithm.name, reading.algorithm.version, for_research=True),
            _lesion_segments(reading.kinds, reading.lesions),
            corrected=False,
        )
        for reading in source.findings.second_readings
    ]


def _lesion_segments(kinds: Iterable[LesionKind], lesions: Sequence[Lesion]) -> list[_Segment]:
    return [
        _Segment(
            kind.label,
            codes.ABNORMAL_STRUCTURE,
            codes.LESIONS[kind],
            COLOURS[kind],
            [lesion.region for lesion in lesions if lesion.kind is kind],
        )
        for kind in kinds
    ]


def _build(
    source: Source,
    instance_uid: str,
    algorithm: Algorithm,
    segments: Sequence[_Segment],
    corrected: bool,
) -> Dataset:
    if not source.graded or source.findings.size is None:
        raise ValueError(f"a photograph that is {source.findings.status} has no segmentation")
    columns, rows = source.findings.size
    header, research = source.header, algorithm.for_research
    numbered = dict(enumerate(segments, 1))
    frames = [number for number, segment in numbered.items() if segment.regions] or [1]
    dimensions = {"DimensionOrganizationUID": derive_uid("dimensions", instance_uid)}
    description = composite.describe_image("lesions", source, algorithm)
    attributes = {
        "SOPClassUID": uid.SegmentationStorage,
        "SOPInstanceUID": instance_uid,
        "Modality": "SEG",
        "SeriesNumber": RESEARCH_SERIES_NUMBER if research else SERIES_NUMBER,
        "SeriesDescription": description,
        "ContentLabel": "RESEARCH_ONLY" if research else "DR_LESIONS",
        "ContentDescription": wording.RESEARCH if research else description,
        "ContentCreatorName": "",
        "ImageType": ["DERIVED", "PRIMARY"],
        "SegmentationType": "BINARY",
        "SegmentsOverlap": "UNDEFINED",
        "SegmentSequence": [_describe(*each, algorithm, corrected) for each in numbered.items()],
        "ReferencedSeriesSequence": {
            "SeriesInstanceUID": header.SeriesInstanceUID,
            "ReferencedInstanceSequence": composite.instance_reference(
                header.SOPClassUID, header.SOPInstanceUID
            ),
        },
        "SourceImageSequence": composite.photograph_reference(source),
        "DimensionOrganizationSequence": dimensions,
        "DimensionIndexSequence": {
            **dimensions,
            "DimensionIndexPointer": [0x0062, 0x000B],
            "FunctionalGroupPointer": [0x0062, 0x000A],
            "DimensionDescriptionLabel": "Segment Number",
        },
        "SharedFunctionalGroupsSequence": {},
        "PerFrameFunctionalGroupsSequence": [_frame(source, number) for number in frames],
        "NumberOfFrames": len(frames),
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 1,
        "BitsStored": 1,
        "HighBit": 0,
        "PixelRepresentation": 0,
        # C.8.20.2: it reports the source's history.
        "LossyImageCompression": "01" if header.get("LossyImageCompression") == "01" else "00",
        "PixelData": _pack([numbered[number].regions for number in frames], columns, rows),
    }
    return composite.new_image(source, algorithm, attributes)


def _describe(number: int, segment: _Segment, algorithm: Algorithm, corrected: bool) -> Attributes:
    name = composite.long_string(algorithm.name)
    return {
        "SegmentNumber": number,
        "SegmentLabel": segment.label,
        **({"SegmentDescription": wording.RESEARCH} if algorithm.for_research else {}),
        "SegmentedPropertyCategoryCodeSequence": segment.category,
        "SegmentedPropertyTypeCodeSequence": segment.type,
        "AnatomicRegionSequence": codes.RETINA,
        "SegmentAlgorithmType": "SEMIAUTOMATIC" if corrected else "AUTOMATIC",
        "SegmentAlgorithmName": name,
        "SegmentationAlgorithmIdentificationSequence": {
            "AlgorithmFamilyCodeSequence": codes.ARTIFICIAL_INTELLIGENCE,
            "AlgorithmName": name,
            "AlgorithmVersion": composite.long_string(algorithm.version),
        },
        "RecommendedDisplayCIELabValue": _cielab(segment.colour),
    }


def _frame(source: Source, segment: int) -> Attributes:
    return {
        "DerivationImageSequence": {
            "DerivationCodeSequence": codes.SEGMENTATION,
            "SourceImageSequence": {
                **composite.photograph_reference(source),
                "PurposeOfReferenceCodeSequence": codes.PROCESSED_IMAGE,
                "SpatialLocationsPreserved": "YES",
            },
        },
        "FrameContentSequence": {"DimensionIndexValues": segment},
        "SegmentIdentificationSequence": {"ReferencedSegmentNumber": segment},
    }


def _pack(frames: Sequence[Sequence[Region]], columns: int, rows: int) -> bytes:
    """Sets the lesions' bits in place. Neither rows nor frames start on a byte (PS3.5 8.1.1)."""
    packed = np.zeros((len(frames) * rows * columns + 15) // 16 * 2, np.uint8)
    for frame, regions in enumerate(frames):
        for region in regions:
            if not (
                0 <= region.x <= columns - region.width and 0 <= region.y <= rows - region.height
            ):
                raise ValueError(f"a region lies outside the {columns}x{rows} photograph")
            mask = region.mask()
            # Rows this far apart start at the same bit of a byte, so they are packed together.
            period = 8 // math.gcd(columns, 8)
            for row in range(min(period, region.height)):
                start, bit = divmod((frame * rows + region.y + row) * columns + region.x, 8)
                lines = mask[row::period]
                shifted = np.zeros((len(lines), bit + region.width), np.bool_)
                shifted[:, bit:] = lines
                octets = np.packbits(shifted, axis=1, bitorder="little")
                strides = period * columns // 8, 1
                place = np.ndarray(octets.shape, np.uint8, packed, start, strides)
                place |= octets
    return packed.tobytes()


def _cielab(colour: Colour) -> list[int]:
    """Scaled to 16 bits as PS3.3 C.10.7.1.1 says."""
    lab = cv2.cvtColor(np.array([[colour]], np.uint8), cv2.COLOR_RGB2Lab)
    return [int(level) * 257 for level in lab.ravel()]
