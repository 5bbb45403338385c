"""Stopping, dying and starting again."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from dicom_node.review import NotAllowed
from dicom_node.store.tables import Corrections
from dicom_node.sweep import JOBS_FILE
from tests import cameras
from tests.dicom_node.study.clinic import picture
from tests.killing import faults_after_kills
from tests.peers.faulty import FaultyPacs
from tests.peers.processes import free_port
from tests.running_node import ROOT, SERVE, RunningNode


def test_kills_under_load_lose_nothing_and_double_nothing(tmp_path, orthanc, medplum):
    with RunningNode(tmp_path, pacs=[orthanc.settings()], fhir=medplum.settings()) as node:
        acknowledged, faults = faults_after_kills(node, orthanc, medplum, kills=3, seed=1)
    assert acknowledged >= 4
    assert faults == []


def test_a_report_outlasts_a_dead_pacs_a_restart_and_a_restore_from_backup(tmp_path):
    port = free_port()
    pacs = {"name": "main", "host": "127.0.0.1", "port": port, "ae_title": "FAULTY"}
    waiting = cameras.study(PatientID="SECOND")
    with RunningNode(tmp_path, pacs=[pacs]) as node:
        study = node.process(cameras.study())
        assert study.delivery_state == "retrying"
        assert node.send(waiting) == [0x0000] * 2
        backup = [sys.executable, "-m", "dicom_node", "backup", tmp_path / "copy"]
        subprocess.run([*backup, "--config", node.config], check=True, cwd=ROOT)

        second = subprocess.run([*SERVE, "--config", node.config], capture_output=True, cwd=ROOT)
        assert second.returncode == 1
        assert b"another node is running" in second.stderr
        children = children_of(node)
        assert node.stop() == 0
        assert not any(Path(f"/proc/{child}").exists() for child in children)
        assert '"level": "error"' not in node.log
    (tmp_path / "data").rename(tmp_path / "lost")

    settings = {"pacs": [pacs], "data_dir": str(tmp_path / "copy")}
    with FaultyPacs(port=port) as peer, RunningNode(tmp_path, **settings) as node:
        for uid in (study.uid, waiting[0].StudyInstanceUID):
            node.wait(lambda uid=uid: node.study(uid).delivery_state == "sent")
        assert len({each.SOPInstanceUID for each in peer.stored}) == len(peer.stored) == 10
        assert study.latest.uid in {each.SOPInstanceUID for each in peer.stored}


def test_a_failing_device_gives_no_result_and_an_upgrade_strands_no_work(tmp_path):
    visit = cameras.study()
    with RunningNode(tmp_path, inference={"device": "cuda:99"}) as node:
        node.send(visit)
        uid = visit[0].StudyInstanceUID
        assert "the model did not start" in node.wait(lambda: node.study(uid).fault)
        assert (node.study(uid).photos, node.study(uid).versions) == ([], [])
        assert node.get("/readyz").json()["checks"]["analysis"] is False
        assert 'retinode_queue_depth{queue="analysis"} 2.0' in node.get("/metrics").text
        node.kill()

        with closing(sqlite3.connect(node.store.folder / JOBS_FILE)) as jobs, jobs:
            jobs.execute(
                "UPDATE workflow_status SET application_version = '0', status = 'PENDING',"
                " deduplication_id = '0/' || workflow_uuid"
            )
        node.configure(inference={"device": "cpu"})
        study = node.start().finished(uid)
        assert (study.result, study.fault) == ("no_refer", None)

        results = node.store.results_folder(uid)
        assert str(results) in node.log
        assert json.loads((results / "fhir.json").read_bytes())["resourceType"] == "Bundle"


def test_a_disk_that_fills_up_is_never_acknowledged_and_the_node_recovers(tmp_path):
    with RunningNode(tmp_path) as node:
        kept, refused = cameras.study(), cameras.study()
        node.wait_until_ready()
        assert node.send(kept) == [0x0000] * 2
        _, unlimited = resource.prlimit(node.child.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(node.child.pid, resource.RLIMIT_FSIZE, (0, unlimited))  # no write succeeds
        assert node.send(refused * 5) == [0xA700] * 10
        assert node.study(refused[0].StudyInstanceUID) is None

        resource.prlimit(node.child.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert node.process(refused).result == "no_refer"
        assert node.finished(kept[0].StudyInstanceUID).result == "no_refer"
        node.wait_until_ready()


def test_an_acknowledged_image_that_awaits_analysis_keeps_its_study_from_being_cleared(tmp_path):
    visit, clock = cameras.study(), cameras.study()
    uid = visit[0].StudyInstanceUID
    with RunningNode(tmp_path, dicom={"settle_seconds": 3}) as node:
        node.wait_until_ready()
        node.send([*visit, *clock])
        node.wait(lambda: all(node.study(s[0].StudyInstanceUID).photos[1:] for s in (visit, clock)))
        (worker,) = children_of(node)
        os.kill(worker, signal.SIGSTOP)
        try:
            node.send([cameras.photograph(picture("diseased", "R"), "R", StudyInstanceUID=uid)])
            before = node.study(uid).versions
            node.finished(clock[0].StudyInstanceUID)  # so the first study has been quiet as long
            assert len(node.study(uid).versions) == len(before)
            with pytest.raises(NotAllowed):
                study = node.study(uid)
                node.reviews.sign(study.id, study.revision, "Dr Vega", Corrections())
        finally:
            os.kill(worker, signal.SIGKILL)
        assert node.finished(uid).latest.findings.result == "refer"


def children_of(node):
    lists = Path(f"/proc/{node.child.pid}/task").glob("*/children")
    return [int(pid) for each in lists for pid in each.read_text().split()]
