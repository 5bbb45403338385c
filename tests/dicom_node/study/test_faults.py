import os
import signal
import sqlite3
from contextlib import closing, contextmanager
from resource import RLIMIT_FSIZE, prlimit

import pytest

from dicom_node import workflow
from dicom_node.intake.receive import Intake
from dicom_node.review import NotAllowed
from dicom_node.store.tables import Image
from dicom_node.study import identity
from dicom_node.sweep import JOBS_FILE
from tests import cameras
from tests.dicom_node.study.clinic import history, later


@contextmanager
def analysis_frozen(node, then=signal.SIGCONT):
    node.wait_until_ready()
    (worker,) = node.workers
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(worker, then)


def test_a_full_disk_acknowledges_nothing_and_the_node_recovers_by_itself(clinic):
    node, kept, refused = clinic.node, clinic.visit(), clinic.visit()
    assert node.send(kept) == [0x0000] * 2
    usual = prlimit(node.child.pid, RLIMIT_FSIZE)
    prlimit(node.child.pid, RLIMIT_FSIZE, (0, usual[1]))  # no write succeeds, not even the log's
    try:
        assert node.send(refused * 5) == [0xA700] * 10
        assert node.study(refused[0].StudyInstanceUID) is None
    finally:
        prlimit(node.child.pid, RLIMIT_FSIZE, usual)
    assert node.process(refused).result == "no_refer"
    assert node.finished(kept[0].StudyInstanceUID).result == "no_refer"
    node.wait_until_ready()


def test_an_image_that_awaits_analysis_keeps_its_study_from_being_cleared(clinic):
    node, visit = clinic.node, clinic.visit()
    clinic.archive.answer = 0xA700
    study = clinic.sign(node.process(visit))
    with analysis_frozen(node, then=signal.SIGKILL):
        assert node.send([later(visit, "diseased", "R")]) == [0x0000]
        study = node.study(study.uid)
        assert [study.settle_at, *(each.due_at for each in study.deliveries)] == [None] * 7
        assert study.result == "incomplete"
        with pytest.raises(NotAllowed, match="still being analysed"):
            clinic.sign(study, comment="seen")
    study = node.finished(study.uid)
    assert (study.result, {each.due_at for each in study.deliveries}) == ("refer", {None})


def test_a_quiet_study_is_not_reported_without_its_last_image(clinic):
    node, visit, clock = clinic.node, clinic.visit(), clinic.visit(left=None)
    uid = visit[0].StudyInstanceUID
    node.send([*visit, *clock])
    node.wait(lambda: not any(node.study(s[0].StudyInstanceUID).analyse_at for s in (visit, clock)))
    with analysis_frozen(node):
        node.send([later(visit, "diseased", "R")])
        before = history(node.study(uid))  # empty, unless the machine is slow
        node.finished(clock[0].StudyInstanceUID)  # which has waited longer than `visit` had to
        assert history(node.study(uid)) == before
    assert history(node.finished(uid)) == [*before, ("preliminary", "refer")]


def test_pulled_studies_yield_to_live_work(clinic):
    node, live = clinic.node, clinic.visit(left=None)
    intake = Intake(node.settings, node.store)
    pulled = [clinic.visit(left=None)[0] for _ in range(9)]
    with analysis_frozen(node):
        for path in cameras.save(pulled, intake.incoming):
            intake.receive(path, "PACS", backfill=True, deliver=False)
        node.send(live)
    analysed = [
        node.finished(each.StudyInstanceUID).photos[0].analysed_at for each in live + pulled
    ]
    assert analysed[0] < max(analysed[1:])


def test_a_file_that_crashes_the_decoder_fails_alone(clinic):
    node, visit = clinic.node, clinic.visit()
    with analysis_frozen(node):
        node.send(visit)
        with node.store.changing(node.study(visit[0].StudyInstanceUID).id) as (_, study):
            name = f"{study.images[0].path}.crash"  # which the injected fault looks for
            cameras.write(later(visit, "healthy", "R"), node.store.path(name)).chmod(0o600)
            particulars = identity.particulars(visit[0])
            study.images.append(
                Image(sop_uid="1.2", series_uid="1.3", path=name, caller="CAMERA", **particulars)
            )
    study = node.finished(study.uid)
    assert [photo.status for photo in study.photos] == ["graded", "graded", "failed"]
    assert history(study) == [("preliminary", "incomplete")]
    assert "the decoder crashed" in study.latest.findings.reason


def test_running_out_of_gpu_memory_is_shown_and_is_no_result(clinic):
    node, visit = clinic.node, clinic.visit()
    uid = visit[0].StudyInstanceUID
    clinic.device.write_text("out of memory")
    node.send(visit)
    assert "out of memory" in node.wait(lambda: node.study(uid).fault)
    assert node.study(uid).photos == []
    clinic.device.unlink()
    study = node.finished(uid)
    assert (history(study), study.fault) == ([("preliminary", "no_refer")], None)


def test_a_job_whose_end_was_never_recorded_does_not_block_its_study(clinic):
    study = clinic.node.process(clinic.visit())
    with closing(sqlite3.connect(clinic.node.store.folder / JOBS_FILE, timeout=30)) as jobs, jobs:
        jobs.execute(
            "INSERT INTO workflow_status (workflow_uuid, status, name, executor_id, queue_name,"
            " application_name, deduplication_id, created_at, updated_at)"
            " VALUES ('stuck', 'PENDING', 'report', 'local', 'reports', 'retinode', ?, 0, 0)",
            [f"{workflow.VERSION}/{study.id}"],
        )
    assert clinic.in_ehr(clinic.sign(study).patient_id) == ["final"]
    assert "ended unrecorded" in clinic.node.log
