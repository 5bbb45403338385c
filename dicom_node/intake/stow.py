"""STOW-RS (PS3.18 10.5): a multipart body, streamed into the same intake as C-STORE."""

import asyncio
import hmac
from contextlib import closing

import structlog
from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom.dataset import Dataset
from starlette.requests import ClientDisconnect

from dicom_node.intake.multipart import BodyError, Parts
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Answer, Spool, StoreStatus

CALLER = "STOW-RS"
FEED_BYTES = 1 << 20

log = structlog.get_logger()


def router(settings: DicomSettings, spool: Spool) -> APIRouter:
    routes = APIRouter(prefix="/dicom-web", tags=["DICOMweb"])

    @routes.post("/studies")
    @routes.post("/studies/{_study}", include_in_schema=False)
    async def store_instances(request: Request) -> JSONResponse:
        """Store files sent as `multipart/related`. The bearer token is `dicom.stow_token`."""
        _check_token(settings, request)
        content_type = request.headers.get("content-type", "")
        try:
            with closing(Parts(spool, CALLER, content_type)) as parts:
                await _feed(parts, request, settings.idle_seconds)
                return _response(parts.finish())
        except BodyError as error:
            raise HTTPException(error.http_status, str(error)) from None
        except (ClientDisconnect, TimeoutError):
            raise HTTPException(408, "the body stopped coming") from None

    return routes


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
