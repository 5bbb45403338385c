"""Peers shared by the whole test session. Keep apart by using your own UIDs and patient IDs."""

import pytest

from tests.peers.certificates import Authority
from tests.peers.medplum import Medplum
from tests.peers.orthanc import Orthanc
from tests.peers.postgres import postgres_server


@pytest.fixture(scope="session")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as peer:
        yield peer


@pytest.fixture(scope="session")
def medplum(tmp_path_factory):
    with Medplum(tmp_path_factory.mktemp("medplum")) as peer:
        yield peer


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def new_database():
    with postgres_server() as create:
        yield create


@pytest.fixture
def postgres_url(new_database):
    """An empty PostgreSQL database."""
    return new_database()
