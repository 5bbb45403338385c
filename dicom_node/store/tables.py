"""The tables. Whoever changes a study, or a row that belongs to it, locks the study first."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, ClassVar

from sqlalchemy import ForeignKey, Index, Integer, Text, UniqueConstraint, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from dicom_node.store.columns import Id, Packed, UtcTime, now, word
from inference.findings import (
    Algorithm,
    Eye,
    EyeReading,
    PhotoFindings,
    Result,
    Status,
    StudyFindings,
    Urgency,
)
from structured_reports.report import ReportStatus


class StudyState(StrEnum):
    UNSIGNED = "unsigned"
    REOPENED = "reopened"  # signed, and changed since
    SIGNED = "signed"
    HELD = "held"
    WITHDRAWN = "withdrawn"


AWAITING_REVIEW = (StudyState.UNSIGNED, StudyState.REOPENED)


class Priority(IntEnum):
    WORSE_SINCE_SIGNING = -1
    URGENT = 0
    REFER = 1
    INCOMPLETE = 2
    OTHER = 3


class Hold(StrEnum):
    CORRECTION = "correction"
    REUSED_UID = "reused_uid"
    TWO_PATIENTS = "two_patients"
    AFTER_WITHDRAWAL = "after_withdrawal"

    @property
    def text(self) -> str:
        return {
            Hold.CORRECTION: "a photograph was sent again with another patient or eye",
            Hold.REUSED_UID: "two different photographs have the same SOP Instance UID",
            Hold.TWO_PATIENTS: "the photographs name different patients",
            Hold.AFTER_WITHDRAWAL: "a photograph names the patient whose report was withdrawn",
        }[self]


class Exclusion(StrEnum):
    WRONG = "wrong"  # a person said so, or confirmed its correction
    WITHDRAWN = "withdrawn"  # with the whole study
    COPY = "copy"  # another image, in a different transfer syntax


class DeliveryState(StrEnum):
    """The most pressing first."""

    HELD = "held"
    REFUSED = "refused"
    RETRYING = "retrying"
    PENDING = "pending"
    AWAITING_REVIEW = "awaiting_review"
    SENT = "sent"
    SUPERSEDED = "superseded"


@dataclass(frozen=True)
class Corrections:
    """All that a reader changes about the model's findings. Empty means that they agree."""

    readings: Mapping[Eye, EyeReading] = field(default_factory=dict)
    rejected: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # photo id -> lesions
    other_finding: str | None = None
    comment: str = ""


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: Id,
        str: Text,
        datetime: UtcTime,
        **{kind: word(kind) for kind in (StudyState, Hold, Exclusion, DeliveryState)},
        **{kind: word(kind) for kind in (Eye, Status, Result, Urgency, ReportStatus)},
        **{kind: Packed(kind) for kind in (PhotoFindings, StudyFindings, Algorithm, Corrections)},
    }


class NamesPatient:
    """As the repaired header gives them: empty if unknown, dates as YYYYMMDD."""

    patient_id: Mapped[str] = mapped_column(default="")
    issuer: Mapped[str] = mapped_column(default="")
    patient_name: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    accession: Mapped[str] = mapped_column(default="")
    study_date: Mapped[str] = mapped_column(default="")
    study_time: Mapped[str] = mapped_column(default="")
    camera: Mapped[str] = mapped_column(default="")


class Study(NamesPatient, Base):
    """One row of the worklist, once it has a `state`."""

    __tablename__ = "studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    search_text: Mapped[str] = mapped_column(default="")
    backfill: Mapped[bool] = mapped_column(default=False)  # pulled: it yields to live work
    local: Mapped[bool] = mapped_column(default=False)  # no destination gets it
    overflowed: Mapped[bool] = mapped_column(default=False)  # an image past the limit was refused
    purged_at: Mapped[datetime | None]

    # What a reader sees. `revision` goes up whenever that changes.
    revision: Mapped[int] = mapped_column(default=0)
    state: Mapped[StudyState | None]
    hold: Mapped[Hold | None]
    twin_id: Mapped[int | None] = mapped_column(index=True)  # same pixels, other patient and UIDs
    priority: Mapped[int] = mapped_column(Integer, default=Priority.OTHER)
    result: Mapped[Result | None]
    urgency: Mapped[Urgency | None]
    right_grade: Mapped[int | None]
    right_dme_risk: Mapped[int | None]
    left_grade: Mapped[int | None]
    left_dme_risk: Mapped[int | None]
    model_result: Mapped[Result | None]
    model_right_grade: Mapped[int | None]
    model_left_grade: Mapped[int | None]
    signed_by: Mapped[str | None]
    signed_at: Mapped[datetime | None]
    delivery_state: Mapped[DeliveryState | None]  # the most pressing of its deliveries

    # Work to do, and from when. The sweep looks at nothing else.
    analyse_at: Mapped[datetime | None]
    settle_at: Mapped[datetime | None] = mapped_column(index=True)
    publish_at: Mapped[datetime | None] = mapped_column(index=True)
    failures: Mapped[int] = mapped_column(default=0)
    fault: Mapped[str | None] = mapped_column(index=True)  # why that work last failed

    images: Mapped[list["Image"]] = relationship(back_populates="study", order_by="Image.id")
    versions: Mapped[list["Version"]] = relationship(
        back_populates="study", order_by="Version.number"
    )
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="study", order_by="Delivery.id"
    )

    __table_args__ = (
        Index(
            "ix_studies_to_analyse",
            *("backfill", "analyse_at"),
            sqlite_where=text("analyse_at IS NOT NULL"),
            postgresql_where=text("analyse_at IS NOT NULL"),
        ),
        # These two hold the worklist's order and all its filters: a page reads only its own rows.
        Index(
            "ix_studies_by_state",
            *("state", "priority", "received_at", "id", "result", "delivery_state", "search_text"),
        ),
        Index(
            "ix_studies_by_priority",
            *("priority", "received_at", "id", "state", "result", "delivery_state", "search_text"),
        ),
        Index("ix_studies_by_patient", "patient_id", "issuer"),
    )

    @property
    def included(self) -> list["Image"]:
        return [image for image in self.images if image.excluded is None]

    @property
    def photos(self) -> list["Photo"]:
        """Those that count now, late ones too."""
        return [photo for image in self.included for photo in image.current_photos]

    @property
    def waiting(self) -> bool:
        return not all(image.analysed for image in self.included)

    @property
    def latest(self) -> "Version | None":
        return self.versions[-1] if self.versions else None


class Image(NamesPatient, Base):
    """A DICOM instance that was acknowledged."""

    __tablename__ = "images"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    sop_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    pixel_digest: Mapped[str | None] = mapped_column(index=True)
    eye: Mapped[Eye | None]  # as the header names it
    path: Mapped[str]  # within the data folder
    caller: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)
    analysed: Mapped[bool] = mapped_column(default=False)
    excluded: Mapped[Exclusion | None]
    purged: Mapped[bool] = mapped_column(default=False)  # retention left only the header

    study: Mapped[Study] = relationship(back_populates="images")
    photos: Mapped[list["Photo"]] = relationship(
        back_populates="image", order_by="Photo.frame", lazy="selectin"
    )

    @property
    def current_photos(self) -> list["Photo"]:
        return [photo for photo in self.photos if photo.current]


class Photo(Base):
    """The model's findings in one frame. They never change: a new analysis is a new row."""

    __tablename__ = "photos"

    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id"), index=True)
    frame: Mapped[int]  # counted from 1
    current: Mapped[bool] = mapped_column(default=True)
    status: Mapped[Status]
    findings: Mapped[PhotoFindings]
    algorithm: Mapped[Algorithm]
    analysed_at: Mapped[datetime] = mapped_column(default=now)

    image: Mapped[Image] = relationship(back_populates="photos")


class Version(Base):
    """One version of a study's report, with the model's own findings beside it."""

    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    status: Mapped[ReportStatus]
    issued_at: Mapped[datetime] = mapped_column(default=now)
    photo_ids: Mapped[tuple[int, ...]] = mapped_column(Packed(tuple[int, ...]))
    findings: Mapped[StudyFindings]
    model_findings: Mapped[StudyFindings]
    clinician: Mapped[str | None]  # who signed or withdrew
    corrections: Mapped[Corrections]
    institution: Mapped[str] = mapped_column(default="")

    # Set once its objects are in the data folder.
    uid: Mapped[str | None]  # of the SR
    files: Mapped[dict[str, list[str]] | None] = mapped_column(Packed(dict[str, list[str]]))

    study: Mapped[Study] = relationship(back_populates="versions")

    @property
    def signed(self) -> bool:
        return self.status in (ReportStatus.FINAL, ReportStatus.AMENDED)

    @property
    def withdrawn(self) -> bool:
        return self.status is ReportStatus.WITHDRAWN


class Delivery(Base):
    """One version on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("version_id", "destination"),
        Index("ix_deliveries_due", "destination", "due_at"),
        Index("ix_deliveries_by_state", "state", "destination", "tried_at"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("versions.id"))
    destination: Mapped[str]
    state: Mapped[DeliveryState]
    created_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime | None]  # None unless it is this destination's next for the study
    tried_at: Mapped[datetime | None]  # set before sending: from then on it may have arrived
    attempts: Mapped[int] = mapped_column(default=0)
    cause: Mapped[str | None]
    detail: Mapped[str | None]  # the peer's own words, which may name the patient

    study: Mapped[Study] = relationship(back_populates="deliveries")
    version: Mapped[Version] = relationship()


class AuditEvent(Base):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str] = mapped_column(index=True)
    action: Mapped[str]
    study_id: Mapped[int | None] = mapped_column(index=True)
    detail: Mapped[str] = mapped_column(default="")


class Heartbeat(Base):
    """A running node."""

    __tablename__ = "heartbeats"

    node: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime]


def searchable(words: str) -> str:
    """For `Study.search_text` and for the query alike: no case, accents or name separators."""
    letters = unicodedata.normalize("NFKD", words.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(plain.replace("^", " ").replace("=", " ").replace(",", " ").split())
