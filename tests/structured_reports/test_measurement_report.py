from dataclasses import replace
from itertools import pairwise

from inference.findings import Eye, Flag
from structured_reports.measurement_report import LISTED_LESIONS, build_measurement_report
from structured_reports.report import ReportStatus
from structured_reports.segmentation import build_segmentation
from tests.structured_reports.examples import diseased, healthy, report, reread, source, successor
from tests.structured_reports.readers import groups, masks


def test_it_gives_the_result_and_each_eye():
    read = groups(build_measurement_report(report()))
    result, right, left = read["Screening result"], read["Right eye"], read["Left eye"]
    assert result["Diabetic retinopathy screening result"].value.meaning == "Refer"
    assert result["Urgency of referral"].value.meaning == "Urgent"
    assert result["Advice"].value == "Refer to an ophthalmologist urgently."
    assert right["Right eye Diabetic retinopathy severity level"].value.value == "LA18646-2"
    assert right["Finding Site"].ContentSequence[0].value.meaning == "Right"
    assert right["Risk of diabetic macular oedema, right eye"].value.value == "DME-2"
    assert left["Left eye Diabetic retinopathy severity level"].value.value == "LA18643-9"
    assert left["Image quality, left eye"].value.value == "111237"


def test_it_places_the_landmarks_and_only_the_largest_lesions():
    found = diseased(count=1500)
    read = groups(build_measurement_report(report(found)))
    assert tuple(read["Photograph 1: Fovea"]["Image Region"].value[0]) == found.fovea
    assert tuple(read["Photograph 1: Optic disc centre"]["Image Region"].value[0]) == found.disc
    listed = [group for name, group in read.items() if "of 1500 by size" in name]
    largest = sorted((each.region for each in found.lesions), key=lambda each: -each.area)
    assert [group["Area"].value for group in listed] == [e.area for e in largest[:LISTED_LESIONS]]
    assert tuple(listed[0]["Image Region"].value[:4].mean(axis=0)) == largest[0].centre


def test_a_landmark_beyond_the_edge_has_no_coordinates_and_flags_are_stated():
    found = healthy(fovea=(-40.0, 700.0), flags=(Flag.EYE_FROM_ANATOMY,))
    read = groups(build_measurement_report(report(found)))
    assert "Photograph 1: Fovea" not in read
    assert read["Photograph 1"]["Comment"].value == Flag.EYE_FROM_ANATOMY.text


def test_each_segment_reference_leads_to_the_area_that_it_states():
    photo = source(diseased())
    segmentation, written = build_segmentation(photo), build_measurement_report(report(photo))
    read = groups(written)
    for number, (label, mask) in enumerate(masks(segmentation).items(), 1):
        group = read[f"Photograph 1: {label}"]
        reference = group["Referenced Segment"].ReferencedSOPSequence[0]
        assert reference.ReferencedSOPInstanceUID == segmentation.SOPInstanceUID
        assert (reference.ReferencedSegmentNumber, group["Area"].value) == (number, mask.sum())
    evidence = written.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert [each.SeriesInstanceUID for each in evidence] == [
        photo.header.SeriesInstanceUID,
        segmentation.SeriesInstanceUID,
    ]


def test_each_version_names_its_status_its_clinician_and_its_predecessor():
    first = replace(report(), institution="Eye Clinic")
    signed = successor(first)
    amended = successor(signed, ReportStatus.AMENDED)
    written = [reread(build_measurement_report(each)) for each in (first, signed, amended)]

    assert [(each.SeriesDescription, each.VerificationFlag) for each in written] == [
        ("Retinode report v1 preliminary", "UNVERIFIED"),
        ("Retinode report v2 final", "VERIFIED"),
        ("Retinode report v3 amended", "VERIFIED"),
    ]
    assert "PredecessorDocumentsSequence" not in written[0]
    for before, after in pairwise(written):
        series = after.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
        assert series.SeriesInstanceUID == before.SeriesInstanceUID != after.SeriesInstanceUID
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == before.SOPInstanceUID
    observer = written[1].VerifyingObserverSequence[0]
    assert observer.VerifyingObserverName.family_name == "Dr Ines Varga"
    assert observer.VerifyingOrganization == "Eye Clinic"
    assert observer.VerificationDateTime == "20260914130000+0000"


def test_a_withdrawal_says_so_and_repeats_no_finding():
    before = report(healthy(), healthy(Eye.LEFT))
    withdrawn = successor(before, ReportStatus.WITHDRAWN, comment="wrong patient")
    read = groups(build_measurement_report(withdrawn))
    assert list(read) == ["Screening result"]
    assert list(read["Screening result"])[2:] == ["Conclusion"]
    lines = read["Screening result"]["Conclusion"].value.splitlines()
    assert lines[0].startswith("This report is withdrawn")
    assert lines[-1] == "Reason: wrong patient"
