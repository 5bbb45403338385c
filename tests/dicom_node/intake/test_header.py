import io

import pytest
from pydicom import Dataset, config, dcmread, dcmwrite
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from dicom_node.intake.header import ALWAYS_PRESENT, codes, eye_of, read_header
from tests import cameras, quirks

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.*")
SMALL = cameras.jpeg(cameras.retina_pixels()[::20, ::20])


@pytest.fixture
def repaired(tmp_path):
    """Bytes go into the file as they are."""

    def repair(**attributes):
        plain = {key: value for key, value in attributes.items() if not isinstance(value, bytes)}
        instance = dcmread(cameras.write(cameras.photograph(SMALL, **plain), tmp_path / "file"))
        for keyword, value in attributes.items():
            if isinstance(value, bytes):
                padded = value + b" " * (len(value) % 2)
                instance[keyword] = RawDataElement(
                    Tag(keyword), "UN", len(padded), padded, 0, False, True
                )
        with config.disable_value_validation():
            instance.save_as(tmp_path / "file")
        return read_header(tmp_path / "file")

    return repair


@pytest.mark.parametrize(
    ("keyword", "written", "expected"),
    [
        ("StudyDate", b"2026-09-14", "20260914"),
        ("StudyDate", b"2026.09.14", "20260914"),
        ("StudyDate", b"03/04/2026", ""),
        ("StudyDate", b"20260231", ""),
        ("PatientBirthDate", b"00000000", ""),
        ("StudyTime", b"9:30:05", "093005"),
        ("StudyTime", b"093005.123456789", "093005.123456"),
        ("StudyTime", b"2530", ""),
        ("StudyTime", b"097500", ""),
        ("StudyTime", b"9:30 PM", ""),
        ("AcquisitionDateTime", b"2026-09-14T09:30:00+05:30", "20260914093000+0530"),
        ("PatientSex", b"female", "F"),
        ("PatientSex", b"U", ""),
        ("PatientAge", b"64y", "064Y"),
        ("PatientWeight", b"72,5", 72.5),
        ("PatientWeight", b"NaN", None),
        ("InstanceNumber", b"3.0", 3),
        ("InstanceNumber", b"99999999999", None),
        ("StudyID", b"S" * 30, "S" * 16),
        ("StudyDescription", b"Left\\right\r\neye", "Left right  eye"),
        ("PatientName", b"A^B^C^D^E^F", "A^B^C^D^E"),
        ("PatientID", b" 0042\0", "0042"),
        ("PatientID", b"7" * 70, "7" * 70),
        ("PatientID", b"12\\34", "12\\34"),
        ("AccessionNumber", b"2026-0914-EYE-000123", "2026-0914-EYE-000123"),
        ("StudyInstanceUID", b"1.2.03.4", "1.2.03.4"),
        ("ImageType", b"original\\primary\\\\color", ["ORIGINAL", "PRIMARY", "", "COLOR"]),
    ],
)
def test_a_value_is_mended_or_blanked_and_an_identifier_kept(repaired, keyword, written, expected):
    assert repaired(**{keyword: written}).get(keyword) == expected


def test_absent_attributes_become_empty(repaired):
    header = repaired(**dict.fromkeys(ALWAYS_PRESENT))
    assert all(header[keyword].is_empty for keyword in ALWAYS_PRESENT)


@pytest.mark.parametrize(
    ("declared", "name", "encoding", "expected"),
    [
        ("ISO_IR 100", "Sørensen^Åse", "latin-1", "ISO_IR 100"),
        (None, "Sørensen^Åse", "latin-1", "ISO_IR 100"),
        ("ISO_IR 192", "Sørensen^Åse", "latin-1", "ISO_IR 100"),
        ("ISO IR 100", "Sørensen^Åse", "latin-1", "ISO_IR 100"),
        ("ISO_IR 100", "Šimek^Žofie", "cp1252", "ISO_IR 192"),
        ("ISO_IR 100", "Nguyễn^Thị", "utf-8", "ISO_IR 192"),
        (None, "佐藤^花子", "utf-8", "ISO_IR 192"),
        ("UTF-8", "佐藤^花子", "utf-8", "ISO_IR 192"),
        ("ISO_IR 144", "Иванова^Анна", "iso8859-5", "ISO_IR 144"),
        ("GB18030", "王^小东", "gb18030", "GB18030"),
        ("\\ISO 2022 IR 87", "Sato^H=佐藤^花子", "iso2022_jp", ["", "ISO 2022 IR 87"]),
        (None, "Sato^H=佐藤^花子", "iso2022_jp", ["", "ISO 2022 IR 87"]),
        ("NONSENSE", "Smith^Jo", "ascii", None),
    ],
)
def test_a_name_survives_a_wrong_character_set(tmp_path, declared, name, encoding, expected):
    written, term = name.encode(encoding), (declared or "").encode()
    instance = cameras.photograph(
        SMALL, PatientName="@" * len(written), SpecificCharacterSet=declared and "ISO_IR 101"
    )
    data = quirks.encoded(instance).replace(b"@" * len(written), written, 1)
    data = data.replace(b"CS\x0a\0ISO_IR 101", b"CS\x10\0" + term.ljust(16))
    (tmp_path / "file").write_bytes(data)
    header = read_header(tmp_path / "file")
    assert (header.PatientName, header.get("SpecificCharacterSet")) == (name, expected)
    copy = io.BytesIO()
    dcmwrite(copy, header, enforce_file_format=True)
    copy.seek(0)
    assert dcmread(copy).PatientName == name


@pytest.mark.parametrize(
    ("image", "series", "eye"),
    [
        (b"R", None, "R"),
        (b"l", None, "L"),
        (b"OD", None, "R"),
        (b"Left", None, "L"),
        (b"", b"OS", "L"),
        (b"U", b"R", "R"),
        (b"R", b"L", None),
        (b"B", b"R", None),
        (None, None, None),
    ],
)
def test_the_eye_is_named_only_when_the_header_agrees_with_itself(repaired, image, series, eye):
    assert eye_of(repaired(ImageLaterality=image, Laterality=series)) == eye


def test_the_eye_may_be_an_srt_modifier_of_the_anatomy(repaired):
    region = quirks.code("T-AA610", "SRT")
    region.AnatomicRegionModifierSequence = [quirks.code("G-A100", "SRT")]
    assert eye_of(repaired(ImageLaterality=None, AnatomicRegionSequence=[region])) == "R"


@pytest.mark.parametrize("written", [b"../../etc", b"1.2." + b"3" * 70, b"1..2", b"", None])
def test_an_unusable_study_uid_is_replaced_alike_in_each_photograph(repaired, written):
    first, second = (repaired(StudyInstanceUID=written).StudyInstanceUID for _ in range(2))
    assert first.is_valid
    assert first == second


def test_patients_without_a_study_uid_do_not_share_one(repaired):
    headers = [repaired(StudyInstanceUID=None, PatientID=each) for each in ("A", "B", "", "")]
    assert len({header.StudyInstanceUID for header in headers}) == 4


def test_sequences_are_mended_too(repaired):
    bare = Dataset()
    bare.CodeValue = "DRS"
    header = repaired(ProcedureCodeSequence=[Dataset(), bare])
    assert codes(header, "ProcedureCodeSequence") == {"DRS"}
    assert [item.CodeMeaning for item in header.ProcedureCodeSequence] == ["DRS"]
