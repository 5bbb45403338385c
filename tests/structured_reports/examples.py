"""Findings with known content, and the reports made of them."""

import io
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pydicom
from pydicom import Dataset, uid

from inference.findings import (
    Algorithm,
    DmeRisk,
    Eye,
    EyeReading,
    Grade,
    Lesion,
    LesionKind,
    PhotoFindings,
    Region,
    Status,
)
from inference.rollup import Advice, roll_up
from structured_reports.composite import encode
from structured_reports.report import Report, ReportStatus, Review, Source
from tests.cameras import PATIENT

ALGORITHM = Algorithm("Retinode", "1.0")
NOON = datetime(2026, 9, 14, 12, tzinfo=UTC)
STUDY_UID = uid.generate_uid()
SIZE = 1411, 1411
UNGRADABLE = PhotoFindings(Status.UNGRADABLE, "out of focus", Eye.LEFT, SIZE)


def header(**attributes):
    dataset = Dataset()
    defaults = {
        **PATIENT,
        "SOPClassUID": uid.OphthalmicPhotography8BitImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": f"{STUDY_UID[:50]}1",
        "StudyInstanceUID": STUDY_UID,
        "Modality": "OP",
    }
    dataset.update(defaults | attributes)
    return dataset


def scattered(count, size=SIZE, seed=0):
    """Ragged lesions of every kind, each in a grid cell of its own so that none touch."""
    random = np.random.default_rng(seed)
    across, down = size[0] // 24, size[1] // 24
    lesions = []
    for number, cell in enumerate(random.choice(across * down, count, replace=False)):
        mask = random.random(random.integers(2, 20, 2)) < 0.7
        mask[0], mask[:, ::2] = True, True
        region = Region.from_mask(int(cell % across * 24), int(cell // across * 24), mask)
        lesions.append(Lesion(list(LesionKind)[number % 7 % 4], region, np.float32(0.9)))
    return tuple(lesions)


def healthy(eye=Eye.RIGHT, size=SIZE, **changes):
    x, y, radius = size[0] // 5, size[1] // 2, size[1] // 16
    disc = cv2.circle(np.zeros((2 * radius,) * 2, np.uint8), (radius, radius), radius, 1, -1)
    found = PhotoFindings(
        Status.GRADED,
        eye=eye,
        size=size,
        dr_grade=Grade.NONE,
        dme_risk=DmeRisk.NO_EXUDATE,
        referable=False,
        referable_score=0.02,
        macular_involvement=False,
        disc=(x, y),
        disc_region=Region.from_mask(x - radius, y - radius, disc > 0),
        disc_diameter=2.0 * radius,
        fovea=(size[0] / 2, size[1] / 2),
    )
    return replace(found, **changes)


def diseased(eye=Eye.RIGHT, size=SIZE, count=30, **changes):
    found = healthy(
        eye,
        size,
        dr_grade=Grade.SEVERE,
        dme_risk=DmeRisk.NEAR_FOVEA,
        referable=True,
        referable_score=0.98,
        macular_involvement=True,
        lesions=scattered(count, size),
    )
    return replace(found, **changes)


def annotated(fundus_data, stem, eye):
    """An IDRiD photograph's expert masks, as findings."""
    masks = fundus_data / "idrid_lesions" / "masks"
    regions = {}
    for folder in masks.iterdir():
        if (path := folder / f"{stem}.png").exists():
            _, labels, boxes, _ = cv2.connectedComponentsWithStats(cv2.imread(str(path), 0))
            regions[folder.name] = [
                Region.from_mask(x, y, labels[y : y + height, x : x + width] == label)
                for label, (x, y, width, height, _) in enumerate(boxes.tolist())
                if label
            ]
    lesions = tuple(Lesion(k, each, 1.0) for k in LesionKind for each in regions.get(k.value, ()))
    disc = regions["optic_disc"][0]
    anatomy = {"disc": disc.centre, "disc_region": disc, "disc_diameter": float(disc.height)}
    return diseased(eye, (4288, 2848), lesions=lesions, **anatomy)


def source(findings, frame=1, **attributes):
    return Source(header(**attributes), frame, findings, ALGORITHM, NOON)


def report(*photos, **attributes):
    """A first, unsigned version, of findings or of sources. By default a sick and a sound eye."""
    sources = tuple(
        each if isinstance(each, Source) else source(each, **attributes)
        for each in photos or (diseased(), healthy(Eye.LEFT))
    )
    study = roll_up([each.findings for each in sources], Advice())
    return Report(study, sources, 1, ReportStatus.PRELIMINARY, NOON, zone=UTC)


def successor(before, status=ReportStatus.FINAL, clinician="Dr Ines Varga", **review):
    time = before.issued + timedelta(hours=1)
    review = Review(clinician, time, **review)
    photos = [each.findings for each in before.sources]
    return replace(
        before,
        study=roll_up(photos, Advice(), review.readings, review.other_finding),
        version=before.version + 1,
        status=status,
        issued=time,
        review=review,
        predecessor=before.uid,
    )


def reread(dataset):
    return pydicom.dcmread(io.BytesIO(encode(dataset)))


def saved(dataset, folder):
    path = folder / f"{dataset.SOPInstanceUID}.dcm"
    path.write_bytes(encode(dataset))
    return path


def _versions():
    urgent = report()
    signed = successor(urgent, comment="Agreed.\nSee\tthe macula.\x00")
    amended = successor(signed, ReportStatus.AMENDED, readings={Eye.LEFT: EyeReading(None, None)})
    failed = PhotoFindings(Status.FAILED, "the JPEG stream is truncated")
    return {
        "urgent": urgent,
        "healthy": report(healthy(mm_per_pixel=0.01), healthy(Eye.LEFT, mm_per_pixel=0.01)),
        "ungradable": report(healthy(), UNGRADABLE),
        "unreadable": report(failed, PhotoFindings(Status.SKIPPED, "an angiogram")),
        "eye unknown": report(diseased(None, mm_per_pixel=0.0004)),
        "signed": signed,
        "amended": amended,
        "withdrawn": successor(amended, ReportStatus.WITHDRAWN, comment="wrong patient"),
    }


VERSIONS = _versions()
