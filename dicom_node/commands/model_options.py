"""The options that `analyze`, `evaluate` and `train` share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from inference.options import DEVICES


def engine_option(purpose: str) -> Any:
    return typer.Option(metavar="NAME", callback=_known_engine, help=purpose)


def _known_engine(name: str | None) -> str | None:
    if name is not None:
        from inference.engines import NAMES

        if name not in NAMES:
            raise typer.BadParameter(f"choose one of {', '.join(NAMES)}")
    return name


def _known_device(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(DEVICES, name):
        raise typer.BadParameter("choose auto, cpu, cuda or cuda:N")
    return name


DEVICE = typer.Option(callback=_known_device, help="auto, cpu, cuda or cuda:N.")
Data = Annotated[
    Path,
    typer.Argument(
        exists=True, file_okay=False, help="A folder with labels.csv, or a folder of those."
    ),
]
Weights = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        exists=True,
        file_okay=False,
        help="A folder that `retinode train` wrote.",
        show_default="what ships",
    ),
]
