"""What the commands share: the --config option, and saying what is wrong."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from dicom_node.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The TOML settings file.", show_default="$RETINODE_CONFIG"),
]


def fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)


def settings_from(config: Path | None) -> "Settings":
    from dicom_node.settings import SettingsError, load_settings

    try:
        return load_settings(config)
    except SettingsError as error:
        fail(str(error))


def visible(text: object) -> str:
    """A file's or patient's name, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
