import pytest
from pydantic import ValidationError

from dicom_node.delivery.settings import FhirSettings, Hl7Settings, PacsSettings, Release

PACS = {"name": "main", "host": "pacs", "port": 104, "ae_title": "PACS"}
WEB = {"name": "main", "url": "http://pacs/dicom-web"}
FHIR = {"base_url": "https://ehr/fhir", "patient_id_system": "urn:x", "release": "immediately"}


@pytest.mark.parametrize(
    ("section", "values", "words"),
    [
        (PacsSettings, PACS | WEB, "either host, port and ae_title, or"),
        (PacsSettings, PACS | {"port": None}, "either host, port and ae_title, or"),
        (PacsSettings, PACS | {"ae_title": "A" * 17}, "16 characters"),
        (PacsSettings, PACS | {"ae_title": "A\\B"}, "ae_title"),
        (PacsSettings, PACS | {"aetitle": "PACS"}, "aetitle"),
        (PacsSettings, PACS | {"objects": ["jpeg"]}, "'seg', 'overlay', 'pdf' or 'sr'"),
        (PacsSettings, PACS | {"token": "hunter2"}, "only to a DICOMweb url"),
        (PacsSettings, WEB | {"tls": {}}, "https://"),
        (PacsSettings, WEB | {"url": "http://me:hunter2@pacs"}, "no user name"),
        (PacsSettings, WEB | {"password": "hunter2"}, "a username and a password"),
        (FhirSettings, FHIR | {"patient_id_system": None}, "set patient_id_system"),
        (FhirSettings, FHIR | {"client_secret": "hunter2"}, "client_id goes with"),
        (FhirSettings, FHIR | {"token": "hunter2", "client_secret": "b"}, "only one of"),
        (FhirSettings, FHIR | {"token_url": "http://login/token"}, "token_url must begin"),
        (FhirSettings, {"base_url": "https://ehr", "patient_id_system": "urn:x"}, "release"),
        (Hl7Settings, {"name": "ehr", "host": "ehr", "port": 2575}, "release"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(section, values, words):
    with pytest.raises(ValidationError, match=words) as raised:
        section(**values)
    assert "hunter2" not in str(raised.value)


def test_a_pacs_gets_results_at_once_from_anyone_unless_callers_are_listed():
    assert PacsSettings(**PACS).release is Release.IMMEDIATELY
    assert PacsSettings(**PACS).takes_studies_from(["ANY"])
    routed = PacsSettings(**PACS, callers=["WEST "])
    assert routed.takes_studies_from(["EAST", "WEST"])
    assert not routed.takes_studies_from(["EAST"])
