"""Delivery to an EHR's FHIR R4 server."""

from dicom_node.delivery.destination import Held, Parcel, Refused
from dicom_node.delivery.fhir_server import (
    FhirServer,
    TooManyMatches,
    bears,
    reference_in,
    reference_to,
)
from dicom_node.delivery.http import Json
from dicom_node.delivery.patients import find_patient
from dicom_node.delivery.settings import FhirSettings
from structured_reports.fhir import (
    DICOM_UID_SYSTEM,
    IDENTIFIER_SYSTEM,
    IN_ERROR,
    build_bundle,
    stored_version,
)
from structured_reports.report import Report

UNUSED_ID = "retinode-check"


class FhirDestination:
    def __init__(self, settings: FhirSettings) -> None:
        self.settings = settings
        self._server = FhirServer(settings)

    def send(self, parcel: Parcel) -> None:
        report = parcel.report
        *parts, own = (entry["resource"] for entry in build_bundle(report)["entry"])
        stored = self._stored_report(own)
        if report.withdrawn:
            # It goes where the report went, whoever bears that ID now. A delivery that broke off
            # may have left only parts.
            left = (self._server.stored(each) for each in parts if "subject" in each)
            filed = stored or next(filter(None, left), None)
            if not filed:
                return
            patient = _subject(filed)
        else:
            patient = find_patient(self._server, self.settings, parcel)
            if stored and stored.get("status") != IN_ERROR and _subject(stored) != patient:
                raise Held("an earlier version is filed under another patient: withdraw the report")
        transaction = build_bundle(
            report,
            patient,
            order=self._order(report, patient),
            imaging_study=self._their_imaging_study(report, patient),
            pdf=parcel.pdf() if self.settings.pdf else None,
        )
        # Each write is conditional, since one that times out may yet land after a later version.
        if not stored:
            if self._server.write(_only_if_absent(transaction)) <= {"Device"}:
                return
            stored = self._stored_report(own)
        self._server.write(_only_over(stored, transaction) if stored else transaction)

    def probe(self) -> str:
        version = self._server.capabilities().get("fhirVersion")
        if version and not version.startswith("4."):
            raise Refused(f"the server speaks FHIR {version}: set base_url to its R4 endpoint")
        for system in {self.settings.patient_id_system, *self.settings.issuers.values()} - {None}:
            self._server.find("Patient", system, UNUSED_ID)
        self._server.find("DiagnosticReport", IDENTIFIER_SYSTEM, UNUSED_ID)
        return f"FHIR {version or 'server'} answers searches; writing was not tried"

    def close(self) -> None:
        self._server.close()

    def _stored_report(self, own: Json) -> Json | None:
        stored = self._server.stored(own)
        if stored and stored_version(stored) > stored_version(own):
            raise Refused(f"the EHR already has the later version {stored_version(stored)}")
        return stored

    def _order(self, report: Report, patient: str) -> str | None:
        accession = str(report.header.get("AccessionNumber") or "").strip()
        if not accession:
            return None
        orders = self._linkable(
            "ServiceRequest", self.settings.accession_system, accession, patient
        )
        return reference_to(orders[0]) if len(orders) == 1 else None

    def _their_imaging_study(self, report: Report, patient: str) -> str | None:
        """One that the EHR or the PACS made, unless an earlier version has already made ours."""
        uid = f"urn:oid:{report.header.StudyInstanceUID}"
        studies = self._linkable("ImagingStudy", DICOM_UID_SYSTEM, uid, patient)
        if not studies or any(bears(each, IDENTIFIER_SYSTEM) for each in studies):
            return None
        return reference_to(studies[0])

    def _linkable(self, kind: str, system: str | None, value: str, patient: str) -> list[Json]:
        """A link is not worth a report: a server that will not search for one gets none."""
        try:
            found = self._server.find(kind, system, value, patient=patient)
        except (Refused, TooManyMatches):
            return []
        return [e for e in found if _subject(e) == patient and e.get("status") != IN_ERROR]


def _subject(resource: Json) -> str:
    reference: str = resource.get("subject", {}).get("reference", "")
    return reference_in(reference, "Patient") or reference


def _only_if_absent(transaction: Json) -> Json:
    def create(entry: Json) -> Json:
        kind, _, query = entry["request"]["url"].partition("?")
        request = {"method": "POST", "url": kind, "ifNoneExist": query}
        return entry | {"request": request} if query else entry

    return transaction | {"entry": [create(entry) for entry in transaction["entry"]]}


def _only_over(stored: Json, transaction: Json) -> Json:
    *parts, report = transaction["entry"]
    request = {"method": "PUT", "url": reference_to(stored)}
    if version := stored.get("meta", {}).get("versionId"):
        request["ifMatch"] = f'W/"{version}"'
    update = report | {"resource": report["resource"] | {"id": stored["id"]}, "request": request}
    return transaction | {"entry": [*parts, update]}
