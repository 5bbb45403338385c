"""Find the character set that a header is really in: cameras often name none, or another."""

import re
from collections.abc import Sequence

from pydicom.charset import python_encoding

UTF_8, LATIN_1 = "ISO_IR 192", "ISO_IR 100"
_TERMS = {re.sub(r"[\W_]", "", term): term for term in python_encoding if term} | {
    "UTF8": UTF_8,
    "ISO88591": LATIN_1,
    "LATIN1": LATIN_1,
    "ISO2022GBK": "GBK",
    "GB2312": "GBK",
}
_ASCII = {"", "ISO_IR 6", "ISO 2022 IR 6"}
_ESCAPES = {b"\x1b$B": "ISO 2022 IR 87", b"\x1b$)C": "ISO 2022 IR 149"}
_RESEMBLES_UTF_8 = {"GB18030", "GBK"}


def character_set(declared: str, texts: Sequence[bytes]) -> tuple[list[str], list[str]]:
    """The SpecificCharacterSet that can hold these texts, and the Python encodings they are in."""
    terms = [_TERMS.get(re.sub(r"[\W_]", "", term.upper()), "") for term in declared.split("\\")]
    text = b" ".join(texts)
    if UTF_8 in terms:
        terms = [UTF_8]  # it allows no code extension
    elif set(terms) <= _ASCII:
        terms = ["", *(term for escape, term in _ESCAPES.items() if escape in text)]
    if not text.isascii() and b"\x1b" not in text:
        if _decodes(text, "utf-8") and terms[0] not in _RESEMBLES_UTF_8:
            terms = [UTF_8]
        elif terms[0] in {UTF_8, LATIN_1, *_ASCII} and len(terms) == 1:
            # Windows programs write their own superset of Latin-1 and call it that.
            return [UTF_8 if re.search(rb"[\x80-\x9f]", text) else LATIN_1], ["cp1252"]
    return terms, [python_encoding[term] for term in terms]


def _decodes(text: bytes, encoding: str) -> bool:
    try:
        text.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
