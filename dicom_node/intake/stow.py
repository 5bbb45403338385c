"""STOW-RS (PS3.18 10.5): a multipart body, streamed into the same intake as C-STORE."""

import asyncio
import hmac
from contextlib import closing, suppress
from io import BytesIO

import structlog
from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom.dataset import Dataset
from pydicom.filereader import read_partial
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Answer, Arrival, Refused, Spool, StoreStatus

CALLER = "STOW-RS"
MAX_PARTS = 10_000
HEAD_BYTES = 4096
SOP_INSTANCE_UID = 0x0008_0018
FEED_BYTES = 1 << 20

log = structlog.get_logger()


def router(settings: DicomSettings, spool: Spool) -> APIRouter:
    routes = APIRouter(prefix="/dicom-web", tags=["DICOMweb"])

    @routes.post("/studies")
    @routes.post("/studies/{_study}", include_in_schema=False)
    async def store_instances(request: Request) -> JSONResponse:
        """Store files sent as `multipart/related`. The bearer token is `dicom.stow_token`."""
        _check_token(settings, request)
        with closing(Parts(spool, CALLER, request.headers.get("content-type", ""))) as parts:
            try:
                await _feed(parts, request, settings.idle_seconds)
            except (FormParserError, ClientDisconnect, TimeoutError):
                raise HTTPException(400, "the multipart body is malformed or cut short") from None
            except Refused as refusal:
                raise HTTPException(413, str(refusal)) from None
        if not parts.complete or not parts.results:
            raise HTTPException(400, "the multipart body is empty or cut short")
        return _response(parts.results)

    return routes


class Parts:
    """Takes a `multipart/related` body of DICOM files in pieces, and keeps each as it ends."""

    def __init__(self, spool: Spool, caller: str, content_type: str) -> None:
        media_type, options = parse_options_header(content_type)
        part_type = options.get(b"type", b"application/dicom").lower().partition(b";")[0]
        if (media_type.lower(), part_type) != (b"multipart/related", b"application/dicom"):
            raise HTTPException(415, 'send multipart/related; type="application/dicom"')
        if not 0 < len(options.get(b"boundary", b"")) <= 200:
            raise HTTPException(400, "the Content-Type has no usable boundary")
        self._spool, self._caller = spool, caller
        self._parser = MultipartParser(
            options[b"boundary"],
            {"on_part_data": self._data, "on_part_end": self._part_end, "on_end": self._end},
        )
        self._head = b""
        self._reference = Dataset()
        self._arrival: Arrival | None = None
        self.results: list[tuple[Dataset, Answer]] = []
        self.complete = False

    def write(self, data: bytes) -> None:
        self._parser.write(data)

    def close(self) -> None:
        if self._arrival:
            self._arrival.close()

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._arrival:
            self._arrival.write(data[start:end])
        else:
            self._head += data[start:end]
            if len(self._head) >= HEAD_BYTES:
                self._begin()

    def _begin(self) -> Arrival:
        self._reference = _reference(self._head)
        sop_class = self._reference.get("ReferencedSOPClassUID")
        self._arrival = Arrival(self._spool, sop_class, self._caller)
        self._arrival.write(self._head)
        return self._arrival

    def _part_end(self) -> None:
        if len(self.results) >= MAX_PARTS:
            raise Refused(f"more than {MAX_PARTS} objects in one request")
        answer = (self._arrival or self._begin()).finish()
        self.results.append((self._reference, answer))
        self._head, self._arrival = b"", None

    def _end(self) -> None:
        self.complete = True


def _check_token(settings: DicomSettings, request: Request) -> None:
    if not settings.stow_token:
        raise HTTPException(403, "STOW-RS is off: set dicom.stow_token")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    expected = settings.stow_token.get_secret_value().encode()
    if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode("latin-1"), expected):
        log.warning("STOW-RS refused: no valid token")
        raise HTTPException(
            401, "send dicom.stow_token as a bearer token", {"WWW-Authenticate": "Bearer"}
        )


async def _feed(parts: Parts, request: Request, idle_seconds: float) -> None:
    """Waiting for the sender takes no thread, so slow senders cannot use up the worklist's."""
    stream, pending = request.stream(), bytearray()
    while chunk := await asyncio.wait_for(anext(stream, b""), idle_seconds):
        pending += chunk
        if len(pending) >= FEED_BYTES:
            await run_in_threadpool(parts.write, bytes(pending))
            pending.clear()
    await run_in_threadpool(parts.write, bytes(pending))


def _reference(head: bytes) -> Dataset:
    """The class and instance that the data set itself names, as far as its first bytes tell."""
    reference = Dataset()
    with suppress(Exception):  # pydicom raises many kinds; the intake judges the whole file
        start = read_partial(BytesIO(head), lambda tag, *_: tag > SOP_INSTANCE_UID, force=True)
        reference.ReferencedSOPInstanceUID = str(start.SOPInstanceUID)
        if start.SOPClassUID.is_valid:
            reference.ReferencedSOPClassUID = start.SOPClassUID
    return reference


def _response(results: list[tuple[Dataset, Answer]]) -> JSONResponse:
    """PS3.18 10.5.3. Many senders read only the status, so a part worth resending means 503."""
    body = Dataset()
    for reference, answer in results:
        sequence = "ReferencedSOPSequence"
        if answer.status != StoreStatus.SUCCESS:
            sequence, reference.FailureReason = "FailedSOPSequence", answer.status.value
        body.setdefault(sequence, []).value.append(reference)
    if any(answer.status == StoreStatus.OUT_OF_RESOURCES for _, answer in results):
        status = 503
    elif "FailedSOPSequence" in body:
        status = 202 if "ReferencedSOPSequence" in body else 409
    else:
        status = 200
    return JSONResponse(body.to_json_dict(), status, media_type="application/dicom+json")
