"""retinode evaluate: measure the model on labelled photographs."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.commands.console import fail
from dicom_node.commands.model_options import DEVICE, Data, Weights, engine_option

if TYPE_CHECKING:
    from inference.findings import PhotoFindings
    from inference.photograph import Photograph
    from inference.training.evaluation import Evaluation
    from inference.training.labels import Labelled


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise typer.BadParameter(f"{value:g} is not above 0 and at most 1; write it like 0.95")
    return value


def evaluate(
    data: Data,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Folder for evaluation.json and evaluation.html.")
    ] = Path("retinode-evaluation"),
    split: Annotated[
        list[str] | None,
        typer.Option(help="A split to score, or 'all'. Repeatable.", show_default="not 'train'"),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="At most this many photographs of each set.")
    ] = None,
    sensitivity: Annotated[
        float, typer.Option(callback=_share, help="Suggest the threshold for this sensitivity.")
    ] = 0.95,
    threshold: Annotated[
        float | None,
        typer.Option(
            callback=_share, help="Refer from this score.", show_default="the weights' own"
        ),
    ] = None,
    weights: Weights = None,
    engine: Annotated[str | None, engine_option("Score this research engine's lesions.")] = None,
    device: Annotated[str, DEVICE] = "auto",
    stability: Annotated[
        bool, typer.Option("--stability", help="Also mirror, recompress and halve each photograph.")
    ] = False,
    unreadable: Annotated[
        bool, typer.Option("--unreadable", help="Also try spoiled and non-fundus pictures.")
    ] = False,
    against_float32: Annotated[
        bool, typer.Option("--against-float32", help="Also compare the fast path with float32.")
    ] = False,
) -> None:
    """Measure the model on labelled photographs, such as your own patients'."""
    from inference.manifest import read_manifest
    from inference.options import Options
    from inference.training.evaluation import Checks, Evaluator, as_json, select
    from inference.training.evaluation_page import page

    try:
        sets, left_out = select(data, split or (), limit)
        options = Options(
            device=device,
            weights=weights,
            threshold=threshold,
            second_readers=(engine,) if engine else (),
        )
        manifest = read_manifest(options.for_default().weights)
        about: dict[str, object] = {
            "model": f"{manifest.algorithm.name} {manifest.algorithm.version}",
            "threshold": manifest.calibration.threshold if threshold is None else threshold,
        }
        checks = Checks(sensitivity, stability, unreadable, against_float32)
        evaluator = Evaluator(options, checks, _load, _track)
        out.mkdir(parents=True, exist_ok=True)
        if left_out:
            typer.echo(f"No rows in the chosen split: {', '.join(left_out)}.", err=True)
        typer.echo(f"{about['model']}, threshold {about['threshold']}. Ranges are 95% intervals.")
        evaluations = []
        for rows in sets.values():
            evaluations.append(evaluator.evaluate(rows))
            _show(evaluations[-1])
        results = about | {"sets": {each.name: as_json(each) for each in evaluations}}
        files = {
            out / "evaluation.json": json.dumps(results, indent=1, ensure_ascii=False),
            out / "evaluation.html": page(evaluations, about),
        }
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
            typer.echo(f"Wrote {path}")
    except (ValueError, OSError, RuntimeError) as error:  # labels, files, weights or the device
        fail(str(error))


def _load(path: Path) -> "Photograph | PhotoFindings":
    from dicom_node.intake.instance import read_photographs
    from inference.findings import PhotoFindings, Status

    frames = read_photographs(path)
    first = next(frames)
    if next(frames, None) is not None:
        return PhotoFindings(Status.FAILED, "several frames, but a row labels one photograph")
    return first


def _track(rows: Sequence["Labelled"], doing: str) -> Iterable["Labelled"]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(rows, doing, console=console, transient=True, disable=not console.is_terminal)


def _show(evaluation: "Evaluation") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    splits = ", ".join(evaluation.splits)
    count = len(evaluation.outcomes)
    console.print(f"\n{evaluation.name}. Photographs: {count}. Split: {splits}.", style="reverse")
    for warning in evaluation.warnings:
        console.print(warning, style="yellow")
    for table in evaluation.tables:
        console.print(f"\n{table.title}", style="bold")
        console.print(table.note, style="dim")
        grid = Table(box=box.SIMPLE_HEAD, show_header=bool(table.columns), show_edge=False)
        grid.add_column(overflow="fold")
        for column in table.columns or ("", "", ""):
            grid.add_column(column, justify="right", overflow="fold")
        for label, row in table.measured.items():
            if table.columns:
                cells = (f"{measure.value}\n{measure.interval}" for measure in row)
                grid.add_row(f"{label} ({row[0].estimate.n})", *cells)
            else:
                grid.add_row(label, row[0].value, row[0].interval, row[0].basis)
        console.print(grid)
