"""One run of `retinode analyze`, from paths to what is printed and written."""

import json
import logging
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from dicom_node.commands.console import fail, visible
from dicom_node.intake.files import find_images
from dicom_node.intake.limits import UnreadableError
from dicom_node.offline import studies
from dicom_node.offline.summary import as_json
from dicom_node.offline.table import Table
from dicom_node.worker import Worker
from inference.findings import Status
from inference.manifest import WeightsError, read_manifest
from inference.options import Options
from inference.rollup import Advice

if TYPE_CHECKING:
    from dicom_node.settings import Settings


def run(
    worker: Worker,
    paths: Sequence[Path],
    out: Path | None,
    as_lines_of_json: bool,
    options: Options,
    settings: "Settings | None",
) -> bool:
    """Whether every file was read and no study was held."""
    warnings.simplefilter("ignore")  # libraries' remarks on a header are no use to the reader
    logging.disable(logging.WARNING)
    try:
        algorithm = read_manifest(options.for_default().weights).algorithm
    except WeightsError as error:
        fail(f"retinode analyze: {error}")
    if out:  # slow to import, so now, while the model starts
        from dicom_node.offline.export import export

    errors = Console(stderr=True, soft_wrap=True)
    # On one terminal the bar and the rows must share a console, or they overwrite each other.
    output = errors if errors.is_terminal and sys.stdout.isatty() else Console(soft_wrap=True)
    sound = True
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=errors,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    ) as progress:
        task = progress.add_task("Reading headers", total=None)
        found = list(find_images(paths, but_not_in=out))
        if not found:
            fail(f"{visible(', '.join(map(str, paths)))}: no DICOM, JPEG, PNG or TIFF image here")
        groups = studies.group(progress.track(found, task_id=task))
        progress.reset(task, description="Analysing", total=len(found))
        table = Table(max(len(str(path)) for path in found))
        advice = settings.advice.table if settings else Advice()
        results = studies.analyse(worker, groups, advice, lambda: progress.advance(task))
        for number, study in enumerate(results):
            for complaint in _complaints(study):
                errors.print(Text(visible(complaint), "red"))
                sound = False
            try:
                folder = export(study, out, algorithm, settings) if out else None
            except OSError as error:
                fail(f"{visible(out)}: cannot write there: {error.strerror}")
            except (UnreadableError, ValueError) as error:
                errors.print(Text(visible(f"{study.files[0].path}: no report: {error}"), "red"))
                folder, sound = None, False
            if as_lines_of_json:
                line = as_json(study, algorithm) | ({"out": folder and str(folder)} if out else {})
                output.out(json.dumps(line), highlight=False)
            else:
                output.print(*[table.heading()][number:], *table.study(study, folder), sep="\n")
    if not as_lines_of_json:
        output.print(*table.footing(), sep="\n")
    return sound


def _complaints(study: studies.Study) -> Iterable[str]:
    for file in study.files:
        reasons = (frame.reason for frame in file.frames if frame.status is Status.FAILED)
        yield from (f"{file.path}: {reason}" for reason in dict.fromkeys(reasons))
    if study.held:
        yield f"{study.files[0].path} and the rest of its study: {study.findings.reason}"
