from contextlib import ExitStack, closing
from datetime import timedelta
from functools import cache
from itertools import count

import httpx
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from dicom_node.review import Reviews
from dicom_node.settings import Settings
from dicom_node.store.database import Store
from dicom_node.worklist.accounts import issue_token
from dicom_node.worklist.app import create_app
from tests.dicom_node.worklist.people import PASSWORD, add_people
from tests.peers.processes import require
from tests.running_node import RunningNode

_serial = count(1)


@pytest.fixture
def store(tmp_path):
    with closing(Store(Settings(data_dir=tmp_path / "data"))) as opened:
        yield opened


@pytest.fixture
def visit(store):
    """Makes clients of the web application alone, on `store`."""

    def client(address="192.0.2.1", url="http://localhost", **web):
        settings = Settings(data_dir=store.folder, web=web)
        app = create_app(settings, store, Reviews(settings, store))
        return TestClient(app, url, follow_redirects=False, client=(address, 1))

    return client


@pytest.fixture(scope="package")
def node(tmp_path_factory, orthanc, medplum):
    """The PACS gets every version, and the EHR only signed ones."""
    destinations = {"pacs": [orthanc.settings()], "fhir": medplum.settings(release="after_review")}
    with RunningNode(tmp_path_factory.mktemp("worklist"), **destinations) as running:
        add_people(running.store)
        yield running


@pytest.fixture(scope="package")
def api(node):
    """`api("rita")` is a script with that user's token."""
    with ExitStack() as clients:

        @cache
        def client(name):
            token = issue_token(node.store, name, timedelta(days=1))
            options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": 60}
            made = httpx.Client(base_url=f"{node.url}/api", trust_env=False, **options)
            return clients.enter_context(made)

        yield client


@pytest.fixture
def patient(medplum):
    """The attributes of a new patient whom the EHR knows."""
    number = next(_serial)
    medplum.add_patient(f"WL{number:04}", "1958-04-12")
    return {"PatientID": f"WL{number:04}", "IssuerOfPatientID": None}


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        chromium = playwright.chromium.launch(executable_path=require("chromium", "chromium"))
        with closing(chromium):
            yield chromium


@pytest.fixture
def station(browser, node):
    """`station("rita", path)` is a logged-in page. A script's error, a breach of the content
    security policy or a request to another host fails the test."""
    faults, contexts = [], []

    def watch(message):
        if message.type == "error" and "status of 4" not in message.text:
            faults.append(message.text)

    def open_page(name, path="/"):
        contexts.append(browser.new_context(viewport={"width": 1366, "height": 768}))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", watch)
        page.on("request", lambda sent: sent.url.startswith(node.url) or faults.append(sent.url))
        page.goto(node.url + path)
        page.get_by_label("User name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(node.url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
