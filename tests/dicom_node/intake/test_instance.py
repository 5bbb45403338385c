import io
import random
import subprocess
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from dicom_node.intake import limits
from dicom_node.intake.instance import pixel_digest, read_photographs, read_picture
from inference.decoding import decode_jpeg
from inference.findings import Eye, Status
from inference.photograph import Photograph
from tests import cameras, quirks
from tests.peers.dicom_tools import dcmtk

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.*", "ignore:::PIL.*")
JPEG = cameras.jpeg(cv2.resize(cameras.retina_pixels("R"), (800, 800))[60:740])
PIXELS = decode_jpeg(JPEG)


def error(path, frame=0, expected=PIXELS):
    return np.abs(read_picture(path, frame).astype(int) - expected).mean()


def refusal(path):
    (found,) = read_photographs(path)
    assert found.status in (Status.FAILED, Status.SKIPPED)
    return found.reason


@pytest.mark.parametrize("name", quirks.READABLE)
def test_a_quirk_gives_the_same_picture(name, tmp_path):
    path = quirks.write(quirks.READABLE[name], JPEG, tmp_path / "file")
    (photograph,) = read_photographs(path)
    assert photograph.eye is (None if name == "conflicting_lateralities" else Eye.RIGHT)
    assert error(path) < 1.3


def test_a_palette_gives_its_colours(tmp_path):
    assert error(quirks.write(quirks.palette, JPEG, tmp_path / "file")) < 2


@pytest.mark.parametrize("name", sorted(quirks.UNGRADED.keys() - {"truncated_jpeg"}))
def test_a_file_that_cannot_be_graded_says_why_without_allocating(name, tmp_path):
    change, cause = quirks.UNGRADED[name]
    path = quirks.write(change, JPEG, tmp_path / "file")
    tracemalloc.start()
    reason = refusal(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cause in reason
    assert peak < 20e6


@pytest.mark.parametrize(
    "command",
    [
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpeg +eb +q 98",
        "dcmcjpeg +eb +q 98 +cr",
        "dcmcjpeg +ee +q 98 +bt",
        "dcmcjpeg +ep +q 98",
        "dcmcjpls",
        "dcmcjpls +is",
        "dcmcjpls +iv",
        "dcmcjpls +en +md 1",
        "dcmcrle",
        "dcmconv +tb",
        "dcmconv +tb -F",
        "dcmconv +ti -F",
        "dcmconv +te -F +g",
        "dcmconv +td",
    ],
)
def test_what_dcmtk_writes_is_read(command, tmp_path):
    program, *options = command.split()
    source = quirks.write(quirks.uncompressed, JPEG, tmp_path / "a")
    subprocess.run([dcmtk(program), *options, source, tmp_path / "b"], check=True)
    assert error(tmp_path / "b") < 1.3


@pytest.mark.parametrize("encoding", ["jpeg", "native", "run length"])
def test_each_frame_is_a_photograph(encoding, tmp_path):
    frames = [PIXELS, PIXELS[:, ::-1], PIXELS[::-1]]
    instance = cameras.photograph(JPEG, NumberOfFrames=3)
    if encoding == "jpeg":
        streams = [cameras.jpeg(frame, 99) for frame in frames]
        instance.PixelData = encapsulate(streams, fragments_per_frame=2, has_bot=False)
    else:
        quirks.native(instance, np.stack(frames))
    if encoding == "run length":
        instance.compress(uid.RLELossless)
    path = cameras.write(instance, tmp_path / "file")
    assert [type(each) for each in read_photographs(path)] == [Photograph] * 3
    assert all(error(path, n, frame) < 1 for n, frame in enumerate(frames))


@pytest.mark.parametrize("change", [quirks.clean, quirks.jpeg_2000])
def test_a_picture_for_display_is_decoded_no_larger_than_needed(change, tmp_path):
    path = quirks.write(change, JPEG, tmp_path / "file")
    half = cv2.resize(PIXELS, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.abs(read_picture(path, min_side=300).astype(int) - half).mean() < 1.3
    assert read_picture(path, min_side=400).shape == PIXELS.shape


def test_a_damaged_frame_fails_alone(tmp_path):
    instance = cameras.photograph(JPEG, NumberOfFrames=2)
    instance.PixelData = encapsulate([JPEG[:40], JPEG])
    damaged, sound = read_photographs(cameras.write(instance, tmp_path / "file"))
    assert (damaged.status, damaged.eye) == (Status.FAILED, Eye.LEFT)
    assert sound.pixels.startswith(JPEG)


def test_a_dark_sixteen_bit_photograph_is_not_brightened(tmp_path):
    instance = cameras.photograph(JPEG)
    quirks.native(instance, (PIXELS // 32).astype(np.uint16) * 257, bits=16)
    assert error(cameras.write(instance, tmp_path / "file"), expected=PIXELS // 32) == 0


def test_a_deflated_bomb_is_refused_before_it_is_inflated(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECT_BYTES", 2**25)
    data = quirks.write(quirks.deflated, JPEG, tmp_path / "file").read_bytes()
    meta = data[: 144 + int.from_bytes(data[140:144], "little")]
    (tmp_path / "file").write_bytes(meta + zlib.compress(bytes(2**26), wbits=-15))
    assert "size limit" in refusal(tmp_path / "file")


@pytest.mark.parametrize(
    ("spacing", "expected"),
    [([0.004, 0.004], 0.004), ([0.004, 0.008], None), ([0, 0], None), (0.004, None), ("", None)],
)
def test_only_square_pixels_have_a_scale(spacing, expected, tmp_path):
    path = cameras.write(cameras.photograph(JPEG, PixelSpacing=spacing), tmp_path / "file")
    assert next(read_photographs(path)).mm_per_pixel == expected


def test_the_pixel_digest_ignores_the_header(tmp_path):
    instances = [cameras.photograph(JPEG, PatientID=name) for name in "AB"] + [cameras.photograph()]
    first, second, other = map(pixel_digest, cameras.save(instances, tmp_path))
    assert first == second != other


@pytest.mark.parametrize("change", [quirks.clean, quirks.implicit_vr, quirks.jpeg_ls])
def test_random_damage_to_a_header_never_raises(change, tmp_path):
    small = cameras.jpeg(PIXELS[::10, ::10])
    sound = quirks.write(change, small, tmp_path / "file").read_bytes()
    chance = random.Random(1)
    for _ in range(300):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(128, 1700)] = chance.choice([0, 0xFF, 92, chance.randrange(256)])
        (tmp_path / "file").write_bytes(data)
        found = list(read_photographs(tmp_path / "file"))
        assert found
        assert all(isinstance(each, Photograph) or each.reason for each in found)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF"])
def test_a_plain_image_is_turned_upright(form, orientation, tmp_path):
    stored = [
        PIXELS,
        PIXELS[:, ::-1],
        PIXELS[::-1, ::-1],
        PIXELS[::-1],
        PIXELS.swapaxes(0, 1),
        np.rot90(PIXELS),
        PIXELS[::-1, ::-1].swapaxes(0, 1),
        np.rot90(PIXELS, -1),
    ][orientation - 1]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "file", form, exif=exif, quality=98, compress_level=0)
    assert error(tmp_path / "file") < 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("alpha", [False, True])
def test_any_depth_of_plain_image_is_read(suffix, bits, alpha, tmp_path):
    samples = (PIXELS[..., ::-1] * ((2**bits - 1) / 255)).round()
    samples = samples.astype(np.uint8 if bits == 8 else np.uint16)
    if alpha:
        samples = cv2.cvtColor(samples, cv2.COLOR_BGR2BGRA)
    cv2.imwrite(tmp_path / f"file{suffix}", samples)
    assert error(tmp_path / f"file{suffix}") < 0.1


def test_a_sixteen_bit_tiff_by_plane_is_read(tmp_path):
    planes = PIXELS.transpose(2, 0, 1).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "file", planes, photometric="rgb", planarconfig="separate")
    assert error(tmp_path / "file") == 0


def test_a_transparent_margin_is_black(tmp_path):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    rgba[:, :20] = 255, 255, 255, 0
    Image.fromarray(rgba).save(tmp_path / "file", "PNG")
    assert read_picture(tmp_path / "file")[:, :20].max() == 0


def test_a_tiff_may_have_a_preview_but_not_a_second_page(tmp_path):
    page = Image.fromarray(PIXELS)
    page.save(tmp_path / "preview", "TIFF", save_all=True, append_images=[page.reduce(8)])
    page.save(tmp_path / "pages", "TIFF", save_all=True, append_images=[page])
    assert error(tmp_path / "preview") == 0
    assert "several pages" in refusal(tmp_path / "pages")


def png(side):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, "PNG")
    data = bytearray(file.getvalue())
    data[16:24] = side.to_bytes(4) * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    return bytes(data)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Dear Dr Okafor", "not a DICOM, JPEG, PNG or TIFF"),
        (bytes(128) + b"DICM", "corrupt"),
        (png(800)[:9000], "truncated"),
        (png(10_000), "size limit"),
        (png(100_000), "size limit"),
        (None, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    assert cause in refusal(tmp_path / "file")
