import zlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from dicom_node.settings import Settings, SettingsError
from dicom_node.store.columns import Packed
from dicom_node.store.database import Store
from dicom_node.store.tables import Base, Study, StudyState, searchable
from dicom_node.worklist import tables as _accounts  # noqa: F401
from inference.findings import Eye, Grade, LesionKind, PhotoFindings, Status


@pytest.fixture
def store(tmp_path):
    opened = Store(Settings(data_dir=tmp_path))
    yield opened
    opened.close()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_migrations_build_the_tables(tmp_path, request, database):
    url = request.getfixturevalue("postgres_url") if database == "postgresql" else None
    store = Store(Settings(data_dir=tmp_path, database_url=url))
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    store.close()


def test_a_newer_releases_database_is_refused(store):
    with store.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SettingsError, match="newer release"):
        Store(Settings(data_dir=store.folder))


@pytest.mark.parametrize("states", [Study.state == StudyState.UNSIGNED, Study.state.is_not(None)])
def test_a_searched_page_of_the_worklist_is_read_in_order_from_one_index(store, states):
    query = select(Study.id).where(states, Study.search_text.contains("okafor"))
    page = query.order_by(Study.priority, Study.received_at, Study.id).limit(50)
    sql = page.compile(store.engine, compile_kwargs={"literal_binds": True})
    with store.engine.connect() as connection:
        (step,) = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}").all()
    assert "COVERING INDEX" in step.detail


def test_findings_as_the_first_release_stored_them_still_open(store):
    stored = b"""[{"status": "graded", "reason": null, "eye": "R", "size": [40, 30], "dr_grade": 1,
        "dme_risk": 0, "referable": false, "referable_score": 0.25, "macular_involvement": false,
        "lesions": [{"kind": "microaneurysm", "confidence": 0.5,
                     "region": {"x": 3, "y": 4, "width": 2, "height": 2, "bits": "4A=="}}],
        "disc": [1.0, 2.0], "disc_region": null, "disc_diameter": 5.0, "fovea": [9.0, 2.0],
        "mm_per_pixel": null, "flags": ["eye_from_anatomy"], "second_readings": []}]"""
    column, dialect = Packed(PhotoFindings), store.engine.dialect
    found = column.process_result_value(zlib.compress(stored), dialect)
    assert (found.status, found.eye, found.dr_grade) == (Status.GRADED, Eye.RIGHT, Grade.MILD)
    assert found.areas[LesionKind.MICROANEURYSM] == 3
    assert column.process_result_value(column.process_bind_param(found, dialect), dialect) == found


def test_searching_ignores_case_accents_and_name_separators():
    assert searchable("MÜLLER^Zoë") == searchable("muller,  zoe") == "muller zoe"
