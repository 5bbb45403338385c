"""The administrator's API."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from dicom_node.store.files import digest
from dicom_node.store.tables import AuditEvent
from dicom_node.worklist import attention, export, statistics
from dicom_node.worklist.access import (
    Admin,
    TheReviews,
    TheSettings,
    TheStore,
    administrator,
    record,
)
from dicom_node.worklist.pictures import RowId
from dicom_node.worklist.studies import LONGEST_COMMENT, Seen
from structured_reports import wording

AUDIT_PAGE = 100
# The rows that reading leaves behind, beside each "view".
ROUTINE_ACTIONS = ("list", "preload", "preview", "fetch photograph")

router = APIRouter(tags=["Administration"], dependencies=[Depends(administrator)])


class Withdrawal(Seen):
    reason: str = Field(pattern=r"\S", max_length=LONGEST_COMMENT)


class Release(Seen):
    wrong_images: set[int] = Field(description="The `image_id`s, from `claims`, to exclude.")


class AuditSearch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    actor: str | None = Field(None, pattern=r"^[^\x00]*$")
    study_id: int | None = Field(None, ge=1, lt=2**63)
    routine: bool = Field(False, description=f"Include {', '.join(ROUTINE_ACTIONS)}.")
    before: int | None = Field(None, ge=1, lt=2**63, description="An event's id, for paging.")


@dataclass(frozen=True)
class Event:
    id: int
    at: datetime
    actor: str
    action: str
    study_id: int | None
    detail: str


@router.post("/studies/{study_id}/withdraw", status_code=204)
def withdraw(study_id: RowId, body: Withdrawal, reviews: TheReviews, caller: Admin) -> None:
    """The study is the wrong patient's. Whoever has its report is told so."""
    reviews.withdraw(study_id, body.revision, caller.name, wording.printable(body.reason))


@router.post("/studies/{study_id}/release", status_code=204)
def release(study_id: RowId, body: Release, reviews: TheReviews, caller: Admin) -> None:
    """Release a held study by excluding its wrong photographs."""
    reviews.release(study_id, body.revision, caller.name, body.wrong_images)


@router.post("/studies/{study_id}/confirm-correction", status_code=204)
def confirm_correction(study_id: RowId, body: Seen, reviews: TheReviews, caller: Admin) -> None:
    """The photographs as they were sent last are right; the earlier report is withdrawn."""
    reviews.confirm_correction(study_id, body.revision, caller.name)


@router.post("/studies/{study_id}/dismiss-twin", status_code=204)
def dismiss_twin(study_id: RowId, body: Seen, reviews: TheReviews, caller: Admin) -> None:
    """Let this study and the one in `twin_id` both stand."""
    reviews.dismiss_twin(study_id, body.revision, caller.name)


@router.post("/studies/{study_id}/reanalyse", status_code=204)
def reanalyse(study_id: RowId, reviews: TheReviews, caller: Admin) -> None:
    """Analyse the photographs again. It also brings back a withdrawn study."""
    reviews.reanalyse(study_id, caller.name)


@router.post("/deliveries/{delivery_id}/retry", status_code=204)
def retry(delivery_id: RowId, reviews: TheReviews, caller: Admin) -> None:
    reviews.retry(delivery_id, caller.name)


@router.get("/attention", response_model=attention.Attention)
def needs_attention(
    response: Response,
    store: TheStore,
    settings: TheSettings,
    caller: Admin,
    known: Annotated[str, Query(description="An earlier ETag; 204 if nothing has changed.")] = "",
) -> attention.Attention | Response:
    with store.reading() as session:
        found = attention.attention(session, settings.destinations)
    response.headers["ETag"] = tag = f'"{digest(repr(found))}"'
    if tag == known:
        return Response(status_code=204)
    if ids := {each.id for each in found.studies} | {each.study_id for each in found.deliveries}:
        record(store, caller, "list", detail=" ".join(map(str, sorted(ids))))
    return found


@router.get("/statistics")
def figures(
    store: TheStore, settings: TheSettings, days: Annotated[int, Query(ge=1, le=366)] = 30
) -> statistics.Statistics:
    with store.reading() as session:
        return statistics.statistics(session, days, settings.time_zone)


@router.post("/audit/search")
def audit_trail(search: AuditSearch, store: TheStore) -> list[Event]:
    """Up to 100 events, the newest first."""
    query = sa.select(AuditEvent).order_by(AuditEvent.id.desc()).limit(AUDIT_PAGE)
    if search.actor:
        query = query.filter_by(actor=search.actor)
    if search.study_id:
        concerns = AuditEvent.study_id == search.study_id
        if search.routine:
            listed = (" " + AuditEvent.detail + " ").contains(f" {search.study_id} ")
            concerns |= (AuditEvent.action == "list") & listed
        query = query.where(concerns)
    if not search.routine:
        query = query.where(AuditEvent.action.not_in(ROUTINE_ACTIONS))
    if search.before:
        query = query.where(AuditEvent.id < search.before)
    with store.reading() as session:
        return [
            Event(each.id, each.at, each.actor, each.action, each.study_id, each.detail)
            for each in session.scalars(query)
        ]


@router.get(
    "/labels.zip",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
def labels(store: TheStore, caller: Admin) -> StreamingResponse:
    """The signed grades and their photographs, for `retinode evaluate` and `retinode train`."""
    record(store, caller, "export labels")
    headers = {"Content-Disposition": f'attachment; filename="{export.FOLDER}.zip"'}
    archive = export.labels_archive(store)
    return StreamingResponse(archive, headers=headers, media_type="application/zip")
