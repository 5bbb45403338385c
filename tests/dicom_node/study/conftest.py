"""One node, with a real PACS and EHR behind it, for all the tests of this folder."""

import pytest

from tests.dicom_node.study.clinic import Clinic
from tests.peers.faulty import FaultyPacs, Gateway
from tests.running_node import RunningNode


@pytest.fixture(scope="session")
def shared_clinic(tmp_path_factory, orthanc, medplum):
    with FaultyPacs() as archive, Gateway(medplum.origin) as gateway:
        settings = {
            "pacs": [orthanc.settings(), archive.settings("archive", release="after_review")],
            "fhir": medplum.settings(base_url=f"{gateway.origin}/fhir"),
            "work": {"max_images_per_study": 6},
        }
        with RunningNode(tmp_path_factory.mktemp("node"), **settings) as node:
            yield Clinic(node, orthanc, medplum, archive, gateway)


@pytest.fixture
def clinic(shared_clinic):
    yield shared_clinic
    shared_clinic.archive.answer = 0x0000
    shared_clinic.gateway.answer = lambda request: None
