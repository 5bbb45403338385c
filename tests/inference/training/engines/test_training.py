import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from inference.anatomy import Anatomy
from inference.engines import NAMES, load_engine
from inference.engines.nfovstn import HIDDEN, RbfSvm
from inference.field import find_field
from inference.findings import SecondReading
from inference.options import Options
from inference.photograph import Photograph
from inference.training.engines import train_engine
from inference.training.engines.nfovstn import fit_svm
from inference.training.engines.tiles import boxes_of
from inference.training.labels import LabelsError
from structured_reports.segmentation import build_second_readings
from tests.peers.dicom_tools import dciodvfy_errors
from tests.structured_reports.examples import healthy, saved, source
from tests.structured_reports.readers import masks

STEM = "IDRiD_01"


@pytest.fixture(scope="module")
def data(fundus_data, tmp_path_factory):
    folder, idrid = tmp_path_factory.mktemp("data"), fundus_data / "idrid_lesions"
    shutil.copy(idrid / "images" / f"{STEM}.jpg", folder)
    for mask in idrid.glob(f"masks/*/{STEM}.png"):
        (kind := folder / "masks" / mask.parent.name).mkdir(parents=True)
        shutil.copy(mask, kind)
    (folder / "labels.csv").write_text(f"file,split,dme_risk\n{STEM}.jpg,train,2\n")
    return folder


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    yield folder
    shutil.rmtree(folder)  # half a gigabyte


@pytest.mark.parametrize("name", NAMES)
def test_an_engine_trains_and_runs_through_to_a_valid_segmentation(name, data, out):
    record = train_engine(name, data, out, "cpu", share=0.001)
    assert record.steps >= 2 or name == "hough"
    assert len({path.stat().st_mode for path in out.glob(f"{name}.*")}) == 1
    # A few steps leave it sure of nothing, so take whatever it has.
    replace(record, thresholds=[0.01] * len(record.thresholds)).write(name, out)
    engine = load_engine(name, Options("cpu", out))
    strip = cv2.imread(str(data / f"{STEM}.jpg"), cv2.IMREAD_COLOR_RGB)[1000:1800:3, ::3]
    field = find_field(Photograph(np.ascontiguousarray(strip)))

    lesions, remark = engine.read(field, Anatomy(None, None, 100, None, False))

    assert (remark is not None) == (name == "unet-densenet")
    reading = SecondReading(engine.algorithm, engine.kinds, lesions)
    findings = healthy(size=field.placement.source_size, second_readings=(reading,))
    [segmentation] = build_second_readings(source(findings))
    assert segmentation.SeriesDescription.startswith(f"RESEARCH ONLY {name}")
    assert dciodvfy_errors(saved(segmentation, out)) == []
    patches = {
        label: cv2.connectedComponents(mask.astype(np.uint8))[0] - 1
        for label, mask in masks(segmentation).items()
    }
    assert patches == {
        kind.label: sum(each.kind is kind for each in lesions) for kind in engine.kinds
    }


def test_training_without_masks_says_which_are_needed(data, tmp_path):
    bare = shutil.copytree(data, tmp_path / "bare", ignore=shutil.ignore_patterns("masks"))
    with pytest.raises(LabelsError, match="masks/microaneurysm"):
        train_engine("hough", bare, tmp_path / "out", "cpu")


def test_each_patch_of_a_mask_becomes_a_box_of_its_tile_and_kind():
    tiles = torch.zeros(2, 2, 32, 32)
    tiles[0, 1, 4:10, 20:28] = tiles[1, 0, 16:20, 0:5] = tiles[1, 1, :, 31] = 1
    assert boxes_of(tiles).tolist() == [[0, 1, 20, 4, 28, 10], [1, 0, 0, 16, 5, 20]]
    assert boxes_of(tiles * 0).shape == (0, 6)


def test_the_stored_svm_decides_as_scikit_learn_does():
    features, svm = torch.randn(200, HIDDEN), RbfSvm()
    truth = features[:, 0] > 0.5
    fit_svm(svm, features, truth)
    theirs = SVC(gamma=1 / HIDDEN, class_weight={True: 3}).fit(features, truth)
    others = torch.randn(20, HIDDEN)
    assert svm(others).numpy() == pytest.approx(theirs.decision_function(others), abs=1e-3)
