from uuid import uuid4

import httpx
import pytest

from dicom_node.delivery.destination import Held, TryLater
from tests.dicom_node.delivery.parcels import new_parcel
from tests.peers.faulty import Gateway
from tests.peers.medplum import ID_SYSTEM


@pytest.fixture
def system():
    """An identifier system that no other test uses."""
    return f"urn:uuid:{uuid4()}"


def reports(medplum, *patients):
    return [len(medplum.search("DiagnosticReport", subject=each)) for each in patients]


def test_a_report_waits_for_its_patient_to_be_registered(ehr, medplum):
    parcel = new_parcel()
    with pytest.raises(
        TryLater, match=f"no patient in the EHR has this ID in the system {ID_SYSTEM}"
    ):
        ehr().send(parcel)
    assert medplum.search("Patient", identifier=parcel.patient_id) == []
    patient = medplum.add_patient(parcel.patient_id)
    ehr().send(parcel)
    assert reports(medplum, patient) == [1]


def test_a_report_waits_while_two_patients_bear_the_id(ehr, medplum):
    parcel = new_parcel()
    twins = [medplum.add_patient(parcel.patient_id) for _ in range(2)]
    with pytest.raises(TryLater, match="2 patients"):
        ehr().send(parcel)
    assert reports(medplum, *twins) == [0, 0]


@pytest.mark.parametrize("patient_id", ["A,B", "A&B", "A B", "A+B", "A$B", "A%2CB", "A#B?", "a"])
def test_an_odd_id_finds_that_patient_and_no_other(ehr, medplum, system, patient_id):
    others = [medplum.add_patient(each, system=system) for each in ("A", "B", "AB")]
    patient = medplum.add_patient(patient_id, system=system)
    ehr(patient_id_system=system).send(new_parcel(PatientID=patient_id))
    assert reports(medplum, patient, *others) == [1, 0, 0, 0]


def test_an_id_with_a_bar_is_escaped_and_a_servers_false_match_ignored(ehr, medplum, system):
    other, patient = (medplum.add_patient(each, system=system) for each in ("A", "A|B"))
    parcel = new_parcel(PatientID="A|B")
    with pytest.raises(TryLater, match="no patient"):  # Medplum's router cuts the ID at the bar
        ehr(patient_id_system=system).send(parcel)

    def as_the_standard_says(request):
        if request.url.params.get("identifier") == rf"{system}|A\|B":
            return medplum.http.get("Patient", params={"_id": patient.partition("/")[2]})
        return None

    with Gateway(medplum.origin) as gateway:
        gateway.answer = as_the_standard_says
        ehr(gateway, patient_id_system=system).send(parcel)
    assert reports(medplum, patient, other) == [1, 0]


def test_one_match_on_the_first_of_several_pages_is_not_the_only_one(ehr, medplum):
    parcel = new_parcel()
    patient = medplum.add_patient(parcel.patient_id)
    with Gateway(medplum.origin) as gateway:
        more = {"link": [{"relation": "next", "url": f"{gateway.origin}/next"}]}
        gateway.answer = lambda request: (
            request.url.path == "/fhir/Patient"
            and httpx.Response(200, json=gateway.forward(request).json() | more)
        )
        with pytest.raises(TryLater, match="more than a page"):
            ehr(gateway).send(parcel)
    assert reports(medplum, patient) == [0]


@pytest.mark.parametrize("patient_id", ["", "  "])
def test_an_empty_id_is_held(ehr, medplum, system, patient_id):
    only = medplum.add_patient("A", system=system)
    with pytest.raises(Held, match="no patient ID"):
        ehr(patient_id_system=system).send(new_parcel(PatientID=patient_id))
    assert reports(medplum, only) == [0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("19580412", "1958-04-12"), ("19580412", "1958"), ("19580412", None), ("", "1958-04-12")],
)
def test_birth_dates_that_do_not_contradict_each_other_pass(ehr, medplum, ours, theirs):
    parcel = new_parcel(PatientBirthDate=ours)
    patient = medplum.add_patient(parcel.patient_id, theirs)
    ehr().send(parcel)
    assert reports(medplum, patient) == [1]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"birthDate": "1958-12-04"}, "another birth date"),
        ({"birthDate": "1985"}, "another birth date"),
        ({"active": False}, "inactive"),
        ({"link": [{"type": "replaced-by", "other": {"reference": "Patient/1"}}]}, "merged"),
    ],
)
def test_a_doubtful_match_is_held(ehr, medplum, fields, words):
    parcel = new_parcel(PatientBirthDate="19580412")
    identifier = [{"system": ID_SYSTEM, "value": parcel.patient_id}]
    patient = medplum.create("Patient", identifier=identifier, **fields)
    with pytest.raises(Held, match=words) as raised:
        ehr().send(parcel)
    assert parcel.patient_id not in str(raised.value)
    assert "19" not in str(raised.value)
    assert reports(medplum, patient) == [0]


def test_the_issuer_chooses_the_system_and_an_unlisted_one_is_held(ehr, medplum, system):
    default, west = (medplum.add_patient("7", system=each) for each in (system, f"{system}:west"))
    destination = ehr(patient_id_system=system, issuers={"WEST": f"{system}:west"})
    destination.send(new_parcel(PatientID="7", IssuerOfPatientID="WEST"))
    assert reports(medplum, default, west) == [0, 1]
    destination.send(new_parcel(PatientID="7", IssuerOfPatientID=""))
    with pytest.raises(Held, match=r"fhir\.issuers"):
        destination.send(new_parcel(PatientID="7", IssuerOfPatientID="EAST"))
    assert reports(medplum, default, west) == [1, 1]
