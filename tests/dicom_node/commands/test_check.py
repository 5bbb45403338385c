import json
import socket

from tests.command_line import retinode
from tests.peers.processes import LOOPBACK, free_port


def check(tmp_path, **settings):
    """Each line's verdict and text by its subject, and the exit status."""
    settings = {"data_dir": str(tmp_path / "data"), "dicom__port": 0, "web__port": 0} | settings
    environment = {
        f"RETINODE_{key.upper()}": value if isinstance(value, str) else json.dumps(value)
        for key, value in settings.items()
    }
    result = retinode("check", **environment)
    lines = [line for line in result.stdout.splitlines() if line[6:8] == "  "]
    return {line[8:22].strip(): (line[:6].strip(), line[24:]) for line in lines}, result.returncode


def test_a_sound_site_passes_and_nothing_is_created(tmp_path, orthanc, medplum, postgres_url):
    pacs = [orthanc.settings("archive"), {"name": "web", "url": orthanc.dicomweb_url}]
    lines, status = check(tmp_path, pacs=pacs, fhir=medplum.settings(), database_url=postgres_url)
    assert {"archive", "web", "fhir", "database", "model"} <= lines.keys()
    assert ({verdict for verdict, _ in lines.values()}, status) == ({"ok"}, 0)
    assert not (tmp_path / "data").exists()


def test_every_fault_is_named_with_what_to_fix(tmp_path, orthanc):
    (tmp_path / "data").write_text("a file")
    with socket.create_server((LOOPBACK, 0)) as taken:
        lines, status = check(
            tmp_path,
            pacs=[orthanc.settings("archive", ae_title="WRONG")],
            hl7=[{"name": "ehr", "host": LOOPBACK, "port": free_port(), "release": "immediately"}],
            database_url=f"postgresql://node:hunter2@{LOOPBACK}:{free_port()}/retinode",
            inference__weights=str(tmp_path),
            web__port=taken.getsockname()[1],
        )
    fixes = {
        "data folder": "data_dir",
        "database": "database_url",
        "archive": "ae_title",
        "ehr": "port",
        "model": "retinode train",
    }
    for subject, fix in fixes.items():
        assert lines[subject][0] == "FAILED"
        assert fix in lines[subject][1]
    assert lines["web port"][0] == "note"
    assert "hunter2" not in str(lines)
    assert status == 1


def test_a_misspelt_key_is_named(tmp_path):
    (tmp_path / "site.toml").write_text("[dicom]\nprot = 104\n")
    result = retinode("check", "--config", tmp_path / "site.toml")
    assert result.returncode == 1
    assert "dicom.prot" in result.stderr
