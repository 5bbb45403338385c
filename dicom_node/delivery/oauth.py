"""Logging in to an EHR: SMART Backend Services, or OAuth 2 client credentials."""

import threading
import time
from collections.abc import Generator
from urllib.parse import quote_plus

import httpx
from authlib.oauth2.rfc7523 import private_key_jwt_sign
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc.jwk import ECKey, RSAKey

from dicom_node.delivery.destination import TryLater
from dicom_node.delivery.http import Json, http_client, json_object, request, require_success
from dicom_node.delivery.settings import FhirSettings

ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
ASSERTION_SECONDS = 240  # SMART allows 300, and clocks differ
DEFAULT_TOKEN_SECONDS = 300
RENEW_AT_SHARE = 0.8  # of a token's life
SMART_SCOPE = " ".join(
    [f"system/{name}.read" for name in ("Patient", "ServiceRequest")]
    + [
        f"system/{name}.{right}"
        for name in ("Device", "ImagingStudy", "Observation", "DiagnosticReport")
        for right in ("read", "write")
    ]
)
ADVICE = {  # RFC 6749 5.2
    "invalid_client": "check client_id, the secret or the key and key_id, and this machine's clock",
    "invalid_scope": "set `scope` to the scopes granted to this client",
    "unauthorized_client": "allow this client the client_credentials grant",
    "unsupported_grant_type": "enable the client_credentials grant",
}


class BackendLogin(httpx.Auth):
    """Keeps a token, and renews it before it expires or when the server turns it down."""

    def __init__(self, settings: FhirSettings) -> None:
        self._settings = settings
        self._client = http_client(settings, settings.base_url, None)
        self._client.headers["Accept"] = "application/json"
        self._lock = threading.Lock()
        self._header = ""
        self._renew_at = 0.0

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        used = request.headers["Authorization"] = self._authorization()
        response = yield request
        if response.status_code == httpx.codes.UNAUTHORIZED:
            request.headers["Authorization"] = self._authorization(turned_down=used)
            yield request

    def close(self) -> None:
        self._client.close()

    def _authorization(self, turned_down: str | None = None) -> str:
        with self._lock:
            now = time.monotonic()
            if now >= self._renew_at or self._header == turned_down:
                grant = self._log_in()
                life = float(grant.get("expires_in") or DEFAULT_TOKEN_SECONDS)
                self._header = f"Bearer {grant['access_token']}"
                self._renew_at = now + RENEW_AT_SHARE * life
            return self._header

    def _log_in(self) -> Json:
        settings = self._settings
        url = settings.token_url or self._announced_token_url()
        form, auth = {"grant_type": "client_credentials"}, None
        if settings.client_secret:  # RFC 6749 2.3.1
            secret = settings.client_secret.get_secret_value()
            auth = quote_plus(str(settings.client_id)), quote_plus(secret)
        else:
            form |= {"client_assertion_type": ASSERTION_TYPE, "scope": SMART_SCOPE}
            form["client_assertion"] = self._assertion(url)
        if settings.scope:
            form["scope"] = settings.scope
        response = request(self._client, "POST", url, data=form, auth=auth)
        require_success(response, "the login", also={*range(400, 500)} - {429})
        grant = json_object(response)
        if not grant.get("access_token"):
            advice = ADVICE.get(str(grant.get("error")), "check token_url and the credentials")
            cause = f"the login was refused with HTTP {response.status_code}: {advice}"
            raise TryLater(cause, str(grant.get("error_description", "")))
        return grant

    def _announced_token_url(self) -> str:
        response = request(self._client, "GET", ".well-known/smart-configuration")
        require_success(response, "SMART discovery", also=range(400, 500))
        url = json_object(response).get("token_endpoint")
        if not isinstance(url, str):
            raise TryLater("the server announces no token endpoint: set token_url")
        base = self._client.base_url
        if not url.startswith(f"{base.scheme}://{base.netloc.decode()}/"):
            raise TryLater(
                f"the server's token endpoint is on another host: if you trust {url!r},"
                " set token_url to it"
            )
        return url

    def _assertion(self, audience: str) -> str:
        settings = self._settings
        assert settings.private_key_file and settings.client_id
        try:
            pem = settings.private_key_file.read_bytes()
            key = load_pem_private_key(pem, None)
        except (OSError, ValueError, TypeError):
            key = None
        jwk: RSAKey | ECKey
        if isinstance(key, rsa.RSAPrivateKey):
            algorithm, jwk = "RS384", RSAKey.import_key(pem)
        elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp384r1":
            algorithm, jwk = "ES384", ECKey.import_key(pem)
        else:
            raise TryLater("private_key_file must be an unencrypted RSA or P-384 key, in PEM")
        header = {"typ": "JWT", "kid": settings.key_id or jwk.thumbprint()}
        return private_key_jwt_sign(
            jwk,
            settings.client_id,
            audience,
            algorithm,
            header=header,
            expires_in=ASSERTION_SECONDS,
        )
