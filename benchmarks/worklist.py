"""Time the worklist of a running node that holds 100,000 studies.

    python -m benchmarks.worklist PHOTOGRAPH.jpg ...     at least eight; each four make a study

The requests go over HTTP on loopback, and the pages are opened in Chromium.
"""

import argparse
import os
import random
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import sqlalchemy as sa
from playwright.sync_api import sync_playwright

from dicom_node.store.columns import now
from dicom_node.store.tables import Photo, Priority, Study, StudyState, searchable
from dicom_node.worklist.accounts import add_user, issue_token
from dicom_node.worklist.tables import UserRole
from inference.findings import Lesion, LesionKind, Region, Result, Urgency
from tests import cameras
from tests.running_node import RunningNode

PASSWORD = "only for this benchmark"
REPEATS = 15
OUTCOMES = {
    (Priority.URGENT, Result.REFER, Urgency.URGENT): 5,
    (Priority.REFER, Result.REFER, Urgency.ROUTINE): 12,
    (Priority.INCOMPLETE, Result.INCOMPLETE, None): 8,
    (Priority.OTHER, Result.NO_REFER, None): 75,
}
SEARCHES = {
    "first page": {},
    "last page": {"show": "all", "page": 10**6},
    "last page, newest first": {"show": "all", "order": "newest", "page": 10**6},
    "incomplete only": {"result": "incomplete"},
    "search, one match": {"show": "all", "text": "MRN0054321"},
    "search, no match": {"show": "all", "text": "nobody at all"},
    "search, newest first": {"show": "all", "order": "newest", "text": "MRN0000012"},
}
# From the click until both photographs are drawn.
TIME_TO_DRAWN = """async (selector) => {
    const scales = [...document.querySelectorAll(".scale")];
    const name = () => document.querySelector("#patient").textContent;
    const [before, start] = [name(), performance.now()];
    document.querySelector(selector).click();
    do await new Promise(requestAnimationFrame);
    while (name() === before || !scales.every((scale) => scale.textContent));
    return performance.now() - start;
}"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", nargs="+", type=Path)
    parser.add_argument("--studies", type=int, default=100_000)
    parser.add_argument("--database-url", help="an empty PostgreSQL database; SQLite by default")
    given = parser.parse_args()
    if len(given.photographs) < 8:
        parser.error("give at least eight photographs")
    database = {"database_url": given.database_url} if given.database_url else {}
    with tempfile.TemporaryDirectory() as folder, RunningNode(folder, **database) as node:
        fill(node, given.studies)
        first, _ = (send(node, given.photographs[at : at + 4], at) for at in (0, 4))
        add_user(node.store, "timer", PASSWORD, UserRole.ADMIN)
        token = issue_token(node.store, "timer", timedelta(days=1))
        print(f"{'':44}{'median':>9}{'slowest':>9}{'node CPU':>10}   (ms, {REPEATS} runs)")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(
            base_url=f"{node.url}/api", headers=headers, trust_env=False, timeout=60
        ) as api:
            time_requests(node, api, first)
            time_pages(node)
            crowd(node, first.photos[0].id, 1500)
            measure(
                node, "study: its data, 1,500 lesions in an eye", api.get, f"studies/{first.id}"
            )


def fill(node, number):
    """Half are unsigned, as after pulling an archive: the worst case for the counts."""
    chance, rows = random.Random(0), []
    for at, (priority, result, urgency) in enumerate(
        chance.choices(list(OUTCOMES), list(OUTCOMES.values()), k=number)
    ):
        name, patient_id = f"Family{chance.randrange(20_000)}^Given{at % 900}", f"MRN{at:07}"
        rows.append(
            {
                "uid": f"2.25.{at}",
                "received_at": now() - timedelta(days=365 * (1 - at / number)),
                "patient_name": name,
                "patient_id": patient_id,
                "accession": f"A{at:09}",
                "search_text": searchable(f"{name} {patient_id} A{at:09}"),
                "state": chance.choice([StudyState.SIGNED, StudyState.UNSIGNED]),
                "priority": priority,
                "result": result,
                "model_result": result,
                "urgency": urgency,
            }
        )
    with node.store.writing() as session:
        session.execute(sa.insert(Study), rows)


def send(node, photographs, number):
    patient = {"PatientName": f"Timed^{number}", "PatientID": f"T{number}"}
    return node.process(cameras.study(photographs[:2], photographs[2:], **patient))


def crowd(node, photo_id, number):
    spot = np.hypot(*np.ogrid[-10:11, -10:11]) <= 10
    lesions = tuple(
        Lesion(LesionKind.HARD_EXUDATE, Region.from_mask(at % 50 * 25, at // 50 * 25, spot), 0.9)
        for at in range(number)
    )
    with node.store.writing() as session:
        photo = session.get_one(Photo, photo_id)
        photo.findings = replace(photo.findings, lesions=lesions)


def time_requests(node, api, study):
    for label, search in SEARCHES.items():
        measure(node, f"list: {label}", partial(api.post, json=search), "studies/search")
    photograph = f"photographs/{study.photos[0].id}"
    for label, path in {
        "study: its data": f"studies/{study.id}",
        "study: a photograph for the screen": f"{photograph}/screen.jpg",
        "study: a photograph at full resolution": f"{photograph}/full.jpg",
        "study: the PDF": f"studies/{study.id}/report.pdf",
        "administration: needs attention": "attention",
        "administration: a year's figures": "statistics?days=365",
    }.items():
        measure(node, label, api.get, path)


def time_pages(node):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(node.url)
        page.get_by_label("User name").fill("timer")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(f"{node.url}/")
        cold, preloaded = [], []
        for _ in range(REPEATS):
            page.goto(node.url)
            page.get_by_label("Search").fill("timed")
            page.locator("#range", has_text="2 studies").wait_for()
            cold.append(page.evaluate(TIME_TO_DRAWN, "#rows tr"))
            page.wait_for_timeout(2000)  # the reader reads
            preloaded.append(page.evaluate(TIME_TO_DRAWN, "#next"))
        browser.close()
    show("Chromium: open a study, not preloaded", cold)
    show("Chromium: open the next study", preloaded)


def measure(node, label, request, path):
    request(path)
    times, before = [], processor_ms(node)
    for _ in range(REPEATS):
        start = time.perf_counter()
        request(path).raise_for_status()
        times.append(1000 * (time.perf_counter() - start))
    show(label, times, f"{(processor_ms(node) - before) / REPEATS:10.0f}")


def processor_ms(node):
    """The service's user and system time so far, which other load on the machine hardly alters."""
    fields = Path(f"/proc/{node.child.pid}/stat").read_text().rpartition(")")[2].split()
    return 1000 * (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def show(label, times, more=""):
    print(f"{label:44}{statistics.median(times):9.0f}{max(times):9.0f}{more}", flush=True)


if __name__ == "__main__":
    main()
