"""Studies as a table that is printed row by row, so a long run can be read while it goes on."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from dicom_node.commands.console import visible
from dicom_node.offline.studies import File, Study
from dicom_node.offline.summary import as_shown
from inference.findings import LesionKind, PhotoFindings, Result, Status
from structured_reports.wording import RESULTS, sentence

WIDEST_NAME = 32
_DME = ("0 none", "1 far", "2 near")
STYLES = {
    Result.REFER: "bold red",
    Result.NO_REFER: "bold green",
    Result.INCOMPLETE: "bold yellow",
    Result.NOT_ANALYSED: "bold",
}


class Table:
    def __init__(self, name_width: int) -> None:
        self._width = max(len("Photograph"), min(name_width, WIDEST_NAME))
        self._results: Counter[Result] = Counter()
        self._engines: set[str] = set()

    def heading(self) -> Text:
        counts = "".join(f"{kind.short:>5}" for kind in LesionKind)
        return Text(self._row("Photograph", "Eye", f"{'DR grade':16}{'DME':6}{counts}"), "bold")

    def study(self, study: Study, folder: Path | None) -> Iterator[Text]:
        found = study.findings
        self._results[found.result] += 1
        if title := _title(study):
            yield Text(title, "cyan")
        for file in study.files:
            yield from self._file(file)
        urgency = f" ({found.urgency})" if found.urgency else ""
        verdict = Text.assemble("  ", (f"{found.result}{urgency}", STYLES[found.result]))
        yield verdict + f": {found.advice}"
        if found.result is Result.NO_REFER:
            yield Text(f"  {sentence(RESULTS[found.result])}")
        elif found.reason and found.reason != study.files[0].frames[0].reason:
            yield Text(f"  {sentence(found.reason)}")
        if folder:
            yield Text(f"  Written to {visible(folder)}", "dim")
        yield Text()

    def footing(self) -> Iterator[Text]:
        if (total := self._results.total()) > 1:
            tally = ", ".join(f"{self._results[r]} {r}" for r in Result if self._results[r])
            yield Text(f"{total} studies: {tally}.", "bold")
        yield Text(", ".join(f"{kind.short} {kind.label.lower()}" for kind in LesionKind), "dim")
        yield Text(
            "DME: hard exudate near (within a disc diameter of) or far from the fovea", "dim"
        )
        for engine in sorted(self._engines):
            yield Text(
                f"* counted by {engine}, for research only; grades are the default's", "yellow"
            )

    def _file(self, file: File) -> Iterator[Text]:
        for number, photo in enumerate(file.frames, 1):
            name = visible(file.path) + (f" #{number}" if len(file.frames) > 1 else "")
            if cell_len(name) > self._width:
                yield Text(name)
                name = ""
            yield Text(self._row(name, photo.eye or "-", self._findings(photo)))
            notes = [flag.text for flag in photo.flags if photo.status is Status.GRADED]
            notes += [f"* {each.remark}" for each in photo.second_readings if each.remark]
            yield from (Text(self._row("", "", note), "dim") for note in notes)

    def _findings(self, photo: PhotoFindings) -> str:
        if photo.dr_grade is None:
            return f"{photo.status}{', but referable' if photo.referable else ''}: {photo.reason}"
        self._engines |= {reading.algorithm.name for reading in photo.second_readings}
        theirs = {kind for reading in photo.second_readings for kind in reading.kinds}
        counts = (f"{'*' * (kind in theirs)}{n}" for kind, n in as_shown(photo).counts.items())
        grade = f"{photo.dr_grade.value} {photo.dr_grade.name.lower()}"
        risk = "?" if photo.dme_risk is None else _DME[photo.dme_risk]
        return f"{grade:16}{risk:6}" + "".join(f"{count:>5}" for count in counts)

    def _row(self, name: str, eye: str, rest: str) -> str:
        return f"{name}{' ' * (self._width - cell_len(name))}  {eye:4}{rest}"


def _title(study: Study) -> str | None:
    header = study.files[0].header
    if header is None:
        return None
    if study.held:
        return f"Study {study.uid}"
    date = header.StudyDate and "-".join(
        [header.StudyDate[:4], header.StudyDate[4:6], header.StudyDate[6:]]
    )
    name = ", ".join(filter(None, str(header.PatientName).split("=")[0].split("^")))
    return visible("  ".join(filter(None, [name, header.PatientID, date])) or f"Study {study.uid}")
