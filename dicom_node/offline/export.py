"""Write a study's results as files: the same objects that the service delivers."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset

from dicom_node.intake.header import read_header
from dicom_node.intake.instance import read_picture
from dicom_node.intake.plain import wrap_file
from dicom_node.offline.studies import File, Study
from inference.findings import Algorithm, Status
from structured_reports import overlay, segmentation
from structured_reports.composite import encode
from structured_reports.fhir import build_bundle
from structured_reports.measurement_report import build_measurement_report
from structured_reports.report import Report, ReportStatus, Source

if TYPE_CHECKING:
    from dicom_node.settings import Settings

_KINDS = ("seg", "overlay", "sr")


def export(
    study: Study, out: Path, algorithm: Algorithm, settings: "Settings | None"
) -> Path | None:
    """The study's folder, or None if it has nothing to report. It replaces an earlier run's."""
    folder, now = out / study.uid, datetime.now(UTC)
    files = [file for file in study.files if _is_reported(file)]
    if study.held or not files:
        return None

    folder.mkdir(parents=True, exist_ok=True)
    for kind in _KINDS:
        for stale in folder.glob(f"{kind}-2.25.*.dcm"):
            stale.unlink()
    sources: dict[tuple[str, int], Source] = {}
    for file in files:
        header = file.header or _wrapped(file, study.uid, folder)
        for frame, findings in enumerate(file.frames, 1):
            if (key := (header.SOPInstanceUID, frame)) not in sources:  # a copy counts once
                sources[key] = Source(header, frame, findings, algorithm, now)
                for kind, dataset in _pictures(sources[key], file.path):
                    _write(folder, kind, dataset)
    report = Report(
        study.findings,
        tuple(sources.values()),
        version=1,
        status=ReportStatus.PRELIMINARY,
        issued=now,
        zone=settings.time_zone if settings else None,
        institution=settings.institution if settings else "",
    )
    _write(folder, "sr", build_measurement_report(report))
    bundle = json.dumps(build_bundle(report), indent=1, ensure_ascii=False)
    (folder / "fhir.json").write_text(bundle, encoding="utf-8")
    return folder


def _is_reported(file: File) -> bool:
    return not file.skipped and (bool(file.header) or file.frames[0].status is not Status.FAILED)


def _wrapped(file: File, study_uid: str, folder: Path) -> Dataset:
    """A plain image is written as DICOM too, for the results must have something to refer to."""
    path = folder / "photograph.dcm"
    wrap_file(file.path, study_uid, file.frames[0].eye).save_as(path, enforce_file_format=True)
    return read_header(path)


def _pictures(source: Source, path: Path) -> Iterator[tuple[str, Dataset]]:
    if source.graded:
        yield "seg", segmentation.build_segmentation(source)
        yield from (("seg", each) for each in segmentation.build_second_readings(source))
        pixels = read_picture(path, source.frame - 1, overlay.MIN_SIDE)
        yield "overlay", overlay.build_overlay(source, pixels)


def _write(folder: Path, kind: str, dataset: Dataset) -> None:
    (folder / f"{kind}-{dataset.SOPInstanceUID}.dcm").write_bytes(encode(dataset))
