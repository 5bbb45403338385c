"""Which patient in the EHR a study belongs to. Nothing is filed under a guess."""

from dicom_node.delivery.destination import Held, Parcel, TryLater
from dicom_node.delivery.fhir_server import FhirServer, reference_to
from dicom_node.delivery.settings import FhirSettings


def find_patient(server: FhirServer, settings: FhirSettings, parcel: Parcel) -> str:
    """The reference of the one patient who bears the study's ID."""
    header = parcel.report.header
    patient_id = parcel.require_patient_id()
    system = _identifier_system(settings, str(header.get("IssuerOfPatientID") or "").strip())
    match server.find("Patient", system, patient_id):
        case []:
            raise TryLater(f"no patient in the EHR has this ID in the system {system}")
        case [patient]:
            pass
        case several:
            raise TryLater(f"{len(several)} patients in the EHR have this ID: merge them there")
    replaced = any(link.get("type") == "replaced-by" for link in patient.get("link", ()))
    if replaced or patient.get("active") is False:
        raise Held("the EHR's patient with this ID is inactive, or was merged into another")
    # FHIR allows a year alone, or a year and a month.
    theirs, ours = patient.get("birthDate", ""), str(header.get("PatientBirthDate") or "")
    if ours and not ours.startswith(theirs.replace("-", "")):
        raise Held(
            "the EHR's patient with this ID has another birth date: the ID may be mistyped",
            f"The EHR says {theirs}, the photographs {ours[:4]}-{ours[4:6]}-{ours[6:]}.",
        )
    return reference_to(patient)


def _identifier_system(settings: FhirSettings, issuer: str) -> str:
    """Where several issuers are in use, an unlisted one's ID may be someone else's here."""
    listed = issuer and settings.issuers
    system = settings.issuers.get(issuer) if listed else settings.patient_id_system
    if system:
        return system
    if issuer:
        raise Held("the patient ID's issuer is not listed in fhir.issuers", f"Issuer: {issuer}")
    raise Held("the photographs name no issuer of the patient ID, and patient_id_system is not set")
