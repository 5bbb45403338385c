"""Logins and tokens: random secrets that stand for a person until they expire."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.files import digest
from dicom_node.worklist.tables import Credential, UserRole


@dataclass(frozen=True)
class Person:
    name: str  # in the audit trail
    full_name: str  # on reports
    role: UserRole


def issue(session: Session, person: Person, lifetime: timedelta, is_token: bool = False) -> str:
    secret = secrets.token_urlsafe(32)
    session.execute(sa.delete(Credential).where(Credential.expires_at < now()))
    session.add(
        Credential(
            digest=digest(secret), is_token=is_token, expires_at=now() + lifetime, **vars(person)
        )
    )
    return secret


def holder_of_token(store: Store, secret: str) -> Person | None:
    found = _unexpired(store, secret, is_token=True)
    return _holder(found) if found else None


def holder_of_login(store: Store, secret: str, idle: timedelta, active: bool) -> Person | None:
    """A login lapses after `idle` without an `active` request."""
    found = _unexpired(store, secret, is_token=False)
    if found is None or now() - found.used_at > idle:
        return None
    if active and now() - found.used_at > idle / 60:
        with store.writing() as session:
            session.execute(
                sa.update(Credential).filter_by(digest=found.digest).values(used_at=now())
            )
    return _holder(found)


def revoke(session: Session, secret: str) -> None:
    session.execute(sa.delete(Credential).filter_by(digest=digest(secret)))


def revoke_all(session: Session, name: str) -> None:
    session.execute(sa.delete(Credential).filter_by(name=name))


def _unexpired(store: Store, secret: str, is_token: bool) -> Credential | None:
    with store.reading() as session:
        found = session.get(Credential, digest(secret))
    return found if found and found.is_token == is_token and now() < found.expires_at else None


def _holder(found: Credential) -> Person:
    return Person(found.name, found.full_name, found.role)
