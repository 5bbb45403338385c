"""Against npm's oidc-provider on loopback, with one fault injected at a time."""

import json
import time
from pathlib import Path

import httpx
import httpx2
import pytest
from joserfc import jwt
from joserfc.jwk import KeySet, OctKey, RSAKey

from tests.peers.processes import LOOPBACK, free_port, require, start, stop

PEERS = Path(__file__).parents[2] / "peers"
KEY = RSAKey.generate_key(2048)
PEOPLE = {
    "reader": {"roles": ["staff", "retinode-reader"], "name": "Inès Marchand"},
    "admin": {"roles": "retinode-admin", "preferred_username": "olu"},
    "nested": {"realm_access": {"roles": ["graders"]}},
    "porter": {"roles": ["not-retinode-admin"]},
}


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    if not (PEERS / "node_modules/oidc-provider").is_dir():
        pytest.skip("the provider is not installed: run `npm install` in tests/peers")
    port, log = free_port(), tmp_path_factory.mktemp("provider") / "log"
    command = [require("node", "nodejs"), PEERS / "oidc_provider.js", str(port), json.dumps(PEOPLE)]
    process = start(command, log, "listening")
    yield f"http://{LOOPBACK}:{port}"
    stop(process)


@pytest.fixture
def visitor(visit, issuer):
    settings = {"issuer": issuer, "client_id": "retinode", "client_secret": "shared"}
    return lambda **more: visit(oidc=settings | more)


def authorize(client, sub):
    """The address to which the provider sends the browser back."""
    there = client.get("/login/oidc?next=/studies/3").headers["location"]
    with httpx.Client(trust_env=False) as browser:
        login = browser.get(there).next_request.url.copy_with(params={"as": sub})
        return browser.send(browser.get(login).next_request).headers["location"]


def tamper(monkeypatch, change):
    """`change` is given each JSON answer of the provider."""
    send = httpx2.HTTPTransport.handle_request

    def handle(transport, request):
        answer = send(transport, request)
        body = json.loads(answer.read())
        return httpx2.Response(answer.status_code, json=change(body) or body)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", handle)


def assert_turned_away(client, answer, words):
    assert (answer.status_code, words in answer.text) == (403, True), answer.text
    assert client.get("/api/openapi.json").status_code == 401


def test_a_reader_signs_on_under_the_providers_name(visitor):
    client = visitor()
    assert "single sign-on" in client.get("/login").text
    assert client.get(authorize(client, sub="reader")).headers["location"] == "/studies/3"
    assert "Inès Marchand" in client.get("/").text
    assert client.get("/api/statistics").status_code == 403


def test_an_administrator_signs_on_at_one_node_and_returns_to_another(visitor):
    first, second = visitor(), visitor()
    back = authorize(first, sub="admin")
    second.cookies = first.cookies
    second.get(back)
    assert second.get("/api/labels.zip").is_success
    token = second.get("/").text.partition('data-csrf="')[2].partition('"')[0]
    events = second.post("/api/audit/search", json={}, headers={"X-CSRF-Token": token}).json()
    assert (events[-1]["actor"], events[-1]["action"]) == ("sso:olu", "log in")


def test_roles_may_come_from_a_nested_claim(visitor):
    client = visitor(roles_claim="realm_access.roles", reader_roles=["graders"])
    client.get(authorize(client, sub="nested"))
    assert client.get("/").status_code == 200


def test_someone_with_no_role_or_no_consent_is_turned_away(visitor):
    client = visitor()
    assert_turned_away(client, client.get(authorize(client, sub="porter")), "no role")
    assert_turned_away(client, client.get(authorize(client, sub="")), "did not let you in")


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(visitor):
    client, other = visitor(), visitor()
    back = authorize(client, sub="reader")
    assert_turned_away(other, other.get(back), "another browser")
    other.cookies = client.cookies
    assert client.get(back).status_code == 303
    assert_turned_away(other, other.get(back), "invalid_grant")


@pytest.mark.parametrize(
    ("claims", "key", "status"),
    [
        ({}, KEY, 303),
        ({"nonce": "another"}, KEY, 403),
        ({"aud": "another"}, KEY, 403),
        ({"iss": "another"}, KEY, 403),
        ({"exp": int(time.time()) - 3600}, KEY, 403),
        ({}, RSAKey.generate_key(2048), 403),
        ({}, OctKey.generate_key(), 403),
    ],
    ids=["unchanged", "nonce", "audience", "issuer", "expired", "other key", "symmetric key"],
)
def test_the_id_token_is_verified(visitor, issuer, monkeypatch, claims, key, status):
    client = visitor()
    back = authorize(client, sub="reader")
    keys = KeySet.import_key_set(httpx.get(f"{issuer}/jwks", trust_env=False).json())

    def sign_again(body):
        if "id_token" in body:
            signed = jwt.decode(body["id_token"], keys).claims | claims
            header = {"alg": "RS256" if isinstance(key, RSAKey) else "HS256"}
            return body | {"id_token": jwt.encode(header, signed, key)}
        return {"keys": [KEY.as_dict(private=False)]} if "keys" in body else None

    tamper(monkeypatch, sign_again)
    assert client.get(back).status_code == status
    assert client.get("/api/openapi.json").is_success == (status == 303)


def test_a_host_that_the_settings_do_not_name_is_not_contacted(visitor, issuer, monkeypatch):
    elsewhere = issuer.replace(LOOPBACK, "localhost")
    tamper(monkeypatch, lambda body: "issuer" in body and body | {"jwks_uri": f"{elsewhere}/jwks"})
    client = visitor()
    assert_turned_away(client, client.get("/login/oidc"), "localhost in web.oidc.other_hosts")
    client = visitor(other_hosts=["localhost"])
    assert client.get(authorize(client, sub="reader")).status_code == 303


def test_a_provider_that_is_down_gives_a_message(visitor):
    client = visitor(issuer=f"http://{LOOPBACK}:{free_port()}")
    assert_turned_away(client, client.get("/login/oidc"), "cannot be reached")
