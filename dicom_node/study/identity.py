"""Whose photographs these are, and when a person must decide."""

from dataclasses import dataclass
from itertools import combinations

from pydicom import Dataset
from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session

from dicom_node.store.tables import Exclusion, Hold, Image, NamesPatient, Study, searchable
from inference.findings import Status

_KEYWORDS = {
    "patient_id": "PatientID",
    "issuer": "IssuerOfPatientID",
    "patient_name": "PatientName",
    "birth_date": "PatientBirthDate",
    "sex": "PatientSex",
    "accession": "AccessionNumber",
    "study_date": "StudyDate",
    "study_time": "StudyTime",
}


@dataclass(frozen=True, slots=True)
class Conflict:
    """Two images that cannot both be right. One of them may be in another study."""

    hold: Hold
    earlier: Image
    later: Image


def particulars(header: Dataset) -> dict[str, str]:
    """The columns of `NamesPatient`."""
    camera = (str(header.get(each) or "") for each in ("Manufacturer", "ManufacturerModelName"))
    columns = {column: str(header.get(keyword) or "") for column, keyword in _KEYWORDS.items()}
    return columns | {"camera": " ".join(camera).strip()}


def name_study_after(study: Study, image: Image) -> None:
    for column in (*_KEYWORDS, "camera"):
        setattr(study, column, getattr(image, column))
    words = f"{image.patient_id} {image.accession} {image.patient_name}"
    study.search_text = searchable(words)[:400]  # it is indexed


def same_patient(one: NamesPatient, other: NamesPatient) -> bool:
    """A detail that only one of them gives is no disagreement: a PACS often adds some."""
    details = (
        (one.issuer, other.issuer),
        (one.birth_date, other.birth_date),
        (_name(one), _name(other)),
    )
    return one.patient_id == other.patient_id and all(a == b for a, b in details if a and b)


def same_subject(one: Image, other: Image) -> bool:
    return same_patient(one, other) and one.eye is other.eye


def same_pixels(one: Image, other: Image) -> bool:
    return one.pixel_digest == other.pixel_digest


def conflicts(session: Session, study: Study) -> list[Conflict]:
    """Corrections first. An image has no say until it is analysed: it may prove to be a copy."""
    own = [image for image in study.images if image.analysed]
    counted = [image for image in own if image.excluded is None]
    if not any(photo.status is not Status.SKIPPED for photo in study.photos):
        return []
    withdrawn = [image for image in own if image.excluded is Exclusion.WITHDRAWN]
    pairs = [
        *combinations(counted, 2),
        *((old, new) for old in withdrawn for new in counted),
        *((a, b) for a in _namesakes(session, study, counted) for b in counted),
    ]
    found = [
        Conflict(hold, earlier, later)
        for pair in pairs
        for earlier, later in [sorted(pair, key=lambda image: image.id)]
        if (hold := _hold(earlier, later))
        # A camera that repeats a UID casts no doubt on the study that had it first.
        and (hold is not Hold.REUSED_UID or later.study_id == study.id)
    ]
    return sorted(found, key=lambda conflict: list(Hold).index(conflict.hold))


def other_studies(found: list[Conflict], study: Study) -> list[int]:
    images = (image for conflict in found for image in (conflict.earlier, conflict.later))
    return sorted({image.study_id for image in images} - {study.id})


def twin_of(session: Session, image: Image) -> Image | None:
    """The same photograph under another patient or eye, in a study that shares no UID with it."""
    if not _is_photograph(image):
        return None
    differs = Image.patient_id != image.patient_id
    return session.scalar(
        select(Image)
        .where(
            Image.pixel_digest == image.pixel_digest,
            Image.id < image.id,
            Image.study_id != image.study_id,
            Image.sop_uid != image.sop_uid,
            Image.series_uid != image.series_uid,
            Image.excluded.is_(None),
            or_(differs, Image.eye != image.eye) if image.eye else differs,
        )
        .order_by(Image.id.desc())
        .limit(1)
    )


def _namesakes(session: Session, study: Study, images: list[Image]) -> list[Image]:
    """Images of other studies that share an instance, or pixels and a series, with these."""
    same_in_series = and_(
        Image.pixel_digest.in_({image.pixel_digest for image in images}),
        Image.series_uid.in_({image.series_uid for image in images}),
    )
    query = select(Image).where(
        or_(Image.sop_uid.in_({image.sop_uid for image in images}), same_in_series),
        Image.study_id != study.id,
        Image.excluded.is_(None),
    )
    return list(session.scalars(query))


def _hold(earlier: Image, later: Image) -> Hold | None:
    resent = same_pixels(earlier, later) and (_is_photograph(earlier) or _is_photograph(later))
    if resent and not same_subject(earlier, later):
        return Hold.CORRECTION
    if earlier.excluded:
        return Hold.AFTER_WITHDRAWAL if same_patient(earlier, later) else None
    if earlier.sop_uid == later.sop_uid and not same_pixels(earlier, later):
        return Hold.REUSED_UID
    if earlier.study_id == later.study_id and not same_patient(earlier, later):
        return Hold.TWO_PATIENTS
    return None


def _is_photograph(image: Image) -> bool:
    """Blank forms and empty files are alike for every patient."""
    return any(p.status in (Status.GRADED, Status.UNGRADABLE) for p in image.current_photos)


def _name(patient: NamesPatient) -> str:
    return searchable(patient.patient_name.lstrip("=").partition("=")[0])
