"""Sort files into studies, and stream them through the worker."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain, combinations
from pathlib import Path

from pydicom import Dataset

from dicom_node.intake.header import eye_of, read_header, stand_in_uid
from dicom_node.intake.instance import look_alike, pixel_digest
from dicom_node.intake.limits import UnreadableError
from dicom_node.intake.plain import plain_study_uid
from dicom_node.worker import Worker
from inference.findings import Eye, PhotoFindings, Result, Status, StudyFindings
from inference.rollup import Advice, roll_up

FILES_AHEAD = 128  # a GPU's batches: two in the network, one being read, one on its way


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    header: Dataset | None  # None unless it is readable DICOM
    frames: Sequence[PhotoFindings]

    @property
    def skipped(self) -> bool:
        return all(frame.status is Status.SKIPPED for frame in self.frames)


@dataclass(frozen=True, slots=True)
class Study:
    uid: str
    files: Sequence[File]
    findings: StudyFindings
    held: bool  # its photographs cannot all be trusted to be one patient's: nothing is written


def group(paths: Iterable[Path]) -> list[list[Path]]:
    """Only paths are kept, so memory stays flat over an archive."""
    studies: dict[str | Path, list[Path]] = defaultdict(list)
    for path in paths:
        header = _header(path)
        studies[str(header.StudyInstanceUID) if header else path].append(path)
    return list(studies.values())


def analyse(
    worker: Worker, groups: Sequence[Sequence[Path]], advice: Advice, on_file: Callable[[], None]
) -> Iterator[Study]:
    results = _in_order(worker, chain.from_iterable(groups))
    for paths in groups:
        files = []
        for path in paths:
            files.append(File(path, _header(path), next(results)))
            on_file()
        yield _study(files, advice)


def _in_order(worker: Worker, paths: Iterable[Path]) -> Iterator[list[PhotoFindings]]:
    waiting: deque[Future[list[PhotoFindings]]] = deque()
    for path in paths:
        waiting.append(worker.submit(path))
        if len(waiting) >= FILES_AHEAD:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _header(path: Path) -> Dataset | None:
    try:
        return read_header(path)
    except UnreadableError:
        return None


def _study(files: Sequence[File], advice: Advice) -> Study:
    first = files[0]
    try:
        uid = str(first.header.StudyInstanceUID) if first.header else plain_study_uid(first.path)
    except OSError:
        uid = stand_in_uid("StudyInstanceUID", str(first.path))
    if conflict := _conflict([file for file in files if not file.skipped]):
        advice_text = "Separate the files, or correct their headers, and analyse them again."
        held = StudyFindings(Result.INCOMPLETE, None, advice_text, conflict, dict.fromkeys(Eye))
        return Study(uid, files, held, held=True)
    findings = roll_up([frame for file in files for frame in file.frames], advice)
    return Study(uid, files, findings, held=False)


def _conflict(files: Sequence[File]) -> str | None:
    headers = [(file, file.header) for file in files if file.header]
    if _name_several_patients([header for _, header in headers]):
        return "held: the photographs name different patients"
    first: dict[str, tuple[File, Eye | None]] = {}
    for file, header in headers:
        twin, eye = first.setdefault(header.SOPInstanceUID, (file, eye_of(header)))
        if twin is not file and (eye != eye_of(header) or not _same_pixels(twin, file)):
            return "held: two different photographs have the same SOP Instance UID"
    return None


def _name_several_patients(headers: Sequence[Dataset]) -> bool:
    keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
    distinct = {tuple(str(header.get(each)) for each in keywords): header for header in headers}
    if len(distinct) < 2:
        return False
    # The service's own rule. It is slow to import, and seldom needed.
    from dicom_node.store.tables import Image
    from dicom_node.study.identity import particulars, same_patient

    patients = [Image(**particulars(header)) for header in distinct.values()]
    return not all(same_patient(one, other) for one, other in combinations(patients, 2))


def _same_pixels(one: File, other: File) -> bool:
    """Only what the worker has survived is decoded in this process."""
    statuses = {frame.status for frame in (*one.frames, *other.frames)}
    try:
        return pixel_digest(one.path) == pixel_digest(other.path) or (
            statuses <= {Status.GRADED, Status.UNGRADABLE}
            and len(one.frames) == len(other.frames)
            and all(look_alike(one.path, other.path, n) for n in range(len(one.frames)))
        )
    except UnreadableError:
        return False
