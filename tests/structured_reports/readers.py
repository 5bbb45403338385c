"""Our outputs as other software reads them."""

import io
import subprocess

import highdicom
import numpy as np

from inference.findings import LesionKind
from structured_reports.composite import encode
from tests.peers.processes import require


def masks(segmentation, deflate=False):
    """Each segment's pixels by its label, as highdicom decodes them."""
    read = highdicom.seg.segread(io.BytesIO(encode(segmentation, deflate)))
    labels = {each.SegmentNumber: each.SegmentLabel for each in read.SegmentSequence}
    found = {label: np.zeros((read.Rows, read.Columns), bool) for label in labels.values()}
    frames = read.pixel_array.reshape(-1, read.Rows, read.Columns)
    for frame, groups in zip(frames, read.PerFrameFunctionalGroupsSequence, strict=True):
        found[labels[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber]] = frame > 0
    return found


def groups(report):
    """An SR's measurement groups by tracking identifier: {concept's meaning: content item}."""
    content = highdicom.sr.srread(io.BytesIO(encode(report))).content
    return {
        group.tracking_identifier: {item.name.meaning: item for item in group[0].ContentSequence}
        for group in (
            *content.get_image_measurement_groups(),
            *content.get_planar_roi_measurement_groups(),
            *content.get_volumetric_roi_measurement_groups(),
        )
    }


def resources(bundle, kind):
    return [
        each["resource"] for each in bundle["entry"] if each["resource"]["resourceType"] == kind
    ]


def by_code(observations):
    """FHIR Observations and their components."""
    parts = [part for each in observations for part in (each, *each.get("component", ()))]
    return {part["code"]["coding"][0]["code"]: part for part in parts}


def segments(message, name):
    return [line.split("|") for line in message.split("\r") if line.startswith(name)]


def count_codes(eye):
    prefixes = "MA", "HE", "EX", "CWS"
    return {kind: f"{p}-COUNT-{eye}" for kind, p in zip(LesionKind, prefixes, strict=True)}


def poppler(program, pdf, *options):
    command = [require(program, "poppler-utils"), *options, "-", *["-"] * (program == "pdftotext")]
    result = subprocess.run(command, input=pdf, capture_output=True, check=True, timeout=60)
    assert not result.stderr
    return result.stdout


def text_of(pdf):
    return " ".join(poppler("pdftotext", pdf, "-layout").decode().split())
