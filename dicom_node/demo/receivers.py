"""Just enough of a PACS and of a FHIR server to take a node's results, on loopback."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, StoragePresentationContexts, evt
from pynetdicom.events import Event

from dicom_node.intake.values import repaired

LOOPBACK = "127.0.0.1"
PACS_TITLE = "DEMO_PACS"
Json = dict[str, Any]


@contextmanager
def pacs(folder: Path, on_object: Callable[[Path], None]) -> Iterator[int]:
    """Gives its port."""

    def keep(event: Event) -> int:
        path = folder / f"{repaired('UI', event.file_meta.MediaStorageSOPInstanceUID)}.dcm"
        path.write_bytes(event.encoded_dataset())
        on_object(path)
        return 0

    folder.mkdir()
    archive = AE(PACS_TITLE)
    for context in StoragePresentationContexts:
        archive.add_supported_context(str(context.abstract_syntax), ALL_TRANSFER_SYNTAXES)
    server = archive.start_server((LOOPBACK, 0), False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server
    try:
        yield server.server_address[1]
    finally:
        archive.shutdown()


@contextmanager
def fhir_server(on_transaction: Callable[[Json], None]) -> Iterator[str]:
    """Gives its base URL. It knows every patient that it is asked for, and nothing else."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url, entries = urlsplit(self.path), []
            if url.path == "/Patient":
                system, _, value = parse_qs(url.query)["identifier"][0].partition("|")
                identifier = {"system": system, "value": re.sub(r"\\(.)", r"\1", value)}
                patient = {"resourceType": "Patient", "id": "demo", "identifier": [identifier]}
                entries = [{"resource": patient}]
            self._answer("searchset", entries)

        def do_POST(self) -> None:
            bundle = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            on_transaction(bundle)
            created = {"response": {"status": "201 Created"}}
            self._answer("transaction-response", [created] * len(bundle["entry"]))

        def _answer(self, kind: str, entries: list[Json]) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/fhir+json")
            self.end_headers()
            bundle = {"resourceType": "Bundle", "type": kind, "entry": entries}
            self.wfile.write(json.dumps(bundle).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
