import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import cv2
import numpy as np
import pytest
from pydicom import dcmread
from pydicom.encaps import encapsulate

from tests import cameras, quirks, worker_faults
from tests.command_line import COMMAND, retinode, studies_in
from tests.peers.dicom_tools import dciodvfy_errors

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.*")


def by_name(result, folder):
    """Each study under the name of its file or folder."""
    return {
        Path(study["photos"][0]["file"]).relative_to(folder).parts[0]: study
        for study in studies_in(result)
    }


def objects(study, kind=""):
    return sorted(Path(study["out"]).glob(f"{kind}*.dcm"))


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    pixels = cv2.imdecode(np.frombuffer(cameras.diseased("R"), np.uint8), cv2.IMREAD_COLOR_RGB)
    jpeg = cameras.jpeg(np.pad(pixels, ((0, 0), (0, 101), (0, 0))))
    ungraded = [change for change, _ in quirks.UNGRADED.values()]
    for change in (*quirks.READABLE.values(), *ungraded, *quirks.UNGRADED_BY_PIXELS):
        quirks.write(change, jpeg, folder / change.__name__)
    return by_name(retinode("analyze", folder, "--json", "--out", folder / "out"), folder)


@pytest.mark.parametrize("name", quirks.READABLE)
def test_a_quirk_gives_the_clean_findings_and_valid_objects(odd, name):
    [clean], [photo] = odd["clean"]["photos"], odd[name]["photos"]
    for key in ("status", "eye", "referable", "dme_risk"):
        assert photo[key] == clean[key]
    assert (odd[name]["result"], photo["eye"]) == ("refer", "R")
    assert photo["counts"] == pytest.approx(clean["counts"], abs=3, rel=0.2)
    assert photo["fovea"] == pytest.approx(clean["fovea"], abs=15)
    assert [dciodvfy_errors(path) for path in objects(odd[name])] == [[], [], []]


def test_the_reports_of_odd_headers_are_valid_fhir(odd, medplum):
    for name in ("absent_type_2", "invalid_values", "malformed_uids", "markup_in_the_name"):
        assert not medplum.errors(json.loads(Path(odd[name]["out"], "fhir.json").read_text()))


@pytest.mark.parametrize(
    "name", [*quirks.UNGRADED, *(change.__name__ for change in quirks.UNGRADED_BY_PIXELS)]
)
def test_what_cannot_be_graded_has_a_reason_and_no_findings(odd, name):
    [photo] = odd[name]["photos"]
    assert quirks.UNGRADED.get(name, (None, ""))[1] in photo["reason"]
    assert (photo["dr_grade"], photo["counts"], photo["fovea"]) == (None, None, None)
    assert odd[name]["result"] != "no_refer"


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    right, left = cameras.retina("R"), cameras.retina("L")
    studies = {
        name: cameras.study() for name in ("healthy", "copied", "patients", "uids", "series")
    }
    studies["sick"] = cameras.study([cameras.diseased("R")], [left], PatientName="[bold]\x1bSick")
    studies["one eye"] = cameras.study([right])
    studies["mirrored"] = cameras.study([left], [left])
    studies["frames"] = cameras.study([right], [left])
    studies["frames"][1].NumberOfFrames = 2
    studies["frames"][1].PixelData = encapsulate([left, cameras.diseased("L")])
    studies["series"][1].SeriesInstanceUID = "1.2.3.4"
    studies["patients"][1].PatientID = "SOMEONE ELSE"
    studies["uids"].append(deepcopy(studies["uids"][1]))
    studies["uids"][2].PixelData = encapsulate([cameras.diseased("L")])
    studies["copied"] += deepcopy(studies["copied"])
    quirks.uncompressed(studies["copied"][3])
    for name, instances in studies.items():
        for number, instance in enumerate(instances):
            cameras.write(instance, folder / name / f"IM{number}")
    (folder / "plain.jpg").write_bytes(cameras.diseased("L"))
    cv2.imwrite(folder / "plain.png", cameras.retina_pixels("R")[..., ::-1])
    (folder / "broken.dcm").write_text("<html>")
    (folder / "notes.txt").write_text("Not an image")
    return folder


@pytest.fixture(scope="module")
def run(clinic):
    return retinode("analyze", clinic, clinic / "absent.jpg", "--json", "--out", clinic / "out")


@pytest.fixture(scope="module")
def results(run, clinic):
    return by_name(run, clinic)


def test_each_study_has_its_result(results):
    assert {name: study["result"] for name, study in results.items()} == {
        **dict.fromkeys(["healthy", "copied", "series"], "no_refer"),
        **dict.fromkeys(["sick", "frames", "plain.jpg"], "refer"),
        **dict.fromkeys(["one eye", "mirrored", "patients", "uids"], "incomplete"),
        **dict.fromkeys(["plain.png", "broken.dcm", "absent.jpg"], "incomplete"),
    }
    assert results["one eye"]["eyes"]["L"] is None
    assert results["one eye"]["reason"] == "no photograph of the left eye"
    assert [photo["frame"] for photo in results["frames"]["photos"]] == [1, 1, 2]
    assert results["plain.png"]["photos"][0]["eye"] == "R"


def test_bad_input_gets_one_line_each_and_a_failing_exit(run):
    lines = run.stderr.splitlines()
    assert (run.returncode, len(lines)) == (1, 4)
    assert any(line.endswith("broken.dcm: not a DICOM, JPEG, PNG or TIFF file") for line in lines)
    assert any("absent.jpg: cannot be opened: no such file" in line for line in lines)


@pytest.mark.parametrize(("name", "cause"), [("patients", "different patients"), ("uids", "UID")])
def test_a_study_in_doubt_is_held_and_nothing_is_written(results, clinic, name, cause):
    study = results[name]
    assert study["held"] and cause in study["reason"]
    assert study["eyes"] == {"R": None, "L": None}
    assert not (clinic / "out" / study["study_uid"]).exists()


def test_a_copy_is_listed_but_reported_once(results):
    assert len(results["copied"]["photos"]) == 4
    assert len(objects(results["copied"], "seg")) == 2


def test_a_plain_image_is_written_with_results_that_refer_to_it(results):
    study = results["plain.jpg"]
    [source], [seg] = objects(study, "photograph"), objects(study, "seg")
    reference = dcmread(seg).ReferencedSeriesSequence[0].ReferencedInstanceSequence[0]
    assert reference.ReferencedSOPInstanceUID == dcmread(source).SOPInstanceUID
    assert {dcmread(path).StudyInstanceUID for path in objects(study)} == {study["study_uid"]}
    assert [dciodvfy_errors(path) for path in objects(study)] == [[]] * 4


def test_a_second_run_replaces_the_first_and_our_own_objects_are_skipped(results, clinic, tmp_path):
    ours = shutil.copytree(results["sick"]["out"], tmp_path / "ours")
    again = retinode("analyze", clinic / "healthy", ours, "--json", "--out", clinic / "out")
    healthy, returned = studies_in(again)
    assert (again.returncode, again.stderr) == (0, "")
    assert len(objects(healthy)) == 5
    assert returned["result"] == "not_analysed"
    assert len(objects(results["sick"])) == 5


def test_the_table_shows_names_as_text_and_takes_the_sites_advice(clinic):
    paths = [clinic / name for name in ("sick", "healthy", "broken.dcm")]
    table = retinode("analyze", *paths, RETINODE_ADVICE__URGENT="Ring the eye clinic.").stdout
    assert "[bold] Sick  MRN4711  2026-09-14" in table
    assert "refer (urgent): Ring the eye clinic." in table
    assert "other eye disease not assessed" in table
    assert "3 studies: 1 refer, 1 no_refer, 1 incomplete." in table


def test_progress_on_a_terminal_stays_out_of_the_json(clinic):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "analyze", clinic / "healthy", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as job:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert json.loads(job.stdout.read())["result"] == "no_refer"
    assert b"Analysing" in shown


def test_an_engine_gives_its_own_counts_and_masks_but_not_the_grade(
    results, clinic, engine_weights, tmp_path
):
    arguments = "--engine", "hough", "--weights", engine_weights, "--json", "--out", tmp_path
    [study] = studies_in(retinode("analyze", clinic / "plain.jpg", *arguments))
    [photo], [default] = study["photos"], results["plain.jpg"]["photos"]
    assert "hough" in photo["engine"]["name"].lower() and photo["engine"]["for_research"]
    assert photo["dr_grade"] == default["dr_grade"]
    assert photo["counts"]["haemorrhage"] == default["counts"]["haemorrhage"]
    segs = map(dcmread, objects(study, "seg"))
    [theirs] = (seg for seg in segs if "research" in seg.SeriesDescription.lower())
    patches = cv2.connectedComponents(theirs.pixel_array)[0] - 1
    assert photo["counts"]["microaneurysm"] == patches


def test_a_device_failure_prints_no_result(clinic, tmp_path, monkeypatch):
    (worker_faults.inject(monkeypatch, tmp_path) / "device").write_text("out of memory")
    result = retinode("analyze", clinic / "healthy", "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "CUDA out of memory" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "no DICOM, JPEG, PNG or TIFF image"), (["--engine", "x"], "hough")],
)
def test_a_mistaken_command_says_what_is_wrong(tmp_path, arguments, message):
    result = retinode("analyze", tmp_path, *arguments)
    assert result.returncode != 0
    assert message in result.stderr and "Traceback" not in result.stderr


def test_real_photographs(fundus_data, tmp_path):
    samples = fundus_data / "samples"
    for name, right, left in [("diseased", 1, 3), ("healthy", 138, 139)]:
        eyes = [[samples / f"idrid_{number:03}.jpg"] for number in (right, left)]
        cameras.save(cameras.study(*eyes), tmp_path / name)
    others = samples / "idrid_140.jpg", samples / "spectralis_infrared.dcm"
    found = studies_in(retinode("analyze", tmp_path, *others, "--json"))
    assert [each["result"] for each in found] == ["refer", "no_refer", "incomplete", "not_analysed"]
    assert found[3]["photos"][0]["status"] == "skipped"
