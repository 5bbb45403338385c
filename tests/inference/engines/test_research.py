import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from inference.engines import NAMES, load_engine
from inference.engines.research import find_record
from inference.field import find_field
from inference.manifest import SHIPPED, WeightsError, weights_file
from inference.options import Options
from inference.photograph import Photograph
from inference.training.labels import read_labels, read_mask
from inference.training.overlap import overlap
from inference.training.prepared import read_photograph

SHIPPED_NAMES = ("hough", "yolov9", "erep-yolo")
CPU = Options("cpu")


def python(code, **environment):
    command = [sys.executable, "-c", code]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=120)


@pytest.mark.parametrize(("name", "least"), [("hough", 0.15), ("yolov9", 0.3), ("erep-yolo", 0.3)])
def test_a_shipped_engine_finds_real_lesions_that_it_never_learnt(name, least, fundus_data):
    engine = load_engine(name, CPU)
    rows = [row for row in read_labels(fundus_data / "idrid_lesions") if row.split == "test"][:3]
    found = [engine.find(find_field(read_photograph(row.path))) for row in rows]
    for kind in engine.kinds:
        overlaps = [
            overlap(read_mask(row.masks[kind]), [each for each in lesions if each.kind is kind])
            for row, lesions in zip(rows, found, strict=True)
        ]
        both = sum(each.true_lesions + each.found_lesions for each in overlaps)
        assert 2 * sum(each.matched for each in overlaps) / both > least, kind


@pytest.mark.parametrize("name", SHIPPED_NAMES)
def test_a_shipped_engine_finds_nothing_in_an_empty_picture(name):
    field = find_field(Photograph(np.zeros((100, 700, 3), np.uint8)))
    assert load_engine(name, CPU).find(field) == ()


def test_the_shipped_engines_weigh_under_15_mb():
    files = [path for name in SHIPPED_NAMES for path in SHIPPED.glob(f"{name}.*")]
    assert 0 < sum(path.stat().st_size for path in files) < 15e6


@pytest.mark.parametrize("name", [name for name in NAMES if name not in SHIPPED_NAMES])
def test_an_engine_without_weights_names_the_command_that_trains_it(name):
    with pytest.raises(WeightsError, match=f"retinode train DATA --engine {name} --out"):
        load_engine(name, CPU)


def test_an_unknown_engine_is_told_the_choices():
    with pytest.raises(ValueError, match="'yolo'; choose from hough, yolov9"):
        load_engine("yolo", CPU)


def test_a_weights_folder_comes_before_what_ships(tmp_path):
    options = Options("cpu", tmp_path)
    shipped = load_engine("hough", options)
    replace(shipped.record, thresholds=[0.77]).write("hough", tmp_path)
    own = load_engine("hough", options)
    assert own.record.thresholds == [0.77]
    assert own.algorithm.version != shipped.algorithm.version


def test_the_default_leaves_only_a_folder_that_is_an_engines_alone(engine_weights, tmp_path):
    def folder_of_default(folder):
        return Options("cpu", folder, second_readers=("hough",)).for_default().weights

    assert folder_of_default(engine_weights) is None
    assert folder_of_default(tmp_path) == tmp_path  # such as a disk that is not mounted
    shutil.copytree(engine_weights, tmp_path, dirs_exist_ok=True)
    weights_file(tmp_path, "lesions").touch()
    assert folder_of_default(tmp_path) == tmp_path  # a site's model that has lost its manifest


def test_damaged_weights_are_refused_and_never_replaced_by_the_shipped_ones(tmp_path):
    replace(find_record("hough", None)[0], sha256="0" * 64).write("yolov9", tmp_path)
    weights_file(tmp_path, "yolov9").write_bytes(b"cut short")
    (tmp_path / "hough.json").write_text('{"format": 1, "thre')
    for name, cause in (("yolov9", "differs from yolov9.json"), ("hough", "is damaged")):
        with pytest.raises(WeightsError, match=cause):
            load_engine(name, Options("cpu", tmp_path))


def test_libraries_load_only_with_the_engine_that_needs_them():
    python("""
import sys
from inference.engines import load_engine
from inference.options import Options
assert not {"numpy", "cv2"} & sys.modules.keys()
load_engine("hough", Options("cpu"))
assert not {"torch", "ultralytics", "skimage", "sklearn"} & sys.modules.keys()
""")


def test_ultralytics_leaves_the_process_the_home_folder_and_the_network_alone(tmp_path):
    code = """
import os, sys, cv2, timm, torch, PIL.Image
from inference.engines.research import create

def state():
    threads = cv2.getNumThreads(), torch.get_num_threads()
    return dict(os.environ), threads, torch.save, PIL.Image.open

def forbid(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        os._exit(3)

os.environ.pop("OMP_NUM_THREADS", None)
cv2.setNumThreads(3)
before = state()
sys.addaudithook(forbid)
create("erep-yolo")
assert state() == before
"""
    python(code, HOME=str(tmp_path), XDG_CONFIG_HOME=str(tmp_path))
    assert list(tmp_path.iterdir()) == []
