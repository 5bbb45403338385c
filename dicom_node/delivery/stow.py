"""Delivery to a PACS by STOW-RS (PS3.18 10.5)."""

import secrets
from collections.abc import Iterable, Sequence

import httpx
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from dicom_node.delivery.destination import DeliveryError, Parcel, Refused, TryLater
from dicom_node.delivery.http import json_object, pacs_client, request, require_success
from dicom_node.delivery.objects import ALREADY_STORED, Outgoing, raise_any
from dicom_node.delivery.settings import PacsSettings
from structured_reports.composite import encode

ACCEPT = {"Accept": "application/dicom+json"}
NOT_DICOMWEB = "check that url is the DICOMweb root, the part before /studies"


class StowDestination:
    def __init__(self, settings: PacsSettings) -> None:
        self.settings = settings
        self._client = pacs_client(settings)

    def send(self, parcel: Parcel) -> None:
        objects = [Outgoing.read(path) for path in parcel.files_of(self.settings.objects)]
        if not objects:
            return
        compress = self.settings.compress
        failures = self._store(
            objects, (o.path.read_bytes() if compress else _plain(o) for o in objects)
        )
        # STOW-RS negotiates nothing. What was refused gets one more chance, alone and in the
        # syntax that every server must take.
        for each in [each for each, failure in failures.items() if isinstance(failure, Refused)]:
            if len(objects) > 1 or each.syntax != ExplicitVRLittleEndian:
                del failures[each]
                failures |= self._store([each], [_plain(each)])
        raise_any(list(failures.values()))

    def probe(self) -> str:
        """Search for a study that cannot exist: STOW-RS itself has no harmless request."""
        query = {"StudyInstanceUID": "2.25.0"}
        response = request(self._client, "GET", "studies", params=query, headers=ACCEPT)
        store_only = (httpx.codes.FORBIDDEN, httpx.codes.METHOD_NOT_ALLOWED)
        require_success(response, "a search for studies", also=store_only)
        if response.status_code in store_only:
            return "the server answers, but allows no search; storing was not tried"
        if response.content and "dicom+json" not in response.headers.get("Content-Type", ""):
            raise Refused(f"the server did not answer in DICOM JSON: {NOT_DICOMWEB}")
        return "DICOMweb answers a search; storing was not tried"

    def close(self) -> None:
        self._client.close()

    def _store(
        self, objects: Sequence[Outgoing], files: Iterable[bytes]
    ) -> dict[Outgoing, DeliveryError]:
        """An object is stored only if the answer lists it: 200 and 202 alone prove nothing."""
        response = self._post(files)
        try:
            answer = Dataset.from_json(json_object(response))
        except (ValueError, TypeError, KeyError, AttributeError):
            answer = Dataset()
        statuses = {
            item.get("ReferencedSOPInstanceUID"): item.get("FailureReason") or default
            for keyword, default in (("ReferencedSOPSequence", 0), ("FailedSOPSequence", 0xC000))
            for item in answer.get(keyword) or ()
        }
        if not statuses:
            try:
                require_success(response, "STOW-RS")
            except Refused as refusal:
                return dict.fromkeys(objects, refusal)
            raise TryLater(f"the answer to STOW-RS lists no object: {NOT_DICOMWEB}", response.text)
        return {
            each: each.failure(statuses[each.uid])
            if each.uid in statuses
            else Refused(f"the PACS did not confirm that it stored {each.sop_class.name}")
            for each in objects
            if statuses.get(each.uid) not in (0, ALREADY_STORED)
        }

    def _post(self, files: Iterable[bytes]) -> httpx.Response:
        boundary = secrets.token_hex(16)
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        parts = [piece for file in files for piece in (head, file, b"\r\n")]
        body = b"".join([*parts, f"--{boundary}--\r\n".encode()])
        content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
        headers = ACCEPT | {"Content-Type": content_type}
        return request(self._client, "POST", "studies", content=body, headers=headers)


def _plain(outgoing: Outgoing) -> bytes:
    return encode(outgoing.uncompressed())
