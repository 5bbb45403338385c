"""Find image files in folders, by what they hold and not by what they are called."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from pathlib import Path

IMAGE_SUFFIXES = {".dcm", ".dicom", ".jpg", ".jpeg", ".png", ".tif", ".tiff"}
OTHER_IMAGE_SUFFIXES = {".bmp", ".heic", ".webp", ".jp2", ".ppm", ".cr2", ".nef", ".dng"}


class Kind(Enum):
    DICOM = auto()
    PLAIN = auto()  # JPEG, PNG or TIFF
    OTHER = auto()


def kind_of(path: Path) -> Kind:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        return Kind.OTHER
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":  # first, because a preamble may be a TIFF header (PS3.10 7.5)
        return Kind.DICOM
    if start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return Kind.PLAIN
    # With no preamble, a data set starts at a low element of group 0002 or 0008.
    if start.startswith((b"\x02\0", b"\x08\0")) and start[3:4] == b"\0":
        return Kind.DICOM
    return Kind.DICOM if start.startswith(b"\0\x08\0") else Kind.OTHER


def find_images(paths: Iterable[Path], but_not_in: Path | None = None) -> Iterator[Path]:
    """Each file named, whatever it is, and each file in the folders that is or claims to be an
    image. A DICOMDIR stands for its folder. A file reached twice is given once."""
    seen: set[Path] = set()
    left_out = but_not_in and but_not_in.resolve()

    def visit(path: Path, named: bool) -> Iterator[Path]:
        try:
            real = path.resolve()
            if real in seen or (real == left_out and not named):
                return
            if path.is_dir():
                seen.add(real)
                for child in sorted(path.iterdir()):
                    yield from visit(child, named=False)
            elif named or _is_image(path):
                seen.add(real)
                yield path
        except (OSError, RuntimeError):  # reading it will fail too, and give the cause
            yield path

    for path in paths:
        yield from visit(path.parent if _is_index(path) and path.is_file() else path, named=True)


def _is_index(path: Path) -> bool:
    return path.stem.upper() == "DICOMDIR"


def _is_image(path: Path) -> bool:
    # macOS keeps a file's attributes beside it, under its name with "._" in front.
    if path.name.startswith("._") or _is_index(path):
        return False
    return path.suffix.lower() in IMAGE_SUFFIXES | OTHER_IMAGE_SUFFIXES or (
        path.exists() and kind_of(path) is not Kind.OTHER
    )
