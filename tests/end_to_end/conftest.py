"""One node between real peers, with a destination for each way in."""

import pytest

from dicom_node.intake.stow import CALLER as BY_STOW
from tests import cameras
from tests.dicom_node.study.clinic import unknown_patient
from tests.peers.faulty import Hl7Receiver
from tests.peers.orthanc import Orthanc
from tests.running_node import RunningNode

ROUTE_EVERYTHING = """
function OnStoredInstance(id)
  SendToModality(id, "RETINODE")
end
"""


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    """A PACS that sends the node all that it receives, the node's own results included."""
    folder = tmp_path_factory.mktemp("router")
    (folder / "route.lua").write_text(ROUTE_EVERYTHING)
    with Orthanc(folder, LuaScripts=["route.lua"]) as peer:
        yield peer


@pytest.fixture(scope="module")
def hl7():
    with Hl7Receiver() as peer:
        yield peer


@pytest.fixture(scope="module")
def node(tmp_path_factory, orthanc, router, medplum, hl7):
    settings = {
        "dicom": {
            "stow_token": "for these tests only",
            # Long enough that a busy machine does not split a study into two versions.
            "settle_seconds": 2,
            "incomplete_after_seconds": 5,
        },
        "pacs": [
            orthanc.settings(callers=["CAMERA"]),
            router.settings("router", callers=[router.ae_title]),
            {"name": "web", "url": orthanc.dicomweb_url, "callers": [BY_STOW]},
        ],
        "fhir": medplum.settings(),
        "hl7": [hl7.settings(callers=["WEST"])],
    }
    with RunningNode(tmp_path_factory.mktemp("node"), **settings) as running:
        router.add_modality("RETINODE", running.dicom_port)
        yield running


@pytest.fixture
def visit(fundus_data, medplum, tmp_path):
    """Photographs a new patient, given the samples' numbers: study UID, patient and files."""

    def photograph(right=None, left=None, **attributes):
        patient_id = unknown_patient()
        eyes = [[fundus_data / "samples" / f"idrid_{n:03}.jpg"] if n else [] for n in (right, left)]
        instances = cameras.study(*eyes, PatientID=patient_id, **attributes)
        patient = medplum.add_patient(patient_id, "1958-04-12")
        return instances[0].StudyInstanceUID, patient, cameras.save(instances, tmp_path)

    return photograph
