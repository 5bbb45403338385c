"""JPEG streams to pixels, read by the stream's own header and no larger than needed."""

import simplejpeg

from inference.photograph import Pixels

# libjpeg's complaints about streams whose pixels are whole. Any other means damage.
HARMLESS_WARNINGS = (
    "extraneous bytes before marker 0xd9",
    "extraneous bytes before marker 0xdb",
    "extraneous bytes before marker 0xc",
    "extraneous bytes before marker 0xda",
    "extraneous bytes before marker 0xe",
    "Invalid SOS parameters",
    "unknown JFIF revision",
)


class DamagedJpegError(ValueError):
    def __init__(self, cause: ValueError) -> None:
        super().__init__(f"the JPEG stream is truncated or damaged ({cause})")


def jpeg_size(data: bytes) -> tuple[int, int]:
    """Columns and rows."""
    try:
        rows, columns, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
    except ValueError as error:
        raise DamagedJpegError(error) from error
    return columns, rows


def decode_jpeg(data: bytes, min_side: int = 0) -> Pixels:
    """Decode at 1/2, 1/4 or 1/8 size if the shorter side keeps `min_side` pixels; 0 is full size."""
    columns, rows = jpeg_size(data)
    # Only these reductions have SIMD code in libjpeg-turbo.
    step = next((n for n in (8, 4, 2) if min_side and min(columns, rows) >= n * min_side), 1)

    def decode(strict: bool) -> Pixels:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, min_width=-(-columns // step), min_height=-(-rows // step), strict=strict
        )
        return pixels

    try:
        return decode(strict=True)
    except ValueError as error:
        # libjpeg reports only the first warning, so one in the header could hide a missing end.
        ends = b"\xff\xd9" in data[data.rfind(b"\xff\xda") :]
        if ends and any(warning in str(error) for warning in HARMLESS_WARNINGS):
            return decode(strict=False)
        raise DamagedJpegError(error) from error
