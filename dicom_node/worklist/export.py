"""Signed grades as a zipped labels folder, with nothing in it that names a patient.

No cell holds text from a DICOM object or from a reader, so none can run as a formula.
"""

import csv
import io
import secrets
import zipfile
from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np
import sqlalchemy as sa

from dicom_node.intake.header import read_header
from dicom_node.intake.limits import UnreadableError
from dicom_node.store.database import Store
from dicom_node.store.tables import Photo, Study, StudyState
from dicom_node.worklist.pictures import absence, encode, pixels_of
from inference.field import find_field
from inference.findings import EyeFindings, Flag, Status
from inference.photograph import Photograph, Pixels

FOLDER = "retinode-labels"
COLUMNS = ("file", "split", "patient", "eye", "dr_grade", "dr_any", "dme_risk", "note")
ONE_TEST_PATIENT_IN = 5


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
    files = 0
    with zipfile.ZipFile(outflow, "w") as archive:
        for number, (split, study_ids) in enumerate(_patients(store), 1):
            for study_id in study_ids:
                for photo, eye, note in _labelled(store, study_id):
                    if (pixels := _anonymous_pixels(store, photo)) is None:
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
        photos = [photo for photo in study.photos if photo.id in version.photo_ids]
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
    field = find_field(Photograph(pixels))
    if not field.framed:
        return None  # with no border to write on, any text lies on the retina
    placement = field.placement
    across, down = (
        side / cells for side, cells in zip(placement.size, field.inside.shape[::-1], strict=True)
    )
    ys, xs = np.nonzero(field.inside)
    hull = cv2.convexHull(np.column_stack([xs, ys]).astype(np.int32))[:, 0]
    corners = [placement.to_source(((x + 0.5) * across, (y + 0.5) * down)) for x, y in hull]
    inside = np.zeros(pixels.shape[:2], np.uint8)
    cv2.fillConvexPoly(inside, np.round(corners).astype(np.int32), (1,))
    return pixels * inside[..., None]
