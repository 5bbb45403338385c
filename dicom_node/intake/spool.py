"""An object on its way in, by C-STORE, STOW-RS or pull: streamed to disk, within the limits."""

import errno
import fcntl
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import IO

import structlog

from dicom_node import metrics
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES
from dicom_node.intake.settings import MEGABYTE, DicomSettings

SPACE_CHECK_BYTES = 8 * MEGABYTE

Receive = Callable[[Path, str], object]
"""Takes a Part 10 file and its caller, and returns once the file is kept durably."""

log = structlog.get_logger()


class Refused(Exception):
    """Sending this object again cannot help. The text is for the sender and the log."""


class StoreStatus(IntEnum):
    """PS3.4 B.2.3. STOW-RS gives the same codes as failure reasons."""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


@dataclass(frozen=True, slots=True)
class Answer:
    status: StoreStatus
    comment: str = ""


class Spool:
    """`folder` is on the data folder's file system, so that keeping a file is renaming it."""

    def __init__(self, folder: Path, settings: DicomSettings, receive: Receive) -> None:
        self.folder, self.settings, self.receive = folder, settings, receive
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._sweep()

    def has_room(self) -> bool:
        return shutil.disk_usage(self.folder).free > self.settings.min_free_megabytes * MEGABYTE

    def _sweep(self) -> None:
        """Delete what a killed node left. A living one, here or elsewhere, locks its files."""
        for path in self.folder.glob("*.part"):
            with suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


class Arrival:
    """One Part 10 stream. `write` never fails: the sender is heard out, then answered."""

    def __init__(self, spool: Spool, sop_class: str | None, caller: str) -> None:
        self._spool, self._caller = spool, caller
        self._wanted = not sop_class or sop_class in PHOTOGRAPH_CLASSES
        self._file: IO[bytes] | None = None
        self._size = self._next_space_check = 0
        self._limit = int(spool.settings.max_object_megabytes * MEGABYTE)
        self._error: OSError | None = None

    def write(self, data: bytes) -> None:
        if self._wanted and not self._error and self._size <= self._limit:
            try:
                self._append(data)
            except OSError as error:
                self._error = error
                self.close()

    def finish(self) -> Answer:
        """Hand the file on. Success means that it is durable, or of no use to this node."""
        outcome, answer = "discarded", Answer(StoreStatus.SUCCESS)
        try:
            if self._error:
                raise self._error
            if self._file:
                with metrics.STAGE_SECONDS.labels("keep").time():
                    self._file.flush()
                    self._spool.receive(Path(self._file.name), self._caller)
                outcome = "accepted"
            if self._size > self._limit:
                raise Refused(
                    f"larger than {self._limit / MEGABYTE:.3g} MB (dicom.max_object_megabytes)"
                )
        except Refused as refusal:
            log.warning("object refused", caller=self._caller, cause=str(refusal))
            outcome, answer = "refused", Answer(StoreStatus.CANNOT_UNDERSTAND, str(refusal))
        except Exception:
            log.exception("object not kept; its sender must try again", caller=self._caller)
            comment = "the disk is full or the database is down; try again"
            outcome, answer = "not_kept", Answer(StoreStatus.OUT_OF_RESOURCES, comment)
        finally:
            self.close()
        metrics.OBJECTS.labels(outcome).inc()
        return answer

    def close(self) -> None:
        """Delete whatever was not kept."""
        file, self._file = self._file, None
        if file:
            with suppress(OSError):  # closing flushes, which a full disk refuses
                file.close()
            Path(file.name).unlink(missing_ok=True)

    def _append(self, data: bytes) -> None:
        self._size += len(data)
        if self._size >= self._next_space_check:
            self._next_space_check = self._size + SPACE_CHECK_BYTES
            if not self._spool.has_room():
                raise OSError(errno.ENOSPC, "below dicom.min_free_megabytes")
        if not self._file:
            self._file = tempfile.NamedTemporaryFile(  # noqa: SIM115
                dir=self._spool.folder, suffix=".part", delete=False
            )
            fcntl.flock(self._file, fcntl.LOCK_SH)
        self._file.write(data)
        if self._size > self._limit:
            # Its header goes on, as an unreadable image: its study must not be cleared without it.
            self._file.truncate(min(self._limit, MEGABYTE))
