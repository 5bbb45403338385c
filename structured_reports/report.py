"""What every output is built from, and the one place that derives the outputs' UIDs."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from enum import StrEnum
from functools import cached_property

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue
from pydicom.valuerep import DA, TM

from inference.findings import (
    Algorithm,
    Eye,
    EyeReading,
    Lesion,
    PhotoFindings,
    Region,
    SecondReading,
    Status,
    StudyFindings,
)

PATIENT_AND_STUDY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
"""Every DICOM output carries these, empty if its source has none."""

COPIED_IF_PRESENT = (
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
)

_EARLIEST_YEAR = 1971  # an earlier date is a placeholder, or a clock that was never set


class ReportStatus(StrEnum):
    PRELIMINARY = "preliminary"
    FINAL = "final"
    AMENDED = "amended"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Source:
    """One photograph and what was found in it: all that its SEG and overlay depend on."""

    header: Dataset  # repaired, without pixels
    frame: int  # counted from 1, as DICOM does
    findings: PhotoFindings  # without the lesions that a reader rejected
    algorithm: Algorithm
    analysed: datetime  # aware; dates the SEG and the overlay, and changes no UID
    rejected: int = 0  # how many lesions a reader rejected

    def __post_init__(self) -> None:
        if self.frame < 1:
            raise ValueError(f"frames are counted from 1, not {self.frame}")

    @property
    def graded(self) -> bool:
        """Only a graded photograph has a SEG and an overlay."""
        return self.findings.status is Status.GRADED

    @cached_property
    def segmentation_uid(self) -> str:
        found = self.findings
        shapes = _digest(found.lesions), found.disc_region and _outline(found.disc_region)
        return derive_uid("segmentation", self._identity, self.algorithm, self.rejected, shapes)

    @property
    def overlay_uid(self) -> str:
        found = self.findings
        landmarks = found.disc, found.fovea, found.disc_diameter
        return derive_uid("overlay", self.segmentation_uid, _numbers(landmarks))

    def second_reading_uid(self, reading: SecondReading) -> str:
        kinds = [kind.value for kind in reading.kinds]
        return derive_uid(
            "research", self._identity, reading.algorithm, kinds, _digest(reading.lesions)
        )

    @cached_property
    def _identity(self) -> list[object]:
        keywords = (*PATIENT_AND_STUDY, *COPIED_IF_PRESENT, "SeriesInstanceUID", "SOPInstanceUID")
        header = [plain(self.header.get(keyword) or "") for keyword in keywords]
        return [*header, str(self.frame), str(self.findings.eye), _numbers(self.findings.size)]


@dataclass(frozen=True)
class Review:
    """A clinician's signature. On a withdrawn report: who withdrew it, and why in `comment`."""

    clinician: str  # as it should be printed
    time: datetime  # aware
    comment: str = ""
    readings: Mapping[Eye, EyeReading] = field(default_factory=dict)  # the eyes that they changed
    other_finding: str | None = None


@dataclass(frozen=True)
class Report:
    """One version of a study's report.

    A withdrawal takes the `study` and `sources` of the version that it withdraws, so that it
    reaches the same patient's record. None of their findings is repeated in it.
    """

    study: StudyFindings  # rolled up with the review's readings
    sources: tuple[Source, ...]  # every photograph, graded or not; the first names the patient
    version: int  # counted from 1
    status: ReportStatus
    issued: datetime  # aware; store it, for a retry must repeat it
    review: Review | None = None  # required when final or amended
    predecessor: str | None = None  # the `uid` of the version before
    zone: tzinfo | None = None  # of the site's clocks; None: this machine's
    institution: str = ""  # of the signing clinician; by default the header's

    def __post_init__(self) -> None:
        if not self.sources:
            raise ValueError("a report needs at least one photograph")
        if self.signed and self.review is None:
            raise ValueError(f"a {self.status} report needs the review that signed it")
        if len({_patient(source.header)[0] for source in self.sources}) > 1:
            raise ValueError("a report's photographs name different patients")

    @property
    def header(self) -> Dataset:
        return self.sources[0].header

    @property
    def signed(self) -> bool:
        return self.status in (ReportStatus.FINAL, ReportStatus.AMENDED)

    @property
    def withdrawn(self) -> bool:
        return self.status is ReportStatus.WITHDRAWN

    @property
    def signer(self) -> Review | None:
        return self.review if self.signed else None

    @property
    def algorithm(self) -> Algorithm:
        """A study that straddles an upgrade names both versions."""
        versions = dict.fromkeys(source.algorithm.version for source in self.sources)
        names = dict.fromkeys(source.algorithm.name for source in self.sources)
        research = any(source.algorithm.for_research for source in self.sources)
        return Algorithm(", ".join(names), ", ".join(versions), research)

    @property
    def photographed(self) -> datetime | date | None:
        """When the study was made, as exactly as its header says."""
        made = "Study" if self.header.get("StudyDate") else "Content"
        day = DA(self.header.get(f"{made}Date") or "")
        time = TM(self.header.get(f"{made}Time") or "")
        if day is None or day.year < _EARLIEST_YEAR:
            return None
        if time is None:
            return date(day.year, day.month, day.day)
        zone = stated_zone(self.header) or self.zone
        return datetime.combine(day, time, zone).astimezone(zone)

    @property
    def effective(self) -> datetime | date:
        """When the findings held: the same in every version."""
        return self.photographed or self.on_site(min(each.analysed for each in self.sources))

    def on_site(self, moment: datetime) -> datetime:
        return moment.astimezone(stated_zone(self.header) or self.zone)

    @cached_property
    def uid(self) -> str:
        """The SOP Instance UID of this version's SR."""
        photos = [(source.overlay_uid, _verdict(source.findings)) for source in self.sources]
        review = self.review and (
            self.review.clinician,
            self.review.time.timestamp(),
            self.review.comment,
            self.review.other_finding,
            sorted(self.review.readings.items()),
        )
        edition = self.version, self.status, self.issued.timestamp(), self.predecessor
        return derive_uid("report", edition, self.study, photos, review, self.institution)

    @property
    def device_uid(self) -> str:
        return derive_uid("device", self.algorithm)

    @property
    def record_uid(self) -> str:
        """Names the report in an EHR: the same in every version, another for another patient."""
        return derive_uid("record", str(self.header.StudyInstanceUID), _patient(self.header))


def plain(value: object) -> object:
    """A header's text, or its sequence of text, in strings, lists and dictionaries."""
    if isinstance(value, Dataset):
        return {each.keyword: plain(each.value) for each in value if each.keyword and each.value}
    return (
        [plain(each) for each in value] if isinstance(value, MultiValue | Sequence) else str(value)
    )


def stated_zone(header: Dataset) -> tzinfo | None:
    offset = str(header.get("TimezoneOffsetFromUTC") or "").strip()
    valid = re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", offset)
    return datetime.strptime(offset, "%z").tzinfo if valid else None


def pdf_uid(report_uid: str) -> str:
    return derive_uid("pdf", report_uid)


def series_uid(instance_uid: str) -> str:
    """Each output has a series to itself, whose description gives its version and status."""
    return derive_uid("series", instance_uid)


def derive_uid(*inputs: object) -> str:
    """A UID under the UUID root (PS3.5 B.2) that repeats exactly when the inputs' `repr` does."""
    digest = bytearray(hashlib.sha256(ascii(inputs).encode()).digest()[:16])
    digest[6], digest[8] = digest[6] & 0x0F | 0x80, digest[8] & 0x3F | 0x80  # UUID version 8
    return f"2.25.{int.from_bytes(digest)}"


def _patient(header: Dataset) -> tuple[str, str]:
    return str(header.get("PatientID") or ""), str(header.get("IssuerOfPatientID") or "")


def _verdict(found: PhotoFindings) -> object:
    grading = found.dr_grade, found.dme_risk, found.referable, list(found.flags)
    return found.status, found.reason, grading, found.mm_per_pixel and f"{found.mm_per_pixel:.6g}"


def _digest(lesions: Iterable[Lesion]) -> str:
    shapes = sorted(each.kind.encode() + _outline(each.region) for each in lesions)
    return hashlib.sha256(b"".join(shapes)).hexdigest()


def _outline(region: Region) -> bytes:
    return b"%d %d %d %d:%b" % (region.x, region.y, region.width, region.height, region.bits)


def _numbers(value: object) -> object:
    """The same whether a number came from NumPy or back from storage."""
    if isinstance(value, tuple | list):
        return [_numbers(each) for each in value]
    return value if value is None else f"{value:.1f}"
