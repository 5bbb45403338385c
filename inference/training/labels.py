"""A set's labels.csv and masks. A blank cell means unknown, never 0."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from inference.findings import DmeRisk, Eye, Grade, LesionKind, Point

LABELS_FILE = "labels.csv"
OPTIC_DISC = "optic_disc"
MASK_CLASSES = (*(kind.value for kind in LesionKind), OPTIC_DISC)
COLUMNS = (
    *("file", "split", "patient", "eye", "dr_grade", "dr_any", "dme_risk"),
    *("disc_x", "disc_y", "fovea_x", "fovea_y", "note"),
)
UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?", "unknown"}
EYES = {
    **dict.fromkeys(("r", "right", "od", "re"), Eye.RIGHT),
    **dict.fromkeys(("l", "left", "os", "le"), Eye.LEFT),
}
ANSWERS = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
GRADES = {str(grade.value): grade for grade in Grade}
RISKS = {str(risk.value): risk for risk in DmeRisk}

Value = TypeVar("Value")


class LabelsError(ValueError):
    """The labels cannot be read with certainty; the message says where and what to do."""


@dataclass(frozen=True, slots=True)
class Labelled:
    path: Path
    set_name: str
    split: str | None
    patient: str | None
    eye: Eye | None
    dr_grade: Grade | None
    dr_any: bool | None
    dme_risk: DmeRisk | None
    disc: Point | None
    fovea: Point | None
    note: str | None
    masks: Mapping[str, Path] | None  # a class with no file is unknown, and is left out


def find_sets(folder: Path) -> list[Path]:
    """The folder itself if it is a set, else those of its subfolders that are."""
    if (folder / LABELS_FILE).is_file():
        return [folder]
    sets = sorted(labels.parent for labels in folder.glob(f"*/{LABELS_FILE}"))
    if not sets:
        raise LabelsError(f"no {LABELS_FILE} in {folder} or in any folder directly inside it")
    return sets


def read_labels(folder: Path) -> list[Labelled]:
    source = folder / LABELS_FILE
    photographs = []
    lines: dict[Path, int] = {}
    for line, cells in _rows(source):
        try:
            labelled = _labelled(folder, cells)
        except LabelsError as error:
            raise LabelsError(f"{source}, line {line}: {error}") from None
        where = f"{source}, line {line}: {cells['file']!r}"
        if (first := lines.setdefault(labelled.path, line)) != line:
            raise LabelsError(f"{where} is also on line {first}; keep one row for each photograph")
        for mask in (labelled.masks or {}).values():
            if (first := lines.setdefault(mask, line)) != line:
                raise LabelsError(
                    f"{where} would share the mask {mask} with line {first}; rename one photograph"
                )
        photographs.append(labelled)
    if not photographs:
        raise LabelsError(f"{source} has no rows under its header; add one for each photograph")
    return photographs


def read_mask(path: Path) -> NDArray[np.bool_]:
    """True wherever the picture is not black."""
    stored = cv2.imread(str(path), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if stored is None:
        raise LabelsError(f"{path} is not a readable picture; save the mask as PNG")
    inked = np.greater(stored, 0)
    return inked if inked.ndim == 2 else inked[..., 0] | inked[..., 1] | inked[..., 2]


def _rows(source: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header, with its line number."""
    try:
        text = source.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LabelsError(f"{source}, line {line}: not UTF-8; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise LabelsError(f"{source}: {error.strerror}") from None
    reader = csv.reader(io.StringIO(text), delimiter=_delimiter(source, text), strict=True)
    header: list[str] = []
    try:
        for row in reader:
            where = f"{source}, line {reader.line_num}"
            cells = [cell.strip() for cell in row]
            if _is_header(cells):
                header = _header(cells, where)
            elif header and any(cells):
                if any(cells[len(header) :]):
                    raise LabelsError(
                        f"{where}: {len(cells)} cells under a header of {len(header)}; "
                        "put quotes around any value that contains the separator"
                    )
                named = dict(zip(header, cells, strict=False))
                yield reader.line_num, dict.fromkeys(COLUMNS, "") | named
    except csv.Error as error:
        raise LabelsError(
            f"{source}, line {reader.line_num}: {error}; check the quotes on and before this line"
        ) from None


def _delimiter(source: Path, text: str) -> str:
    """Whichever separator makes a header of some line: spreadsheets put titles above it."""
    for line in text.splitlines():
        for delimiter in ",;\t|":
            if _is_header(line.split(delimiter)):
                return delimiter
    raise LabelsError(
        f"{source} has no header with a 'file' column and a label column; "
        f"save it as 'CSV UTF-8' with the header {','.join(COLUMNS)}"
    )


def _column(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _is_header(cells: list[str]) -> bool:
    names = {_column(cell) for cell in cells}
    return "file" in names and len(names.intersection(COLUMNS)) > 1


def _header(cells: list[str], where: str) -> list[str]:
    names = [_column(cell) for cell in cells]
    for name in COLUMNS:
        if names.count(name) > 1:
            raise LabelsError(f"{where}: the column {name!r} appears twice; keep one")
    others = [name for name in names if name not in COLUMNS]
    for missing in (name for name in COLUMNS if name not in names):
        # Ignoring a misspelt column would silently leave its labels out.
        for alike in difflib.get_close_matches(missing, others, cutoff=0.75):
            raise LabelsError(
                f"{where}: there is a column {cells[names.index(alike)]!r} but no {missing!r}; "
                f"rename it, or add a blank {missing!r} if it is something else"
            )
    return names


def _labelled(folder: Path, cells: Mapping[str, str]) -> Labelled:
    def read(column: str, meaning: Callable[[str], Value | None], wanted: str) -> Value | None:
        written = cells[column]
        if written.lower() in UNKNOWN:
            return None
        value = meaning(_plain(written))
        if value is None:
            raise LabelsError(f"{column} is {written!r}; write {wanted}, or leave it blank")
        return value

    def point(name: str) -> Point | None:
        wanted = "pixels with no thousands separator or unit, such as 2858 or 2858.5"
        x, y = (read(f"{name}_{axis}", _pixels, wanted) for axis in "xy")
        if (x is None) != (y is None):
            raise LabelsError(f"only one of {name}_x and {name}_y is given; give both or neither")
        return None if x is None or y is None else (x, y)

    path = folder / cells["file"].replace("\\", "/")
    if not path.is_file():
        raise LabelsError(
            f"file is {cells['file']!r}, which is not a file in {folder}; "
            "write the photograph's path from that folder, with its extension"
        )
    grade = read("dr_grade", GRADES.get, "0, 1, 2, 3 or 4")
    dr_any = read("dr_any", ANSWERS.get, "0 or 1")
    if grade is not None and dr_any is not None and dr_any != (grade > Grade.NONE):
        raise LabelsError(
            f"dr_grade is {cells['dr_grade']!r} but dr_any is {cells['dr_any']!r}; correct one"
        )
    masks = {name: folder / "masks" / name / f"{path.stem}.png" for name in MASK_CLASSES}
    return Labelled(
        path=path,
        set_name=folder.resolve().name,
        split=read("split", str, "a name"),
        patient=read("patient", _identifier, "it in full, with the column formatted as text"),
        eye=read("eye", EYES.get, "R or L"),
        dr_grade=grade,
        dr_any=dr_any if grade is None else grade > Grade.NONE,
        dme_risk=read("dme_risk", RISKS.get, "0, 1 or 2"),
        disc=point("disc"),
        fovea=point("fovea"),
        note=cells["note"] or None,
        masks={name: mask for name, mask in masks.items() if mask.is_file()} or None,
    )


def _plain(written: str) -> str:
    """A spreadsheet writes 2 as 2.0 or 2,00 when its column has blanks or a number format."""
    plain = unicodedata.normalize("NFKC", written).lower().removesuffix(".")
    return re.sub(r"^(\d+)[.,]00?$", r"\1", plain)


def _identifier(written: str) -> str | None:
    """A spreadsheet rounds a long number to 1.23E+11, which would merge patients."""
    return None if re.fullmatch(r"\d([.,]\d+)?e\+\d+", written) else written


def _pixels(written: str) -> float | None:
    """2,858 and 2.858 are refused: either may be thousands or decimals."""
    ambiguous = re.fullmatch(r"[1-9]\d?[.,]\d{3}", written)
    if ambiguous or not re.fullmatch(r"-?\d+([.,]\d+)?(e\+0?\d)?", written):
        return None
    return float(written.replace(",", "."))
