"""Plain dictionaries to DICOM elements.

A report has thousands of nested items. Building and writing a pydicom `Dataset` for each would
cost more than the analysis, so they are encoded here, and pydicom parses them only on demand.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydicom import Dataset
from pydicom.charset import convert_encodings, encode_string
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, PersonName

from structured_reports.codes import Code

Attributes = dict[str, Any]
"""Values by keyword. A list is several values or a sequence's items; a `Code` is a code item."""

UTF_8 = "ISO_IR 192"
_NUMBER_FORMATS = {"US": "H", "UL": "I", "FL": "f", "AT": "H"}


def to_dataset(attributes: Attributes) -> Dataset:
    """In Explicit VR Little Endian, and in the character set that the attributes name."""
    encodings = convert_encodings(attributes.get("SpecificCharacterSet"))
    dataset = Dataset(
        {
            tag: RawDataElement(tag, vr, len(value), value, 0, False, True)
            for tag, vr, value in _elements(attributes, encodings)
        }
    )
    named = "SpecificCharacterSet" in attributes
    dataset.set_original_encoding(False, True, encodings if named else encodings[0])
    return dataset


def texts(value: object) -> Iterator[str]:
    """Every string that is not ASCII, at any depth."""
    if isinstance(value, str):
        if not value.isascii():
            yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)


@cache
def _definition(keyword: str) -> tuple[int, BaseTag, str]:
    tag = Tag(keyword)
    return int(tag), tag, "OB" if keyword == "PixelData" else dictionary_VR(tag)


def _elements(
    attributes: Mapping[str, Any], encodings: Sequence[str]
) -> Iterator[tuple[BaseTag, str, bytes]]:
    for keyword in sorted(attributes, key=_definition):
        _, tag, vr = _definition(keyword)
        value = _value(vr, attributes[keyword], encodings)
        if len(value) % 2:
            value += b"\0" if vr in ("UI", "OB") else b" "
        yield tag, vr, value


def _value(vr: str, value: Any, encodings: Sequence[str]) -> bytes:
    if isinstance(value, bytes):
        return value
    values = value if isinstance(value, list) else [value]
    if vr == "SQ":
        return b"".join(
            _code_item(item) if isinstance(item, Code) else _item(item, encodings)
            for item in values
        )
    if vr in _NUMBER_FORMATS:
        return struct.pack(f"<{len(values)}{_NUMBER_FORMATS[vr]}", *values)
    text = "\\".join(map(str, values))
    if text.isascii():
        return text.encode()
    return PersonName(text).encode(encodings) if vr == "PN" else encode_string(text, encodings)


def _item(attributes: Mapping[str, Any], encodings: Sequence[str]) -> bytes:
    parts = []
    for tag, vr, value in _elements(attributes, encodings):
        layout = "<HH2sxxI" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"  # PS3.5 7.1.2
        parts += [struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), len(value)), value]
    body = b"".join(parts)
    return struct.pack("<HHI", 0xFFFE, 0xE000, len(body)) + body


@cache
def _code_item(code: Code) -> bytes:
    keywords = "CodeValue", "CodingSchemeDesignator", "CodeMeaning"
    return _item(dict(zip(keywords, code, strict=True)), ())
