"""HTTP that reaches only the configured host, and what its statuses mean for a delivery."""

from collections.abc import Container
from typing import Any

import httpx
from pydantic import SecretStr

from dicom_node.delivery.destination import Refused, TryLater
from dicom_node.delivery.network import unreachable
from dicom_node.delivery.settings import DestinationSettings, PacsSettings
from dicom_node.tls import ClientTls

Json = dict[str, Any]

PASSING_STATUSES = {408, 409, 412, 423, 425, 429, *range(500, 600)} - {501}
LONGEST_PAUSE_SECONDS = 3600
ADVICE = {
    401: "check the credentials",
    403: "the account lacks a right or a scope",
    404: "check the URL",
    413: "raise the limit on a request's size, in the server or its proxy",
}


def http_client(settings: DestinationSettings, url: str, token: SecretStr | None) -> httpx.Client:
    """It follows no redirect, and takes no proxy or password from the environment."""
    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else None,
        verify=(settings.tls or ClientTls()).context(),
        timeout=settings.timeout_seconds,
        follow_redirects=False,
        trust_env=False,
    )


def pacs_client(pacs: PacsSettings) -> httpx.Client:
    assert pacs.url
    client = http_client(pacs, pacs.url, pacs.token)
    if pacs.username and pacs.password:
        client.auth = httpx.BasicAuth(pacs.username, pacs.password.get_secret_value())
    return client


def request(client: httpx.Client, method: str, url: str, **options: Any) -> httpx.Response:
    try:
        return client.request(method, url, **options)
    except httpx.RequestError as error:
        # Not chained: httpx may quote a header or the peer's answer.
        raise unreachable(error.request.url.netloc.decode(), error) from None


def require_success(response: httpx.Response, what: str, also: Container[int] = ()) -> None:
    status = response.status_code
    if response.is_success or status in also:
        return
    cause = f"the server answered HTTP {status} ({httpx.codes.get_reason_phrase(status)}) to {what}"
    if response.is_redirect:
        raise TryLater(
            f"{cause}: redirects are not followed, so put the final URL in the settings",
            response.headers.get("Location", ""),
        )
    if status in ADVICE:
        cause += f": {ADVICE[status]}"
    detail = _explanation(response)
    if status in PASSING_STATUSES or status == httpx.codes.UNAUTHORIZED:
        pause = response.headers.get("Retry-After", "")
        seconds = min(float(pause), LONGEST_PAUSE_SECONDS) if pause.isdecimal() else None
        raise TryLater(cause, detail, seconds)
    raise Refused(cause, detail)


def json_object(response: httpx.Response) -> Json:
    """Empty if the body is anything else, such as a proxy's login page."""
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _explanation(response: httpx.Response) -> str:
    """The words of a FHIR OperationOutcome, or else the body as it is."""
    issues = json_object(response).get("issue", ())
    words = (each.get("diagnostics") or each.get("details", {}).get("text") for each in issues)
    return "; ".join(filter(None, words)) or response.text
