import re
import signal
import subprocess
from pathlib import Path

import httpx

from tests import cameras, quirks
from tests.command_line import COMMAND, retinode


def test_the_example_patients_come_back_and_the_printed_login_works():
    with subprocess.Popen([*COMMAND, "demo"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            for line in demo.stdout:
                shown += line
                if "Ctrl-C" in line:
                    break
            assert "Healthy (DEMO-1): no_refer" in shown
            assert "Simulated lesions (DEMO-2): refer" in shown
            assert "Blurred left eye (DEMO-3): incomplete" in shown
            assert shown.count("2 SEG, 2 overlay, 1 SR") == 2
            assert shown.count("FHIR: DiagnosticReport, preliminary") == 3

            url, name, password, pacs = (
                re.search(rf"{label} +(\S+)", shown)[1]
                for label in ("Worklist:", "User name:", "Password:", "its files in")
            )
            with httpx.Client(base_url=url, follow_redirects=True, trust_env=False) as browser:
                form = dict(re.findall(r'name="(\w+)" value="([^"]*)"', browser.get("").text))
                browser.post("login", data=form | {"name": name, "password": password})
                assert browser.get("api/statistics").status_code == 200
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert not Path(pacs).parent.exists()


def test_it_takes_the_users_files_and_none_of_their_settings(tmp_path):
    (tmp_path / "right.jpg").write_bytes(cameras.retina("R"))
    (tmp_path / "left.jpg").write_bytes(cameras.retina("L"))
    (tmp_path / "broken.png").write_text("no picture")
    quirks.write(quirks.montage, cameras.retina("R"), tmp_path / "montage.dcm")
    result = retinode("demo", "--exit", tmp_path, RETINODE_DATA_DIR=str(tmp_path / "real"))
    assert "Your photographs (DEMO-1): no_refer" in result.stdout
    assert "broken.png: not a DICOM, JPEG, PNG or TIFF file" in result.stderr
    assert "a montage" in result.stdout + result.stderr
    assert result.returncode == 1
    assert not (tmp_path / "real").exists()
