from contextlib import closing
from datetime import timedelta

import pytest

from dicom_node.settings import Settings
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Priority, Study, StudyState, searchable
from inference.findings import Result, Urgency
from tests.dicom_node.worklist.people import add_people, log_in

KINDS = {
    "urgent": {"priority": Priority.URGENT, "result": Result.REFER, "urgency": Urgency.URGENT},
    "refer": {"priority": Priority.REFER, "result": Result.REFER, "urgency": Urgency.ROUTINE},
    "incomplete": {"priority": Priority.INCOMPLETE, "result": Result.INCOMPLETE},
    "healthy": {"priority": Priority.OTHER, "result": Result.NO_REFER},
}


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def store(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "PostgreSQL" else None
    with closing(Store(Settings(data_dir=tmp_path / "data", database_url=url))) as opened:
        yield opened


@pytest.fixture
def admin(store, visit):
    add_people(store, "ada")
    return log_in(visit(), "ada")


@pytest.fixture
def add(store):
    def study(name, kind="healthy", days=0, **columns):
        columns = {"state": StudyState.UNSIGNED, "patient_id": name} | KINDS[kind] | columns
        when = now() - timedelta(days=days)
        with store.writing() as session:
            session.add(Study(uid=name, search_text=searchable(name), received_at=when, **columns))

    return study


def found(client, **search):
    page = client.post("/api/studies/search", json=search).raise_for_status().json()
    return [row["patient"]["id"] for row in page["studies"]]


def test_the_most_pressing_and_then_the_oldest_come_first(admin, add):
    add("healthy", days=9)
    add("new urgent", "urgent", days=1)
    add("incomplete", "incomplete", days=8)
    add("refer", "refer", days=6)
    add("old urgent", "urgent", days=2)
    add("worse", "refer", state=StudyState.REOPENED, priority=Priority.WORSE_SINCE_SIGNING)
    add("signed", "urgent", state=StudyState.SIGNED)
    add("held", state=StudyState.HELD)
    add("no photograph", state=None)

    assert found(admin) == ["worse", "old urgent", "new urgent", "refer", "incomplete", "healthy"]
    assert found(admin, order="newest", days=3) == ["worse", "new urgent", "old urgent"]
    assert found(admin, result="urgent", show="all") == ["old urgent", "new urgent", "signed"]
    assert found(admin, result="incomplete") == ["incomplete"]
    assert (found(admin, show="signed"), found(admin, show="held")) == (["signed"], ["held"])
    page = admin.post("/api/studies/search", json={"show": "all"}).json()
    assert [page[key] for key in ("total", "to_read", "urgent", "held")] == [8, 6, 2, 1]


def test_a_search_ignores_case_accents_and_order_and_has_no_wildcards(admin, add):
    for name in ("MÜLLER^Zoë", "Miller^Joe", "100%_sure", "O'Brien\\x", "山田^太郎"):
        add(name)
    assert found(admin, text="zoe, muller") == ["MÜLLER^Zoë"]
    assert found(admin, text="%") == found(admin, text="_") == ["100%_sure"]
    assert found(admin, text="o'brien\\\0") == ["O'Brien\\x"]
    assert found(admin, text="山田") == ["山田^太郎"]


def test_pages_hold_every_study_once(admin, add):
    for number in range(60):
        add(str(number))
    assert found(admin) + found(admin, page=2) == [str(number) for number in range(60)]
    assert found(admin, page=10**30) == found(admin, page=2)


def test_polling_sends_and_audits_only_what_has_changed(admin, add):
    add("first")
    known = {"known": admin.post("/api/studies/search", json={}).json()["digest"]}
    assert admin.post("/api/studies/search", json=known).status_code == 204
    add("second")
    assert found(admin, **known) == ["first", "second"]
    events = admin.post("/api/audit/search", json={"study_id": 1, "routine": True}).json()
    assert [(each["actor"], each["detail"]) for each in events] == [("ada", "1 2"), ("ada", "1")]


def test_the_list_says_which_study_a_colleague_has_open(store, visit, admin, add):
    add_people(store, "rita")
    for name in ("first", "second", "third"):
        add(name)
    rita = log_in(visit(), "rita")
    for path in ("1", "2", "3?preload=true"):
        rita.get(f"/api/studies/{path}").raise_for_status()
    for client, expected in ((admin, [None, "rita", None]), (rita, [None] * 3)):
        rows = client.post("/api/studies/search", json={}).json()["studies"]
        assert [row["opened_by"] for row in rows] == expected


def test_the_figures_count_volume_and_agreement(admin, add):
    signed = {"state": StudyState.SIGNED, "left_grade": 0, "model_left_grade": 0}
    add("agreed", "refer", model_result=Result.REFER, model_right_grade=2, right_grade=2, **signed)
    add(
        "missed",
        "refer",
        model_result=Result.NO_REFER,
        model_right_grade=1,
        right_grade=3,
        **signed,
    )
    add("blurred", "incomplete", 1, model_result=Result.REFER, model_right_grade=2, **signed)
    add("unsigned", model_result=Result.NO_REFER)
    add("too old", days=9, model_result=Result.NO_REFER, **signed)

    figures = admin.get("/api/statistics?days=7").json()
    days = [(day["studies"], day["referred"], day["incomplete"]) for day in figures["days"]]
    assert days == [(0, 0, 0)] * 5 + [(1, 0, 1), (3, 2, 0)]
    grades = figures["agreement"].pop("grades")
    eyes = {(m, r): n for m, row in enumerate(grades) for r, n in enumerate(row) if n}
    assert eyes == {(0, 0): 3, (2, 2): 1, (1, 3): 1, (2, 5): 1}
    assert figures["agreement"] == {
        "signed": 3,
        "same_result": 1,
        "referred_by_reader_only": 1,
        "referred_by_model_only": 1,
    }
    assert admin.get("/api/attention").json()["studies"] == []
