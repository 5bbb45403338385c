"""Who is calling and what they may do. Pages, pictures and the API all go through here."""

from dataclasses import dataclass
from datetime import timedelta
from hmac import compare_digest
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dicom_node.review import Reviews
from dicom_node.settings import Settings
from dicom_node.store import audit
from dicom_node.store.database import Store
from dicom_node.store.files import digest
from dicom_node.worklist import credentials
from dicom_node.worklist.credentials import Person
from dicom_node.worklist.tables import UserRole

LOGIN_COOKIE = "retinode_login"

_bearer = HTTPBearer(auto_error=False, description="From `retinode users token NAME`.")


@dataclass(frozen=True)
class Caller(Person):
    csrf_token: str


def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


def _reviews(request: Request) -> Reviews:
    reviews: Reviews = request.app.state.reviews
    return reviews


TheReviews = Annotated[Reviews, Depends(_reviews)]
TheStore = Annotated[Store, Depends(_store)]
TheSettings = Annotated[Settings, Depends(_settings)]


def logged_in(
    request: Request,
    store: TheStore,
    settings: TheSettings,
    token: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Caller:
    cookie = request.cookies.get(LOGIN_COOKIE, "")
    if token:
        person = credentials.holder_of_token(store, token.credentials)
    else:
        idle = timedelta(minutes=settings.web.idle_minutes)
        active = "X-Background" not in request.headers
        person = credentials.holder_of_login(store, cookie, idle, active)
    if person is None:
        raise HTTPException(401, "Log in, or send a token.", {"WWW-Authenticate": "Bearer"})
    caller = Caller(**vars(person), csrf_token=digest("csrf", cookie))
    sent = request.headers.get("X-CSRF-Token", "")
    if not token and request.method != "GET" and not same_secret(sent, caller.csrf_token):
        raise HTTPException(403, "This page belongs to an earlier login. Reload it.")
    return caller


Reader = Annotated[Caller, Depends(logged_in)]


def administrator(caller: Reader) -> Caller:
    if caller.role is not UserRole.ADMIN:
        raise HTTPException(403, "This needs the admin role.")
    return caller


Admin = Annotated[Caller, Depends(administrator)]


def same_secret(sent: str, expected: str) -> bool:
    return bool(expected) and compare_digest(sent.encode(), expected.encode())


def record(
    store: Store, person: Person, action: str, study_id: int | None = None, detail: str = ""
) -> None:
    """Call it before answering: what cannot be audited is not shown."""
    with store.writing() as session:
        audit.record(session, person.name, action, study_id, detail)
