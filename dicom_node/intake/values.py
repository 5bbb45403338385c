"""Turn the text that a camera wrote into a value that is valid for its VR (PS3.5 6.2).

A value that cannot be mended with certainty becomes empty.
"""

import math
import re
from collections.abc import Callable
from datetime import date

from pydicom.valuerep import format_number_as_ds

LONGEST = {"AE": 16, "CS": 16, "SH": 16, "LO": 64, "ST": 1024, "LT": 10240}
FREE_TEXT = {"ST", "LT", "UT"}


def repaired(vr: str, text: str) -> str:
    if vr in FREE_TEXT:
        return re.sub(r"[\x00-\x08\x0b\x0e-\x1f\x7f]", " ", text).rstrip()[: LONGEST.get(vr)]
    return _REPAIRS.get(vr, str)(printable(text))[: LONGEST.get(vr)].rstrip()


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).strip()


def _date(text: str) -> str:
    """Year first only: 03/04/2026 is March in one country and April in another."""
    match = re.match(r"([12]\d{3})[-./]?(\d\d)[-./]?(\d\d)", text, re.ASCII)
    try:
        return date(*map(int, match.groups())).strftime("%Y%m%d") if match else ""
    except ValueError:
        return ""


def _time(text: str) -> str:
    digits = re.sub(r"^(\d):", r"0\1", text).replace(":", "").replace(",", ".")
    pattern = r"(([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?)((?<=\.\d{6})\d+|\.)?"
    match = re.fullmatch(pattern, digits, re.ASCII)
    return match[1] if match else ""


def _date_time(text: str) -> str:
    match = re.fullmatch(
        r"(\d{4}[-./]?\d\d[-./]?\d\d)[T ]?([\d:.]*)(Z|[+-](?:0\d|1[0-4]):?[0-5]\d)?", text
    )
    if not match or not _date(match[1]):
        return ""
    return (
        _date(match[1]) + _time(match[2]) + (match[3] or "").replace(":", "").replace("Z", "+0000")
    )


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _decimal(text: str) -> str:
    number = _number(text)
    return "" if number is None else format_number_as_ds(number)


def _integer(text: str) -> str:
    number = _number(text)
    return "" if number is None or abs(number) >= 2**31 else str(int(number))


def _age(text: str) -> str:
    match = re.fullmatch(r"(\d{1,3}) ?([DWMY])", text.upper(), re.ASCII)
    return f"{match[1]:0>3}{match[2]}" if match else ""


def _name(text: str) -> str:
    return "=".join("^".join(group.split("^")[:5])[:64] for group in text.split("=")[:3])


def _uid(text: str) -> str:
    """Leading zeros are invalid, but archives keep such UIDs and results must join that study."""
    return text if len(text) <= 64 and re.fullmatch(r"\d+(\.\d+)+", text, re.ASCII) else ""


_REPAIRS: dict[str, Callable[[str], str]] = {
    "AS": _age,
    "CS": lambda text: re.sub(r"[^A-Z0-9 ]", "_", text.upper()),
    "DA": _date,
    "DS": _decimal,
    "DT": _date_time,
    "IS": _integer,
    "PN": _name,
    "TM": _time,
    "UI": _uid,
}
