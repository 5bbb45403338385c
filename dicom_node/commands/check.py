"""retinode check: try everything that the node will need, and say what to fix."""

import typer

from dicom_node.commands.console import Config, settings_from, visible


def check(config: Config = None) -> None:
    """Test the settings, the model and every destination.

    Says what to fix, and exits with 1 if anything failed. It files nothing and changes nothing.
    """
    import logging

    from dicom_node import logs

    logs.configure(logging.CRITICAL)
    settings = settings_from(config)

    from dicom_node.checks import Verdict, run_checks

    colours = {Verdict.OK: "green", Verdict.NOTE: "yellow", Verdict.FAILED: "red"}
    failures = 0
    for subject, verdict, text in run_checks(settings):
        failures += verdict is Verdict.FAILED
        mark = typer.style(f"{verdict:6}", fg=colours[verdict], bold=True)
        typer.echo(f"{mark}  {visible(subject):14}  {visible(text)}")
    typer.echo(f"\n{failures} to fix." if failures else "\nReady for retinode serve.")
    raise typer.Exit(1 if failures else 0)
