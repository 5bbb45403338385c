"""Real photographs, the shipped model and real peers. Results are read back from the peers."""

import base64
import subprocess
import sys

import cv2
import highdicom
import pydicom
from hl7apy.parser import parse_message

from dicom_node.store.tables import Corrections
from inference.findings import Eye, LesionKind
from structured_reports import codes
from tests.peers.dicom_tools import dciodvfy_errors, dsrdump, storescu

RESULTS = {"OP": 0, "SEG": 2, "OT": 2, "SR": 1}
COUNTS = {
    codes.for_eye(codes.COUNTS[kind], eye).value: (eye, kind.label)
    for eye in Eye
    for kind in LesionKind
}


def modalities(pacs, study_uid):
    return {each: len(pacs.find(study_uid, Modality=each)) for each in RESULTS}


def destinations(study):
    return sorted((each.destination, each.state) for each in study.deliveries)


def objects_received(node):
    lines = node.get("/metrics").text.splitlines()
    return sum(
        float(each.split()[-1]) for each in lines if each.startswith("retinode_objects_total")
    )


def verdict(medplum, patient):
    (report,) = medplum.search("DiagnosticReport", subject=patient)
    return report["conclusionCode"][0]["coding"][0]["code"]


def counts_in_segmentations(segmentations):
    counts = dict.fromkeys(COUNTS.values(), 0)
    for dataset in segmentations:
        masks = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        for frame, mask in zip(dataset.PerFrameFunctionalGroupsSequence, masks, strict=True):
            number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            key = dataset.ImageLaterality, dataset.SegmentSequence[number - 1].SegmentLabel
            if key in counts:
                counts[key] = cv2.connectedComponents(mask)[0] - 1
    return counts


def counts_in_report(path):
    groups = highdicom.sr.srread(path).content.get_image_measurement_groups()
    measured = (each for group in groups for each in group.get_measurements())
    return {COUNTS[m.name.value]: m.value for m in measured if m.name.value in COUNTS}


def counts_in_observations(observations):
    parts = (part for each in observations for part in each.get("component", ()))
    stated = {part["code"]["coding"][0]["code"]: part for part in parts}
    return {key: stated[code]["valueQuantity"]["value"] for code, key in COUNTS.items()}


def test_a_diseased_study_from_storescu_ends_up_in_orthanc_and_medplum(
    node, visit, orthanc, medplum, tmp_path
):
    study_uid, patient, files = visit(right=1, left=3)
    storescu(node.dicom_port, *files)
    assert destinations(node.finished(study_uid)) == [("fhir", "sent"), ("orthanc", "sent")]
    assert modalities(orthanc, study_uid) == RESULTS
    assert verdict(medplum, patient) == "REFER"

    source, held = pydicom.dcmread(files[0]), orthanc.instances(study_uid)
    for dataset in held:
        for keyword in ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber"):
            assert dataset[keyword].value == source[keyword].value
        if dataset.file_meta.TransferSyntaxUID.is_deflated:  # which dciodvfy cannot read
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        dataset.save_as(tmp_path / dataset.Modality)
        assert dciodvfy_errors(tmp_path / dataset.Modality) == []
    assert "Refer" in dsrdump(tmp_path / "SR")

    observations = medplum.search("Observation", subject=patient)
    (report,) = medplum.search("DiagnosticReport", subject=patient)
    (images,) = medplum.search("ImagingStudy", subject=patient)
    device = medplum.http.get(observations[0]["device"]["reference"]).json()
    assert [
        e for each in (report, images, device, *observations) for e in medplum.errors(each)
    ] == []
    assert base64.b64decode(report["presentedForm"][0]["data"]).startswith(b"%PDF")

    counts = counts_in_segmentations(each for each in held if each.Modality == "SEG")
    assert counts == counts_in_report(tmp_path / "SR") == counts_in_observations(observations)
    assert all(counts[eye, "Hard exudate"] for eye in Eye)


def test_a_healthy_study_routed_by_orthanc_and_its_results_routed_back_give_one_report(
    node, visit, router, medplum
):
    study_uid, patient, files = visit(right=138, left=139)
    expected = objects_received(node) + len(files) + sum(RESULTS.values())
    storescu(router.port, *files, called=router.ae_title)
    node.wait(lambda: objects_received(node) == expected, "the results to come back")
    study = node.finished(study_uid)
    assert (len(study.images), len(study.versions)) == (2, 1)
    assert destinations(study) == [("fhir", "sent"), ("router", "sent")]
    assert modalities(router, study_uid) == RESULTS | {"OP": 2}
    assert verdict(medplum, patient) == "NO_REFER"


def test_orthancs_dicomweb_plug_in_sends_a_study_and_gets_its_results(
    node, visit, orthanc, medplum
):
    study_uid, patient, files = visit(right=140, left=5)
    token = node.settings.dicom.stow_token.get_secret_value()
    server = {"Url": f"{node.url}/dicom-web/", "HttpHeaders": {"Authorization": f"Bearer {token}"}}
    orthanc.http.put("/dicom-web/servers/retinode", json=server).raise_for_status()
    request = {"Resources": orthanc.upload(*files), "Synchronous": True}
    orthanc.post("/dicom-web/servers/retinode/stow", json=request)

    assert destinations(node.finished(study_uid)) == [("fhir", "sent"), ("web", "sent")]
    assert modalities(orthanc, study_uid) == RESULTS | {"OP": 2}
    assert verdict(medplum, patient) == "REFER"


def test_a_single_healthy_eye_is_incomplete_and_an_infrared_image_gives_nothing(
    node, visit, orthanc, medplum, fundus_data
):
    infrared = fundus_data / "samples" / "spectralis_infrared.dcm"
    assert node.send([infrared]) == [0]
    study_uid, patient, files = visit(right=142)
    storescu(node.dicom_port, *files)
    node.finished(study_uid)
    assert verdict(medplum, patient) == "INCOMPLETE"

    study = node.study(pydicom.dcmread(infrared).StudyInstanceUID)
    assert study is None or node.finished(study.uid).deliveries == []
    assert orthanc.find(pydicom.dcmread(infrared).StudyInstanceUID) == []


def test_hl7_follows_a_report_from_preliminary_to_withdrawn(node, visit, hl7):
    study_uid, _, files = visit(
        left=141, PatientName="O'Neil&Sons|Ltd^Zoë", SpecificCharacterSet="ISO_IR 100"
    )
    storescu(node.dicom_port, *files, calling="WEST")
    study = node.finished(study_uid)
    for corrections in (Corrections(), Corrections(other_finding="Cupped disc")):
        node.reviews.sign(study.id, study.revision, "Dr Vega", corrections)
        study = node.finished(study_uid)
    node.reviews.withdraw(study.id, study.revision, "Dr Vega", "Wrong patient")
    assert destinations(node.finished(study_uid)).count(("hl7", "sent")) == 4

    messages = [parse_message(each, find_groups=False) for each in hl7.messages]
    statuses = [(each.obr.obr_25.value, each.obx.obx_11.value) for each in messages]
    assert statuses == [("P", "P"), ("F", "F"), ("C", "C"), ("C", "W")]
    assert len({each.msh.msh_10.value for each in messages}) == 4
    assert {each.obr.obr_3.value for each in messages} == {study.accession}
    assert r"|O'Neil\T\Sons\F\Ltd^Zoë|" in hl7.messages[0]


def test_check_passes_every_destination(node):
    command = [sys.executable, "-m", "dicom_node", "check", "--config", node.config]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    passed = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("ok")}
    assert passed >= {"orthanc", "router", "web", "fhir", "hl7"}, result.stdout
