"""Several machines on one PostgreSQL."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from sqlalchemy import text

from tests import cameras
from tests.dicom_node.study.clinic import picture
from tests.killing import audit
from tests.running_node import RunningNode

BUSY = text(
    "SELECT count(*) FROM dbos.workflow_status WHERE status = 'PENDING' AND executor_id ~ :n"
)
DROP_CONNECTIONS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


def test_three_nodes_share_the_work_and_outlive_one(tmp_path, postgres_url, orthanc, medplum):
    def node(name, *roles):
        return RunningNode(
            tmp_path / name,
            data_dir=str(tmp_path / "shared"),
            database_url=postgres_url,
            work={"roles": roles, "takeover_seconds": 3},
            pacs=[orthanc.settings()],
            fhir=medplum.settings(),
        )

    front = node("front", "receive", "web")
    doomed = node("doomed", "receive", "analyse", "deliver")
    survivor = node("survivor", "analyse", "deliver")
    visits = []
    for number in range(6):
        patient_id = f"CLUSTER{number}"
        eyes = [picture("healthy", "R")], [picture("healthy", "L")]
        visits.append((medplum.add_patient(patient_id), cameras.study(*eyes, PatientID=patient_id)))

    def has_jobs():
        with front.store.reading() as session:
            return session.scalar(BUSY, {"n": f"-{doomed.child.pid}-"})

    def freeze_in_mid_job():
        os.kill(doomed.child.pid, signal.SIGSTOP)
        return has_jobs() or os.kill(doomed.child.pid, signal.SIGCONT)

    with ExitStack() as running, ThreadPoolExecutor() as pool:
        list(pool.map(running.enter_context, (front, doomed)))  # they race to create the tables
        rights, lefts = zip(*(visit for _, visit in visits), strict=True)
        sent = [pool.submit(front.send, rights), pool.submit(doomed.send, lefts)]
        assert [each.result() for each in sent] == [[0x0000] * 6] * 2
        doomed.wait(freeze_in_mid_job, "a job to be running")
        doomed.kill()

        running.enter_context(survivor)
        assert [fault for each in visits for fault in audit(front, orthanc, medplum, *each)] == []
        assert "taking over" in survivor.log

        with front.store.reading() as session:  # as a restart of the database would
            session.execute(DROP_CONNECTIONS)
        study = front.study(rights[0].StudyInstanceUID)
        front.reviews.sign(study.id, study.revision, "Dr Vega", study.latest.corrections)
        front.finished(study.uid)
        (report,) = medplum.search("DiagnosticReport", subject=visits[0][0])
        assert report["status"] == "final"
        assert (front.stop(), survivor.stop()) == (0, 0)
