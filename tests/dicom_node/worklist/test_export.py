import io
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from dicom_node.worklist.export import field_only
from inference.training.labels import read_labels
from tests import cameras

NAME = "=HYPERLINK(1)^Secretname"


def with_name_on_it(side):
    """Written in the margin, beside the field and in the corners, and in the JPEG's comment."""
    pixels = cv2.copyMakeBorder(cameras.retina_pixels(side), 0, 0, 300, 300, cv2.BORDER_CONSTANT)
    for corner in ((5, 40), (5, 700), (310, 1390), (1700, 40)):
        cv2.putText(pixels, "SECRETNAME", corner, cv2.FONT_HERSHEY_SIMPLEX, 1.2, (255,) * 3, 3)
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=95, comment=b"Secretname")
    return jpeg.getvalue()


@pytest.fixture(scope="module")
def exported(node, api, tmp_path_factory):
    """Other tests' studies are in it too. Ours are known by their width."""

    def send(right, left, review, **more):
        attributes = {"PatientName": NAME, "PatientID": "SECRETID"} | more
        study = node.process(cameras.study(right, left, **attributes))
        if review:
            review |= {"revision": study.revision, "comment": "@SUM(Secretname)"}
            api("rita").post(f"studies/{study.id}/sign", json=review).raise_for_status()

    def readings(**grades):
        return {"readings": {k: {"dr_grade": v, "dme_risk": None} for k, v in grades.items()}}

    right, left = with_name_on_it("R"), with_name_on_it("L")
    send([right], [left], readings(R=3, L=None))
    send([], [left + b"\0\0"], readings(L=1))
    send([right + b"\0\0"], [], None)
    send([right + b"\0" * 4], [], readings(R=4), BurnedInAnnotation="YES")

    archive = api("ada").get("labels.zip").raise_for_status().content
    folder = tmp_path_factory.mktemp("export")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    labelled = read_labels(folder / "retinode-labels")
    return archive, [each for each in labelled if Image.open(each.path).width == 2011]


def test_the_signed_grades_read_back_as_a_set(exported):
    _, (first, second) = exported
    assert [(each.eye, each.dr_grade, each.dr_any) for each in (first, second)] == [
        ("R", 3, True),
        ("L", 1, True),
    ]
    assert (first.patient, first.split) == (second.patient, second.split)
    assert first.dme_risk is None


def test_nothing_in_it_names_the_patient_or_can_run_as_a_formula(exported):
    archive, labelled = exported
    for text in (b"secretname", b"secretid", b"acc0815", b"19580412", b"20260914"):
        assert text not in archive.lower()
    opened = zipfile.ZipFile(io.BytesIO(archive))
    assert {each.date_time[0] for each in opened.infolist()} == {1980}
    cells = opened.read("retinode-labels/labels.csv").decode().replace("\r\n", ",").split(",")
    assert all(cell[0].isalnum() for cell in cells if cell)

    for each in labelled:
        pixels = np.asarray(Image.open(each.path), int)
        rows, columns = np.indices(pixels.shape[:2])
        distance = np.hypot(rows - 705, columns - 1005)
        assert pixels[distance > 720].max() < 8
        original = np.pad(cameras.retina_pixels(each.eye), ((0, 0), (300, 300), (0, 0)))
        assert np.abs(pixels - original)[distance < 670].mean() < 2


def test_a_photograph_whose_text_may_be_on_the_retina_is_left_out():
    touching = cameras.retina_pixels().copy()
    cv2.putText(touching, "SECRETNAME", (100, 200), cv2.FONT_HERSHEY_SIMPLEX, 2, (255,) * 3, 4)
    assert field_only(cameras.retina_pixels()) is not None
    assert field_only(touching) is None
    assert field_only(cameras.retina_pixels()[300:1100, 300:1100].copy()) is None
