"""The list of studies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal, Self

import sqlalchemy as sa
from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from dicom_node.store.columns import now
from dicom_node.store.files import digest
from dicom_node.store.tables import (
    AWAITING_REVIEW,
    AuditEvent,
    DeliveryState,
    Priority,
    Study,
    StudyState,
    searchable,
)
from dicom_node.worklist.access import Reader, TheStore, record
from dicom_node.worklist.patients import Patient
from inference.findings import Eye, Result, Urgency

PAGE_SIZE = 50
READING_MINUTES = 5
RECENT_EVENTS = 2000
SHOWN = {
    "to_read": Study.state.in_(AWAITING_REVIEW),
    "signed": Study.state == StudyState.SIGNED,
    "held": Study.state == StudyState.HELD,
    "all": Study.state.is_not(None),
}
# The priority is in the indexes, so only the few rows that it admits are read.
URGENT = (Study.priority <= Priority.URGENT) & (Study.urgency == Urgency.URGENT)

router = APIRouter(tags=["Studies"])


class Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    show: Literal["to_read", "signed", "held", "all"] = "to_read"
    result: Literal["urgent"] | Result | None = None
    days: int | None = Field(None, ge=1, le=36500, description="Received in the last so many.")
    text: str = Field("", max_length=200, description="Parts of a name, ID or accession number.")
    order: Literal["priority", "newest"] = "priority"
    page: int = Field(1, ge=1)
    known: str | None = Field(None, description="An earlier answer's `digest`.")


@dataclass(frozen=True)
class Graded:
    dr_grade: int | None
    dme_risk: int | None


@dataclass(frozen=True)
class Row:
    id: int
    patient: Patient
    accession: str
    received: datetime
    result: Result | None
    urgency: Urgency | None
    worse_since_signing: bool
    eyes: Mapping[Eye, Graded]
    state: StudyState | None
    signed_by: str | None
    opened_by: str | None
    delivery: DeliveryState | None

    @classmethod
    def of(cls, study: Study, opened_by: str | None) -> Self:
        return cls(
            id=study.id,
            patient=Patient.of(study),
            accession=study.accession,
            received=study.received_at,
            result=study.result,
            urgency=study.urgency,
            worse_since_signing=study.priority == Priority.WORSE_SINCE_SIGNING,
            eyes={
                Eye.RIGHT: Graded(study.right_grade, study.right_dme_risk),
                Eye.LEFT: Graded(study.left_grade, study.left_dme_risk),
            },
            state=study.state,
            signed_by=study.signed_by if study.state is StudyState.SIGNED else None,
            opened_by=opened_by if study.state in AWAITING_REVIEW else None,
            delivery=study.delivery_state,
        )


@dataclass(frozen=True)
class Page:
    """`to_read`, `urgent` (and unsigned) and `held` count the whole node, whatever the search."""

    studies: list[Row]
    total: int
    page: int
    pages: int
    to_read: int
    urgent: int
    held: int
    digest: str = ""


@router.post(
    "/studies/search",
    response_model=Page,
    responses={204: {"description": "Nothing has changed since `known`."}},
)
def search_studies(search: Search, store: TheStore, caller: Reader) -> Page | Response:
    """A POST, so that no name or ID is ever in a URL."""
    with store.reading() as session:
        page = _page(session, search, _being_read(session, caller.name))
    page = replace(page, digest=digest(repr(page)))
    if page.digest == search.known:
        return Response(status_code=204)
    if page.studies:
        record(store, caller, "list", detail=" ".join(str(row.id) for row in page.studies))
    return page


def count(session: Session, *conditions: sa.ColumnElement[bool]) -> int:
    return session.execute(sa.select(sa.func.count(Study.id)).where(*conditions)).scalar_one()


def _being_read(session: Session, me: str) -> dict[int | None, str]:
    """The study that each colleague opened last, if lately, so that readers pass each other by."""
    lately = now() - timedelta(minutes=READING_MINUTES)
    newest = sa.select(sa.func.max(AuditEvent.id)).scalar_subquery()
    views = session.execute(
        sa.select(AuditEvent.actor, AuditEvent.study_id)
        .where(AuditEvent.id > newest - RECENT_EVENTS, AuditEvent.at > lately)
        .where(AuditEvent.action == "view", AuditEvent.actor != me)
        .order_by(AuditEvent.id)
    )
    last = {view.actor: view.study_id for view in views}
    return {study_id: actor for actor, study_id in last.items()}


def _page(session: Session, search: Search, being_read: Mapping[int | None, str]) -> Page:
    conditions = _conditions(search)
    total = count(session, *conditions)
    pages = max(1, -(-total // PAGE_SIZE))
    page = min(search.page, pages)
    order = {
        "priority": (Study.priority, Study.received_at, Study.id),
        "newest": (Study.received_at.desc(), Study.id.desc()),
    }[search.order]
    # The ids come from an index alone, so the rows of the pages before are never read.
    ids = sa.select(Study.id).where(*conditions).order_by(*order)
    ids = ids.limit(min(PAGE_SIZE, total)).offset((page - 1) * PAGE_SIZE)
    studies = session.scalars(sa.select(Study).where(Study.id.in_(ids)).order_by(*order))
    return Page(
        studies=[Row.of(study, being_read.get(study.id)) for study in studies],
        total=total,
        page=page,
        pages=pages,
        to_read=count(session, SHOWN["to_read"]),
        urgent=count(session, SHOWN["to_read"], URGENT),
        held=count(session, SHOWN["held"]),
    )


def _conditions(search: Search) -> list[sa.ColumnElement[bool]]:
    conditions = [SHOWN[search.show]]
    if search.result:
        conditions.append(URGENT if search.result == "urgent" else Study.result == search.result)
    if search.days:
        conditions.append(Study.received_at >= now() - timedelta(days=search.days))
    words = searchable(search.text.replace("\0", " ")).split()
    return conditions + [Study.search_text.contains(word, autoescape=True) for word in words]
