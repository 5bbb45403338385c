"""The `retinode` command."""

from typing import Annotated

import typer

from dicom_node.allocator import keep_freed_memory
from dicom_node.commands import users
from dicom_node.commands.analyze import analyze
from dicom_node.commands.backup import backup
from dicom_node.commands.check import check
from dicom_node.commands.demo import demo
from dicom_node.commands.evaluate import evaluate
from dicom_node.commands.pull import pull
from dicom_node.commands.serve import serve
from dicom_node.commands.train import train

app = typer.Typer(
    name="retinode",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, serve, analyze, check, pull, backup, train, evaluate):
    app.command()(command)
app.add_typer(users.app, name="users")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"retinode {version('retinode')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A DICOM node for diabetic retinopathy screening.

    Decision support, not a cleared medical device. Start with: retinode demo
    """
    keep_freed_memory()
