import re
from datetime import timedelta

import httpx
import pytest
import sqlalchemy as sa

from dicom_node.store.tables import AuditEvent
from dicom_node.tls import ClientTls
from dicom_node.worklist import accounts
from dicom_node.worklist.tables import Credential, LoginAttempt, User
from tests.dicom_node.worklist.people import PASSWORD, add_people, log_in, submit_login
from tests.peers.processes import LOOPBACK
from tests.running_node import RunningNode


def operations(client):
    """Method, path and tag of everything in the OpenAPI document."""
    found = [
        (method, re.sub(r"{\w+}", "1", path.replace("{size}", "full")), operation["tags"][0])
        for path, methods in client.get("/api/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    ]
    assert len(found) > 15
    return found


def turn_back(store, column, by):
    with store.writing() as session:
        for row in session.scalars(sa.select(column.class_)):
            setattr(row, column.key, getattr(row, column.key) - by)


def test_a_new_node_has_no_account_and_says_how_to_make_one(visit):
    page = visit().get("/login")
    assert "retinode users add" in page.text
    assert 'type="password"' not in page.text


def test_everything_needs_a_login_and_administration_needs_the_role(store, visit):
    add_people(store, "rita")
    reader, stranger = log_in(visit(), "rita"), visit()
    for method, path, tag in operations(reader):
        assert stranger.request(method, path, json={}).status_code == 401, path
        refused = reader.request(method, path, json={}).status_code == 403
        assert refused == (tag == "Administration"), path
    assert stranger.get("/api/openapi.json").status_code == 401
    for path in ("/", "/studies/1", "/admin"):
        assert stranger.get(path).headers["location"] == f"/login?next={path}"
    assert reader.get("/admin").headers["location"] == "/"


def test_every_change_by_cookie_needs_the_csrf_token(store, visit):
    add_people(store, "ada")
    client, other_login = log_in(visit(), "ada"), log_in(visit(), "ada")
    client.headers["X-CSRF-Token"] = other_login.headers["X-CSRF-Token"]
    posts = [path for method, path, _ in operations(client) if method == "post"]
    assert {client.post(path, json={}).status_code for path in [*posts, "/logout"]} == {403}
    assert visit().post("/login", data={"name": "ada", "password": PASSWORD}).status_code == 403


def test_a_token_has_its_users_rights_until_it_expires(store, visit):
    add_people(store, "rita")
    token = accounts.issue_token(store, "rita", timedelta(days=1))
    script, browser = visit(), visit()
    script.headers["Authorization"] = f"Bearer {token}"
    browser.cookies["retinode_login"] = token
    assert script.post("/api/studies/search", json={}).json()["total"] == 0
    assert script.get("/api/statistics").status_code == 403
    assert browser.get("/api/openapi.json").status_code == 401
    turn_back(store, Credential.expires_at, timedelta(days=1))
    assert script.post("/api/studies/search", json={}).status_code == 401


def test_no_secret_is_stored(store, visit):
    add_people(store, "rita")
    client = log_in(visit(), "rita")
    submit_login(visit(), "typed into the wrong field")
    secrets = [PASSWORD, client.cookies["retinode_login"], "typed into the wrong field"]
    secrets.append(accounts.issue_token(store, "rita", timedelta(days=1)))
    stored = b"".join(file.read_bytes() for file in store.folder.glob("*.sqlite*"))
    assert [secret for secret in secrets if secret.encode() in stored] == []
    with store.reading() as session:
        assert session.get(User, "rita").password_hash.startswith("$argon2id$")


@pytest.mark.parametrize(("background", "status"), [({}, 200), ({"X-Background": "1"}, 401)])
def test_only_a_persons_own_requests_keep_a_login_alive(store, visit, background, status):
    add_people(store, "rita")
    client = log_in(visit(), "rita")
    turn_back(store, Credential.used_at, timedelta(minutes=20))
    assert client.post("/api/studies/search", json={}, headers=background).is_success
    turn_back(store, Credential.used_at, timedelta(minutes=20))
    assert client.post("/api/studies/search", json={}).status_code == status


@pytest.mark.parametrize(
    "end",
    [
        lambda store, client: client.post("/logout"),
        lambda store, client: turn_back(store, Credential.expires_at, timedelta(hours=12)),
        lambda store, client: accounts.set_password(store, "rita", "another long password"),
        lambda store, client: accounts.remove_user(store, "rita"),
    ],
    ids=["logging out", "time", "a new password", "removal"],
)
def test_a_login_is_ended_on_the_server_by(store, visit, end):
    add_people(store, "rita")
    client, copy = log_in(visit(), "rita"), visit()
    copy.cookies["retinode_login"] = client.cookies["retinode_login"]
    assert copy.get("/").status_code == 200
    end(store, client)
    assert copy.get("/").status_code == 303


def test_guessing_is_throttled_and_audited_without_locking_others_out(store, visit):
    add_people(store, "rita", "ravi")
    guesser = visit()
    assert [submit_login(guesser, "rita", "guess").status_code for _ in range(5)] == [403] * 5
    assert submit_login(guesser, "RITA").status_code == 429
    assert submit_login(guesser, "ravi").status_code == 303
    assert submit_login(visit("192.0.2.2"), " Rita ").status_code == 303
    turn_back(store, LoginAttempt.at, timedelta(minutes=16))
    assert submit_login(guesser, "rita").status_code == 303
    with store.reading() as session:
        failures = session.scalars(sa.select(AuditEvent).filter_by(action="failed login"))
        assert [(each.actor, each.detail) for each in failures] == [("rita", "192.0.2.1")] * 5


def test_guessing_from_many_addresses_is_throttled(store, visit, monkeypatch):
    monkeypatch.setattr(accounts, "FAILURES_FOR_NAME", 2)
    add_people(store, "rita")
    tries = [submit_login(visit(f"192.0.2.{n}"), "rita", "guess").status_code for n in range(3)]
    assert tries == [403, 403, 429]


def test_an_unknown_user_gets_the_same_answer_as_a_wrong_password(store, visit):
    add_people(store, "rita")
    client = visit()
    assert submit_login(client, "rita", "wrong").text == submit_login(client, "nobody\0").text


def test_a_login_leads_only_to_our_own_pages(store, visit):
    add_people(store, "rita")
    for asked, given in [("/studies/7", "/studies/7"), ("//example.org", "/")]:
        assert submit_login(visit(), "rita", next=asked).headers["location"] == given


def test_answers_are_hardened_and_never_cached(store, visit):
    add_people(store, "rita")
    client = log_in(visit(), "rita")
    for path in ("/", "/login", "/api/studies/1", "/api/photographs/1/full.jpg"):
        headers = client.get(path).headers
        assert headers["cache-control"] == "no-store"
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]


def test_a_huge_request_is_refused_before_any_login(visit):
    for path in ("/login", "/api/studies/search"):
        assert visit().post(path, json={"text": "x" * 2**21}).status_code == 413


def test_the_login_page_warns_of_plain_http_across_a_network(visit):
    assert "not encrypted" in visit(url="http://retinode.example").get("/login").text
    assert "not encrypted" not in visit(url="https://retinode.example").get("/login").text


@pytest.mark.parametrize("direct", [True, False], ids=["directly", "behind a proxy"])
def test_https_makes_the_cookie_secure(tmp_path, authority, postgres_url, direct):
    web = {"tls": authority.issue("worklist")} if direct else {}
    headers = {} if direct else {"X-Forwarded-Proto": "https", "X-Forwarded-For": "192.0.2.9"}
    only_web = {"database_url": postgres_url, "work": {"roles": ["web"]}}
    with RunningNode(tmp_path, web=web, **only_web) as node:
        add_people(node.store, "rita")
        url = f"{'https' if direct else 'http'}://{LOOPBACK}:{node.web_port}"
        trusted = ClientTls(ca_file=authority.ca_file).context()
        with httpx.Client(base_url=url, verify=trusted, headers=headers, trust_env=False) as client:
            client.headers["Cookie"] = "retinode_form=token"
            answer = submit_login(client, "rita")
        assert {"Secure", "HttpOnly", "SameSite=lax"} < {*answer.headers["set-cookie"].split("; ")}
        assert "strict-transport-security" in answer.headers
        with node.store.reading() as session:
            event = session.scalar(sa.select(AuditEvent).filter_by(action="log in"))
        assert event.detail.endswith(LOOPBACK if direct else "192.0.2.9")
