"""Photographs for the browser.

They are always decoded as for analysis and encoded afresh. The reader then sees the pixels that
the model saw, where it saw them: no browser applies an EXIF rotation or guesses a colour space.
"""

import threading
from typing import Annotated, Literal, cast

import cv2
import numpy as np
import simplejpeg
from fastapi import APIRouter, HTTPException, Path, Response

from dicom_node.intake.instance import read_picture
from dicom_node.intake.limits import UnreadableError
from dicom_node.store.database import Store
from dicom_node.store.tables import Photo
from dicom_node.worklist.access import Reader, TheStore, record
from inference.findings import Status
from inference.photograph import Pixels

SCREEN_SIDE = 1200  # the least that the shorter side keeps
QUALITY = 95

RowId = Annotated[int, Path(ge=1, lt=2**63)]

router = APIRouter(tags=["Studies"])
_decoding = threading.Semaphore(2)  # bounds the memory, however many readers there are


@router.get(
    "/photographs/{photo_id}/{size}.jpg",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
def photograph(
    photo_id: RowId, size: Literal["screen", "full"], store: TheStore, caller: Reader
) -> Response:
    """The whole frame, without marks. `screen` may be reduced."""
    with store.reading() as session:
        photo = session.get(Photo, photo_id)
        if photo is None:
            raise HTTPException(404, "There is no such photograph.")
        if reason := absence(photo):
            raise HTTPException(404, reason)
    record(store, caller, "fetch photograph", photo.image.study_id, f"{photo_id}, {size}")
    with _decoding:
        try:
            pixels = pixels_of(store, photo, SCREEN_SIDE if size == "screen" else 0)
        except UnreadableError as error:
            raise HTTPException(404, f"The photograph cannot be read: {error}") from None
        return Response(encode(pixels), media_type="image/jpeg")


def absence(photo: Photo) -> str | None:
    """Why there is nothing to show. Only what the worker has decoded safely is decoded here."""
    if photo.image.purged:
        return "The photograph was deleted after the retention period."
    if photo.status is Status.FAILED:
        return "The photograph could not be read."
    if photo.findings.size is None:
        return "Not a colour fundus photograph."
    return None


def pixels_of(store: Store, photo: Photo, min_side: int = 0) -> Pixels:
    pixels = read_picture(store.path(photo.image.path), photo.frame - 1, min_side)
    if min_side and (step := min(pixels.shape[:2]) // min_side) > 1:
        size = pixels.shape[1] // step, pixels.shape[0] // step
        return cast(Pixels, cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    return pixels


def encode(pixels: Pixels) -> bytes:
    """Colour is kept at full resolution: a microaneurysm is a few red pixels."""
    jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), QUALITY, "RGB", "444")
    return jpeg
