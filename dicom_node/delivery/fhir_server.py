"""Searching and writing to a FHIR R4 server, trusting none of its answers unchecked."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any
from urllib.parse import urlencode

import httpx

from dicom_node.delivery.destination import TryLater
from dicom_node.delivery.http import Json, http_client, json_object, request, require_success
from dicom_node.delivery.oauth import BackendLogin
from dicom_node.delivery.settings import FhirSettings

FHIR_JSON = "application/fhir+json"
NOT_FHIR = "check that base_url is the FHIR R4 base, the part before /Patient"
NOT_OFFERED = {400, 403, 404, 405, 422, 501}


class TooManyMatches(TryLater):
    """More than a page of them, so that none can be shown to be the only one."""


class FhirServer:
    def __init__(self, settings: FhirSettings) -> None:
        self._base_url = httpx.URL(settings.base_url)
        self._client = http_client(settings, settings.base_url, settings.token)
        self._client.headers["Accept"] = FHIR_JSON
        self._login = BackendLogin(settings) if settings.client_id else None
        if self._login:
            self._client.auth = self._login
        self._refuses_transactions = False

    def close(self) -> None:
        self._client.close()
        if self._login:
            self._login.close()

    def capabilities(self) -> Json:
        """Empty if the server publishes none."""
        response = self._call("GET", "metadata", "the request for its capabilities", NOT_OFFERED)
        statement = json_object(response)
        return statement if statement.get("resourceType") == "CapabilityStatement" else {}

    def find(self, kind: str, system: str | None, value: str, **more: str) -> list[Json]:
        """The resources that bear exactly this identifier.

        Servers ignore case, escapes and whole parameters, so a match is checked here again.
        """
        query = {"identifier": _token(system, value), **more}
        what = f"the search for {kind}"
        response = self._call(
            "GET", kind, what, params=query, headers={"Cache-Control": "no-cache"}
        )
        bundle = _require_bundle(response, what)
        if any(link.get("relation") == "next" for link in bundle.get("link", ())):
            raise TooManyMatches(f"{what} gave more than a page of matches for one identifier")
        found = (entry.get("resource", {}) for entry in bundle.get("entry", ()))
        return [
            each
            for each in found
            if each.get("resourceType") == kind and bears(each, system, value)
        ]

    def stored(self, resource: Json) -> Json | None:
        """The server's copy of a resource of ours."""
        found = self.find(resource["resourceType"], *_identity(resource))
        return found[0] if found else None

    def write(self, transaction: Json) -> set[str]:
        """Returns the types of those resources that the server had already."""
        entries = transaction["entry"]
        created = None if self._refuses_transactions else self._transact(transaction)
        if created is None:
            created = list(self._write_one_by_one(entries))
            self._refuses_transactions = True
        kinds = (entry["resource"]["resourceType"] for entry in entries)
        return {kind for kind, new in zip(kinds, created, strict=True) if not new}

    def _transact(self, transaction: Json) -> list[bool] | None:
        """Whether each entry was created. None if the server takes no transactions at all."""
        what = "the transaction"
        response = self._send("POST", str(self._base_url), transaction, what, NOT_OFFERED)
        if not response.is_success and self._lacks_transactions(response):
            return None
        require_success(response, what)
        # Some servers run a transaction as a batch, and answer 200 whatever became of its entries.
        answers = [_as_response(each) for each in _require_bundle(response, what).get("entry", ())]
        if len(answers) != len(transaction["entry"]):
            raise TryLater("the server did not confirm every entry of the transaction")
        for entry, answer in zip(transaction["entry"], answers, strict=True):
            require_success(answer, f"the {entry['resource']['resourceType']} in {what}")
        return [answer.status_code == httpx.codes.CREATED for answer in answers]

    def _lacks_transactions(self, refusal: httpx.Response) -> bool:
        if refusal.status_code in (404, 405, 501):
            return True
        if any(
            each.get("code") == "not-supported" for each in json_object(refusal).get("issue", ())
        ):
            return True
        return not any(
            interaction.get("code") == "transaction"
            for rest in self.capabilities().get("rest", ())
            for interaction in rest.get("interaction", ())
        )

    def _write_one_by_one(self, entries: list[Json]) -> Iterator[bool]:
        """Needs only search, create and update. The entries come in the order of dependency."""
        references: dict[str, str] = {}
        for entry in entries:
            resource = _resolved(entry["resource"], references)
            references[entry["fullUrl"]], created = self._write_one(resource, entry["request"])
            yield created

    def _write_one(self, resource: Json, asked: Json) -> tuple[str, bool]:
        kind = resource["resourceType"]
        stored = self.stored(resource)
        if not stored:
            unless = {"If-None-Exist": urlencode({"identifier": _token(*_identity(resource))})}
            response = self._send("POST", kind, resource, f"the new {kind}", headers=unless)
            created = reference_in(response.headers.get("Location", ""), kind)
            if response.status_code == httpx.codes.CREATED and created:
                return created, True
            stored = self.stored(resource)
            if not stored:
                raise TryLater(f"the server did not confirm the new {kind}")
        reference = reference_to(stored)
        if asked["method"] == "PUT":
            unchanged = {"If-Match": asked["ifMatch"]} if "ifMatch" in asked else {}
            updated = resource | {"id": stored["id"]}
            self._send("PUT", reference, updated, f"the update of {kind}", headers=unchanged)
        return reference, False

    def _send(
        self,
        method: str,
        url: str,
        resource: Json,
        what: str,
        also: Container[int] = (),
        headers: Json | None = None,
    ) -> httpx.Response:
        headers = {"Content-Type": FHIR_JSON, "Prefer": "return=minimal"} | (headers or {})
        return self._call(method, url, what, also, content=json.dumps(resource), headers=headers)

    def _call(
        self, method: str, url: str, what: str, also: Container[int] = (), **options: Any
    ) -> httpx.Response:
        response = request(self._client, method, url, **options)
        require_success(response, what, also)
        if response.is_success and "html" in response.headers.get("Content-Type", ""):
            raise TryLater(f"the answer to {what} is a web page: {NOT_FHIR}")
        return response


def bears(resource: Json, system: str | None, value: str | None = None) -> bool:
    """Whether it has such an identifier. None stands for any system, or any value."""
    return any(
        system in (None, each.get("system")) and value in (None, each.get("value"))
        for each in resource.get("identifier", ())
    )


def reference_to(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def reference_in(url: str, kind: str) -> str | None:
    """`Patient/1`, from a reference that may be absolute or name a version."""
    match = re.search(rf"(?:^|/)({kind}/[^/]+)(?:/_history/[^/]+)?$", url)
    return match[1] if match else None


def _identity(resource: Json) -> tuple[str, str]:
    return resource["identifier"][0]["system"], resource["identifier"][0]["value"]


def _token(system: str | None, value: str) -> str:
    """Escaped as in FHIR R4 3.1.1.4.19, or `a,b` would find both a and b."""
    return "|".join(re.sub(r"[\\|,$]", r"\\\g<0>", each) for each in (system, value) if each)


def _require_bundle(response: httpx.Response, what: str) -> Json:
    bundle = json_object(response)
    if bundle.get("resourceType") != "Bundle":
        raise TryLater(f"the answer to {what} is no FHIR bundle: {NOT_FHIR}", response.text)
    return bundle


def _as_response(entry: Json) -> httpx.Response:
    response = entry.get("response", {})
    code = str(response.get("status"))[:3]
    return httpx.Response(int(code) if code.isdecimal() else 500, json=response.get("outcome"))


def _resolved(element: Any, references: dict[str, str]) -> Any:
    """With the server's own references in place of the transaction's `urn:uuid` ones."""
    if isinstance(element, list):
        return [_resolved(each, references) for each in element]
    if not isinstance(element, dict):
        return element
    return {
        key: references.get(each, each) if key == "reference" else _resolved(each, references)
        for key, each in element.items()
    }
