"""Signed grades as a zipped labels folder, with nothing in it that names a patient.

No cell holds text from a DICOM object or from a reader, so none can run as a formula.
"""

import csv
import io
import secrets
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import cv2
import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from dicom_node.intake.header import read_header
from dicom_node.intake.limits import UnreadableError
from dicom_node.store.database import Store
from dicom_node.store.tables import Photo, Study, StudyState
from dicom_node.study.findings import photos_of
from dicom_node.worklist.pictures import absence, encode, pixels_of
from inference.field import CELL, find_field
from inference.findings import EyeFindings, Flag, Status
from inference.photograph import Photograph, Pixels

FOLDER = "retinode-labels"
COLUMNS = ("file", "split", "patient", "eye", "dr_grade", "dr_any", "dme_risk", "note")
ONE_TEST_PATIENT_IN = 5
# White lettering is thin strokes that are far bluer than any retina. Sizes are canvas pixels.
STROKE, LETTERING_CONTRAST, LETTERING_AREA = 11, 130, 60
README = """\
Photographs: {}. Left out because text may be burned into the retina, or unreadable: {}.
Look through the pictures before you share them: on the retina, only white text is detected.
"""


class _Outflow(io.RawIOBase):
    """Holds what the archive has written until it is sent."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, piece: bytes) -> int:  # type: ignore[override]
        self.pieces.append(bytes(piece))
        return len(piece)

    def drain(self) -> bytes:
        pieces, self.pieces = self.pieces, []
        return b"".join(pieces)


def labels_archive(store: Store) -> Iterator[bytes]:
    """A ZIP file in pieces, one photograph in memory at a time."""
    outflow, labels = _Outflow(), io.StringIO()
    rows = csv.writer(labels)
    rows.writerow(COLUMNS)
    files = left_out = 0
    with zipfile.ZipFile(outflow, "w") as archive:
        for number, (split, study_ids) in enumerate(_patients(store), 1):
            for study_id in study_ids:
                for photo, eye, note in _labelled(store, study_id):
                    if (pixels := _anonymous_pixels(store, photo)) is None:
                        left_out += 1
                        continue
                    files += 1
                    file = f"images/{files:06}.jpg"
                    # A ZipInfo of our own carries no date.
                    archive.writestr(zipfile.ZipInfo(f"{FOLDER}/{file}"), encode(pixels))
                    risk = None if photo.findings.fovea is None else eye.dme_risk
                    grades = eye.dr_grade, int(bool(eye.dr_grade)), risk
                    rows.writerow([file, split, f"p{number}", photo.findings.eye, *grades, note])
                    yield outflow.drain()
        archive.writestr(zipfile.ZipInfo(f"{FOLDER}/labels.csv"), labels.getvalue())
        archive.writestr(zipfile.ZipInfo(f"{FOLDER}/README.txt"), README.format(files, left_out))
    yield outflow.drain()


def _patients(store: Store) -> list[tuple[str, list[int]]]:
    """Each patient's split and signed studies, in random order.

    The split follows from the patient's first study, so it is the same in every export.
    """
    studies = defaultdict(list)
    with store.reading() as session:
        for row in session.execute(
            sa.select(Study.id, Study.state, Study.patient_id, Study.issuer)
        ):
            studies[(row.patient_id, row.issuer) if row.patient_id else row.id].append(row)
    patients = [
        ("train" if min(row.id for row in rows) % ONE_TEST_PATIENT_IN else "test", signed)
        for rows in studies.values()
        if (signed := [row.id for row in rows if row.state is StudyState.SIGNED])
    ]
    secrets.SystemRandom().shuffle(patients)
    return patients


def _labelled(store: Store, study_id: int) -> list[tuple[Photo, EyeFindings, str]]:
    """A reader grades eyes, so each usable photograph takes its eye's grade."""
    with store.reading() as session:
        study = session.get_one(Study, study_id)
        version = study.latest
        if study.state is not StudyState.SIGNED or version is None:
            return []
        photos = [p for p in photos_of(version) if p.status is not Status.SKIPPED]
        labelled = []
        for side, eye in version.findings.eyes.items():
            own = [p for p in photos if p.findings.eye is side and not absence(p)]
            # If the model could grade none of them and the reader did, they are all there is.
            usable = [photo for photo in own if photo.status is Status.GRADED] or own
            if eye is None or eye.dr_grade is None:
                continue
            agreed = eye == version.model_findings.eyes[side]
            note = "reader agreed with the model" if agreed else "reader corrected the model"
            if len(usable) > 1:
                note += f"; grade of the eye over {len(usable)} photographs"
            labelled += [
                (p, eye, note) for p in usable if Flag.EYE_CONFLICT not in p.findings.flags
            ]
    return labelled


def _anonymous_pixels(store: Store, photo: Photo) -> Pixels | None:
    """The camera's field alone. None if the camera says that it wrote on the picture."""
    try:
        if read_header(store.path(photo.image.path)).get("BurnedInAnnotation") == "YES":
            return None
        pixels = pixels_of(store, photo)
    except UnreadableError:
        return None
    return field_only(pixels)


def field_only(pixels: Pixels) -> Pixels | None:
    """Black outside the camera's field. None if there is lettering in it, or if it has no
    border, since any text would then be on the retina."""
    field = find_field(Photograph(pixels))
    if not field.framed:
        return None
    cells = cv2.convexHull(cv2.findNonZero(field.inside))[:, 0]
    rim = np.array([field.placement.to_source(tuple((cell + 0.5) * CELL)) for cell in cells])
    outline, circle = np.zeros((2, *pixels.shape[:2]), np.uint8)
    cv2.fillConvexPoly(outline, rim.round().astype(np.int32), (1,))
    cv2.circle(circle, *_circle(rim, CELL * field.placement.scale), (1,), cv2.FILLED)
    kept = cast(Pixels, cv2.copyTo(pixels, outline & circle))
    blue = field.placement.canvas_from(np.ascontiguousarray(kept[..., 2]))
    strokes = cv2.morphologyEx(blue, cv2.MORPH_TOPHAT, np.ones((STROKE, STROKE), np.uint8))
    return None if (strokes > LETTERING_CONTRAST).sum() > LETTERING_AREA else kept


def _circle(rim: NDArray[np.float64], tolerance: float) -> tuple[tuple[int, int], int]:
    """The centre and radius that most of the rim shares. Text that touches the field bulges it."""
    while True:  # it ends, for any three points lie on a circle
        terms = np.column_stack([2 * rim, np.ones(len(rim))])
        x, y, rest = np.linalg.lstsq(terms, (rim**2).sum(axis=1))[0]
        radius = np.sqrt(rest + x**2 + y**2)
        errors = np.abs(np.linalg.norm(rim - (x, y), axis=1) - radius)
        if errors.max() < tolerance:
            return (round(x), round(y)), round(radius)
        rim = np.delete(rim, errors.argmax(), axis=0)
