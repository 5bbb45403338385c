import base64

import pytest
from fhir.resources.R4B.bundle import Bundle
from pydicom import uid

from inference.findings import Eye, EyeReading
from structured_reports.fhir import build_bundle, stored_version
from structured_reports.report import ReportStatus
from tests.structured_reports.examples import (
    UNGRADABLE,
    VERSIONS,
    healthy,
    report,
    source,
    successor,
)
from tests.structured_reports.readers import by_code, resources


def file(medplum, version, patient):
    answer = medplum.http.post(medplum.base_url, json=build_bundle(version, patient))
    statuses = {
        each["response"]["status"][:3] for each in answer.raise_for_status().json()["entry"]
    }
    assert statuses <= {"200", "201"}


@pytest.mark.parametrize("name", VERSIONS)
def test_three_validators_accept_it(name, medplum):
    linked = build_bundle(VERSIONS[name], "Patient/1", order="ServiceRequest/2", pdf=b"%PDF")
    for bundle in linked, build_bundle(VERSIONS[name]):
        assert medplum.errors(bundle) == []
        Bundle.model_validate(bundle)


def test_it_carries_the_conclusion_the_order_the_signer_and_the_pdf():
    bundle = build_bundle(successor(report()), "Patient/1", order="ServiceRequest/2", pdf=b"%PDF")
    (stated,) = resources(bundle, "DiagnosticReport")
    assert stated["conclusion"].startswith(
        "Urgent referral.\nRefer to an ophthalmologist urgently."
    )
    assert stated["basedOn"] == [{"reference": "ServiceRequest/2"}]
    assert stated["resultsInterpreter"] == [{"display": "Dr Ines Varga"}]
    assert stated["effectiveDateTime"] == "2026-09-14T09:30:00+00:00"
    assert base64.b64decode(stated["presentedForm"][0]["data"]) == b"%PDF"
    observed = by_code(resources(bundle, "Observation"))
    assert [each["code"] for each in observed["71491-5"]["valueCodeableConcept"]["coding"]] == [
        "LA18646-2",
        "312905005",
    ]
    assert observed["URGENCY"]["valueCodeableConcept"]["text"] == "Urgent"
    assert observed["RESULT"]["interpretation"][0]["coding"][0]["code"] == "AA"
    assert resources(bundle, "Patient") == []


def test_an_ungradable_eye_has_a_reason_and_no_value():
    grade = by_code(resources(build_bundle(report(healthy(), UNGRADABLE)), "Observation"))[
        "71490-7"
    ]
    assert grade["dataAbsentReason"]["text"] == "Not assessed: out of focus"
    assert "valueCodeableConcept" not in grade


def test_the_ehrs_own_imaging_study_is_linked_and_left_alone():
    bundle = build_bundle(report(), "Patient/1", imaging_study="ImagingStudy/9")
    assert resources(bundle, "ImagingStudy") == []
    assert resources(bundle, "DiagnosticReport")[0]["imagingStudy"] == [
        {"reference": "ImagingStudy/9"}
    ]


def test_each_version_replaces_the_last_and_leaves_nothing_standing(medplum):
    study = {"StudyInstanceUID": uid.generate_uid()}
    wrong, right = medplum.add_patient(uid.generate_uid()), medplum.add_patient(uid.generate_uid())
    photos = source(healthy(), **study), source(healthy(Eye.LEFT), **study)
    signed = successor(report(*photos))
    amended = successor(signed, ReportStatus.AMENDED, readings={Eye.LEFT: EyeReading(None, None)})

    def chart(patient, kind):
        return medplum.search(kind, subject=patient)

    for version, status, instances, left_graded in (
        (report(photos[0]), "preliminary", 1, False),
        (signed, "final", 2, True),
        (signed, "final", 2, True),
        (amended, "amended", 2, False),
        (successor(amended, ReportStatus.WITHDRAWN), "entered-in-error", 2, False),
    ):
        file(medplum, version, wrong)
        (stated,), (images,) = chart(wrong, "DiagnosticReport"), chart(wrong, "ImagingStudy")
        observed = chart(wrong, "Observation")
        assert [each["status"] for each in (stated, *observed)] == [status] * 8
        assert {each["reference"] for each in stated["result"]} == {
            f"Observation/{each['id']}" for each in observed
        }
        assert (stored_version(stated), images["numberOfInstances"]) == (version.version, instances)
        assert ("valueCodeableConcept" in by_code(observed)["71490-7"]) == left_graded

    file(medplum, report(PatientID="corrected", **study), right)
    kinds = "DiagnosticReport", "ImagingStudy", "Observation"
    assert {each["status"] for kind in kinds for each in chart(wrong, kind)} == {"entered-in-error"}
    assert all("dataAbsentReason" in each for each in by_code(chart(wrong, "Observation")).values())
    assert [len(chart(right, kind)) for kind in kinds] == [1, 1, 7]
    assert (
        len(
            {
                each["device"]["reference"]
                for p in (wrong, right)
                for each in chart(p, "Observation")
            }
        )
        == 1
    )
