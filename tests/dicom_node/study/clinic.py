"""A node and its peers, asked in the clinic's words."""

import secrets
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from pydicom import uid

from dicom_node.store.tables import Corrections
from tests import cameras
from tests.peers.faulty import FaultyPacs, Gateway
from tests.peers.medplum import Medplum
from tests.peers.orthanc import Orthanc
from tests.running_node import RunningNode


@dataclass
class Clinic:
    node: RunningNode
    orthanc: Orthanc
    medplum: Medplum
    archive: FaultyPacs  # gets signed reports only, and takes only Implicit VR
    gateway: Gateway  # before the EHR
    device: Path  # while this file exists, its text says how the network fails

    def patient(self, born="1958-04-12"):
        """The ID of a new patient, whom the EHR knows."""
        patient_id = unknown_patient()
        self.medplum.add_patient(patient_id, born)
        return patient_id

    def visit(self, right="healthy", left="healthy", **attributes):
        """A new patient's study, not yet sent."""
        attributes = {"PatientID": self.patient(), **attributes}
        return cameras.study(
            [picture(right, "R")] if right else [],
            [picture(left, "L")] if left else [],
            **attributes,
        )

    def sign(self, study, **corrections):
        self.node.reviews.sign(study.id, study.revision, "Dr Vega", Corrections(**corrections))
        return self.node.finished(study.uid)

    def in_pacs(self, study):
        return sorted(self.orthanc.instances(study.uid, Modality="SR"), key=_version(study))

    def in_ehr(self, patient_id):
        """The status of each of the patient's reports."""
        (patient,) = self.medplum.search("Patient", identifier=patient_id)
        reports = self.medplum.search("DiagnosticReport", subject=f"Patient/{patient['id']}")
        return [report["status"] for report in reports]

    def in_archive(self, study):
        return [each for each in self.archive.stored if each.StudyInstanceUID == study.uid]


def unknown_patient():
    return f"MRN{secrets.token_hex(5)}"


def picture(kind, eye):
    """No two photographs are ever the same, so each of these has a comment of its own."""
    jpeg = cameras.retina(eye) if kind == "healthy" else getattr(cameras, kind)(eye)
    return jpeg[:2] + b"\xff\xfe\x00\x0a" + secrets.token_bytes(8) + jpeg[2:]


def later(visit, kind, eye, **attributes):
    """One more photograph for the same study."""
    same = {"StudyInstanceUID": visit[0].StudyInstanceUID, "PatientID": visit[0].PatientID}
    return cameras.photograph(picture(kind, eye), eye, **same | attributes)


def resent(instances, new_uids=False, **attributes):
    copies = deepcopy(instances)
    for copy in copies:
        copy.update(attributes | ({"SOPInstanceUID": uid.generate_uid()} if new_uids else {}))
    return copies


def history(study):
    return [(version.status, version.findings.result) for version in study.versions]


def deliveries(study, destination):
    return [each.state for each in study.deliveries if each.destination == destination]


def _version(study):
    numbers = {version.uid: version.number for version in study.versions}
    return lambda report: numbers[report.SOPInstanceUID]
