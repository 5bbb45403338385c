"""retinode analyze: grade files and folders, with no service."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import Config, fail, settings_from
from dicom_node.commands.model_options import DEVICE, Weights, engine_option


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
        engine_option("Take counts and masks, but not grades, from this research engine."),
    ] = None,
    weights: Weights = None,
    device: Annotated[str | None, DEVICE] = None,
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
