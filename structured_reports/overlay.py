"""A photograph with its marks and a legend, as a Secondary Capture that any viewer can show.

It carries no grade: a clinician can change that without changing the marks.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, get_frame

from inference.findings import LesionKind, PhotoFindings, Point, Region
from structured_reports import codes, composite, wording
from structured_reports.report import Source

Colour = tuple[int, int, int]
Picture = NDArray[np.uint8]

MIN_SIDE = 1024
"""The photograph need not be decoded with a shorter side than this."""

COLOURS: dict[LesionKind, Colour] = {
    LesionKind.MICROANEURYSM: (255, 255, 255),
    LesionKind.HAEMORRHAGE: (90, 220, 255),
    LesionKind.HARD_EXUDATE: (40, 70, 255),
    LesionKind.COTTON_WOOL_SPOT: (255, 240, 40),
}
"""Apart in lightness and along blue-yellow, which red-green colour blindness leaves intact."""

LANDMARK_COLOUR: Colour = (215, 215, 215)
LEGEND_HEIGHT = 96
SERIES_NUMBER = 9200
_SHORT_SIDES = (MIN_SIDE, 1280)  # a picture outside these is resized
_SYMBOL = 36
_INK, _DIM_INK, _PAPER = (240, 240, 240), (165, 172, 182), (22, 25, 30)
_LINE, _GAP, _RING = 2, 4, 11  # pixels: a mark's width, its distance from the lesion, least radius


def build_overlay(source: Source, pixels: Picture) -> Dataset:
    """`pixels` is the whole photograph in RGB, at any size."""
    if not source.graded:
        raise ValueError(f"a photograph that is {source.findings.status} has no overlay")
    picture = draw(source, pixels)
    jpeg = simplejpeg.encode_jpeg(picture, quality=90, colorsubsampling="422", fastdct=True)
    attributes = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "SOPInstanceUID": source.overlay_uid,
        "Modality": "OT",
        "SeriesNumber": SERIES_NUMBER,
        "SeriesDescription": composite.describe_image("overlay", source, source.algorithm),
        "ConversionType": "WSD",
        "ImageType": ["DERIVED", "SECONDARY"],
        "DerivationDescription": "Lesion marks and a legend on a resized photograph",
        "SourceImageSequence": {
            **composite.photograph_reference(source),
            "PurposeOfReferenceCodeSequence": codes.PROCESSED_IMAGE,
            "SpatialLocationsPreserved": "NO",
        },
        "BurnedInAnnotation": "NO",  # the legend does not identify the patient
        "Rows": picture.shape[0],
        "Columns": picture.shape[1],
        "SamplesPerPixel": 3,
        "PhotometricInterpretation": "YBR_FULL_422",
        "PlanarConfiguration": 0,
        "BitsAllocated": 8,
        "BitsStored": 8,
        "HighBit": 7,
        "PixelRepresentation": 0,
        "LossyImageCompression": "01",
        "LossyImageCompressionRatio": f"{picture.nbytes / len(jpeg):.1f}",
        "LossyImageCompressionMethod": "ISO_10918_1",
        "PixelData": encapsulate([jpeg]),
    }
    if source.findings.eye is None:
        attributes["Laterality"] = ""  # one of the two lateralities is required
    overlay = composite.new_image(source, source.algorithm, attributes, uid.JPEGBaseline8Bit)
    overlay["PixelData"].is_undefined_length = True
    return overlay


def marked_photograph(overlay: Dataset, min_side: int) -> Picture:
    """An overlay's picture without its legend, halved if that keeps `min_side` pixels."""
    jpeg = get_frame(overlay.PixelData, 0, number_of_frames=1)
    step = 2 if min(overlay.Columns, overlay.Rows - LEGEND_HEIGHT) >= 2 * min_side else 1
    picture: Picture = simplejpeg.decode_jpeg(
        jpeg, min_width=overlay.Columns // step, min_height=overlay.Rows // step
    )
    return picture[: -LEGEND_HEIGHT // step]


def draw(source: Source, pixels: Picture) -> Picture:
    found = source.findings
    short_side = min(pixels.shape[:2])
    zoom = np.clip(short_side, *_SHORT_SIDES) / short_side
    rows, columns = (round(side * zoom / 2) * 2 for side in pixels.shape[:2])
    canvas = np.empty((rows + LEGEND_HEIGHT, columns, 3), np.uint8)
    picture = canvas[:rows]
    method = cv2.INTER_AREA if zoom < 0.5 else cv2.INTER_LINEAR
    cv2.resize(pixels, (columns, rows), picture, interpolation=method)
    scale = np.divide((columns, rows), found.size or pixels.shape[1::-1])
    _mark_landmarks(picture, found, scale)
    for kind in reversed(LesionKind):
        _mark(picture, kind, [each.region for each in found.lesions if each.kind is kind], scale)
    canvas[rows:] = _legend(source, columns)
    return canvas


def _mark(
    picture: Picture, kind: LesionKind, regions: Sequence[Region], scale: NDArray[np.float64]
) -> None:
    """Each mark surrounds its lesion and leaves it in view. Shape tells the kinds apart too."""
    colour = COLOURS[kind]
    if kind is LesionKind.MICROANEURYSM:
        for region in regions:
            radius = max(_RING, round(max(region.width, region.height) * scale[0] / 2) + 2 * _GAP)
            cv2.circle(picture, _at(region.centre, scale), radius, colour, _LINE, cv2.LINE_AA)
    elif kind is LesionKind.COTTON_WOOL_SPOT:
        for region in regions:
            first = _at((region.x, region.y), scale, -_GAP - 1)
            last = _at((region.x + region.width, region.y + region.height), scale, _GAP + 1)
            cv2.rectangle(picture, first, last, colour, _LINE)
    elif regions:
        cv2.polylines(picture, _outlines(picture, regions, scale), True, colour, _LINE)


def _outlines(
    picture: Picture, regions: Sequence[Region], scale: NDArray[np.float64]
) -> Sequence[cv2.typing.MatLike]:
    covered = np.zeros(picture.shape[:2], np.uint8)
    for region in regions:
        mask, corner = region.mask().view(np.uint8), (region.x, region.y)
        edges, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
        cv2.fillPoly(covered, [((edge + 0.5) * scale).astype(np.int32) for edge in edges], 1)
    # Growing past the gap and shrinking back joins specks, which would drown in their outlines.
    grown = cv2.erode(cv2.dilate(covered, _disc(_GAP + 2)), _disc(2))
    return cv2.findContours(grown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]


def _disc(radius: int) -> cv2.typing.MatLike:
    offsets = np.arange(-radius, radius + 1)
    return (np.hypot(offsets, offsets[:, None]) <= radius + 0.4).astype(np.uint8)


def _mark_landmarks(picture: Picture, found: PhotoFindings, scale: NDArray[np.float64]) -> None:
    diameter = (found.disc_diameter or 0) * scale[0]
    if found.disc and diameter:
        centre, radius = _at(found.disc, scale), round(diameter / 2) + _GAP
        cv2.circle(picture, centre, radius, LANDMARK_COLOUR, 1, cv2.LINE_AA)
    if found.fovea:
        _cross(picture, _at(found.fovea, scale))
        if diameter:
            _dashed_circle(picture, _at(found.fovea, scale), round(diameter))


def _dashed_circle(picture: Picture, centre: tuple[int, int], radius: int) -> None:
    angles = np.linspace(0, 2 * np.pi, 2 * max(6, radius // 3), endpoint=False)
    ends = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    dashes = list(ends.round().astype(np.int32).reshape(-1, 2, 2))
    cv2.polylines(picture, dashes, False, LANDMARK_COLOUR, 1, cv2.LINE_AA)


def _cross(picture: Picture, centre: tuple[int, int]) -> None:
    """Open in the middle, where it matters most what lies beneath."""
    arms = [centre + np.outer((5, 13), way) for way in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    cv2.polylines(picture, [arm.astype(np.int32) for arm in arms], False, LANDMARK_COLOUR, _LINE)


def _at(point: Point, scale: NDArray[np.float64], shift: int = 0) -> tuple[int, int]:
    return int(point[0] * scale[0]) + shift, int(point[1] * scale[1]) + shift


def _legend(source: Source, columns: int) -> Picture:
    legend = Image.new("RGB", (columns, LEGEND_HEIGHT), _PAPER)
    pen, algorithm = ImageDraw.Draw(legend), source.algorithm
    title = wording.side(source).upper()
    origin = "Marks corrected by a clinician" if source.rejected else "Automatic marks"
    research = f" {wording.RESEARCH.upper()}" if algorithm.for_research else ""
    note = (
        f"{origin}.{research} See the report for the result. {algorithm.name} {algorithm.version}"
    )
    pen.text((20, 32), title, _INK, _font(22), "ls")
    pen.text((44 + pen.textlength(title, _font(22)), 32), note, _DIM_INK, _font(17), "ls")
    labels = [f"{kind.label} {count}" for kind, count in source.findings.counts.items()]
    labels += ["Optic disc", "Fovea", "1 disc diameter"]
    room = columns - 20 - len(labels) * (_SYMBOL + 26)
    size = min(20, int(20 * room / pen.textlength("".join(labels), _font(20))))
    left = 20
    for label, symbol in zip(labels, symbols(), strict=True):
        legend.paste(Image.fromarray(symbol), (left, 48))
        left += _SYMBOL + 8
        pen.text((left, 66), label, _INK, _font(size), "lm")
        left += round(pen.textlength(label, _font(size))) + 18
    return np.asarray(legend)


def notice(text: str, columns: int, rows: int) -> Picture:
    """Stands where a photograph would."""
    panel = Image.new("RGB", (columns, rows), (238, 240, 243))
    ImageDraw.Draw(panel).text((columns / 2, rows / 2), text, (87, 96, 106), _font(30), "mm")
    return np.asarray(panel)


@cache
def symbols() -> list[Picture]:
    """Each kind's mark on a patch of retina, then the three landmarks'."""
    patches = list(np.full((len(LesionKind) + 3, _SYMBOL, _SYMBOL, 3), (172, 84, 40), np.uint8))
    blot = np.zeros((16, 18), np.uint8)
    cv2.ellipse(blot, ((9, 8), (17, 9), -35), 1, cv2.FILLED)
    dot = Region.from_mask(16, 16, np.ones((4, 4), np.bool_))
    for patch, kind in zip(patches, LesionKind, strict=False):
        region = dot if kind is LesionKind.MICROANEURYSM else Region.from_mask(9, 10, blot > 0)
        dark = kind in (LesionKind.MICROANEURYSM, LesionKind.HAEMORRHAGE)
        patch[region.window][region.mask()] = (110, 25, 15) if dark else (240, 205, 125)
        _mark(patch, kind, [region], np.ones(2))
    cv2.circle(patches[-3], (18, 18), 13, LANDMARK_COLOUR, 1, cv2.LINE_AA)
    _cross(patches[-2], (18, 18))
    _dashed_circle(patches[-1], (18, 18), 13)
    return patches


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
