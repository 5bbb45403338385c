"""retinode pull: fetch old studies from a PACS."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.commands.console import Config, fail, settings_from

if TYPE_CHECKING:
    from dicom_node.delivery.settings import PacsSettings
    from dicom_node.settings import Settings

DAYS = ["%Y-%m-%d", "%Y%m%d"]
MODALITIES = "OP,XC,OT,SC"


def pull(
    first: Annotated[
        datetime | None,
        typer.Option("--from", formats=DAYS, metavar="DATE", help="First study date: 2025-01-31."),
    ] = None,
    last: Annotated[
        datetime | None,
        typer.Option(
            "--to", formats=DAYS, metavar="DATE", help="Last study date. [default: today]"
        ),
    ] = None,
    patient: Annotated[str, typer.Option(metavar="ID", help="Exactly this patient ID.")] = "",
    accession: Annotated[
        str, typer.Option(metavar="NUMBER", help="Exactly this accession number.")
    ] = "",
    modalities: Annotated[
        str, typer.Option(metavar="LIST", help="The series that may hold photographs.")
    ] = MODALITIES,
    pacs: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which [[pacs]], if there are several.")
    ] = None,
    move_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=1, max=65535, help="Use C-MOVE to this port instead of C-GET."
        ),
    ] = None,
    move_ae_title: Annotated[
        str, typer.Option(metavar="TITLE", help="That port's AE title in the PACS.")
    ] = "RETINODE_PULL",
    deliver: Annotated[
        bool, typer.Option("--deliver", help="Send the results to the destinations too.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the studies, and fetch nothing.")
    ] = False,
    config: Config = None,
) -> None:
    """Fetch old studies from a PACS for the service to grade.

    Results stay in the worklist unless you add --deliver. Run it again to resume.
    """
    patient, accession = patient.strip(), accession.strip()
    if not (first or patient or accession):
        raise typer.BadParameter("say which studies, with --from, --patient or --accession")
    last = last or (first and datetime.now().astimezone())
    if first and last and first.date() > last.date():
        raise typer.BadParameter("it lies after --to, or in the future", param_hint="--from")

    from pydantic import TypeAdapter, ValidationError

    from dicom_node.commands.pull_progress import run
    from dicom_node.intake.archives import MoveTo
    from dicom_node.intake.pull import Search
    from dicom_node.section import AeTitle

    settings = settings_from(config)
    source = _source(settings, pacs)
    try:
        move_ae_title = TypeAdapter(AeTitle).validate_python(move_ae_title)
    except ValidationError:
        raise typer.BadParameter("not an AE title", param_hint="--move-ae-title") from None
    if move_port and source.url:
        fail(f"{source.name} is reached by DICOMweb, which needs no --move-port")
    if move_port and (move_ae_title == settings.dicom.ae_title or move_port == settings.dicom.port):
        fail("C-MOVE needs a port and AE title of its own: the service's are for live studies")
    search = Search(
        first.date() if first else None,
        last.date() if last else None,
        patient,
        accession,
        frozenset(modalities.upper().replace(",", " ").split()),
    )
    move = MoveTo(move_ae_title, move_port) if move_port else None
    raise typer.Exit(0 if run(settings, source, search, move, deliver, dry_run) else 1)


def _source(settings: "Settings", name: str | None) -> "PacsSettings":
    named = [each for each in settings.pacs if name in (None, each.name)]
    if not settings.pacs:
        fail("the settings name no PACS: add a [[pacs]] table, and pass --config")
    if len(named) != 1:
        fail(f"choose one with --pacs: {', '.join(each.name for each in settings.pacs)}")
    return named[0]
