"""The command, with the real model on real photographs."""

import base64
import json
import re
import shutil

import cv2
import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from typer.testing import CliRunner

from dicom_node.cli import app
from inference.analyzer import Analyzer
from inference.findings import LesionKind
from inference.options import Options
from inference.photograph import Photograph
from inference.training.labels import MASK_CLASSES, read_mask
from tests import cameras

MARKUP = "<img src=x onerror=alert(1)>"


def evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def results(folder, out, *options):
    result = evaluate(folder, "--out", out, *options)
    assert result.exit_code == 0, result.output
    return json.loads((out / "evaluation.json").read_text())


def values(one_set):
    return {key: measure["value"] for key, measure in one_set["measures"].items()}


@pytest.fixture(scope="module")
def data(fundus_data, tmp_path_factory):
    """Three sets: a clinic's grades, one photograph with masks, and one for training only."""
    data = tmp_path_factory.mktemp("data")
    clinic, masked, training = (data / name for name in ("clinic", "masked", "training"))
    for folder in clinic, masked, training:
        folder.mkdir()
    for name in "idrid_001.jpg", "idrid_003.jpg", "idrid_138.jpg":
        shutil.copy(fundus_data / "samples" / name, clinic)
    cameras.write(cameras.photograph(cameras.retina("L"), "R"), clinic / "wrong_header.dcm")
    (clinic / "cut.jpg").write_bytes((clinic / "idrid_001.jpg").read_bytes()[:50_000])
    (clinic / "labels.csv").write_text(
        "File;Patient;Eye;DR grade;Fovea x;Fovea y;Note\n"
        "idrid_001.jpg;MRN-4711;R;3;1494;1970;\n"
        "idrid_003.jpg;MRN-4711;L;2;2109;1351;\n"
        "idrid_138.jpg;MRN-4712;R;0;1779;1644;\n"
        "wrong_header.dcm;MRN-4712;L;0;;;\n"
        f"cut.jpg;;;4;;;{MARKUP}\n"
    )

    lesions = fundus_data / "idrid_lesions"
    half = cv2.imread(str(lesions / "images/IDRiD_03.jpg"), cv2.IMREAD_REDUCED_COLOR_2)
    cv2.imwrite(str(masked / "eye.jpg"), half)
    for name in MASK_CLASSES:
        (masked / "masks" / name).mkdir(parents=True)
        mask = read_mask(lesions / "masks" / name / "IDRiD_03.png")[::2, ::2]
        cv2.imwrite(str(masked / "masks" / name / "eye.png"), mask * np.uint8(255))
    (masked / "labels.csv").write_text("file,split\neye.jpg,test\n")

    (training / "a.jpg").touch()
    (training / "labels.csv").write_text("file,split\na.jpg,train\n")
    return data


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def sets(data, out):
    return results(data, out, "--sensitivity", 0.6)["sets"]


def test_each_set_is_reported_without_its_training_rows(sets):
    assert {name: len(each["photographs"]) for name, each in sets.items()} == {
        "clinic": 5,
        "masked": 1,
    }


def test_an_unreadable_file_counts_against_sensitivity(sets):
    clinic = sets["clinic"]
    sensitivity = clinic["measures"]["sensitivity"]
    assert (sensitivity["count"], sensitivity["n"]) == (2, 3)
    assert sensitivity["low"] < 2 / 3 < sensitivity["high"]
    assert clinic["photographs"][-1]["status"] == "failed"
    assert clinic["confusion"][4] == [0, 0, 0, 0, 0, 1]
    scores = [each["referable_score"] for each in clinic["photographs"][:4]]
    assert values(clinic)["auc"] == roc_auc_score([1, 1, 0, 0], scores)


def test_the_eye_is_told_from_anatomy_and_not_from_the_header(sets):
    assert [each["eye"] for each in sets["clinic"]["photographs"][:4]] == list("RLRL")


def test_the_suggested_threshold_gives_the_wanted_sensitivity(sets, data, tmp_path):
    assert "Referable photographs: 3. Do not adopt" in sets["clinic"]["warnings"][-1]
    threshold = sets["clinic"]["suggested_threshold"]
    again = results(data / "clinic", tmp_path, "--threshold", threshold)
    assert again["threshold"] == threshold
    assert values(again["sets"]["clinic"])["sensitivity"] >= 0.6


def test_pixel_measures_equal_scikit_learns_on_the_analyzers_own_output(sets, data):
    kind = LesionKind.HARD_EXUDATE
    photograph = Photograph((data / "masked/eye.jpg").read_bytes())
    [examination] = Analyzer(Options()).examine([photograph])
    truth = read_mask(data / "masked/masks" / kind / "eye.png")
    reported = np.zeros_like(truth)
    for lesion in examination.findings.lesions:
        reported[lesion.region.window] |= lesion.region.mask() & (lesion.kind is kind)
    aupr = average_precision_score(truth.ravel(), examination.probability(kind).ravel())
    measured = values(sets["masked"])
    assert measured["hard_exudate.aupr"] == pytest.approx(aupr, abs=1e-9)
    assert measured["hard_exudate.dice"] == pytest.approx(f1_score(truth.ravel(), reported.ravel()))
    assert aupr > 0.5


def test_the_page_stands_alone_and_keeps_text_as_text(sets, out):
    page = (out / "evaluation.html").read_text()
    for part in "Referable DR: ROC", "Lesion pixels: precision and recall", "Confusion matrix":
        assert part in page
    assert MARKUP not in page and "&lt;img src=x" in page
    assert "MRN-47" not in page + (out / "evaluation.json").read_text()
    sources = re.findall(r'(?:src|href)="([^#][^"]*)"', page)
    assert sources
    for source in sources:
        jpeg = base64.b64decode(source.removeprefix("data:image/jpeg;base64,"), validate=True)
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).any()


def test_the_extra_checks_are_measured(data, tmp_path):
    checks = "--stability", "--unreadable", "--against-float32"
    measured = results(data / "masked", tmp_path, *checks)["sets"]["masked"]
    for name in "mirrored", "recompressed", "halved", "float32":
        assert values(measured)[f"{name}.referral_changed"] == 0
    assert abs(values(measured)["float32.aupr_lost"]) < 0.02
    cleared = measured["measures"]["unreadable.cleared"]
    assert (cleared["count"], cleared["n"]) == (0, 6)


def test_an_engine_is_scored_on_its_own_classes_only(sets, data, engine_weights, tmp_path):
    engine = "--engine", "hough", "--weights", engine_weights
    measured = results(data / "masked", tmp_path, *engine)["sets"]["masked"]
    assert measured["engine"]["for_research"]
    assert list(measured["photographs"][0]["counts"]) == ["microaneurysm"]
    found = values(measured)
    assert found["microaneurysm.dice"] != values(sets["masked"])["microaneurysm.dice"]
    assert found["engine_milliseconds"] < found["milliseconds"]
    assert not {"microaneurysm.aupr", "haemorrhage.dice"} & found.keys()


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("training", [], "has the split 'train', which is left out"),
        (".", ["--split", "tset"], "split tset (it has: (blank), test, train)"),
        ("masked/masks", [], "no labels.csv in"),
        ("clinic", ["--sensitivity", "95"], "0.95"),
        ("clinic", ["--threshold", "50"], "threshold"),
        ("clinic", ["--engine", "none"], "hough"),
        ("clinic", ["--device", "cuda:99"], "'cuda:99' is not available"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(data, tmp_path, folder, options, message):
    result = evaluate(data / folder, "--out", tmp_path / "out", *options)
    assert result.exit_code and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_mask_of_another_size_is_refused(data, tmp_path):
    folder = shutil.copytree(data / "masked", tmp_path / "set")
    cv2.imwrite(str(folder / "masks/haemorrhage/eye.png"), np.zeros((10, 20), np.uint8))
    result = evaluate(folder, "--out", tmp_path / "out")
    assert result.exit_code and "is 20x10 but its photograph is 2144x1424" in result.stderr
