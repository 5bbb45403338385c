import threading
from datetime import timedelta

import httpx
import pytest

from dicom_node.review import NotAllowed
from dicom_node.store.columns import now
from dicom_node.study.outbox import next_attempt
from tests.dicom_node.study.clinic import deliveries, later, unknown_patient
from tests.peers.faulty import ABORT


def wait_for(clinic, study, destination, *states):
    def reached():
        return deliveries(clinic.node.study(study.uid), destination) == list(states)

    clinic.node.wait(reached, f"{destination} to be {states}")


@pytest.mark.parametrize("answer", [httpx.Response(429), httpx.Response(503), ABORT], ids=str)
def test_a_failing_ehr_gets_only_the_newest_version_when_it_returns(clinic, answer):
    clinic.gateway.answer = lambda request: answer
    study = clinic.sign(clinic.node.process(clinic.visit()))
    assert deliveries(study, "fhir") == ["superseded", "retrying"]
    assert deliveries(study, "orthanc") == ["sent", "sent"]
    assert study.deliveries[-1].cause

    clinic.gateway.answer = lambda request: None
    wait_for(clinic, study, "fhir", "superseded", "sent")
    assert clinic.in_ehr(study.patient_id) == ["final"]
    with pytest.raises(NotAllowed):
        clinic.node.reviews.retry(study.deliveries[2].id, "admin")


def test_a_hanging_ehr_delays_no_pacs_and_its_old_version_never_lands_last(clinic):
    arrived, resume = threading.Event(), threading.Event()

    def hang_once(request):
        if request.method == "POST" and b"preliminary" in request.content:
            arrived.set()
            resume.wait(120)

    clinic.gateway.answer = hang_once
    visit = clinic.visit()
    try:
        clinic.node.send(visit)
        assert arrived.wait(120)
        study = clinic.node.study(visit[0].StudyInstanceUID)
        wait_for(clinic, study, "orthanc", "sent")
        clinic.node.reviews.sign(study.id, study.revision, "Dr Vega", study.latest.corrections)
        wait_for(clinic, study, "orthanc", "sent", "sent")
        assert clinic.in_ehr(study.patient_id) == []
    finally:
        resume.set()
    wait_for(clinic, study, "fhir", "sent", "sent")
    assert clinic.in_ehr(study.patient_id) == ["final"]


def test_a_refusal_is_shown_with_its_cause_and_can_be_retried(clinic):
    clinic.archive.answer = 0xA900
    study = clinic.sign(clinic.node.process(clinic.visit()))
    (refused,) = [each for each in study.deliveries if each.state == "refused"]
    assert "A900" in refused.cause
    assert (study.delivery_state, refused.due_at) == ("refused", None)

    clinic.archive.answer = 0xA700
    clinic.node.reviews.retry(refused.id, "admin")
    wait_for(clinic, study, "archive", "superseded", "retrying")
    clinic.archive.answer = 0x0000
    wait_for(clinic, study, "archive", "superseded", "sent")
    assert len(clinic.in_archive(study)) == 5


def test_a_patient_whom_the_ehr_learns_of_later_gets_the_report_then(clinic):
    study = clinic.node.process(clinic.visit(PatientID=unknown_patient()))
    assert "no patient" in study.deliveries[-1].cause
    clinic.medplum.add_patient(study.patient_id)
    wait_for(clinic, study, "fhir", "sent")
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]


def test_nothing_more_leaves_once_a_second_patient_turns_up(clinic):
    clinic.gateway.answer = lambda request: httpx.Response(503)
    visit = clinic.visit()
    clinic.node.process(visit)
    study = clinic.node.process([later(visit, "healthy", "R", PatientID="OTHER")])
    assert deliveries(study, "fhir") == ["retrying"]
    assert [each.due_at for each in study.deliveries] == [None] * 3


def test_retries_slow_down_to_a_ceiling_and_never_stop():
    def pause(failures, asked=None):
        return (next_attempt(failures, 300, asked) - now()) / timedelta(seconds=1)

    assert pause(1) <= 1 < pause(4) <= 8
    assert 200 < pause(100_000) <= 300
    assert 500 < pause(1, asked=600) <= 600
