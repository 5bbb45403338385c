import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from inference.findings import Algorithm, Eye, EyeReading, Grade
from structured_reports.report import ReportStatus
from tests.structured_reports.examples import diseased, header, report, source, successor

PHOTO = source(diseased())


def changed(**findings):
    return replace(PHOTO, findings=replace(PHOTO.findings, **findings))


def resent(**attributes):
    return replace(PHOTO, header=header(SOPInstanceUID=PHOTO.header.SOPInstanceUID, **attributes))


@pytest.mark.parametrize(
    "same",
    [
        resent(),
        replace(PHOTO, analysed=PHOTO.analysed + timedelta(days=1)),
        changed(lesions=PHOTO.findings.lesions[::-1], dr_grade=Grade.MILD),
        changed(disc=list(np.float32(PHOTO.findings.disc)), size=list(PHOTO.findings.size)),
    ],
)
def test_unchanged_marks_keep_their_uids(same):
    assert (same.segmentation_uid, same.overlay_uid) == (PHOTO.segmentation_uid, PHOTO.overlay_uid)


@pytest.mark.parametrize(
    "other",
    [
        changed(lesions=PHOTO.findings.lesions[1:]),
        changed(disc_region=None),
        changed(eye=Eye.LEFT),
        resent(PatientID="other"),
        resent(IssuerOfPatientID="other"),
        resent(PatientName="Other^Name"),
        resent(StudyDescription="other"),
        replace(PHOTO, frame=2),
        replace(PHOTO, algorithm=Algorithm("Retinode", "2.0")),
        source(PHOTO.findings),
    ],
)
def test_changed_content_gets_new_uids(other):
    assert other.segmentation_uid != PHOTO.segmentation_uid
    assert other.overlay_uid != PHOTO.overlay_uid
    assert report(other).uid != report(PHOTO).uid


def test_each_version_has_its_own_uid_and_all_share_the_record():
    first = report(PHOTO)
    versions = [
        first,
        successor(first),
        successor(first, clinician="Dr Other"),
        successor(first, comment="seen"),
        successor(first, readings={Eye.RIGHT: EyeReading(Grade.MILD, None)}),
        successor(first, ReportStatus.WITHDRAWN),
    ]
    assert len({each.uid for each in versions}) == len(versions)
    assert len({each.record_uid for each in versions}) == 1
    assert report(PHOTO).uid == first.uid
    assert report(resent(PatientID="other")).record_uid != first.record_uid


def test_uids_are_the_same_in_every_process_and_release():
    """An EHR holds these; if they changed, a new version would no longer replace the last."""
    code = (
        "from tests.structured_reports.examples import report; "
        "print(report(StudyInstanceUID='1.2', SeriesInstanceUID='1.3', SOPInstanceUID='1.4').uid)"
    )
    ours = report(StudyInstanceUID="1.2", SeriesInstanceUID="1.3", SOPInstanceUID="1.4")
    theirs = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert theirs.strip() == ours.uid
    assert ours.record_uid == "2.25.247124568611971751742318608486995270060"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, "2026-09-14T09:30:00+02:00"),
        ({"StudyDate": "20260114", "StudyTime": "09"}, "2026-01-14T09:00:00+01:00"),
        ({"TimezoneOffsetFromUTC": "+0530"}, "2026-09-14T09:30:00+05:30"),
        ({"StudyTime": ""}, "2026-09-14"),
        ({"StudyDate": "", "ContentDate": "20260102"}, "2026-01-02"),
        ({"StudyDate": ""}, "2026-09-14T14:00:00+02:00"),
        ({"StudyDate": "00010101"}, "2026-09-14T14:00:00+02:00"),
    ],
)
def test_the_time_of_a_study_is_as_exact_as_its_header(attributes, expected):
    in_berlin = replace(report(**attributes), zone=ZoneInfo("Europe/Berlin"))
    assert in_berlin.effective.isoformat() == expected


def test_a_report_cannot_mix_patients_or_be_signed_by_nobody():
    with pytest.raises(ValueError, match="different patients"):
        report(PHOTO, resent(PatientID="other"))
    with pytest.raises(ValueError, match="review"):
        replace(report(), status=ReportStatus.FINAL)
