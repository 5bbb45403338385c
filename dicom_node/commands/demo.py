"""retinode demo: the whole product on this machine, thrown away afterwards."""

from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import fail


def demo(
    photos: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PHOTO]...",
            exists=True,
            help="DICOM files, or one patient's JPEG, PNG or TIFF photographs. Folders too.",
            show_default="three example patients",
        ),
    ] = None,
    exit_when_done: Annotated[
        bool, typer.Option("--exit", help="End once the results are in.")
    ] = False,
) -> None:
    """Try it: a node, a PACS and an EHR on this machine.

    Sends the node some studies over DICOM, prints what comes back, and keeps the worklist open.
    It reads no settings, listens on loopback only, and deletes everything when it ends.
    """
    import logging

    from dicom_node import logs

    logs.configure(logging.ERROR)
    typer.echo("Starting a node, a PACS and a FHIR server on this machine...")

    from dicom_node.demo.run import DemoError, run

    try:
        sound = run(photos or [], stay=not exit_when_done)
    except DemoError as error:
        fail(f"retinode demo: {error}")
    raise typer.Exit(0 if sound else 1)
