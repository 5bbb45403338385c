"""The running service as its integrator and its monitoring see it."""

import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid

from dicom_node.store.tables import DeliveryState
from dicom_node.tls import ServerTls
from inference.findings import Result
from tests import cameras
from tests.dicom_node.study.clinic import picture
from tests.peers.dicom_tools import storescu
from tests.peers.faulty import FaultyPacs
from tests.running_node import RunningNode
from tests.senders import OCT, Sender, association_request, connect, data_set, is_closed

MEGABYTE = bytes(2**20)


@pytest.fixture(scope="module")
def pacs():
    with FaultyPacs() as peer:
        yield peer


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs, orthanc):
    folder, limit = tmp_path_factory.mktemp("node"), {"max_object_megabytes": 3}
    source_only = orthanc.settings(callers=["NOBODY"])
    with RunningNode(folder, dicom=limit, pacs=[pacs.settings(), source_only]) as running:
        running.wait_until_ready()
        yield running


def visit(**attributes):
    return cameras.study([picture("healthy", "R")], [picture("healthy", "L")], **attributes)


def metric(node, name, **labels):
    families = text_string_to_metric_families(node.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(each.value for each in samples if (each.name, each.labels) == (name, labels))


def peak_megabytes(node):
    status = Path(f"/proc/{node.child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def test_a_ready_node_says_so_without_a_login(node):
    assert node.get("/healthz").json() == {"status": "ok"}
    checks = node.get("/readyz").json()["checks"]
    assert checks == dict.fromkeys(["database", "analysis", "jobs", "dicom", "disk"], True)


def test_the_metrics_follow_a_study_through_a_failing_pacs(node, pacs):
    counters = [
        ("retinode_objects_total", {"outcome": "accepted"}),
        ("retinode_photographs_total", {"status": "graded"}),
        ("retinode_reports_total", {"result": "no_refer"}),
        ("retinode_deliveries_total", {"destination": "faulty", "outcome": "sent"}),
    ]
    before = [metric(node, name, **labels) for name, labels in counters]
    pacs.answer = 0xA700
    study = node.process(visit())
    assert metric(node, "retinode_queue_depth", queue="delivery:faulty") == 1
    assert metric(node, "retinode_queue_oldest_seconds", queue="delivery:faulty") > 0
    node.wait(lambda: metric(node, counters[3][0], destination="faulty", outcome="retrying"))

    pacs.answer = 0x0000
    expected = [was + more for was, more in zip(before, (2, 2, 1, 1), strict=True)]
    node.wait(lambda: [metric(node, name, **labels) for name, labels in counters] == expected)
    assert node.study(study.uid).delivery_state is DeliveryState.SENT
    assert metric(node, "retinode_queue_depth", queue="delivery:faulty") == 0
    for stage in ("keep", "analysis", "report", "delivery"):
        assert metric(node, "retinode_stage_seconds_sum", stage=stage) > 0


def test_fifty_associations_store_at_once_past_idle_and_half_open_ones(node):
    """Angiograms: they are kept like any photograph, but cost no analysis."""
    angiogram = {"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}
    instances = [cameras.photograph(picture("healthy", "L"), **angiogram) for _ in range(50)]
    with ExitStack() as stack, ThreadPoolExecutor(50) as pool:
        for sent in (0, 3, 40) * 80:
            stack.enter_context(connect(node.dicom_port)).sendall(association_request()[:sent])
        senders = [
            stack.enter_context(Sender(node.dicom_port, syntax=uid.JPEGBaseline8Bit))
            for _ in range(100)
        ]
        responses = pool.map(Sender.store, senders, map(data_set, instances))
        assert [each.Status for each in responses] == [0] * 50
        assert node.process(visit()).result is Result.NO_REFER
    assert all(len(node.finished(each.StudyInstanceUID).images) == 1 for each in instances)
    node.wait(lambda: metric(node, "retinode_dicom_connections") == 0)


def test_a_volume_routed_by_mistake_costs_no_memory_and_blocks_nothing(node):
    with Sender(node.dicom_port, OCT) as sender:
        sender.begin()
        sender.send(MEGABYTE)
        assert node.process(visit()).result is Result.NO_REFER
        before = peak_megabytes(node)
        for _ in range(300):
            sender.send(MEGABYTE)
        assert not list(node.settings.data_dir.glob("incoming/*"))
        assert sender.finish().Status == 0
    assert peak_megabytes(node) - before < 10


def test_a_study_is_not_cleared_without_a_photograph_that_was_too_large(node):
    right = [cameras.retina_pixels("R"), picture("healthy", "R")]
    study = cameras.study(right, [picture("healthy", "L")])
    assert node.send(study) == [0xC000, 0, 0]
    assert node.finished(study[0].StudyInstanceUID).result is Result.INCOMPLETE


def test_a_pulled_study_is_graded_and_stays_local_until_delivery_is_asked_for(
    node, pacs, orthanc, tmp_path
):
    study = visit(AccessionNumber="PULLED1")
    orthanc.upload(*cameras.save(study, tmp_path))

    def pull(*options):
        which = ("--config", node.config, "--pacs", "orthanc", "--accession", "PULLED1")
        command = [sys.executable, "-m", "dicom_node", "pull", *which, *options]
        output = subprocess.check_output(command, text=True, timeout=120)
        assert "1 fetched" in output
        assert "once `retinode serve` runs" not in output, "the service was not noticed"
        return node.finished(study[0].StudyInstanceUID)

    local = pull()
    assert (local.result, local.deliveries) == (Result.NO_REFER, [])
    assert pull("--deliver").delivery_state is DeliveryState.SENT
    assert "PULLED1" in {each.AccessionNumber for each in pacs.stored}
    assert not orthanc.find(local.uid, Modality="SR")


def test_tls_with_client_certificates_in_both_directions(tmp_path, authority):
    ca, camera = authority.ca_file, authority.issue("camera")
    server = ServerTls(**authority.issue("pacs"), client_ca_file=ca)
    identity = authority.issue("node")
    with (
        FaultyPacs(tls=server.context()) as pacs,
        RunningNode(
            tmp_path,
            dicom={"tls": identity | {"client_ca_file": ca}, "allowed_callers": ["CAMERA"]},
            pacs=[pacs.settings(tls=identity | {"ca_file": ca})],
        ) as node,
    ):
        study = visit()
        files = cameras.save(study, tmp_path)
        anonymous = ("--propose-jpeg8", "+cf", ca, "+tla")
        certified = (*anonymous[:-1], "+tls", camera["key_file"], camera["certificate_file"])
        for wrong in ({}, {"options": anonymous}, {"options": certified, "calling": "STRANGER"}):
            with pytest.raises(AssertionError):
                storescu(node.dicom_port, *files, **wrong)
        assert node.study(study[0].StudyInstanceUID) is None

        storescu(node.dicom_port, *files, options=certified)
        node.finished(study[0].StudyInstanceUID)
        assert "SR" in {each.Modality for each in pacs.stored}


def test_a_nearly_full_disk_is_not_ready_and_acknowledges_nothing(tmp_path):
    reserve = shutil.disk_usage(tmp_path).total / len(MEGABYTE)
    with RunningNode(tmp_path, dicom={"min_free_megabytes": reserve}) as node:
        study = visit()
        assert node.send(study) == [0xA700, 0xA700]
        assert node.study(study[0].StudyInstanceUID) is None
        ready = node.get("/readyz")
        assert (ready.status_code, ready.json()["checks"]["disk"]) == (503, False)


def test_sigterm_lets_the_object_under_way_be_kept(tmp_path):
    instance = visit()[0]
    with (
        RunningNode(tmp_path) as node,
        Sender(node.dicom_port, syntax=uid.JPEGBaseline8Bit) as busy,
        Sender(node.dicom_port) as idle,
    ):
        busy.begin()
        node.child.send_signal(signal.SIGTERM)
        assert is_closed(idle.socket)
        busy.send(data_set(instance))
        assert busy.finish().Status == 0
        assert node.child.wait(90) == 0
        assert len(node.study(instance.StudyInstanceUID).images) == 1
