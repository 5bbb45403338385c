"""A study as one line of JSON."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from dicom_node.offline.studies import File, Study
from inference.findings import (
    Algorithm,
    EyeFindings,
    PhotoFindings,
    Point,
    SecondReading,
    Status,
)


def as_json(study: Study, algorithm: Algorithm) -> dict[str, Any]:
    found = study.findings
    return {
        "study_uid": study.uid,
        "result": found.result,
        "urgency": found.urgency,
        "reason": found.reason,
        "advice": found.advice,
        "held": study.held,
        "eyes": {eye.value: each and _eye(each) for eye, each in found.eyes.items()},
        "photos": [photo for file in study.files for photo in _photos(file)],
        "algorithm": {"name": algorithm.name, "version": algorithm.version},
    }


def as_shown(photo: PhotoFindings) -> PhotoFindings:
    """With a research engine's lesions in place of the default's, for the kinds that it covers."""
    for reading in photo.second_readings:
        others = (lesion for lesion in photo.lesions if lesion.kind not in reading.kinds)
        photo = replace(photo, lesions=(*others, *reading.lesions))
    return photo


def _eye(eye: EyeFindings) -> dict[str, Any]:
    return {
        "dr_grade": eye.dr_grade,
        "dme_risk": eye.dme_risk,
        "referable": eye.referable,
        "macular_involvement": eye.macular_involvement,
        "reason": eye.reason,
    }


def _photos(file: File) -> Iterator[dict[str, Any]]:
    for number, frame in enumerate(file.frames, 1):
        photo, graded = as_shown(frame), frame.status is Status.GRADED
        score = photo.referable_score
        yield {
            "file": str(file.path),
            "frame": number,
            "status": photo.status,
            "reason": photo.reason,
            "eye": photo.eye,
            "dr_grade": photo.dr_grade,
            "dme_risk": photo.dme_risk,
            "referable": photo.referable,
            "referable_score": round(score, 4) if graded and score is not None else None,
            "macular_involvement": photo.macular_involvement,
            "counts": photo.counts if graded else None,
            "areas": photo.areas if graded else None,
            "disc": _point(photo.disc) if graded else None,
            "fovea": _point(photo.fovea) if graded else None,
            "flags": photo.flags,
            "engine": next(map(_engine, photo.second_readings), None),
        }


def _engine(reading: SecondReading) -> dict[str, Any]:
    return {**asdict(reading.algorithm), "lesions": reading.kinds, "remark": reading.remark}


def _point(point: Point | None) -> list[int] | None:
    return [int(each) for each in point] if point else None
