"""How values are stored. Every later release must still read these formats."""

import zlib
from datetime import UTC, datetime
from enum import Enum
from typing import Any

import sqlalchemy as sa
from pydantic import ConfigDict, TypeAdapter

_BYTES_AS_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(sa.TypeDecorator[datetime]):
    """Aware in Python, UTC without a zone in the database."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Packed(sa.TypeDecorator[Any]):
    """A dataclass as deflated JSON: a list of one object, whose keys are the fields' names."""

    impl = sa.LargeBinary
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        # Only a wrapped dataclass can be given a configuration.
        self._json: TypeAdapter[tuple[Any]] = TypeAdapter(tuple[kind], config=_BYTES_AS_BASE64)

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else zlib.compress(self._json.dump_json((value,)), 1)

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._json.validate_json(zlib.decompress(value))[0]


def word(kind: type[Enum]) -> sa.Enum:
    """An enum stored as its value, in plain text, so that a new member needs no migration."""
    return sa.Enum(
        kind, native_enum=False, length=32, values_callable=lambda members: [*map(str, members)]
    )
