"""Read a DICOM file's header and repair it, so that the rest of the product can rely on it."""

import hashlib
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pydicom import DataElement, Dataset, FileDataset, FileMetaDataset, config, uid
from pydicom.charset import decode_bytes
from pydicom.datadict import dictionary_has_tag, get_entry
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, STR_VR, TEXT_VR_DELIMS

from dicom_node.intake import values
from dicom_node.intake.charsets import character_set
from dicom_node.intake.files import Kind, kind_of
from dicom_node.intake.limits import UnreadableError, check_bytes
from inference.findings import Eye

# pydicom's complaints quote the offending value, which may be a patient's name.
config.settings.reading_validation_mode = config.IGNORE
warnings.filterwarnings("ignore", module="pydicom")

ALWAYS_PRESENT = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "Modality",
    "Manufacturer",
)
# Shortened or split, an identifier could name another patient or order.
_IDENTIFIERS = {"PatientID", "IssuerOfPatientID", "AccessionNumber"}
_BINARY_NUMBERS = {"US", "SS", "UL", "SL", "FL", "FD", "AT"}
_FIRST_BULK_GROUP = 0x0041  # from here on: per-frame groups, overlays, pixels
_PIXEL_DATA = 0x7FE00010
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_SIDES = {
    **dict.fromkeys(
        ["R", "RIGHT", "OD", "RE", "24028007", "G-A100", "18944008", "1290032005"], "R"
    ),
    **dict.fromkeys(["L", "LEFT", "OS", "LE", "7771000", "G-A101", "8966001", "1290031003"], "L"),
}


def read_header(path: Path) -> Dataset:
    """Everything but pixels and private data, with valid values. Raises `UnreadableError`.

    The `ALWAYS_PRESENT` attributes exist, perhaps empty. The SOP class, instance, series and study
    UIDs are digits and dots. NumberOfFrames is absent or positive. ImageLaterality is R, L or
    absent, and Laterality is absent.
    """
    with reading():
        return _repair(read_raw(path, pixels=False), path)


def eye_of(header: Dataset) -> Eye | None:
    side = header.get("ImageLaterality")
    return Eye(side) if side else None


def frame_count(header: Dataset) -> int:
    return int(header.get("NumberOfFrames", 1))


def codes(dataset: Dataset, *sequences: str) -> set[str]:
    """Every code value in the named sequences, at any depth."""
    found = set()
    for item in (item for keyword in sequences for item in dataset.get(keyword) or []):
        found |= {str(each.value) for each in item.iterall() if each.keyword == "CodeValue"}
    return found


@contextmanager
def reading() -> Iterator[None]:
    """Parsers and decoders meet a damaged file with any exception, whose text may quote it."""
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableError(f"cannot be opened: {error.strerror.lower()}") from error
        raise UnreadableError(f"the file is corrupt ({type(error).__name__})") from error


def read_raw(path: Path, pixels: bool) -> FileDataset:
    """The data set as written, with or without preamble and file meta information."""
    if kind_of(path) is not Kind.DICOM:
        cause = "not a DICOM, JPEG, PNG or TIFF file"
        raise UnreadableError(cause if path.stat().st_size else "the file is empty")
    last = _PIXEL_DATA if pixels else _FIRST_BULK_GROUP << 16
    with path.open("rb") as file:
        _check_inflated_size(file)
        file.seek(0)
        return read_partial(file, lambda tag, vr, length: int(tag) > last, force=True)


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a deflated file whole, however large that makes it."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := file.read(2**14):
            size += len(inflater.decompress(chunk))
            check_bytes(size)


def _repair(raw: FileDataset, path: Path) -> Dataset:
    declared = raw.get("SpecificCharacterSet") or ""
    terms, encodings = character_set(
        declared if isinstance(declared, str) else "\\".join(declared), list(_texts(raw))
    )
    header = _mended(raw, encodings)
    if any(terms):
        header.SpecificCharacterSet = terms
    for keyword in ALWAYS_PRESENT:
        if keyword not in header:
            setattr(header, keyword, "")
    header.PatientSex = _SEXES.get(header.PatientSex, "")
    if not re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", header.get("TimezoneOffsetFromUTC", "")):
        header.pop("TimezoneOffsetFromUTC", None)
    if (header.get("NumberOfFrames") or 0) < 1:
        header.pop("NumberOfFrames", None)
    _settle_laterality(header)
    _settle_uids(header, raw, path)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = raw.file_meta.get("TransferSyntaxUID") or (
        uid.ExplicitVRLittleEndian if raw.original_encoding[1] else uid.ExplicitVRBigEndian
    )
    return header


def _known(raw: Dataset) -> Iterator[tuple[DataElement | RawDataElement, str, str, str]]:
    """Each standard element, with the VR, multiplicity and keyword that the standard gives it."""
    for tag, element in list(raw.items()):
        if tag >> 16 < _FIRST_BULK_GROUP and dictionary_has_tag(tag):
            vr, multiplicity, _, _, keyword = get_entry(tag)
            yield element, vr, multiplicity, keyword


def _items(raw: Dataset, tag: BaseTag) -> list[Dataset]:
    element = raw[tag]
    return list(element.value) if element.VR == "SQ" else []


def _texts(raw: Dataset) -> Iterator[bytes]:
    for element, vr, _, _ in _known(raw):
        if vr == "SQ":
            yield from (text for item in _items(raw, element.tag) for text in _texts(item))
        elif vr in CUSTOMIZABLE_CHARSET_VR and isinstance(element.value, bytes):
            yield element.value


def _mended(raw: Dataset, encodings: list[str]) -> Dataset:
    mended = Dataset()
    for element, vr, multiplicity, keyword in _known(raw):
        tag = element.tag
        if keyword == "SpecificCharacterSet":
            continue
        if vr == "SQ":
            items = [_mended(item, encodings) for item in _items(raw, tag)]
            if items := [item for item in items if _completed(item)]:
                mended.add_new(tag, vr, items)
        elif vr in STR_VR:
            text = _text(element, encodings)
            if keyword in _IDENTIFIERS:
                mended.add(DataElement(tag, vr, values.printable(text), already_converted=True))
            elif vr in values.FREE_TEXT:
                mended.add_new(tag, vr, values.repaired(vr, text))
            else:
                parts = [text.replace("\\", " ")] if multiplicity == "1" else text.split("\\")
                parts = [values.repaired(vr, part) for part in parts]
                blank = vr in ("DS", "IS") and not all(parts)
                mended.add_new(tag, vr, None if blank else "\\".join(parts))
        elif vr in _BINARY_NUMBERS:
            try:
                mended.add(raw[tag])
            except BytesLengthException:
                continue
    return mended


def _text(element: DataElement | RawDataElement, encodings: list[str]) -> str:
    value = element.value
    if not isinstance(value, bytes):
        return "" if value is None else str(value)
    if value.isascii() and b"\x1b" not in value:
        return value.decode("ascii")
    return decode_bytes(value, encodings, TEXT_VR_DELIMS)


def _completed(item: Dataset) -> bool:
    """Fill in a code's required parts. An item that says nothing is not worth keeping."""
    if item.get("CodeValue"):
        item.CodingSchemeDesignator = item.get("CodingSchemeDesignator") or "99UNKNOWN"
        item.CodeMeaning = item.get("CodeMeaning") or item.CodeValue
    if not item.get("UniversalEntityIDType"):
        item.pop("UniversalEntityID", None)
    required = {"CodeValue", "ReferencedSOPClassUID", "ReferencedSOPInstanceUID"}
    empty = [element.keyword for element in item if element.is_empty]
    return len(empty) < len(item) and required.isdisjoint(empty)


def _settle_laterality(header: Dataset) -> None:
    """Where two attributes disagree, neither is believed and the anatomy decides."""
    stated = {str(header.get(keyword)) for keyword in ("ImageLaterality", "Laterality")}
    stated |= codes(header, "AnatomicRegionSequence", "PrimaryAnatomicStructureSequence")
    sides = {_SIDES[each] for each in stated if each in _SIDES}
    both = header.get("ImageLaterality") in ("B", "OU")
    header.pop("ImageLaterality", None)
    header.pop("Laterality", None)
    if len(sides) == 1 and not both:
        header.ImageLaterality = sides.pop()


def _settle_uids(header: Dataset, raw: FileDataset, path: Path) -> None:
    """Stand in for a UID that is absent or unusable, the same way each time the file is read."""
    if not header.get("SOPClassUID"):
        stated = values.repaired("UI", raw.file_meta.get("MediaStorageSOPClassUID") or "")
        if not stated:
            raise UnreadableError("the DICOM header is corrupt or truncated: it has no SOP class")
        header.SOPClassUID = stated
    for keyword in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
        if header.get(keyword):
            continue
        element = raw.get_item(keyword)
        seed = values.printable(_text(element, ["latin_1"])) if element is not None else ""
        if not seed and keyword == "SOPInstanceUID":
            seed = digest(path)
        elif not seed and keyword == "SeriesInstanceUID":
            seed = header.StudyInstanceUID
        elif not seed:
            visit = [header.PatientID, header.StudyDate]
            seed = "\\".join([*visit, header.AccessionNumber] if all(visit) else [digest(path)])
        setattr(header, keyword, stand_in_uid(keyword, seed))


def stand_in_uid(keyword: str, seed: str) -> uid.UID:
    number = int.from_bytes(
        hashlib.sha256(f"{keyword}\\{seed}".encode(errors="replace")).digest()[:16]
    )
    return uid.UID(f"2.25.{number}")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
