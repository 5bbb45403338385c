"""Parcels as the workflow hands them to a destination."""

from dataclasses import replace
from uuid import uuid4

from pydicom.uid import generate_uid

from dicom_node.delivery.destination import Parcel
from dicom_node.delivery.objects import Outgoing
from dicom_node.delivery.settings import ObjectKind, PacsSettings
from structured_reports.composite import encode
from structured_reports.measurement_report import build_measurement_report
from structured_reports.overlay import build_overlay
from structured_reports.pdf import encapsulate_pdf
from structured_reports.report import ReportStatus
from structured_reports.segmentation import build_segmentation
from tests.cameras import retina_pixels
from tests.structured_reports import examples

PDF = b"%PDF-1.7\n%%EOF\n"


def new_parcel(folder=None, photos=(), **attributes):
    """For a new patient and study. It has DICOM files only if given a folder for them."""
    fresh = {
        "PatientID": f"P{uuid4().hex}",
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "AccessionNumber": uuid4().hex[:16],
    }
    report = examples.report(*photos, **fresh | attributes)
    return Parcel(report, _files(report, folder) if folder else {}, lambda: PDF)


def signed(parcel):
    return replace(parcel, report=examples.successor(parcel.report))


def withdrawal(parcel):
    return replace(parcel, report=examples.successor(parcel.report, ReportStatus.WITHDRAWN))


def uids(parcel):
    """Of the objects that a PACS gets by default."""
    kinds = PacsSettings.model_fields["objects"].default
    return {Outgoing.read(path).uid for path in parcel.files_of(kinds)}


def _files(report, folder):
    def saved(dataset, deflate=False):
        path = folder / f"{dataset.SOPInstanceUID}.dcm"
        path.write_bytes(encode(dataset, deflate))
        return path

    return {
        ObjectKind.SEGMENTATION: [saved(build_segmentation(s), True) for s in report.sources],
        ObjectKind.OVERLAY: [saved(build_overlay(s, retina_pixels())) for s in report.sources],
        ObjectKind.PDF: [saved(encapsulate_pdf(report, PDF))],
        ObjectKind.MEASUREMENT_REPORT: [saved(build_measurement_report(report))],
    }
