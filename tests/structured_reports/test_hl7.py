import base64

import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from structured_reports.hl7 import Route, build_oru, control_id
from tests.structured_reports.examples import VERSIONS, report, successor
from tests.structured_reports.readers import segments

ROUTE = Route("RETINODE", "EYE", "EHR", "HOSPITAL", "DEFAULT")


@pytest.mark.parametrize("name", VERSIONS)
def test_hl7apy_accepts_it(name):
    message = parse_message(build_oru(VERSIONS[name], ROUTE, pdf=b"%PDF"), VALIDATION_LEVEL.STRICT)
    assert message.validate()
    assert message.msh.msh_10.value == control_id(VERSIONS[name])
    assert message.msh.msh_18.value == "UNICODE UTF-8"


@pytest.mark.parametrize(
    ("name", "of_report", "of_results", "flag", "priority"),
    [
        ("urgent", "P", "P", "AA", "S"),
        ("healthy", "P", "P", "N", "R"),
        ("ungradable", "P", "P", "A", "R"),
        ("signed", "F", "F", "AA", "S"),
        ("amended", "C", "C", "AA", "S"),
        ("withdrawn", "C", "W", "", "R"),
    ],
)
def test_status_and_urgency(name, of_report, of_results, flag, priority):
    message = build_oru(VERSIONS[name], ROUTE)
    (order,), results = segments(message, "OBR"), segments(message, "OBX")
    assert (order[25], order[27]) == (of_report, f"^^^^^{priority}")
    assert {each[11] for each in results} == {of_results}
    assert results[0][8] == flag


def test_every_version_fills_the_same_results_under_a_new_control_id():
    messages = [segments(build_oru(each, ROUTE), "OBX") for each in VERSIONS.values()]
    assert len({tuple(each[3] for each in results) for results in messages}) == 1
    assert len({each[3] for each in messages[0]}) == len(messages[0])
    assert all(each[5] for results in messages for each in results)
    assert len(set(map(control_id, VERSIONS.values()))) == len(VERSIONS)


def test_it_names_the_patient_and_the_order():
    ordered = report(
        PatientName="Okafor^Amara^N^Dr^Jr",
        IssuerOfPatientID="",
        PlacerOrderNumberImagingServiceRequest="ORD7",
    )
    message = build_oru(ordered, ROUTE, pdf=b"%PDF")
    (patient,), (order,) = segments(message, "PID"), segments(message, "OBR")
    assert patient[3:] == ["MRN4711^^^DEFAULT^MR", "", "Okafor^Amara^N^Jr^Dr", "", "19580412", "F"]
    assert (order[2], order[3], order[18]) == ("ORD7", "ACC0815", "ACC0815")
    assert base64.b64decode(segments(message, "OBX")[-1][5].split("^")[4]) == b"%PDF"


def test_users_text_cannot_become_structure():
    odd = report(PatientID="a|b^c~d&e", PatientName="=山田|^太郎")
    signed = successor(odd, clinician="A&B^C", comment="one\\two\rPID|2\x1c\x0b")
    message = build_oru(signed, ROUTE)
    (patient,) = segments(message, "PID")
    assert patient[3] == r"a\F\b\S\c\R\d\T\e^^^CLINIC^MR"
    assert patient[5] == "山田\\F\\^太郎"
    assert segments(message, "OBR")[0][32] == r"&A\T\B\S\C"
    assert r"~Comment: one\E\two~PID\F\2~" in message
    assert message.replace("\r", "").isprintable()
