"""Medplum's FHIR router as the EHR, with the `fhir` and `@medplum/core` validators."""

from pathlib import Path

import httpx
import pytest

from tests.peers.processes import LOOPBACK, free_port, require, start, stop

HERE = Path(__file__).parent
ID_SYSTEM = "urn:example:mrn"


class Medplum:
    """A context manager."""

    def __init__(self, folder):
        self._node = require("node", "nodejs")
        if not (HERE / "node_modules").is_dir():
            pytest.skip("the FHIR server is not installed: run `npm install` in tests/peers")
        self._log = Path(folder) / "medplum.log"
        self.port = free_port()
        self.origin = f"http://{LOOPBACK}:{self.port}"
        self.base_url = f"{self.origin}/fhir"
        self.http = httpx.Client(base_url=self.base_url, trust_env=False, timeout=60)

    def __enter__(self):
        command = [self._node, HERE / "fhir_server.js", str(self.port)]
        self._process = start(command, self._log, "listening")
        return self

    def __exit__(self, *_):
        self.http.close()
        stop(self._process)

    def settings(self, **more):
        """A [fhir] section that reaches it."""
        section = {"base_url": self.base_url, "patient_id_system": ID_SYSTEM}
        return section | {"release": "immediately"} | more

    def create(self, resource_type, **fields):
        """The new resource's reference, such as `Patient/123`."""
        response = self.http.post(resource_type, json={"resourceType": resource_type} | fields)
        return f"{resource_type}/{response.raise_for_status().json()['id']}"

    def add_patient(self, patient_id, birth_date=None, system=ID_SYSTEM):
        """`birth_date` is FHIR's: 1960-01-31."""
        born = {"birthDate": birth_date} if birth_date else {}
        return self.create("Patient", identifier=[{"system": system, "value": patient_id}], **born)

    def search(self, resource_type, **parameters):
        """Resources, such as `search("DiagnosticReport", subject=patient)`."""
        response = self.http.get(resource_type, params={"_count": 1000} | parameters)
        return [each["resource"] for each in response.raise_for_status().json().get("entry", [])]

    def errors(self, resource):
        """What the two validators hold against a resource, and against each one in a bundle."""
        resources = [resource, *(each["resource"] for each in resource.get("entry", []))]
        url = f"{self.origin}/validate"
        return [fault for each in resources for fault in self.http.post(url, json=each).json()]
