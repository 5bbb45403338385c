"""Decode one compressed frame, believing the stream's own header over the DICOM one."""

import io
import os
import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np
from PIL import Image

from dicom_node.intake.colour import Samples, eight_bits, is_ycbcr, to_rgb
from dicom_node.intake.limits import UnreadableError, check_pixels
from inference.photograph import Pixels

BASELINE = 0xC0
_DCT, _LOSSLESS, _JPEG_LS = {BASELINE, 0xC1, 0xC2, 0xC9, 0xCA}, {0xC3, 0xCB}, 0xF7
_JPEG_2000 = 0x51
_START_OF_SCAN, _ADOBE = 0xDA, 0xEE
_END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True, slots=True)
class Stream:
    """What a JPEG, JPEG-LS or JPEG 2000 stream says about itself."""

    data: bytes
    marker: int
    size: tuple[int, int]  # columns, rows
    bits: int
    channels: int
    subsampled: bool = False
    says_rgb: bool = False


def inspect(data: bytes) -> Stream:
    """Refuses a stream past the size limit before any decoder sees it."""
    try:
        stream = _jpeg(data) if data.startswith(b"\xff\xd8") else _jpeg_2000(data)
    except (IndexError, ValueError, struct.error):
        raise UnreadableError(
            "the compressed pixel data is corrupt or of an unknown kind"
        ) from None
    check_pixels(*stream.size)
    if stream.channels not in (1, 3) or stream.bits > 16:
        raise UnreadableError(
            f"pixel data with {stream.channels} channels of {stream.bits} bits is not supported"
        )
    return stream


def _jpeg(data: bytes) -> Stream:
    """ITU-T T.81 B.2: the marker segments before the first scan."""
    at, says_rgb, frame, kind = 2, False, b"", 0
    while (marker := data[at + 1]) != _START_OF_SCAN:
        if data[at] != 0xFF or marker == 0xFF:  # padding between segments
            at = data.index(b"\xff", at + 1)
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == _ADOBE and data[at + 4 : at + 9] == b"Adobe":
            says_rgb = data[at + 15] == 0
        elif marker in {*_DCT, *_LOSSLESS, _JPEG_LS} and not frame:
            frame, kind = data[at + 4 : end], marker
        at = end
    bits, rows, columns, channels = struct.unpack_from(">BHHB", frame)
    subsampled = len(set(frame[7::3])) > 1
    return Stream(
        data, kind, (columns, rows), bits, channels, subsampled, says_rgb or frame[6::3] == b"RGB"
    )


def _jpeg_2000(data: bytes) -> Stream:
    """ITU-T T.800 A.5.1, bare or inside a JP2 container."""
    at = data.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, channels, depth = struct.unpack_from(">4I16xHB", data, at + 8)
    return Stream(data[at:], _JPEG_2000, (right - left, bottom - top), (depth & 127) + 1, channels)


def decode(stream: Stream, label: str = "YBR_FULL_422", min_side: int = 0) -> bytes | Pixels:
    """RGB pixels. An everyday JPEG stays as it is, to be decoded at the size that is needed."""
    if stream.marker in _DCT and stream.bits == 8 and not _holds_rgb(stream, label):
        return stream.data
    halved = _halved(stream) if 0 < min_side <= min(stream.size) / 2 else None
    pixels = eight_bits(samples(stream), stream.bits) if halved is None else halved
    if stream.channels == 1:
        return np.dstack([pixels] * 3)
    return to_rgb(pixels, label.startswith("YBR_FULL"))


def _halved(stream: Stream) -> Pixels | None:
    """Leaving out JPEG 2000's finest wavelet level saves two thirds of the time.

    For display only: its filter sharpens the picture, which changes the findings.
    """
    if (stream.marker, stream.bits) != (_JPEG_2000, 8):
        return None
    try:
        with Image.open(io.BytesIO(stream.data), formats=["JPEG2000"]) as image:
            image.reduce = 1  # type: ignore[method-assign, assignment]
            image.load()
            return np.asarray(image)
    except OSError:  # it may have only one level
        return None


def _holds_rgb(stream: Stream, label: str) -> bool:
    """DICOM lets a JPEG hold RGB with no marker to say so, and cameras also put that label on
    YCbCr."""
    if stream.says_rgb:
        return True
    if label != "RGB" or stream.subsampled or stream.channels == 1:
        return False
    return not is_ycbcr(eight_bits(samples(stream)), labelled_ybr=False)


def samples(stream: Stream) -> Samples:
    """The channels as they are stored."""
    if stream.data.rfind(_END_OF_IMAGE) < stream.data.rfind(b"\xff\xda") + 1:
        raise UnreadableError("the compressed pixel data is truncated")
    try:
        if stream.marker == _JPEG_2000:
            return imagecodecs.jpeg2k_decode(stream.data, numthreads=os.cpu_count())
        if stream.marker == _JPEG_LS:
            return imagecodecs.jpegls_decode(stream.data)
        space = "RGB" if stream.channels == 3 else None  # the same in and out: no conversion
        return imagecodecs.jpeg8_decode(stream.data, colorspace=space, outcolorspace=space)
    except RuntimeError:
        raise UnreadableError("the compressed pixel data is corrupt or truncated") from None
