import math
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from skimage import data

from inference.analyzer import Analyzer
from inference.findings import Eye, Flag, Status
from inference.manifest import (
    NETWORKS,
    SHIPPED,
    WeightsError,
    checksum,
    read_manifest,
    weights_file,
    write_manifest,
)
from inference.networks import LesionNetwork
from inference.options import Options
from inference.photograph import Photograph
from inference.training.labels import read_labels
from inference.training.loop import save_weights

RETINA = data.retina()  # a healthy left eye


@pytest.fixture(scope="module")
def analyzer():
    return Analyzer(Options("cpu"))


@pytest.fixture(scope="module")
def samples(fundus_data):
    return {row.path.stem: row for row in read_labels(fundus_data / "samples")}


def analysed(analyzer, pixels, **header):
    if not isinstance(pixels, bytes):
        pixels = np.ascontiguousarray(np.clip(pixels, 0, 255), np.uint8)
    return analyzer.analyze([Photograph(pixels, **header)])[0]


def pixels_of(row):
    return cv2.imread(str(row.path), cv2.IMREAD_COLOR_RGB)


def test_real_photographs_get_their_referral_eye_and_landmarks(analyzer, samples):
    rows = [row for row in samples.values() if row.disc and row.dr_grade != 1]
    assert len(rows) == 9
    for row in rows:
        photo = analysed(analyzer, row.path.read_bytes())
        assert (photo.referable, photo.eye) == (row.dr_grade >= 2, row.eye), row.path.name
        assert bool(photo.lesions) == (row.dr_grade >= 2), row.path.name
        assert math.dist(photo.disc, row.disc) < 0.25 * photo.disc_diameter
        assert math.dist(photo.fovea, row.fovea) < 0.5 * photo.disc_diameter


def test_a_healthy_eye_from_an_unknown_camera_has_no_lesion(analyzer):
    photo = analysed(analyzer, RETINA)
    assert (photo.dr_grade, photo.lesions, photo.dme_risk, photo.eye) == (0, (), 0, Eye.LEFT)
    assert photo.flags == (Flag.EYE_FROM_ANATOMY,)


def test_a_header_that_contradicts_the_anatomy_is_flagged(analyzer):
    photo = analysed(analyzer, RETINA, eye=Eye.RIGHT)
    assert (photo.eye, photo.flags) == (Eye.RIGHT, (Flag.EYE_CONFLICT,))


@pytest.mark.parametrize(("spacing", "kept"), [(0.01, 0.01), (1.0, None), (0.0, None)])
def test_only_a_plausible_spacing_gives_millimetres(analyzer, spacing, kept):
    assert analysed(analyzer, RETINA, mm_per_pixel=spacing).mm_per_pixel == kept


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda p: cv2.GaussianBlur(p, (0, 0), 9), "out of focus or hazy"),
        (lambda p: (0.1 * p + (150, 110, 80)) * (p[..., :1] > 20), "out of focus or hazy"),
        (lambda p: p // 40, "too dark"),
        (lambda p: p * 0, "too dark"),
        (lambda p: p // 16, "too dark"),
        (lambda p: p * 4.0, "overexposed"),
        (lambda p: (p * 3.0 + 90) * (p[..., :1] > 20), "overexposed"),
        (lambda p: cv2.resize(p, (256, 256), interpolation=cv2.INTER_AREA), "too few pixels"),
    ],
    ids=["blurred", "cataract", "blink", "black", "dim", "clipped", "flash", "thumbnail"],
)
def test_a_poor_photograph_is_ungradable_with_a_reason_to_act_on(analyzer, spoil, reason):
    photo = analysed(analyzer, spoil(RETINA))
    assert (photo.status, photo.dr_grade, photo.referable) == (Status.UNGRADABLE, None, None)
    assert reason in photo.reason


@pytest.mark.parametrize(
    "picture",
    [
        RETINA[..., [1, 1, 1]],
        RETINA[..., ::-1],
        data.astronaut(),
        np.stack([data.page()] * 3, axis=2),
        np.hstack([RETINA, RETINA[:, ::-1]]),
    ],
    ids=["red-free", "red and blue swapped", "portrait", "page", "two eyes side by side"],
)
def test_other_pictures_are_never_graded(analyzer, picture):
    photo = analysed(analyzer, picture)
    assert photo.status is not Status.GRADED
    assert photo.referable is not False


def test_a_scanned_form_is_skipped_rather_than_called_overexposed(analyzer):
    page = np.full((1750, 1240, 3), 255, np.uint8)
    for line in range(30):
        cv2.putText(page, "Consent form", (90, 120 + 45 * line), 0, 1.2, (0, 0, 0), 2)
    assert analysed(analyzer, page).status is Status.SKIPPED


def test_blur_refers_no_healthy_eye_and_haze_hides_no_plain_exudate(analyzer, samples):
    healthy, sick = (pixels_of(samples[name]) for name in ("rfmid2_validation_849", "idrid_001"))
    blurred = analysed(analyzer, cv2.GaussianBlur(healthy, (0, 0), 10))
    assert (blurred.status, blurred.referable) == (Status.UNGRADABLE, None)
    sick = sick[::2, ::2]
    hazy = analysed(analyzer, (0.15 * sick + (150, 95, 50)) * (sick[..., :1] > 30))
    assert (hazy.status, hazy.referable) == (Status.UNGRADABLE, True)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda picture: picture.quantize(256, Image.Quantize.MEDIANCUT),
        lambda picture: picture.quantize(256, Image.Quantize.FASTOCTREE),
        lambda picture: picture.convert("P"),
        lambda picture: ImageOps.posterize(picture, 4),
    ],
    ids=["median cut", "octree", "dithered web palette", "four bits"],
)
def test_a_picture_of_few_colours_is_neither_cleared_nor_referred(analyzer, samples, reduce):
    healthy = Image.fromarray(pixels_of(samples["rfmid2_validation_849"]))
    healthy.thumbnail((1000, 1000))
    assert analysed(analyzer, np.array(healthy)).referable is False
    photo = analysed(analyzer, np.array(reduce(healthy).convert("RGB")))
    assert (photo.status, photo.referable, photo.lesions) == (Status.UNGRADABLE, None, ())
    assert "too few colours" in photo.reason


def test_a_fovea_out_of_view_is_not_guessed(analyzer, samples):
    row = samples["idrid_142"]
    x, y = map(int, row.disc)
    aperture = cv2.circle(np.zeros((2848, 4288, 1), np.uint8), (x + 100, y), 950, 1, -1)
    photo = analysed(analyzer, pixels_of(row) * aperture)
    assert (photo.fovea, photo.dme_risk) == (None, None)
    assert photo.status is Status.UNGRADABLE or Flag.MACULA_NOT_IN_VIEW in photo.flags


def test_mirroring_and_halving_keep_the_counts(analyzer, samples):
    pixels = pixels_of(samples["idrid_001"])
    halved = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    counts = [len(analysed(analyzer, each).lesions) for each in (pixels, pixels[:, ::-1], halved)]
    assert counts[0] > 50
    assert counts[1:] == pytest.approx([counts[0]] * 2, rel=0.15)


def test_each_photograph_of_a_batch_gets_its_own_findings(analyzer, samples):
    batch = [Photograph(row.path.read_bytes()) for row in samples.values()] + [Photograph(b"x")]
    assert analyzer.analyze(batch) == [analyzer.analyze([each])[0] for each in batch]


def test_a_photograph_gets_the_same_findings_after_other_shapes_of_field(analyzer, samples):
    pixels = pixels_of(samples["idrid_001"])[::2, ::2]
    shapes = [pixels[cut : len(pixels) - cut] for cut in (0, 70, 140)]
    first, *later = ([analysed(analyzer, each) for each in shapes] for _ in range(3))
    assert all(photo.lesions for photo in first)
    assert later == [first, first]


def test_damaged_weights_are_refused(tmp_path):
    shutil.copytree(SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "lesions.safetensors").write_bytes(b"cut short")
    with pytest.raises(WeightsError, match=r"lesions\.safetensors is missing or differs"):
        Analyzer(Options(weights=tmp_path))


def test_weights_with_gates_and_without_ranges_still_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shutil.copyfile(weights_file(None, "overview"), weights_file(tmp_path, "overview"))
    save_weights(LesionNetwork(gated=True), weights_file(tmp_path, "lesions"))
    sums = {name: checksum(weights_file(tmp_path, name)) for name in NETWORKS}
    write_manifest(replace(read_manifest(None), sha256=sums), tmp_path)
    analyzer = Analyzer(Options("cpu", tmp_path))
    assert "int8" not in analyzer.device
    assert analysed(analyzer, RETINA).status is Status.GRADED


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fast_path_agrees_with_float32(samples, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    batch = [Photograph(samples[name].path.read_bytes()) for name in ("idrid_001", "idrid_138")]
    exact, fast = Analyzer(Options("cpu", exact=True)), Analyzer(Options(device))
    for expected, found in zip(exact.analyze(batch), fast.analyze(batch), strict=True):
        assert found.referable_score == pytest.approx(expected.referable_score, abs=0.03)
        assert len(found.lesions) == pytest.approx(len(expected.lesions), rel=0.08)
