"""docker/, as far as it can be tried without a container engine or a running systemd."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from dicom_node.settings import load_settings
from dicom_node.store.tables import DeliveryState
from tests import cameras
from tests.peers.dicom_tools import storescu
from tests.peers.orthanc import Orthanc
from tests.peers.processes import LOOPBACK, free_port, require
from tests.running_node import RunningNode

DOCKER = Path(__file__).parents[1] / "docker"


@pytest.fixture(scope="module")
def composed(tmp_path_factory, new_database):
    """The compose file's three services with their own settings, moved to loopback."""
    folder, port = tmp_path_factory.mktemp("compose"), free_port()
    settings = tomllib.loads((DOCKER / "retinode.toml").read_text())
    routing = json.loads((DOCKER / "orthanc/orthanc.json").read_text())
    routing["DicomModalities"]["retinode"][1:] = LOOPBACK, port
    routing["DicomModalities"]["camera"] = ["CAMERA", LOOPBACK, free_port()]
    for key in ("StorageDirectory", "DicomPort", "RemoteAccessAllowed"):
        del routing[key]
    shutil.copy(DOCKER / "orthanc/route.lua", folder)
    server, _, place = new_database().rpartition("@")
    user, _, password = server.rpartition(":")

    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("ORTHANC_PASSWORD", "secret")
        environment.setenv("PGPASSWORD", password)
        with (
            Orthanc(folder, **routing) as orthanc,
            RunningNode(
                folder,
                env={"RETINODE_DATABASE_URL": f"{user}@{place}"},
                dicom=settings["dicom"] | {"host": LOOPBACK, "port": port},
                pacs=[settings["pacs"][0] | {"host": LOOPBACK, "port": orthanc.port}],
            ) as node,
        ):
            orthanc.http.auth = ("admin", "secret")
            yield orthanc, node


def test_the_compose_settings_agree_with_each_other():
    node = load_settings(DOCKER / "retinode.toml", {})
    orthanc = json.loads((DOCKER / "orthanc/orthanc.json").read_text())
    assert orthanc["DicomModalities"]["retinode"] == [node.dicom.ae_title, "node", node.dicom.port]
    assert (node.pacs[0].ae_title, node.pacs[0].port) == (orthanc["DicomAet"], orthanc["DicomPort"])


def test_orthanc_routes_a_study_to_the_node_and_keeps_the_results(composed, tmp_path):
    orthanc, node = composed
    study = cameras.study()
    storescu(orthanc.port, *cameras.save(study, tmp_path), called="ORTHANC")
    assert node.finished(study[0].StudyInstanceUID).delivery_state is DeliveryState.SENT
    assert orthanc.find(study[0].StudyInstanceUID, Modality="SR")
    assert 'outcome="discarded"' not in node.get("/metrics").text, "results were routed back"


def test_the_images_health_check_passes_only_for_a_ready_node(composed):
    _, node = composed
    check = re.search(r"HEALTHCHECK.*?CMD (\[.*?\])\n", (DOCKER / "Dockerfile").read_text(), re.S)

    def status(port):
        arguments = json.loads(check[1].replace("8080", str(port)))[1:]
        return subprocess.run([sys.executable, *arguments], capture_output=True).returncode

    node.wait_until_ready()
    assert (status(node.web_port), status(free_port())) == (0, 1)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "retinode.service"
    text = (DOCKER / unit.name).read_text()
    unit.write_text(text.replace("/opt/retinode/bin/retinode", sys.executable))
    command = [require("systemd-analyze", "systemd"), "verify", "--recursive-errors=no", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
