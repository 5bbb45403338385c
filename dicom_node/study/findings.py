"""What a study's photographs come to, with and without a reader's corrections."""

from collections.abc import Sequence
from dataclasses import replace

from dicom_node.store.tables import Corrections, Photo, Priority, Study, Version
from inference.findings import (
    REFERABLE_GRADE,
    Eye,
    EyeReading,
    Grade,
    PhotoFindings,
    Result,
    Status,
    StudyFindings,
    Urgency,
)
from inference.grading import without_lesions
from inference.rollup import Advice, roll_up

_OVERFLOW = PhotoFindings(Status.FAILED, "the study has more images than the limit")
_WAITING = PhotoFindings(Status.FAILED, "it has yet to be analysed")


def corrected(photo: Photo, corrections: Corrections) -> PhotoFindings:
    rejected = corrections.rejected.get(photo.id)
    return without_lesions(photo.findings, rejected) if rejected else photo.findings


def findings_of(study: Study, advice: Advice, corrections: Corrections) -> StudyFindings:
    photos = [corrected(photo, corrections) for photo in study.photos]
    photos += [_OVERFLOW] * study.overflowed + [_WAITING] * study.waiting
    return roll_up(photos, advice, corrections.readings, corrections.other_finding)


def photos_of(version: Version) -> list[Photo]:
    """As they were when it was issued."""
    photos = {photo.id: photo for image in version.study.images for photo in image.photos}
    return [photos[photo_id] for photo_id in version.photo_ids]


def has_changed(study: Study, findings: StudyFindings) -> bool:
    """Whether the latest version is out of date. A late screenshot or form changes nothing."""
    latest, present = study.latest, _counted(study.photos)
    if latest is None or latest.withdrawn:
        return bool(present)
    other_result = findings.result is not latest.findings.result and not study.waiting
    return other_result or present != _counted(photos_of(latest))


def standing_corrections(study: Study) -> Corrections:
    """What the last signature still says. It never hides what a later photograph shows."""
    latest = study.latest
    if latest is None or not latest.signed:
        return Corrections()
    signed, present = latest.corrections, {photo.id for photo in study.photos}
    unseen = [photo.findings for photo in study.photos if photo.id not in latest.photo_ids]
    readings = {
        eye: merged
        for eye, reading in signed.readings.items()
        if (merged := _raised(reading, [photo for photo in unseen if photo.eye is eye]))
    }
    rejected = {photo: lesions for photo, lesions in signed.rejected.items() if photo in present}
    return replace(signed, readings=readings, rejected=rejected)


def priority_of(findings: StudyFindings) -> Priority:
    if findings.result is Result.REFER:
        return Priority.URGENT if findings.urgency is Urgency.URGENT else Priority.REFER
    return Priority.INCOMPLETE if findings.result is Result.INCOMPLETE else Priority.OTHER


def grade_of(findings: StudyFindings, eye: Eye) -> Grade | None:
    found = findings.eyes[eye]
    return found.dr_grade if found else None


def is_worse(findings: StudyFindings, than: StudyFindings) -> bool:
    return priority_of(findings) < priority_of(than) or any(
        (grade_of(findings, eye) or 0) > (grade_of(than, eye) or 0) for eye in Eye
    )


def _raised(reading: EyeReading, unseen: Sequence[PhotoFindings]) -> EyeReading | None:
    opinions: list[EyeReading | PhotoFindings] = [reading, *unseen]
    grades = [each.dr_grade for each in opinions if each.dr_grade is not None]
    risks = [each.dme_risk for each in opinions if each.dme_risk is not None]
    if any(photo.referable for photo in unseen) and max(grades, default=0) < REFERABLE_GRADE:
        return None
    return EyeReading(max(grades, default=None), max(risks, default=None))


def _counted(photos: Sequence[Photo]) -> set[int]:
    return {photo.id for photo in photos if photo.status is not Status.SKIPPED}
