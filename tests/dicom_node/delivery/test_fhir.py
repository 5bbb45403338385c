import base64
import json
from collections import Counter

import httpx
import pytest

from dicom_node.delivery.destination import Held, Refused, TryLater
from tests.dicom_node.delivery.parcels import PDF, new_parcel, signed, withdrawal
from tests.peers.faulty import ABORT, Gateway

FIRST = {"ImagingStudy": 1, "Observation": 7, "DiagnosticReport": 1}


@pytest.fixture
def parcel():
    return new_parcel()


@pytest.fixture
def patient(medplum, parcel):
    return medplum.add_patient(parcel.patient_id)


@pytest.fixture
def gateway(medplum):
    with Gateway(medplum.origin) as peer:
        yield peer


@pytest.fixture(params=["transactions", "one by one"])
def destination(request, ehr, gateway):
    if request.param == "one by one":
        gateway.answer = on_transaction(httpx.Response(405))
    return ehr(gateway)


def is_transaction(request):
    return (request.method, request.url.path.rstrip("/")) == ("POST", "/fhir")


def on_transaction(answer):
    return lambda request: is_transaction(request) and answer


def outcome(status, code, diagnostics="Okafor is in the way"):
    issue = {"severity": "error", "code": code, "diagnostics": diagnostics}
    return httpx.Response(status, json={"resourceType": "OperationOutcome", "issue": [issue]})


def chart(medplum, patient):
    return [each for kind in FIRST for each in medplum.search(kind, subject=patient)]


def kinds(resources):
    return Counter(each["resourceType"] for each in resources)


def statuses(medplum, patient):
    return {each["status"] for each in chart(medplum, patient)} - {"available"}


def test_retries_and_later_versions_leave_one_of_each_resource(
    destination, gateway, medplum, parcel, patient
):
    for each in (parcel, parcel, signed(parcel), signed(parcel)):
        destination.send(each)
    *parts, report = chart(medplum, patient)
    assert kinds([*parts, report]) == FIRST
    assert statuses(medplum, patient) == {"final"}
    linked = {each["reference"] for each in report["result"] + report["imagingStudy"]}
    assert linked == {f"{each['resourceType']}/{each['id']}" for each in parts}
    device = medplum.http.get(parts[1]["device"]["reference"]).json()
    assert len(medplum.search("Device", identifier=device["identifier"][0]["value"])) == 1
    assert base64.b64decode(report["presentedForm"][0]["data"]) == PDF
    assert [error for each in (*parts, report) for error in medplum.errors(each)] == []
    assert len(gateway.connections) == 1


def test_an_old_version_never_overwrites_a_newer_one(destination, medplum, parcel, patient):
    destination.send(signed(parcel))
    with pytest.raises(Refused, match="later version 2"):
        destination.send(parcel)
    assert statuses(medplum, patient) == {"final"}


def test_a_first_version_that_arrives_after_the_second_changes_nothing(
    ehr, gateway, medplum, parcel, patient
):
    gateway.answer = on_transaction(httpx.Response(504))
    with pytest.raises(TryLater):
        ehr(gateway).send(parcel)
    ehr().send(signed(parcel))
    gateway.forward(gateway.requests[-1])
    assert (kinds(chart(medplum, patient)), statuses(medplum, patient)) == (FIRST, {"final"})


def test_a_first_version_that_arrives_just_before_the_second_is_replaced(
    ehr, gateway, medplum, parcel, patient
):
    gateway.answer = lambda request: is_transaction(request) and first_lands()

    def first_lands():
        gateway.answer = lambda _: None
        ehr().send(parcel)

    ehr(gateway).send(signed(parcel))
    assert (kinds(chart(medplum, patient)), statuses(medplum, patient)) == (FIRST, {"final"})


def test_an_update_that_arrives_after_a_newer_version_changes_no_report(
    ehr, gateway, medplum, parcel, patient
):
    ehr().send(parcel)
    gateway.answer = on_transaction(httpx.Response(504))
    with pytest.raises(TryLater):
        ehr(gateway).send(parcel)
    ehr().send(signed(parcel))
    gateway.forward(gateway.requests[-1])
    assert medplum.search("DiagnosticReport", subject=patient)[0]["status"] == "final"


def test_a_withdrawal_reaches_the_patient_that_the_report_was_filed_under(
    destination, medplum, parcel, patient
):
    destination.send(parcel)
    renumbered = medplum.http.get(patient).json() | {"identifier": [{"value": "another"}]}
    medplum.http.put(patient, json=renumbered).raise_for_status()
    heir = medplum.add_patient(parcel.patient_id)
    with pytest.raises(Held, match="filed under another patient"):
        destination.send(signed(parcel))
    destination.send(withdrawal(parcel))
    assert {each["status"] for each in chart(medplum, patient)} == {"entered-in-error"}
    assert chart(medplum, heir) == []


def test_a_corrected_patient_gets_a_report_of_their_own(ehr, medplum, parcel, patient):
    corrected = new_parcel(StudyInstanceUID=parcel.report.header.StudyInstanceUID)
    right = medplum.add_patient(corrected.patient_id)
    for each in (parcel, withdrawal(parcel), corrected):
        ehr().send(each)
    assert statuses(medplum, patient) == {"entered-in-error"}
    assert (kinds(chart(medplum, right)), statuses(medplum, right)) == (FIRST, {"preliminary"})


def test_withdrawing_what_was_never_filed_writes_nothing(ehr, medplum, parcel, patient):
    ehr().send(withdrawal(parcel))
    assert chart(medplum, patient) == []


@pytest.mark.parametrize(("then", "status"), [(signed, "final"), (withdrawal, "entered-in-error")])
def test_parts_left_by_a_broken_delivery_are_taken_over(
    ehr, gateway, medplum, parcel, patient, then, status
):
    def lose_an_answer(request):
        if (request.method, request.url.path) == ("POST", "/fhir/Observation"):
            return gateway.forward(request) and ABORT
        return is_transaction(request) and httpx.Response(405)

    gateway.answer = lose_an_answer
    with pytest.raises(TryLater):
        ehr(gateway).send(parcel)
    assert kinds(chart(medplum, patient)) == {"ImagingStudy": 1, "Observation": 1}
    gateway.answer = on_transaction(httpx.Response(405))
    ehr(gateway).send(then(parcel))
    assert (kinds(chart(medplum, patient)), statuses(medplum, patient)) == (FIRST, {status})


@pytest.mark.parametrize("code", ["not-supported", "invalid"])
def test_a_server_without_transactions_is_told_by_its_outcome_or_its_capabilities(
    ehr, gateway, medplum, parcel, patient, code
):
    bare = httpx.Response(200, json={"resourceType": "CapabilityStatement"})
    gateway.answer = lambda request: (
        (is_transaction(request) and outcome(400, code))
        or (code == "invalid" and request.url.path == "/fhir/metadata" and bare)
    )
    ehr(gateway).send(parcel)
    assert kinds(chart(medplum, patient)) == FIRST


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (outcome(422, "invalid"), Refused, "HTTP 422"),
        (outcome(403, "forbidden"), Refused, "lacks a right"),
        (outcome(413, "too-long"), Refused, "size"),
        (outcome(500, "exception"), TryLater, "HTTP 500"),
        (outcome(412, "conflict"), TryLater, "HTTP 412"),
        (outcome(200, "invalid"), TryLater, "no FHIR bundle"),
        (httpx.Response(200, html="Log in"), TryLater, "a web page"),
        (httpx.Response(200, json={"resourceType": "Bundle"}), TryLater, "did not confirm"),
        (httpx.Response(302, headers={"Location": "/login"}), TryLater, "not followed"),
        (ABORT, TryLater, "closed the connection"),
    ],
)
def test_a_transaction_that_fails_is_not_sent_in_parts(
    ehr, gateway, medplum, parcel, patient, answer, error, words
):
    gateway.answer = on_transaction(answer)
    with pytest.raises(error, match=words) as raised:
        ehr(gateway).send(parcel)
    assert "Okafor" not in str(raised.value)
    assert chart(medplum, patient) == []


def test_one_refused_entry_in_a_200_is_a_refusal(ehr, gateway, parcel, patient):
    def refuse_the_report(request):
        if not is_transaction(request):
            return None
        entries = [{"response": {"status": "201"}} for _ in json.loads(request.content)["entry"]]
        entries[-1]["response"] = {"status": "400 Bad", "outcome": outcome(400, "invalid").json()}
        return httpx.Response(200, json={"resourceType": "Bundle", "entry": entries})

    gateway.answer = refuse_the_report
    with pytest.raises(Refused, match=r"HTTP 400.*DiagnosticReport") as raised:
        ehr(gateway).send(parcel)
    assert raised.value.detail == "Okafor is in the way"


def test_a_busy_server_sets_the_pause(ehr, gateway, parcel):
    gateway.answer = lambda _: httpx.Response(429, headers={"Retry-After": "120"})
    with pytest.raises(TryLater, match="429") as raised:
        ehr(gateway).send(parcel)
    assert raised.value.retry_after == 120


@pytest.mark.parametrize(("own", "linked"), [(0, False), (1, True), (2, False)])
def test_the_report_links_to_the_patients_only_order_with_its_accession_number(
    ehr, medplum, parcel, patient, own, linked
):
    def order(subject, status="active"):
        identifier = [{"system": "urn:ris", "value": parcel.report.header.AccessionNumber}]
        fields = {"identifier": identifier, "subject": {"reference": subject}, "status": status}
        return {"reference": medplum.create("ServiceRequest", intent="order", **fields)}

    order(medplum.add_patient("someone else"))
    order(patient, "entered-in-error")
    orders = [order(patient) for _ in range(own)]
    ehr().send(parcel)
    assert chart(medplum, patient)[-1].get("basedOn") == (orders if linked else None)


def test_a_server_that_hides_its_orders_still_gets_the_report(
    ehr, gateway, medplum, parcel, patient
):
    gateway.answer = lambda r: r.url.path == "/fhir/ServiceRequest" and httpx.Response(403)
    ehr(gateway).send(parcel)
    assert kinds(chart(medplum, patient)) == FIRST


def test_the_ehrs_own_imaging_study_is_linked_and_left_alone(ehr, medplum, parcel, patient):
    uid = {"system": "urn:dicom:uid", "value": f"urn:oid:{parcel.report.header.StudyInstanceUID}"}
    theirs = medplum.create(
        "ImagingStudy", identifier=[uid], status="available", subject={"reference": patient}
    )
    ehr().send(parcel)
    ehr().send(withdrawal(parcel))
    *parts, report = chart(medplum, patient)
    assert (kinds([*parts, report]), parts[0]["status"]) == (FIRST, "available")
    assert report["imagingStudy"] == [{"reference": theirs}]


def test_the_probe_only_reads_and_names_a_wrong_endpoint(ehr, gateway):
    assert "FHIR 4.0.1" in ehr(gateway).probe()
    assert {each.method for each in gateway.requests} == {"GET"}
    old = {"resourceType": "CapabilityStatement", "fhirVersion": "3.0.2"}
    for answer, words in [
        (httpx.Response(200, json=old), "R4 endpoint"),
        (httpx.Response(200, html="Welcome"), "the part before /Patient"),
        (httpx.Response(404), "check the URL"),
    ]:
        gateway.answer = lambda _, answer=answer: answer
        with pytest.raises((Refused, TryLater), match=words):
            ehr(gateway).probe()
