"""One node, with a real PACS and EHR behind it, for all the tests of this folder."""

import pytest
from pydicom.uid import ImplicitVRLittleEndian

from tests import worker_faults
from tests.dicom_node.study.clinic import Clinic
from tests.peers.faulty import FaultyPacs, Gateway
from tests.running_node import RunningNode


@pytest.fixture(scope="session")
def shared_clinic(tmp_path_factory, orthanc, medplum):
    with FaultyPacs([ImplicitVRLittleEndian]) as archive, Gateway(medplum.origin) as gateway:
        settings = {
            "pacs": [orthanc.settings(), archive.settings("archive", release="after_review")],
            "fhir": medplum.settings(base_url=f"{gateway.origin}/fhir", pdf=False),
            "work": {"max_images_per_study": 6, "takeover_seconds": 6},
        }
        with pytest.MonkeyPatch.context() as patch:
            faults = worker_faults.inject(patch, tmp_path_factory.mktemp("faults"))
            node = RunningNode(tmp_path_factory.mktemp("node"), **settings)
        with node:
            yield Clinic(node, orthanc, medplum, archive, gateway, faults / "device")


@pytest.fixture
def clinic(shared_clinic):
    yield shared_clinic
    shared_clinic.device.unlink(missing_ok=True)
    shared_clinic.archive.answer = 0x0000
    shared_clinic.gateway.answer = lambda request: None
