import cv2
import numpy as np
import pytest

from inference.findings import DmeRisk, Eye, Grade
from inference.training.labels import LabelsError, find_sets, read_labels, read_mask

HEADER = "file,split,patient,eye,dr_grade,dr_any,dme_risk,disc_x,disc_y,fovea_x,fovea_y,note"
CLEAN = f"""{HEADER}
images/a.jpg,test,7,R,2,1,1,2858.5,1805,1494,1970,Müller's eye
images/b.jpg,,,,,,,,,,,
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    for name in "ab":
        (tmp_path / "images" / f"{name}.jpg").touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return read_labels(tmp_path)

    return read


def test_every_column_is_read_and_blank_is_unknown(read, tmp_path):
    full, blank = read(CLEAN)
    assert (full.path, full.set_name) == (tmp_path / "images/a.jpg", tmp_path.name)
    assert (full.split, full.patient, full.eye, full.note) == (
        "test",
        "7",
        Eye.RIGHT,
        "Müller's eye",
    )
    assert (full.dr_grade, full.dr_any, full.dme_risk) == (Grade.MODERATE, True, DmeRisk(1))
    assert (full.disc, full.fovea) == ((2858.5, 1805), (1494, 1970))
    unknown = "split patient eye dr_grade dr_any dme_risk disc fovea note masks"
    assert {getattr(blank, name) for name in unknown.split()} == {None}


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("2858.5", "2858,5"),
        "Screening audit, 2026\n,,,\n" + CLEAN + ",,,,,,,,,,,\n\n",
        CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("test,7,R,2,1,1", "Test,7.0,od,2.0,TRUE,1.00"),
        CLEAN.replace("2858.5", "2.8585E+03").replace("test", "\uff54est."),
        CLEAN.replace("images/", "images\\"),
        CLEAN.replace("b.jpg,,,,,,,,,,,", "b.jpg"),
        CLEAN.replace("b.jpg,,,,,", "b.jpg,,NA,n/a,#N/A,-"),
        CLEAN.replace("images/b", f"{HEADER}\nimages/b"),
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("R,2,", "R,5,", "line 2: dr_grade is '5'; write 0, 1, 2, 3 or 4"),
        ("R,2,", "R,2.5,", "line 2: dr_grade is '2.5'"),
        (",R,", ",both,", "line 2: eye is 'both'; write R or L"),
        ("R,2,1", "R,2,0", "line 2: dr_grade is '2' but dr_any is '0'"),
        ("1805", '"1,805"', "line 2: disc_y is '1,805'; write pixels with no thousands"),
        ("1805", "1.805", "line 2: disc_y is '1.805'"),
        ("1805", "", "line 2: only one of disc_x and disc_y"),
        ("2858.5", "2858,5", "line 2: 13 cells under a header of 12"),
        ("b.jpg", "c.jpg", "line 3: file is 'images/c.jpg', which is not a file"),
        ("b.jpg", "a.jpg", "line 3: 'images/a.jpg' is also on line 2"),
        ("Müller", '"Müller', "check the quotes"),
        ("dr_any", "DR grade", "line 1: the column 'dr_grade' appears twice"),
        ("patient", "Patient ID", "line 1: there is a column 'Patient ID' but no 'patient'"),
        ("dr_grade", "grade", "line 1: there is a column 'grade' but no 'dr_grade'"),
        (",7,", ",1.23E+11,", "line 2: patient is '1.23E+11'; write it in full"),
        ("file,", "image,", "no header with a 'file' column"),
        (CLEAN, HEADER, "no rows under its header"),
    ],
)
def test_a_doubtful_value_names_its_line_and_the_fix(read, old, new, message):
    with pytest.raises(LabelsError) as raised:
        read(CLEAN.replace(old, new))
    assert message in str(raised.value)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_says_how_to_save(read, encoding, line):
    with pytest.raises(LabelsError, match=f"line {line}: not UTF-8; save it as 'CSV UTF-8'"):
        read(CLEAN, encoding)


def test_columns_may_be_few_and_in_any_order(read):
    [row] = read("grader,dr_grade,file\nAB,0,images/a.jpg")
    assert (row.dr_grade, row.dr_any, row.split) == (Grade.NONE, False, None)


@pytest.mark.parametrize("ink", [np.uint8(1), np.uint16(1), np.array([0, 0, 255], np.uint8)])
def test_a_mask_is_whatever_is_not_black(read, tmp_path, ink):
    picture = np.zeros((4, 6, *ink.shape), ink.dtype)
    picture[1, 2] = ink
    path = tmp_path / "masks/haemorrhage/a.png"
    path.parent.mkdir(parents=True)
    cv2.imwrite(str(path), picture)
    assert [row.masks for row in read(CLEAN)] == [{"haemorrhage": path}, None]
    assert np.argwhere(read_mask(path)).tolist() == [[1, 2]]


def test_sets_are_the_folder_or_its_subfolders(read, tmp_path):
    with pytest.raises(LabelsError, match=r"no labels\.csv in"):
        find_sets(tmp_path)
    (tmp_path / "images/labels.csv").touch()
    assert find_sets(tmp_path) == [tmp_path / "images"]
    read(CLEAN)
    assert find_sets(tmp_path) == [tmp_path]


def test_two_photographs_cannot_share_a_mask(read, tmp_path):
    (tmp_path / "masks/optic_disc").mkdir(parents=True)
    (tmp_path / "masks/optic_disc/a.png").touch()
    (tmp_path / "a.jpg").touch()
    with pytest.raises(LabelsError, match=r"line 3: 'a\.jpg' would share the mask .* with line 2"):
        read(CLEAN.replace("images/b", "a"))
