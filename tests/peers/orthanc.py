"""Debian's Orthanc, with its DICOMweb plug-in."""

import io
import json
import os
from pathlib import Path

import httpx
import pydicom
import pytest

from tests.peers.processes import LOOPBACK, free_port, require, start, stop

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
CALLERS = ("RETINODE", "CAMERA", "STORESCU", "ECHOSCU", "PYNETDICOM")


class Orthanc:
    """A context manager. Keyword arguments are added to Orthanc's configuration.

    Orthanc cannot bind to one address, so it is told to serve only callers on loopback:
    those in CALLERS, and any given to `add_modality`.
    """

    ae_title = "ORTHANC"

    def __init__(self, folder, **configuration):
        self._program = require("Orthanc", "orthanc", f"{os.environ['PATH']}:/usr/sbin")
        if not PLUGIN.exists():
            pytest.skip("Orthanc's DICOMweb plug-in is not installed (package orthanc-dicomweb)")
        self.folder = Path(folder)
        self.port, http_port = free_port(), free_port()
        self.dicomweb_url = f"http://{LOOPBACK}:{http_port}/dicom-web"
        self.http = httpx.Client(
            base_url=f"http://{LOOPBACK}:{http_port}", trust_env=False, timeout=60
        )
        self._configuration = {
            "StorageDirectory": str(self.folder / "storage"),
            "Plugins": [str(PLUGIN)],
            "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
            "HttpPort": http_port,
            "HttpCompressionEnabled": False,
            "RemoteAccessAllowed": False,
            "DicomAet": self.ae_title,
            "DicomPort": self.port,
            "DicomCheckCalledAet": True,
            "DicomCheckModalityHost": True,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomModalities": {title: [title, LOOPBACK, free_port()] for title in CALLERS},
            "SyncStorageArea": False,
        } | configuration

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.http.close()

    def start(self):
        """After `stop`, it comes back on the same ports with what it held."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / "orthanc.json"
        file.write_text(json.dumps(self._configuration))
        self._process = start(
            [self._program, file],
            self.folder / "orthanc.log",
            "Orthanc has started",
            env=os.environ | {"TCP_NODELAY": "1"},
        )

    def stop(self):
        stop(self._process)

    def settings(self, name="orthanc", **more):
        """A [[pacs]] entry that reaches it by C-STORE."""
        return {"name": name, "host": LOOPBACK, "port": self.port, "ae_title": self.ae_title} | more

    def add_modality(self, ae_title, port):
        modality = {"AET": ae_title, "Host": LOOPBACK, "Port": port}
        self.http.put(f"/modalities/{ae_title}", json=modality).raise_for_status()

    def upload(self, *paths):
        """Orthanc's ids of the new instances."""
        return [self.post("/instances", content=Path(path).read_bytes())["ID"] for path in paths]

    def instances(self, study_uid, **query):
        """Whole datasets, such as `instances(uid, Modality="SR")`."""
        return [
            pydicom.dcmread(io.BytesIO(self.http.get(f"/instances/{each}/file").content))
            for each in self.find(study_uid, **query)
        ]

    def find(self, study_uid, **query):
        """Orthanc's ids of the matching instances: cheap enough to wait on."""
        query = {"StudyInstanceUID": study_uid} | query
        return self.post("/tools/find", json={"Level": "Instance", "Query": query})

    def post(self, path, **request):
        response = self.http.post(path, **request)
        assert response.is_success, response.text
        return response.json()
