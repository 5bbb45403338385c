"""OpenID Connect: the authorization code flow with PKCE, and roles from a claim.

The state, nonce and code verifier all derive from one secret in the browser's cookie, so the
answer may come back to any node.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from dicom_node.worklist.access import same_secret
from dicom_node.worklist.credentials import Person
from dicom_node.worklist.settings import OidcSettings
from dicom_node.worklist.tables import UserRole

ALGORITHMS = [family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512")]
CLOCK_SKEW_SECONDS = 120
TIMEOUT_SECONDS = 10

log = structlog.get_logger()


class SignOnError(Exception):
    """Its text is for the login page. `name` is who was turned away, if that is known."""

    def __init__(self, text: str, name: str | None = None) -> None:
        super().__init__(text)
        self.name = name


def authorization_url(settings: OidcSettings | None, callback: str, secret: str) -> str:
    with _provider(settings, callback) as (_, client, provider):
        url, _ = client.create_authorization_url(
            provider["authorization_endpoint"],
            state=_derived("state", secret),
            nonce=_derived("nonce", secret),
            code_verifier=_derived("verifier", secret),
        )
        return str(url)


def identify(
    settings: OidcSettings | None, callback: str, secret: str, code: str, state: str
) -> Person:
    if not secret or not same_secret(state, _derived("state", secret)):
        raise SignOnError("That sign-on has expired, or began in another browser. Try again.")
    if not code:
        raise SignOnError("The sign-on provider did not let you in.")
    with _provider(settings, callback) as (ours, client, provider):
        token = client.fetch_token(
            provider["token_endpoint"], code=code, code_verifier=_derived("verifier", secret)
        )
        keys = KeySet.import_key_set(_get(client, provider["jwks_uri"]))
        signed = jwt.decode(token["id_token"], keys, ALGORITHMS)
        expected = {"nonce": _derived("nonce", secret), "client_id": ours.client_id}
        issuer: dict[str, Any] = {"iss": {"essential": True, "value": provider["issuer"]}}
        claims = CodeIDToken(signed.claims, signed.header, issuer, expected)
        claims.validate(leeway=CLOCK_SKEW_SECONDS)
        # Some providers keep the roles and the name out of the ID token.
        userinfo = provider.get("userinfo_endpoint", "")
        if not (_roles(claims, ours.roles_claim) and "name" in claims) and _allowed(ours, userinfo):
            more = client.request("GET", userinfo).raise_for_status().json()
            if more["sub"] == claims["sub"]:
                return _person(ours, {**more, **claims})
    return _person(ours, claims)


@contextmanager
def _provider(
    settings: OidcSettings | None, callback: str
) -> Iterator[tuple[OidcSettings, OAuth2Client, Mapping[str, Any]]]:
    if settings is None:
        raise SignOnError("Single sign-on is not set up.")
    try:
        with OAuth2Client(
            settings.client_id,
            settings.client_secret.get_secret_value(),
            scope=settings.scope,
            redirect_uri=callback,
            code_challenge_method="S256",
            verify=settings.tls.context(),
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
        ) as client:
            provider = _get(client, f"{settings.issuer}/.well-known/openid-configuration")
            _check(settings, provider)
            yield settings, client, provider
    except (httpx2.HTTPError, AuthlibBaseError, JoseError, KeyError, ValueError) as error:
        log.warning("single sign-on failed", exc_info=error)
        if isinstance(error, httpx2.HTTPError):
            raise SignOnError("The sign-on provider cannot be reached at its address.") from None
        code = getattr(error, "error", None) or "not OpenID Connect"
        raise SignOnError(f"The sign-on provider's answer was not accepted ({code}).") from None


def _get(client: OAuth2Client, url: str) -> Any:
    return client.request("GET", url, withhold_token=True).raise_for_status().json()


def _check(settings: OidcSettings, provider: Mapping[str, Any]) -> None:
    if provider["issuer"].rstrip("/") != settings.issuer:
        raise SignOnError("The sign-on provider names another issuer than web.oidc.issuer.")
    for url in (provider["token_endpoint"], provider["jwks_uri"]):
        if not _allowed(settings, url):
            host = urlsplit(url).hostname
            raise SignOnError(f"Single sign-on needs {host} in web.oidc.other_hosts, over HTTPS.")


def _allowed(settings: OidcSettings, url: str) -> bool:
    """Only hosts that the settings name are contacted, and never less safely than the issuer."""
    issuer, target = urlsplit(settings.issuer), urlsplit(url)
    hosts = (issuer.hostname, *settings.other_hosts)
    return target.hostname in hosts and target.scheme in (issuer.scheme, "https")


def _person(settings: OidcSettings, claims: Mapping[str, Any]) -> Person:
    """The prefix keeps these names apart from those of local accounts."""
    user = claims.get("preferred_username") or claims["sub"]
    name = f"sso:{user}"
    roles = _roles(claims, settings.roles_claim)
    if not any(role in roles for role in (*settings.admin_roles, *settings.reader_roles)):
        raise SignOnError("Your account has no role in Retinode. Ask your administrator.", name)
    is_admin = any(role in roles for role in settings.admin_roles)
    return Person(name, claims.get("name") or user, UserRole.ADMIN if is_admin else UserRole.READER)


def _roles(claims: Mapping[str, Any], claim: str) -> list[object]:
    """A claim's own name may have dots in it, as a URL does."""
    value: Any = claims
    for key in [claim] if claim in claims else claim.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, list) else [value] * bool(value)


def _derived(purpose: str, secret: str) -> str:
    return hashlib.sha256(f"{purpose}:{secret}".encode()).hexdigest()
