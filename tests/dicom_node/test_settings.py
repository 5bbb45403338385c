import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from dicom_node.settings import Settings, SettingsError, load_settings
from inference.findings import Grade

ROOT = Path(__file__).parents[2]
PACS = '[[pacs]]\nname = "main"\nurl = "https://pacs.example/dicom-web"\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **environ):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "site.toml", environ)

    return from_text


def test_with_no_file_the_node_stays_on_loopback_and_sends_nothing():
    settings = load_settings(None, {})
    assert (settings.dicom.host, settings.web.host) == ("127.0.0.1", "127.0.0.1")
    assert (settings.destinations, settings.database_url) == ([], None)


def test_the_environment_sets_any_key_and_leaves_its_neighbours(load):
    settings = load(
        f'[dicom]\nport = 1\nae_title = "EYES"\n{PACS}',
        RETINODE_DICOM__PORT="104",
        RETINODE_DICOM__ALLOWED_CALLERS='["CAMERA"]',
        RETINODE_PACS__0__TOKEN="{007",
        RETINODE_ADVICE__URGENT_FROM_GRADE="4",
        RETINODE_TIME_ZONE="Europe/Oslo",
        RETINODE_PORT="tcp://10.0.0.1:104",  # as Kubernetes sets for a service of this name
    )
    assert (settings.dicom.port, settings.dicom.ae_title) == (104, "EYES")
    assert settings.dicom.allowed_callers == ("CAMERA",)
    assert (settings.pacs[0].name, settings.pacs[0].token.get_secret_value()) == ("main", "{007")
    assert settings.advice.table.urgent_from_grade is Grade.PROLIFERATIVE
    assert str(settings.time_zone) == "Europe/Oslo"


def test_a_file_saved_on_windows_reads_the_same(load):
    settings = load('institution = "Øyeklinikken"\r\n[dicom]\r\nport = 104\r\n', "utf-8-sig")
    assert (settings.institution, settings.dicom.port) == ("Øyeklinikken", 104)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dicom]\nprot = 104", "dicom.prot: unknown key; did you mean port?"),
        (f'{PACS}relaese = "x"', "pacs[0].relaese: unknown key; did you mean release?"),
        ('[web]\ndata_dir = "x"', "web.data_dir: unknown key; move it above the first [section]"),
        ('[pacs]\nname = "main"', "pacs: must be a list: [[pacs]]"),
        ('[dicom]\nallowed_callers = "CAM"', 'dicom.allowed_callers: must be a list: ["..."]'),
        ('[fhir]\nbase_url = "http://ehr"\npatient_id_system = "x"', "fhir.release: required"),
        (PACS * 2, "two destinations are named 'main'"),
        ('[work]\nroles = ["web"]', "needs a database_url"),
        ('time_zone = "CEST"', "time_zone: invalid timezone"),
        ("[inference]\nthreshold = 31", "inference.threshold: Input should be less than 1"),
        ('[inference]\nsecond_readers = ["nonesuch"]', "inference.second_readers: choose from"),
        ("retention_days = true", "retention_days: Input should be a valid number"),
        ('data_dir = ""', "data_dir: is empty"),
        ("[dicom]\nport = ", "not valid TOML"),
    ],
)
def test_a_fault_is_named(load, text, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        load(text)


def test_a_fault_in_the_environment_is_named_without_its_secret(load):
    with pytest.raises(SettingsError, match="RETINODE_PACS__3__TOKEN names no setting"):
        load(PACS, RETINODE_PACS__3__TOKEN="x")
    with pytest.raises(SettingsError, match="RETINODE_DATADIR: did you mean RETINODE_DATA_DIR"):
        load("", RETINODE_DATADIR="x")
    with pytest.raises(SettingsError, match="database_url") as caught:
        load("", RETINODE_DATABASE_URL="mysql://me:hunter2@db/x")
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_not_utf_8_says_so(load):
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        load('institution = "Øye"', "utf-16")


@pytest.mark.parametrize("example", sorted(ROOT.glob("config/*.toml")), ids=lambda path: path.stem)
def test_the_examples_load(example):
    assert load_settings(example, {}).pacs


def test_every_key_is_in_the_manual():
    def keys(section):
        for key, field in section.model_fields.items():
            yield key
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    yield from keys(kind)

    manual = (ROOT / "docs/settings.md").read_text()
    assert [key for key in keys(Settings) if not re.search(rf"[`\[.]{key}[`\]]", manual)] == []
