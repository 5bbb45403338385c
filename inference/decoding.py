"""JPEG streams to pixels, read by the stream's own header and no larger than needed."""

import re

import simplejpeg

from inference.photograph import Pixels

MARKER = re.compile(rb"\xff[\xc0-\xfe]")
SEQUENTIAL_FRAMES, START_OF_SCAN = (0xC0, 0xC1), 0xDA
WHOLE_SPECTRUM = bytes([0, 63, 0])  # the only scan parameters of a sequential JPEG, T.81 B.2.3
END_OF_IMAGE = b"\xff\xd9"


class DamagedJpegError(ValueError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"the JPEG stream is truncated or damaged ({cause})")


def decode_jpeg(data: bytes, min_side: int = 0) -> Pixels:
    return decode_reduced(data, min_side)[0]


def decode_reduced(data: bytes, min_side: int) -> tuple[Pixels, tuple[int, int]]:
    """The pixels, and the stream's full columns and rows.

    They come at 1/2, 1/4 or 1/8 size if the shorter side keeps `min_side` pixels; 0 is full size.
    """
    data = _with_tidy_header(data)

    def decode(strict: bool) -> tuple[Pixels, tuple[int, int]]:
        rows, columns, *_ = simplejpeg.decode_jpeg_header(data)
        # Only these reductions have SIMD code in libjpeg-turbo.
        step = next((n for n in (8, 4, 2) if min_side and min(columns, rows) >= n * min_side), 1)
        width, height = -(-columns // step), -(-rows // step)
        pixels = simplejpeg.decode_jpeg(data, min_width=width, min_height=height, strict=strict)
        return pixels, (columns, rows)

    try:
        return decode(strict=True)
    except ValueError as error:
        # Data left over at the end is a sign of damage, unless it is a camera's padding.
        spare = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        if spare and bytes(int(spare[1])) + END_OF_IMAGE in data:
            return decode(strict=False)
        raise DamagedJpegError(error) from error


def _with_tidy_header(data: bytes) -> bytes:
    """Drop padding between segments and mend scan parameters, so that any warning means damage."""
    segments, at, sequential = [data[:2]], 2, False
    while found := MARKER.search(data, at):
        start = found.start()
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        segments.append(data[start:at])
        sequential |= data[start + 1] in SEQUENTIAL_FRAMES
        if data[start + 1] == START_OF_SCAN:
            if sequential:
                segments[-1] = segments[-1][:-3] + WHOLE_SPECTRUM
            return b"".join([*segments, memoryview(data)[at:]])
    raise DamagedJpegError("it has no image data")
