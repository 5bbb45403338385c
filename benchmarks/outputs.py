"""Processor time and size of each output: python -m benchmarks.outputs FUNDUS_DATA

The photograph is IDRiD_03 (12 megapixels), with no lesion, its experts' lesions, and 1,500
synthetic ones. A report has four such photographs.
"""

import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2

from dicom_node.allocator import keep_freed_memory
from inference.decoding import decode_jpeg
from inference.findings import Eye
from structured_reports.composite import encode
from structured_reports.fhir import build_bundle
from structured_reports.hl7 import Route, build_oru
from structured_reports.measurement_report import build_measurement_report
from structured_reports.overlay import MIN_SIDE, build_overlay
from structured_reports.pdf import build_pdf
from structured_reports.segmentation import build_segmentation
from tests.structured_reports.examples import annotated, report, scattered, source

RUNS = 15


def measured(build) -> str:
    seconds = []
    for _ in range(RUNS):
        start = time.process_time()
        output = build()
        seconds.append(time.process_time() - start)
    return f"{statistics.median(seconds) * 1000:.0f} ms, {len(output) / 1000:,.0f} KB"


def column(findings, pixels) -> dict[str, str]:
    study = report(*(source(replace(findings, eye=eye)) for eye in (*Eye, *Eye)))
    overlays = [build_overlay(each, pixels) for each in study.sources]
    photo, route = study.sources[0], Route("", "", "", "")
    builders = {  # `replace` makes a copy that has yet to derive its UIDs
        "Segmentation": lambda: encode(build_segmentation(replace(photo))),
        "Segmentation, deflated": lambda: encode(build_segmentation(replace(photo)), deflate=True),
        "Overlay": lambda: encode(build_overlay(photo, pixels)),
        "Structured Report": lambda: encode(build_measurement_report(replace(study))),
        "PDF": lambda: build_pdf(study, overlays),
        "FHIR, without the PDF": lambda: json.dumps(build_bundle(study, "Patient/1")),
        "HL7, without the PDF": lambda: build_oru(study, route),
    }
    return {name: measured(build) for name, build in builders.items()}


def main(data: Path) -> None:
    cv2.setNumThreads(1)
    pixels = decode_jpeg((data / "idrid_lesions/images/IDRiD_03.jpg").read_bytes(), MIN_SIDE)
    real = annotated(data, "IDRiD_03", Eye.LEFT)
    cases = (), real.lesions, scattered(1500, real.size)
    columns = [column(replace(real, lesions=lesions), pixels) for lesions in cases]
    print("| Output |", " | ".join(f"{len(each):,} lesions" for each in cases), "|")
    print("|---" * 4 + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(each[name] for each in columns), "|")


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]))
