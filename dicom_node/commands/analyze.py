"""retinode analyze: grade files and folders, with no service."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import Config, fail, settings_from


def _known_engine(name: str | None) -> str | None:
    if name is not None:
        from inference.engines import NAMES

        if name not in NAMES:
            raise typer.BadParameter(f"choose one of {', '.join(NAMES)}")
    return name


def _known_device(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise typer.BadParameter("choose auto, cpu, cuda or cuda:N")
    return name


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", readable=False, help="DICOM, JPEG, PNG or TIFF files, and folders."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Write each study's DICOM objects and fhir.json into a folder of its own here.",
        ),
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON per study, and nothing else.")
    ] = False,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            callback=_known_engine,
            help="Take counts and masks from this research engine. Grades stay the default's.",
        ),
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="A folder of other weights."
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option(callback=_known_device, help="auto, cpu or cuda.")
    ] = None,
    config: Config = None,
) -> None:
    """Grade photographs in files and folders, with no service.

    Exits with 1 if a file could not be read or a study was held; the rest are still graded.
    """
    from dicom_node.worker import Worker, WorkerError
    from inference.options import Options

    # Loading settings takes a fifth of a second, which the model could spend on starting.
    configured = config or any(name.startswith("RETINODE_") for name in os.environ)
    settings = settings_from(config) if configured else None
    options = settings.inference.options if settings else Options()
    options = replace(
        options,
        device=device or options.device,
        weights=weights or options.weights,
        second_readers=(engine,) if engine else (),
    )
    try:
        with Worker(options) as worker:
            from dicom_node.offline.run import run

            sound = run(worker, paths, out, json, options, settings)
    except WorkerError as error:
        fail(f"retinode analyze: {error}")
    raise typer.Exit(0 if sound else 1)
