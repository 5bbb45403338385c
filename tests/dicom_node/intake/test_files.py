import os

from dicom_node.intake.files import find_images
from tests import cameras, quirks


def test_a_folder_gives_its_images_by_content_and_each_once(tmp_path):
    dicom = quirks.encoded(cameras.photograph())
    wanted = {
        "DISC/IM0001": dicom,
        "bare": dicom[132:],
        "eye.dat": cameras.retina(),
        "cut.JPG": b"",
    }
    stray = {"DICOMDIR": dicom, "README.txt": b"Hello", "._eye.jpg": b"\0\5\x16\7", "empty": b""}
    (tmp_path / "DISC").mkdir()
    for name, content in (wanted | stray).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "DISC/loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    expected = sorted(tmp_path / name for name in wanted)
    assert sorted(find_images([tmp_path, tmp_path / "bare", tmp_path / "DISC"])) == expected
    assert sorted(find_images([tmp_path / "DICOMDIR"])) == expected


def test_a_file_that_is_named_is_given_whatever_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("Hello")
    named = [tmp_path / "notes.txt", tmp_path / "absent"]
    assert list(find_images([tmp_path, *named])) == named


def test_the_output_folder_is_not_read_back(tmp_path):
    cameras.write(cameras.photograph(), tmp_path / "out/photograph.dcm")
    assert not list(find_images([tmp_path], but_not_in=tmp_path / "out"))
