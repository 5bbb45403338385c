"""From a file to the photographs in it."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
from pydicom import Dataset

from dicom_node.intake import pixels
from dicom_node.intake.files import Kind, kind_of
from dicom_node.intake.header import eye_of, read_header, read_raw, reading
from dicom_node.intake.limits import UnreadableError, check_bytes
from dicom_node.intake.plain import read_plain
from dicom_node.intake.selection import skip_reason
from inference.decoding import decode_jpeg
from inference.findings import PhotoFindings, Status
from inference.photograph import Photograph, Pixels

Frame = Callable[[int], bytes | Pixels]  # takes the least side that is needed, or 0
COPY_TOLERANCE = 4  # levels by which two decoders' 4 x 4 averages may differ


def read_photographs(path: Path) -> Iterator[Photograph | PhotoFindings]:
    """For each frame a photograph, or failed findings. A file that is skipped or unreadable as
    a whole gives one item. Frames are decoded one at a time, as they are asked for."""
    header = Dataset()
    try:
        with reading():
            if kind_of(path) is not Kind.PLAIN:
                header = read_header(path)
                if reason := skip_reason(header):
                    yield PhotoFindings(Status.SKIPPED, reason, eye_of(header))
                    return
            frames = _frames(path, header)
    except UnreadableError as error:
        yield PhotoFindings(Status.FAILED, str(error), eye_of(header))
        return
    for frame in frames:
        try:
            with reading():
                yield Photograph(frame(0), eye_of(header), _mm_per_pixel(header))
        except UnreadableError as error:
            yield PhotoFindings(Status.FAILED, str(error), eye_of(header))


def read_frame(path: Path, frame: int = 0, min_side: int = 0) -> bytes | Pixels:
    """One frame, counted from 0: an everyday JPEG as it is stored, anything else as RGB pixels.
    Raises `UnreadableError`."""
    with reading():
        header = Dataset() if kind_of(path) is Kind.PLAIN else read_header(path)
        return _frames(path, header)[frame](min_side)


def read_picture(path: Path, frame: int = 0, min_side: int = 0) -> Pixels:
    """RGB pixels for display: full size, or with `min_side` perhaps reduced, but not below it."""
    stored = read_frame(path, frame, min_side)
    with reading():
        return decode_jpeg(stored, min_side) if isinstance(stored, bytes) else stored


def _frames(path: Path, header: Dataset) -> list[Frame]:
    if not header:
        return [lambda _: read_plain(path)]
    pixels.check_size(header)
    check_bytes(path.stat().st_size)
    raw = read_raw(path, pixels=True)
    return [
        partial(pixels.decode_frame, frame, raw, header)
        for frame in pixels.encoded_frames(raw, header)
    ]


def _mm_per_pixel(header: Dataset) -> float | None:
    if "PixelSpacing" not in header or header["PixelSpacing"].VM != 2:
        return None
    down, across = map(float, header.PixelSpacing)
    return across if across > 0 and abs(down / across - 1) < 0.01 else None


def pixel_digest(path: Path) -> str:
    """Equal for two files whose stored pixels are equal, whatever their headers say."""
    with reading():
        check_bytes(path.stat().st_size)
        return hashlib.sha256(read_raw(path, pixels=True).get("PixelData") or b"").hexdigest()


def look_alike(one: Path, other: Path, frame: int = 0) -> bool:
    """Whether a frame of both is the same picture, perhaps recoded by an archive."""
    a, b = (
        cv2.resize(read_picture(path, frame), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        for path in (one, other)
    )
    return a.shape == b.shape and int(cv2.absdiff(a, b).max()) <= COPY_TOLERANCE
