"""What holds for every output: valid, in the source's study, and in agreement."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from pydicom import Dataset, uid

from dicom_node.intake.header import read_header
from inference.findings import Algorithm, Eye, LesionKind, SecondReading
from structured_reports.composite import encode
from structured_reports.fhir import build_bundle
from structured_reports.hl7 import Route, build_oru
from structured_reports.measurement_report import build_measurement_report
from structured_reports.overlay import build_overlay
from structured_reports.pdf import build_pdf, encapsulate_pdf
from structured_reports.segmentation import build_segmentation
from tests import cameras
from tests.peers.dicom_tools import dciodvfy_errors, dsrdump
from tests.structured_reports import readers
from tests.structured_reports.examples import (
    VERSIONS,
    annotated,
    diseased,
    healthy,
    report,
    reread,
    saved,
    scattered,
    source,
    successor,
)

ROUTE = Route("RETINODE", "", "", "")


def dicom_objects(version):
    graded = [each for each in version.sources if each.graded]
    return [
        build_measurement_report(version),
        encapsulate_pdf(version, build_pdf(version)),
        *map(build_segmentation, graded[:1]),
        *(build_overlay(each, cameras.retina_pixels()) for each in graded[:1]),
    ]


def from_camera(folder, **attributes):
    path = cameras.write(cameras.photograph(eye="R", **attributes), folder / "camera.dcm")
    return replace(source(diseased()), header=read_header(path))


@pytest.mark.parametrize("name", VERSIONS)
def test_dciodvfy_and_dsrdump_accept_every_object(name, tmp_path):
    paths = [saved(each, tmp_path) for each in dicom_objects(VERSIONS[name])]
    assert [dciodvfy_errors(path) for path in paths] == [[]] * len(paths)
    assert '"Algorithm Version")="1.0"' in dsrdump(paths[0])


@pytest.mark.parametrize(
    "attributes",
    [
        dict.fromkeys(cameras.PATIENT),
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyDate": "2026-03-15"},
        {"FrameOfReferenceUID": "1.2.3", "PixelSpacing": [1, 1], "StudyTime": "10:15:60"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "NumberOfFrames": None, "Modality": None},
        {"SOPClassUID": uid.VLPhotographicImageStorage, "TimezoneOffsetFromUTC": "-0330"},
    ],
)
def test_odd_headers_give_valid_outputs(attributes, tmp_path, medplum):
    signed = successor(report(from_camera(tmp_path, **attributes)))
    assert [dciodvfy_errors(saved(each, tmp_path)) for each in dicom_objects(signed)] == [[]] * 4
    assert medplum.errors(build_bundle(signed)) == []


def test_every_object_is_filed_with_its_source(tmp_path):
    issuer = Dataset()
    issuer.LocalNamespaceEntityID = "RIS"
    photo = from_camera(tmp_path, IssuerOfAccessionNumberSequence=[issuer])
    objects = [reread(each) for each in dicom_objects(report(photo))]
    shared = [keyword for keyword in cameras.PATIENT if not keyword.startswith("Manufacturer")]
    for each in objects:
        for keyword in (*shared, "StudyInstanceUID", "IssuerOfAccessionNumberSequence"):
            assert each[keyword].value == photo.header[keyword].value
    assert len({each.SeriesInstanceUID for each in (*objects, photo.header)}) == 5


@pytest.mark.parametrize(
    ("character_set", "patient", "clinician", "kept"),
    [
        ("ISO_IR 100", "Müller^Zoë", "Dr Åberg", True),
        ("ISO_IR 100", "Müller^Zoë", "د. ليلى", False),
        ("ISO_IR 144", "Иванова^Ольга", "Петров", True),
        ("GB18030", "Wang^XiaoDong=王^小东", "李医生", True),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう", "Dr Sato", True),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう", "Dr Müller", False),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동", "Dr Kim", True),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], "ﾔﾏﾀﾞ^ﾀﾛｳ=山田^太郎", "Dr Sato", True),
        (None, "Okafor^Amara", "डॉ शर्मा", False),
    ],
)
def test_the_sources_character_set_is_kept_unless_it_cannot_spell_the_review(
    character_set, patient, clinician, kept, tmp_path
):
    photo = from_camera(tmp_path, SpecificCharacterSet=character_set, PatientName=patient)
    signed = successor(report(photo), clinician=clinician, comment=f"{clinician}\nagrees")
    written, _, segmentation, _ = map(reread, dicom_objects(signed))

    assert written.SpecificCharacterSet == (character_set if kept else "ISO_IR 192")
    assert segmentation.get("SpecificCharacterSet") == character_set
    assert str(written.PatientName) == str(segmentation.PatientName) == patient
    assert written.VerifyingObserverSequence[0].VerifyingObserverName.family_name == clinician
    conclusion = readers.groups(written)["Screening result"]["Conclusion"].value
    assert f"Comment: {clinician}\r\nagrees" in conclusion


@pytest.mark.parametrize("name", ["डॉ श्रीनिवास वेंकटरमण कृष्णमूर्ति", "A=B\\C^" * 20, "="])
def test_any_clinicians_name_gives_a_valid_report_that_states_it_whole(name, tmp_path):
    signed = successor(replace(report(), institution=name), clinician=name)
    written = build_measurement_report(signed)
    assert dciodvfy_errors(saved(written, tmp_path)) == []
    assert "VERIFIED" in dsrdump(saved(written, tmp_path))
    assert name in readers.groups(written)["Screening result"]["Conclusion"].value


def test_each_frame_of_a_multi_frame_source_is_its_own_photograph(tmp_path):
    first = source(healthy(), NumberOfFrames=2)
    second = replace(first, frame=2, findings=diseased())
    study = report(second, first)
    written, _, segmentation, overlay = objects = dicom_objects(study)

    derivation = segmentation.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    region = readers.groups(written)["Photograph 1: Fovea"]["Image Region"].ContentSequence[0]
    references = (
        derivation.SourceImageSequence,
        overlay.SourceImageSequence,
        region.ReferencedSOPSequence,
    )
    assert [each[0].ReferencedFrameNumber for each in references] == [2, 2, 2]
    assert [dciodvfy_errors(saved(each, tmp_path)) for each in objects] == [[]] * 4
    assert readers.resources(build_bundle(study), "ImagingStudy")[0]["numberOfInstances"] == 1


def assert_the_same_counts_everywhere(study):
    in_sr = readers.groups(build_measurement_report(study))
    bundle = json.loads(json.dumps(build_bundle(study)))
    in_fhir = readers.by_code(readers.resources(bundle, "Observation"))
    in_hl7 = {e[3].split("^")[0]: e[5] for e in readers.segments(build_oru(study, ROUTE), "OBX")}
    in_pdf = readers.text_of(build_pdf(study))
    for photo in study.sources:
        eye, masks = photo.findings.eye, readers.masks(build_segmentation(photo))
        for kind, code in readers.count_codes(eye).items():
            count = cv2.connectedComponents(masks[kind.label].astype(np.uint8))[0] - 1
            assert count == photo.findings.counts[kind]
            assert in_sr[eye.label.capitalize()][f"{kind.label} count, {eye.label}"].value == count
            assert in_fhir[code]["valueQuantity"]["value"] == int(in_hl7[code]) == count
    for kind in LesionKind:
        right, left = (photo.findings.counts[kind] for photo in study.sources)
        assert f"{kind.label}s {right:,} {left:,}" in in_pdf


def test_seg_sr_fhir_hl7_and_pdf_give_the_same_counts():
    assert_the_same_counts_everywhere(report(diseased(count=1500), healthy(Eye.LEFT)))


def test_they_give_the_same_counts_of_real_lesions(fundus_data):
    photos = (
        annotated(fundus_data, "IDRiD_01", Eye.RIGHT),
        annotated(fundus_data, "IDRiD_03", Eye.LEFT),
    )
    assert all(len(each.lesions) > 100 for each in photos)
    assert_the_same_counts_everywhere(report(*photos))


def test_nothing_of_a_second_reader_reaches_the_report():
    reading = SecondReading(Algorithm("hough", "1", True), tuple(LesionKind), scattered(40))
    alone = source(healthy())
    read_twice = replace(alone, findings=healthy(second_readings=(reading,)))

    def outputs(study):
        return build_bundle(study), build_oru(study, ROUTE), [*map(encode, dicom_objects(study))]

    assert outputs(report(read_twice)) == outputs(report(alone))


def test_every_output_of_a_research_engine_says_so():
    study = report(replace(source(diseased()), algorithm=Algorithm("hough", "1", True)))
    assert all(each.SeriesDescription.startswith("RESEARCH ONLY") for each in dicom_objects(study))
    texts = json.dumps(build_bundle(study)), readers.text_of(build_pdf(study))
    assert all("hough 1. For research use only." in text for text in texts)
