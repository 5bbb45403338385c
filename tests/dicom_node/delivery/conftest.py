from contextlib import ExitStack

import pytest

from dicom_node.delivery.fhir import FhirDestination
from dicom_node.delivery.settings import FhirSettings
from tests.dicom_node.delivery.parcels import new_parcel
from tests.peers.medplum import Medplum


@pytest.fixture(scope="module")
def medplum(tmp_path_factory):
    """Its searches read every resource, so these many reports would slow the shared one down."""
    with Medplum(tmp_path_factory.mktemp("medplum")) as peer:
        yield peer


@pytest.fixture
def parcel(tmp_path):
    """A new study's first report, with its DICOM files."""
    return new_parcel(tmp_path)


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield lambda destination: stack.callback(destination.close) and destination


@pytest.fixture
def ehr(medplum, closing):
    """Makes a destination for Medplum, reached directly or through a gateway."""

    def destination(peer=medplum, **more):
        settings = medplum.settings(base_url=f"{peer.origin}/fhir", **more)
        return closing(FhirDestination(FhirSettings(**settings)))

    return destination
