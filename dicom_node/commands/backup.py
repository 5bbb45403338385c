"""`retinode backup`."""

from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import Config, fail, settings_from


def backup(
    folder: Annotated[Path, typer.Argument(help="Where to. An earlier backup there is updated.")],
    config: Config = None,
) -> None:
    """Copy the data folder, even while the node runs. To restore, use the copy as data_dir."""
    import sqlite3

    from dicom_node.store.backup import BackupError, back_up
    from dicom_node.store.database import SQLITE_FILE

    settings = settings_from(config)
    if settings.database_url:
        fail("with PostgreSQL, run pg_dump first and then copy the data folder")
    if not (settings.data_dir / SQLITE_FILE).exists():
        fail(f"{settings.data_dir} holds no studies; name the node's settings with --config")
    try:
        copied = back_up(settings.data_dir, folder)
    except (BackupError, OSError, sqlite3.Error) as error:
        fail(f"the backup failed: {error}")
    typer.echo(f"Backed up the tables and {copied} new files to {folder}")
