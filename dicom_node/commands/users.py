"""`retinode users`: the worklist's accounts."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dicom_node.commands.console import Config, fail

if TYPE_CHECKING:
    from dicom_node.store.database import Store

Name = Annotated[str, typer.Argument(help="The name typed to log in.")]

app = typer.Typer(help="Manage the worklist's accounts.", no_args_is_help=True)


@app.command()
def add(
    name: Name,
    role: Literal["reader", "admin"] = "reader",
    full_name: Annotated[str | None, typer.Option(help="As signed reports print it.")] = None,
    config: Config = None,
) -> None:
    """Add an account. The password is asked for, or read from standard input."""
    from dicom_node.worklist.accounts import add_user
    from dicom_node.worklist.tables import UserRole

    with _store(config) as store:
        add_user(store, name, _password(), UserRole(role), full_name)
        typer.echo(f"Added {name} as {role} to the node in {store.folder}.")


@app.command("list")
def list_all(config: Config = None) -> None:
    """List the accounts."""
    from dicom_node.worklist.accounts import list_users

    with _store(config) as store:
        people = list_users(store)
    if not people:
        typer.echo(f"No accounts in {store.folder}. Add one with `retinode users add`.", err=True)
    width = max((len(person.name) for person in people), default=0)
    for person in people:
        typer.echo(f"{person.name:{width}}  {person.role:6}  {person.full_name}")


@app.command()
def passwd(name: Name, config: Config = None) -> None:
    """Set a new password, and end the account's logins and tokens."""
    from dicom_node.worklist.accounts import set_password

    with _store(config) as store:
        set_password(store, name, _password())
    typer.echo(f"Changed the password of {name}, and ended their logins and tokens.")


@app.command()
def remove(name: Name, config: Config = None) -> None:
    """Remove an account. Its signatures and its audit trail stay."""
    from dicom_node.worklist.accounts import remove_user

    with _store(config) as store:
        remove_user(store, name)
    typer.echo(f"Removed {name}.")


@app.command()
def token(
    name: Name,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Until it expires.")] = 90,
    config: Config = None,
) -> None:
    """Print a new API token with the account's rights. It cannot be shown again."""
    from dicom_node.worklist.accounts import issue_token

    with _store(config) as store:
        typer.echo(issue_token(store, name, timedelta(days=days)))


@contextmanager
def _store(config: Path | None) -> Iterator["Store"]:
    from dicom_node.settings import SettingsError, load_settings
    from dicom_node.store.database import Store
    from dicom_node.worklist.accounts import AccountError

    try:
        with closing(Store(load_settings(config))) as store:
            yield store
    except (SettingsError, AccountError) as error:
        fail(str(error))


def _password() -> str:
    """Never an argument, which other users of the machine could read."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
