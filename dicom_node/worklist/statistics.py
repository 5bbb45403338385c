"""Volume, image quality by camera, and agreement between the model and its readers."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

import sqlalchemy as sa
from sqlalchemy.orm import Session

from dicom_node.store.columns import now
from dicom_node.store.tables import Image, Photo, Study, StudyState
from inference.findings import Grade, Result, Status

GRADES = (*Grade, None)


@dataclass(frozen=True)
class Day:
    day: date
    studies: int
    referred: int
    incomplete: int


@dataclass(frozen=True)
class Camera:
    camera: str
    caller: str
    photographs: int
    ungradable: int
    failed: int


@dataclass(frozen=True)
class Agreement:
    """Over signed studies. `grades[model][reader]` counts eyes; index 5 is "not graded"."""

    signed: int
    same_result: int
    referred_by_reader_only: int
    referred_by_model_only: int
    grades: list[list[int]]


@dataclass(frozen=True)
class Statistics:
    days: list[Day]
    cameras: list[Camera]
    agreement: Agreement


def statistics(session: Session, days: int, zone: tzinfo | None) -> Statistics:
    """For the studies received in the last `days` days by the site's clock, today included."""
    today = now().astimezone(zone).date()
    dates = [today - timedelta(days=back) for back in reversed(range(days))]
    start = _midnight(dates[0], zone)
    return Statistics(
        [_day(session, each, zone) for each in dates],
        _cameras(session, start),
        _agreement(session, start),
    )


def _midnight(day: date, zone: tzinfo | None) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(zone)


def _day(session: Session, day: date, zone: tzinfo | None) -> Day:
    start, end = _midnight(day, zone), _midnight(day + timedelta(days=1), zone)
    counts = sa.select(
        sa.func.count(Study.state),
        sa.func.count().filter(Study.result == Result.REFER),
        sa.func.count().filter(Study.result == Result.INCOMPLETE),
    )
    within = counts.where(Study.received_at >= start, Study.received_at < end)
    return Day(day, *session.execute(within).one())


def _cameras(session: Session, start: datetime) -> list[Camera]:
    """Two cameras of one model are told apart by their AE titles."""
    rows = session.execute(
        sa.select(
            Image.camera,
            Image.caller,
            sa.func.count(),
            sa.func.count().filter(Photo.status == Status.UNGRADABLE),
            sa.func.count().filter(Photo.status == Status.FAILED),
        )
        .join_from(Study, Image)
        .join(Photo)
        .where(Study.received_at >= start, Image.excluded.is_(None))
        .where(Photo.current, Photo.status != Status.SKIPPED)
        .group_by(Image.camera, Image.caller)
        .order_by(sa.func.count().desc())
    )
    return [Camera(*row) for row in rows]


def _agreement(session: Session, start: datetime) -> Agreement:
    def pairs(
        model: sa.SQLColumnExpression[object], reader: sa.SQLColumnExpression[object]
    ) -> Counter[object]:
        rows = session.execute(
            sa.select(model, reader, sa.func.count())
            .where(Study.received_at >= start, Study.state == StudyState.SIGNED)
            .group_by(model, reader)
        )
        return Counter({(first, second): number for first, second, number in rows})

    results = pairs(Study.model_result, Study.result)
    eyes = pairs(Study.model_right_grade, Study.right_grade)
    eyes += pairs(Study.model_left_grade, Study.left_grade)
    others = [result for result in Result if result is not Result.REFER]
    return Agreement(
        signed=results.total(),
        same_result=sum(results[result, result] for result in Result),
        referred_by_reader_only=sum(results[result, Result.REFER] for result in others),
        referred_by_model_only=sum(results[Result.REFER, result] for result in others),
        grades=[[eyes[model, reader] for reader in GRADES] for model in GRADES],
    )
