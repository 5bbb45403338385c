"""What is too large to read. Each limit lies above what cameras produce."""

MAX_PIXELS = 80_000_000  # in one frame; the largest camera backs have 61 million
MAX_FRAMES = 64
MAX_OBJECT_BYTES = 512 * 2**20


class UnreadableError(Exception):
    """A file cannot be read. The message gives the cause, and never a patient's details."""


def check_pixels(columns: int, rows: int) -> None:
    if columns * rows > MAX_PIXELS:
        raise UnreadableError(
            f"{columns} x {rows} pixels is past the size limit of {MAX_PIXELS // 10**6} megapixels"
        )


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise UnreadableError(f"{frames} frames is past the limit of {MAX_FRAMES}")


def check_bytes(size: int) -> None:
    if size > MAX_OBJECT_BYTES:
        raise UnreadableError(f"the file is past the size limit of {MAX_OBJECT_BYTES // 2**20} MB")
