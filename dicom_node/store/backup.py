"""Copy a running node's data folder. The copy is itself a data folder."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from dicom_node.store import files
from dicom_node.store.database import SQLITE_FILE
from dicom_node.store.retention import PICTURES


class BackupError(Exception):
    pass


def back_up(data_dir: Path, target: Path) -> int:
    """Returns how many files were new since the last backup to `target`.

    The tables are read first: a file is written before the row that names it, so every row of the
    copy has its file. They are put in place last, so an interrupted run spoils no earlier backup.
    """
    _check_target(data_dir, target)
    files.make_private(target)
    tables = target / f"{SQLITE_FILE}.part"
    tables.unlink(missing_ok=True)
    tables.touch(0o600)
    with closing(sqlite3.connect(data_dir / SQLITE_FILE, timeout=30)) as live:
        live.execute("VACUUM INTO ?", [str(tables)])
    copied = 0
    for source in data_dir.glob("studies/*/*/*/*/*"):
        with suppress(FileNotFoundError):  # retention has just deleted it
            copied += _copy(source, target / source.relative_to(data_dir))
    files.sync(tables)
    for suffix in ("-wal", "-shm"):  # left by a node that once ran on the copy
        (target / f"{SQLITE_FILE}{suffix}").unlink(missing_ok=True)
    files.move(tables, target / SQLITE_FILE)
    for kind in PICTURES:
        for copy in target.glob(f"studies/*/*/*/results/{kind}-*"):
            if not (data_dir / copy.relative_to(target)).exists():
                copy.unlink()
    return copied


def _check_target(data_dir: Path, target: Path) -> None:
    """After a loss, a nightly job must not replace the backup with the new, empty node."""
    if target.resolve().is_relative_to(data_dir.resolve()):
        raise BackupError("choose a folder outside the data folder")
    if (target / SQLITE_FILE).exists():
        with closing(sqlite3.connect(target / SQLITE_FILE)) as earlier:
            last = earlier.execute("SELECT id, path FROM images ORDER BY id DESC").fetchone()
        with closing(sqlite3.connect(data_dir / SQLITE_FILE, timeout=30)) as live:
            known = "SELECT 1 FROM images WHERE id = ? AND path = ?"
            if last and not live.execute(known, last).fetchone():
                raise BackupError(f"{target} holds studies that this node lacks; it is left alone")
    elif any(target.glob("*")) and not (target / f"{SQLITE_FILE}.part").exists():
        raise BackupError(f"{target} holds other files; choose an empty folder")


def _copy(source: Path, target: Path) -> bool:
    if source.suffix == ".part" or (target.exists() and _stamp(source) == _stamp(target)):
        return False
    files.write(target, source.read_bytes())
    shutil.copystat(source, target)
    return True


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, int(status.st_mtime)
