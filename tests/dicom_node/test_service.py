"""Stopping, dying and starting again."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from dicom_node.sweep import JOBS_FILE
from tests import cameras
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
        children = node.workers
        assert node.stop() == 0
        assert not any(Path(f"/proc/{child}").exists() for child in children)
        assert '"stack"' not in node.log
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
