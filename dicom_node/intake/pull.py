"""Fetching old studies from a PACS, for the service to analyse when it has nothing better to do.

The tables say what is done, so a pull that was stopped resumes by being run again.
"""

import fcntl
import re
import shutil
import signal
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from dicom_node.delivery.destination import TryLater
from dicom_node.intake.archives import Archive, Incomplete, Match
from dicom_node.intake.header import read_header
from dicom_node.intake.limits import UnreadableError
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Refused, Spool
from dicom_node.store.columns import now
from dicom_node.store.database import SERVE_LOCK, Store
from dicom_node.store.tables import Heartbeat, Image, Study
from structured_reports.wording import PRODUCT

BACKLOG_STUDIES = 32  # enough to fill a GPU's batches
INSTANCES_AT_ONCE = 100  # a list of UIDs must fit one data element


@dataclass(frozen=True, slots=True)
class Search:
    first_day: date | None
    last_day: date | None
    patient_id: str
    accession: str
    modalities: frozenset[str]

    def queries(self) -> list[Match]:
        """A range of dates goes day by day, since a PACS may cap its answers without saying so."""
        keys = {
            "PatientID": _pattern(self.patient_id),
            "AccessionNumber": _pattern(self.accession),
            "ModalitiesInStudy": "",
        }
        if self.patient_id or self.accession or not (self.first_day and self.last_day):
            return [keys | {"StudyDate": ""}]
        days = range((self.last_day - self.first_day).days + 1)
        return [keys | {"StudyDate": f"{self.first_day + timedelta(day):%Y%m%d}"} for day in days]

    def wants(self, study: Match) -> bool:
        """A PACS matches loosely: it folds case, reads wildcards, and ignores keys it lacks."""
        day = re.sub(r"\D", "", study["StudyDate"])
        return (
            self.patient_id in ("", study["PatientID"])
            and self.accession in ("", study["AccessionNumber"])
            and (not self.first_day or day >= f"{self.first_day:%Y%m%d}")
            and (not self.last_day or "" < day <= f"{self.last_day:%Y%m%d}")
            and self.may_hold_photographs(study["ModalitiesInStudy"])
        )

    def may_hold_photographs(self, modalities: str) -> bool:
        return not modalities or not self.modalities.isdisjoint(re.split(r"[\\, ]+", modalities))


class Staging:
    """Holds a study until all of it has come: half a study might read as a healthy one."""

    def __init__(self, folder: Path, settings: DicomSettings) -> None:
        self._folder = folder
        self.spool = Spool(folder, settings, self._hold)

    def files(self) -> list[Path]:
        return sorted(self._folder.glob("*.dcm"))

    def clear(self) -> None:
        for path in self.files():
            path.unlink()

    def _hold(self, path: Path, _caller: str) -> None:
        path.rename(self._folder / f"{uuid.uuid4()}.dcm")


@contextmanager
def staging_in(data_dir: Path, settings: DicomSettings) -> Iterator[Staging]:
    with (data_dir / "pull.lock").open("w") as lock:
        if not _take(lock):
            raise TryLater("another pull is running on this data folder")
        try:
            yield Staging(data_dir / "pull", settings)
        finally:
            shutil.rmtree(data_dir / "pull", ignore_errors=True)


@dataclass(frozen=True, slots=True)
class Pull:
    archive: Archive
    search: Search
    staging: Staging
    store: Store
    keep: Callable[[Path], object]
    deliver: bool

    def studies(self, query: Match) -> list[str]:
        found = self.archive.find("STUDY", query)
        return [each["StudyInstanceUID"] for each in found if self.search.wants(each)]

    def missing(self, study: str) -> dict[str, list[Match]]:
        """By series, the instances that may be photographs and are not here yet."""
        keys = {"StudyInstanceUID": study}
        done = self._done(study)
        missing = {}
        for series in self.archive.find("SERIES", keys | {"Modality": "", "Manufacturer": ""}):
            ours = series["Manufacturer"] == PRODUCT
            if not ours and self.search.may_hold_photographs(series["Modality"]):
                uid = series["SeriesInstanceUID"]
                query = keys | {"SeriesInstanceUID": uid, "SOPClassUID": ""}
                missing[uid] = [
                    each
                    for each in self.archive.find("IMAGE", query)
                    if each["SOPClassUID"] in ("", *PHOTOGRAPH_CLASSES)
                    and each["SOPInstanceUID"] not in done
                ]
        return {series: instances for series, instances in missing.items() if instances}

    def fetch(self, study: str, missing: dict[str, list[Match]]) -> int:
        """Hand the intake all that is missing of the study, or none. Returns how many images."""
        if not self.staging.spool.has_room():
            raise TryLater("the data folder's disk is nearly full (dicom.min_free_megabytes)")
        self.staging.clear()
        for series, instances in missing.items():
            uids = [each["SOPInstanceUID"] for each in instances]
            for start in range(0, len(uids), INSTANCES_AT_ONCE):
                self.archive.retrieve(study, series, uids[start : start + INSTANCES_AT_ONCE])
        files = self.staging.files()
        due = sum(bool(each["SOPClassUID"]) for series in missing.values() for each in series)
        if due and not files:
            raise TryLater(
                "the PACS says that it sent the images, but none came:"
                " check the address and port that it has for the C-MOVE destination"
            )
        if len(files) < due:
            raise Incomplete(f"only {len(files)} of {due} images came")
        self._keep_all(files)
        return len(files)

    def _keep_all(self, files: Sequence[Path]) -> None:
        try:
            with _uninterrupted():
                for path in files:
                    read_header(path)
                for path in files:
                    self.keep(path)
        except (UnreadableError, Refused) as error:
            raise Incomplete(str(error)) from None

    def _done(self, study: str) -> set[str]:
        """A study that was kept local is not done once delivery is asked for."""
        query = sa.select(Image.sop_uid).join(Image.study).where(Study.uid == study)
        with self.store.reading() as session:
            return set(session.scalars(query.where(~Study.local) if self.deliver else query))


def service_is_running(store: Store, silence_seconds: float) -> bool:
    """A lone node holds a lock for as long as it runs; nodes that share a database beat."""
    if not store.shared:
        with (store.folder / SERVE_LOCK).open("a") as lock:
            return not _take(lock)
    recent = Heartbeat.at > now() - timedelta(seconds=silence_seconds)
    with store.reading() as session:
        return bool(session.scalar(sa.select(sa.exists().where(recent))))


def service_is_busy(store: Store) -> bool:
    """Whether a live study awaits analysis, or enough pulled ones do."""
    waiting = sa.select(Study.backfill).where(Study.analyse_at <= now()).limit(BACKLOG_STUDIES)
    with store.reading() as session:
        backfill = session.scalars(waiting).all()
    return not all(backfill) or len(backfill) == BACKLOG_STUDIES


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect at the end."""
    pending: list[int] = []
    handlers = {
        each: signal.signal(each, lambda number, _: pending.append(number))
        for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in pending:
            signal.raise_signal(number)


def _pattern(text: str) -> str:
    """What a query would read as a wildcard or a list stands for any one character."""
    return re.sub(r"[\\,*]", "?", text)
