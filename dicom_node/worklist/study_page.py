"""Everything that the reading view shows of one study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Self

import cv2
import numpy as np
import sqlalchemy as sa
from sqlalchemy.orm import Session

from dicom_node.store.tables import (
    Corrections,
    Delivery,
    DeliveryState,
    Hold,
    Image,
    Photo,
    Study,
    StudyState,
    Version,
)
from dicom_node.study import identity
from dicom_node.study.findings import findings_of, standing_corrections
from dicom_node.worklist.patients import Patient, day
from dicom_node.worklist.pictures import absence
from inference.findings import Eye, Grade, Lesion, LesionKind, Point, Status, StudyFindings
from inference.rollup import Advice
from structured_reports import wording
from structured_reports.report import ReportStatus

EARLIER_STUDIES = 10


@dataclass(frozen=True)
class Mark:
    """In source pixels. `box` is x, y, width, height."""

    kind: LesionKind
    confidence: float
    box: tuple[int, int, int, int]
    outline: list[list[int]]

    @classmethod
    def of(cls, lesion: Lesion) -> Self:
        region = lesion.region
        mask, corner = region.mask().view(np.uint8), (region.x, region.y)
        contours, _ = cv2.findContours(
            mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner
        )
        outline = cv2.approxPolyDP(max(contours, key=len), 0.6, closed=True)[:, 0].tolist()
        box = (*corner, region.width, region.height)
        return cls(lesion.kind, round(lesion.confidence, 3), box, outline)


@dataclass(frozen=True)
class Shown:
    """A photograph, with the model's findings. A rejection names an index into `lesions`."""

    id: int
    image_id: int
    eye: Eye | None
    status: Status
    reason: str | None
    flags: list[str]
    absence: str | None
    new: bool
    size: tuple[int, int] | None
    dr_grade: Grade | None
    disc: Point | None
    disc_diameter: float | None
    fovea: Point | None
    lesions: list[Mark]

    @classmethod
    def of(cls, photo: Photo, new: bool) -> Self:
        found = photo.findings
        return cls(
            id=photo.id,
            image_id=photo.image_id,
            eye=None if found.status is Status.SKIPPED else found.eye,
            status=found.status,
            reason=found.reason,
            flags=[flag.text for flag in found.flags],
            absence=absence(photo),
            new=new,
            size=found.size,
            dr_grade=found.dr_grade,
            disc=found.disc,
            disc_diameter=found.disc_diameter,
            fovea=found.fovea,
            lesions=[Mark.of(lesion) for lesion in found.lesions],
        )


@dataclass(frozen=True)
class Claim:
    """What one image of a held study, or its rival in another, says about itself."""

    image_id: int
    study_id: int
    patient: Patient
    eye: Eye | None
    received: datetime

    @classmethod
    def of(cls, image: Image) -> Self:
        return cls(image.id, image.study_id, Patient.of(image), image.eye, image.received_at)


@dataclass(frozen=True)
class Earlier:
    id: int
    taken: date
    signed: bool
    outcome: StudyFindings


@dataclass(frozen=True)
class Issued:
    number: int
    status: ReportStatus
    issued: datetime
    clinician: str | None
    comment: str

    @classmethod
    def of(cls, version: Version) -> Self:
        comment = version.corrections.comment
        return cls(version.number, version.status, version.issued_at, version.clinician, comment)


@dataclass(frozen=True)
class Sending:
    destination: str
    state: DeliveryState
    cause: str | None


@dataclass(frozen=True)
class Progress:
    """`obstacle` says why the study cannot be signed."""

    revision: int
    obstacle: str | None
    deliveries: list[Sending]

    @classmethod
    def of(cls, study: Study) -> Self:
        newest: Mapping[str, Delivery] = {each.destination: each for each in study.deliveries}
        deliveries = [Sending(name, each.state, each.cause) for name, each in newest.items()]
        return cls(study.revision, _obstacle(study), deliveries)


@dataclass(frozen=True)
class StudyPage(Progress):
    """`outcome` applies `corrections`, which are those still standing from a signature."""

    id: int
    state: StudyState | None
    patient: Patient
    accession: str
    taken: date | None
    received: datetime
    source: list[str]
    outcome: StudyFindings
    model: StudyFindings
    corrections: Corrections
    photographs: list[Shown]
    earlier: list[Earlier]
    versions: list[Issued]
    hold: Hold | None
    claims: list[Claim]
    twin_id: int | None
    copied_by: int | None


def study_page(session: Session, study: Study, advice: Advice) -> StudyPage:
    """The revision was read before all else, so it never vouches for more than is shown."""
    corrections, latest = standing_corrections(study), study.latest
    signed = set(latest.photo_ids) if latest and latest.signed else None
    shown = [Shown.of(p, signed is not None and p.id not in signed) for p in study.photos]
    algorithms = (f"{p.algorithm.name} {p.algorithm.version}" for p in study.photos)
    source = [study.camera, *(image.caller for image in study.included), *algorithms]
    return StudyPage(
        **vars(Progress.of(study)),
        id=study.id,
        state=study.state,
        patient=Patient.of(study),
        accession=study.accession,
        taken=day(study.study_date),
        received=study.received_at,
        source=list(dict.fromkeys(filter(None, source))),
        outcome=findings_of(study, advice, corrections),
        model=findings_of(study, advice, Corrections()),
        corrections=replace(corrections, other_finding=corrections.other_finding or ""),
        photographs=sorted(shown, key=_most_telling, reverse=True),
        earlier=_earlier(session, study),
        versions=[Issued.of(version) for version in study.versions],
        hold=study.hold,
        claims=_claims(session, study) if study.hold else [],
        twin_id=study.twin_id,
        copied_by=session.scalar(sa.select(Study.id).filter_by(twin_id=study.id)),
    )


def _most_telling(photo: Shown) -> tuple[bool, bool, int, bool, int]:
    """Each eye opens on what nobody has seen, else on its worst photograph with a macula."""
    grade = -1 if photo.dr_grade is None else photo.dr_grade
    return not photo.absence, photo.new, grade, not photo.flags, len(photo.lesions)


def _obstacle(study: Study) -> str | None:
    if study.hold:
        return f"Held until an administrator decides: {study.hold.text}."
    if study.state is StudyState.WITHDRAWN:
        return wording.WITHDRAWN
    if study.analyse_at:
        return wording.sentence(study.fault or "a photograph is still being analysed")
    return None if study.state else "This study has no colour fundus photograph."


def _claims(session: Session, study: Study) -> list[Claim]:
    conflicts = identity.conflicts(session, study)
    images = {*study.included, *(i for each in conflicts for i in (each.earlier, each.later))}
    return [Claim.of(image) for image in sorted(images, key=lambda i: i.id) if not image.excluded]


def _earlier(session: Session, study: Study) -> list[Earlier]:
    """By the day they were taken, since an archive may be pulled in any order."""
    if not study.patient_id or study.hold:
        return []

    def when(each: Study) -> tuple[date, str, int]:
        return day(each.study_date) or each.received_at.date(), each.study_time, each.id

    others = session.scalars(
        sa.select(Study)
        .filter_by(patient_id=study.patient_id)
        .where(Study.state.not_in((StudyState.HELD, StudyState.WITHDRAWN)))
    )
    before = [o for o in others if identity.same_patient(o, study) and when(o) < when(study)]
    return [
        Earlier(other.id, when(other)[0], version.signed, version.findings)
        for other in sorted(before, key=when, reverse=True)[:EARLIER_STUDIES]
        if (version := other.latest) and not version.withdrawn
    ]
