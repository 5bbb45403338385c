"""A version's objects in the data folder. Each is named after its UID, and built only once."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from pydicom import Dataset, dcmread

from dicom_node.delivery.settings import ObjectKind
from dicom_node.intake.header import read_header
from dicom_node.intake.instance import read_picture
from dicom_node.settings import Settings
from dicom_node.store import files
from dicom_node.store.database import Store
from dicom_node.store.tables import Corrections, Image, Photo, Version
from dicom_node.study.findings import corrected, photos_of
from structured_reports import fhir, overlay, pdf, segmentation
from structured_reports.composite import encode
from structured_reports.measurement_report import build_measurement_report
from structured_reports.report import Report, Review, Source, pdf_uid

Files = dict[str, list[str]]
"""For each `ObjectKind`, paths within the data folder."""


_header = lru_cache(maxsize=256)(read_header)  # a stored image's header never changes


def source_of(store: Store, image: Image, photo: Photo, corrections: Corrections) -> Source:
    return Source(
        _header(store.path(image.path)),
        photo.frame,
        corrected(photo, corrections),
        photo.algorithm,
        photo.analysed_at,
        len(corrections.rejected.get(photo.id, ())),
    )


def report_of(store: Store, settings: Settings, version: Version) -> Report:
    """Needs the version's session open."""
    corrections, photos = version.corrections, photos_of(version)
    sources = tuple(source_of(store, photo.image, photo, corrections) for photo in photos)
    review = None
    if version.clinician is not None:
        review = Review(
            version.clinician,
            version.issued_at,
            corrections.comment,
            corrections.readings,
            corrections.other_finding,
        )
    return Report(
        version.findings,
        sources,
        version.number,
        version.status,
        version.issued_at,
        review,
        predecessor=version.study.versions[version.number - 2].uid if version.number > 1 else None,
        zone=settings.time_zone,
        institution=version.institution,
    )


def build_for_photograph(store: Store, source: Source, image: Image) -> list[Path]:
    """The SEGs and the overlay, which need nothing from the rest of the study."""
    if not source.graded:
        return []
    built = partial(_built, store, source.header)

    def draw() -> Dataset:
        pixels = read_picture(store.path(image.path), source.frame - 1, overlay.MIN_SIDE)
        return overlay.build_overlay(source, pixels)

    seg = ObjectKind.SEGMENTATION
    paths = [built(seg, source.segmentation_uid, partial(segmentation.build_segmentation, source))]
    uids = [source.second_reading_uid(each) for each in source.findings.second_readings]
    if not all(_path(store, source.header, seg, uid).exists() for uid in uids):
        for dataset in segmentation.build_second_readings(source):
            built(seg, dataset.SOPInstanceUID, dataset.copy)
    paths += [_path(store, source.header, seg, uid) for uid in uids]
    if not image.purged:
        paths.append(built(ObjectKind.OVERLAY, source.overlay_uid, draw))
    return paths


def build_for_report(
    store: Store, settings: Settings, report: Report, images: list[Image]
) -> Files:
    """`images` holds the image of each of the report's sources."""
    built = partial(_built, store, report.header)
    paths = []
    if not report.withdrawn:
        for source, image in zip(report.sources, images, strict=True):
            paths += build_for_photograph(store, source, image)
    if any(ObjectKind.PDF in pacs.objects for pacs in settings.pacs):
        encapsulated = partial(pdf.encapsulate_pdf, report, pdf_of(store, report))
        paths.append(built(ObjectKind.PDF, pdf_uid(report.uid), encapsulated))
    measurements = partial(build_measurement_report, report)
    paths.append(built(ObjectKind.MEASUREMENT_REPORT, report.uid, measurements))
    return {
        kind.value: [
            str(path.relative_to(store.folder)) for path in paths if path.name.startswith(kind)
        ]
        for kind in ObjectKind
    }


def write_fhir(store: Store, report: Report) -> None:
    """For a version that goes to no destination."""
    folder = store.results_folder(report.header.StudyInstanceUID)
    bundle = json.dumps(fhir.build_bundle(report), indent=1, ensure_ascii=False)
    files.write(folder / "fhir.json", bundle.encode())


def pdf_of(store: Store, report: Report) -> bytes:
    """With the pictures that retention has left."""
    uids = [] if report.withdrawn else [s.overlay_uid for s in report.sources if s.graded]
    paths = [_path(store, report.header, ObjectKind.OVERLAY, uid) for uid in uids]
    return pdf.build_pdf(report, [dcmread(path) for path in paths if path.exists()])


def _path(store: Store, header: Dataset, kind: ObjectKind, uid: str) -> Path:
    return store.results_folder(header.StudyInstanceUID) / f"{kind}-{uid}.dcm"


def _built(
    store: Store, header: Dataset, kind: ObjectKind, uid: str, build: Callable[[], Dataset]
) -> Path:
    path = _path(store, header, kind, uid)
    if not path.exists():
        files.write(path, encode(build(), deflate=kind is ObjectKind.SEGMENTATION))
    return path
