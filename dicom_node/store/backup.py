"""Copy a running node's data folder. The copy is itself a data folder."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from dicom_node.store import files
from dicom_node.store.database import SQLITE_FILE


def back_up(data_dir: Path, target: Path) -> int:
    """Returns how many files were new since the last backup to `target`.

    The tables are read first: a file is written before the row that names it, so every row of the
    copy has its file. They are put in place last, so an interrupted run spoils no earlier backup.
    """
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
    return copied


def _copy(source: Path, target: Path) -> bool:
    if source.suffix == ".part" or (target.exists() and _stamp(source) == _stamp(target)):
        return False
    files.write(target, source.read_bytes())
    shutil.copystat(source, target)
    return True


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, int(status.st_mtime)
