"""Accounts and their passwords."""

import re
import threading
import unicodedata
from datetime import timedelta

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy.orm import Session

from dicom_node.store import audit
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.files import digest
from dicom_node.worklist import credentials
from dicom_node.worklist.credentials import Person
from dicom_node.worklist.tables import LoginAttempt, User, UserRole

COMMAND_LINE = "(command line)"
SHORTEST_PASSWORD = 12
THROTTLE_MINUTES = 15
# Failures allowed in that time. The first is tight; the others stop guessing that is spread out,
# and are loose enough that one person's typing locks out no colleague behind the same address.
FAILURES_FOR_NAME_AT_ADDRESS = 5
FAILURES_FOR_NAME = 20
FAILURES_AT_ADDRESS = 100

_hasher = PasswordHasher()
_hashing = threading.Lock()  # each hash takes 64 MB


class AccountError(Exception):
    """Its text is for the person who asked."""


class ThrottledError(AccountError):
    pass


def add_user(
    store: Store, name: str, password: str, role: UserRole, full_name: str | None = None
) -> None:
    if not re.fullmatch(r"[\w.@-]{1,64}", _folded(name)):
        raise AccountError(f"{name!r} is no user name: use up to 64 letters, digits and . _ @ -")
    printed = " ".join((full_name or "").split()) or name.strip()
    if len(printed) > 64:
        raise AccountError("the full name is longer than the 64 characters that DICOM allows")
    user = User(name=_folded(name), full_name=printed, role=role, password_hash=_hash(password))
    with store.writing() as session:
        if session.get(User, user.name):
            raise AccountError(f"there is already a user {user.name!r}")
        session.add(user)
        audit.record(session, COMMAND_LINE, "add user", detail=f"{user.name}, {role}")


def set_password(store: Store, name: str, password: str) -> None:
    """Ends the user's logins and tokens, and lifts any throttling of their name."""
    password_hash = _hash(password)
    with store.writing() as session:
        user = _existing(session, name)
        user.password_hash = password_hash
        credentials.revoke_all(session, user.name)
        session.execute(sa.delete(LoginAttempt).filter_by(name_digest=digest(user.name)))
        audit.record(session, COMMAND_LINE, "change password", detail=user.name)


def remove_user(store: Store, name: str) -> None:
    with store.writing() as session:
        user = _existing(session, name)
        session.delete(user)
        credentials.revoke_all(session, user.name)
        audit.record(session, COMMAND_LINE, "remove user", detail=user.name)


def issue_token(store: Store, name: str, lifetime: timedelta) -> str:
    with store.writing() as session:
        person = _person(_existing(session, name))
        audit.record(session, COMMAND_LINE, "issue token", detail=person.name)
        return credentials.issue(session, person, lifetime, is_token=True)


def list_users(store: Store) -> list[Person]:
    with store.reading() as session:
        return [_person(user) for user in session.scalars(sa.select(User).order_by(User.name))]


def check_password(store: Store, name: str, password: str, address: str) -> Person:
    """Raises `AccountError`, in the same words and time whether or not the user exists."""
    attempt = LoginAttempt(name_digest=digest(_folded(name)), address=address)
    with store.writing() as session:
        _count(session, attempt)
        user = session.get(User, _folded(name)) if name.isprintable() else None
    known = _matches(user, password)
    with store.writing() as session:
        if user and known:
            same = {"name_digest": attempt.name_digest, "address": address}
            session.execute(sa.delete(LoginAttempt).filter_by(**same))
            return _person(user)
        audit.record(session, user.name if user else "(unknown)", "failed login", None, address)
    raise AccountError("The user name or password is wrong.")


def _count(session: Session, attempt: LoginAttempt) -> None:
    """An attempt is counted before it is checked, so that many at once gain nothing."""
    window = now() - timedelta(minutes=THROTTLE_MINUTES)
    session.execute(sa.delete(LoginAttempt).where(LoginAttempt.at < window))
    for_name = LoginAttempt.name_digest == attempt.name_digest
    at_address = LoginAttempt.address == attempt.address
    for condition, allowed in (
        (for_name & at_address, FAILURES_FOR_NAME_AT_ADDRESS),
        (for_name, FAILURES_FOR_NAME),
        (at_address, FAILURES_AT_ADDRESS),
    ):
        if session.execute(sa.select(sa.func.count()).where(condition)).scalar_one() >= allowed:
            raise ThrottledError(f"Too many attempts. Try again in {THROTTLE_MINUTES} minutes.")
    session.add(attempt)


def _matches(user: User | None, password: str) -> bool:
    with _hashing:
        if user is None:
            _hasher.hash(password)
            return False
        try:
            return _hasher.verify(user.password_hash, unicodedata.normalize("NFKC", password))
        except VerifyMismatchError:
            return False


def _hash(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise AccountError(f"a password needs at least {SHORTEST_PASSWORD} characters")
    return _hasher.hash(unicodedata.normalize("NFKC", password))


def _existing(session: Session, name: str) -> User:
    if user := session.get(User, _folded(name)):
        return user
    raise AccountError(f"there is no user {name!r}; `retinode users list` shows them all")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _person(user: User) -> Person:
    return Person(user.name, user.full_name, user.role)
