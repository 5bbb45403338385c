"""Logging in, with a password or by single sign-on, and out."""

import re
import secrets
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from dicom_node.settings import Settings
from dicom_node.store import audit
from dicom_node.store.database import Store
from dicom_node.worklist import accounts, credentials, oidc
from dicom_node.worklist.access import LOGIN_COOKIE, Reader, TheSettings, TheStore, same_secret
from dicom_node.worklist.credentials import Person
from dicom_node.worklist.pages import templates

FORM_COOKIE = "retinode_form"
SIGN_ON_COOKIE = "retinode_sign_on"
SIGN_ON_SECONDS = 600

Field = Annotated[str, Form()]

router = APIRouter(include_in_schema=False)


@router.get("/login")
def login_page(
    request: Request, store: TheStore, settings: TheSettings, next: str = "/"
) -> Response:
    return _form(request, store, settings, next)


@router.post("/login")
def log_in(
    request: Request,
    store: TheStore,
    settings: TheSettings,
    name: Field = "",
    password: Field = "",
    csrf_token: Field = "",
    next: Field = "/",
) -> Response:
    if not same_secret(csrf_token, request.cookies.get(FORM_COOKIE, "")):
        return _form(request, store, settings, next, "The form has expired. Try again.", 403)
    try:
        person = accounts.check_password(store, name, password, _address(request))
    except accounts.AccountError as error:
        status = 429 if isinstance(error, accounts.ThrottledError) else 403
        return _form(request, store, settings, next, str(error), status)
    return _admit(request, store, settings, person, next)


@router.get("/login/oidc")
def sign_on(request: Request, store: TheStore, settings: TheSettings, next: str = "/") -> Response:
    secret = secrets.token_urlsafe(32)
    try:
        url = oidc.authorization_url(settings.web.oidc, _callback(request), secret)
    except oidc.SignOnError as error:
        return _form(request, store, settings, next, str(error), 403)
    response = RedirectResponse(url, 303)
    _set_cookie(request, response, SIGN_ON_COOKIE, f"{secret}:{_own_page(next)}", SIGN_ON_SECONDS)
    return response


@router.get("/login/oidc/callback")
def signed_on(
    request: Request, store: TheStore, settings: TheSettings, code: str = "", state: str = ""
) -> Response:
    secret, _, next = request.cookies.get(SIGN_ON_COOKIE, "").partition(":")
    try:
        person = oidc.identify(settings.web.oidc, _callback(request), secret, code, state)
        response = _admit(request, store, settings, person, next)
    except oidc.SignOnError as error:
        if error.name:
            with store.writing() as session:
                audit.record(session, error.name, "failed login", None, _address(request))
        response = _form(request, store, settings, next, str(error), 403)
    response.delete_cookie(SIGN_ON_COOKIE)
    return response


@router.post("/logout", status_code=204)
def log_out(request: Request, response: Response, store: TheStore, caller: Reader) -> None:
    with store.writing() as session:
        credentials.revoke(session, request.cookies.get(LOGIN_COOKIE, ""))
        audit.record(session, caller.name, "log out")
    response.delete_cookie(LOGIN_COOKIE)


def _admit(
    request: Request, store: Store, settings: Settings, person: Person, page: str
) -> Response:
    lifetime = timedelta(hours=settings.web.login_hours)
    with store.writing() as session:
        secret = credentials.issue(session, person, lifetime)
        detail = f"{person.full_name}, {person.role}, from {_address(request)}"
        audit.record(session, person.name, "log in", None, detail)
    response = RedirectResponse(_own_page(page), 303)
    _set_cookie(request, response, LOGIN_COOKIE, secret, int(lifetime.total_seconds()))
    return response


def _form(
    request: Request,
    store: Store,
    settings: Settings,
    page: str,
    problem: str | None = None,
    status: int = 200,
) -> Response:
    token = request.cookies.get(FORM_COOKIE) or secrets.token_urlsafe(32)
    on_this_machine = request.url.hostname in ("localhost", "127.0.0.1", "::1")
    context = {
        "csrf_token": token,
        "next": _own_page(page),
        "problem": problem,
        "unencrypted": not request.url.is_secure and not on_this_machine,
        "single_sign_on": settings.web.oidc is not None,
        "has_accounts": bool(accounts.list_users(store)),
    }
    response = templates.TemplateResponse(request, "login.html", context, status)
    _set_cookie(request, response, FORM_COOKIE, token, None)
    return response


def _set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int | None
) -> None:
    response.set_cookie(name, value, seconds, secure=request.url.is_secure, httponly=True)


def _own_page(path: str) -> str:
    return path if re.fullmatch(r"/admin|/studies/[0-9]+", path) else "/"


def _callback(request: Request) -> str:
    return str(request.url_for("signed_on"))


def _address(request: Request) -> str:
    return request.client.host if request.client else ""
