"""The data folder. Names in it are digests, so nothing that a sender writes becomes a path."""

import hashlib
import json
import os
import tempfile
from pathlib import Path, PurePosixPath


def make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)


def digest(*texts: object) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def study_folder(study_uid: str) -> PurePosixPath:
    """Within the data folder."""
    name = digest(study_uid)
    return PurePosixPath("studies", name[:2], name[2:4], name)


def move(source: Path, target: Path) -> None:
    """A file that was synced first is then either absent or whole after a power cut."""
    source.chmod(0o600)
    _make_folder(target.parent)
    source.replace(target)
    sync(target.parent)


def write(target: Path, content: bytes) -> None:
    _make_folder(target.parent)
    handle, name = tempfile.mkstemp(dir=target.parent, suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        sync(Path(name))
        move(Path(name), target)
    finally:
        Path(name).unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
