"""The store: the tables, in SQLite or PostgreSQL, and the data folder that they describe."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.orm import Session

from dicom_node.settings import Settings, SettingsError
from dicom_node.store import files
from dicom_node.store.tables import Study

SQLITE_FILE = "retinode.sqlite"
SERVE_LOCK = "serve.lock"  # a lone node holds it for as long as it runs
MIGRATIONS = Path(__file__).with_name("migrations")
MIGRATION_LOCK = 0x52455449  # any number that all nodes agree on


class Store:
    """Opening it creates the folder and the tables, or brings them up to date."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir
        self.shared = settings.database_url is not None
        self.changed = threading.Event()  # set when this process may have made work due
        # SQLite has one writer, and makes the others sleep and poll. A lock hands over at once.
        self._turn: AbstractContextManager[Any] = nullcontext() if self.shared else threading.Lock()
        try:
            files.make_private(self.folder)
            if settings.database_url:
                self.engine = _postgresql(settings.database_url.get_secret_value())
            else:
                self.engine = sqlite(self.folder / SQLITE_FILE, synchronous="FULL")
            self._migrate()
        except OSError as error:
            raise SettingsError(f"data_dir: {self.folder}: {error.strerror}") from None
        except sa.exc.DBAPIError as error:
            key = "database_url" if self.shared else "data_dir"
            cause = str(error.orig).partition("\n")[0]
            raise SettingsError(f"{key}: the database cannot be opened: {cause}") from None
        except CommandError:
            raise SettingsError(
                "the database was written by a newer release of Retinode; install that one"
            ) from None

    def reading(self) -> Session:
        """Use it in a `with`. What it has loaded stays readable afterwards."""
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction, committed at the end. Keep it short, and never nest two."""
        with self._turn, self.reading() as session, session.begin():
            if not self.shared:
                session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            yield session

    @contextmanager
    def changing(self, study_id: int) -> Iterator[tuple[Session, Study]]:
        """A transaction with the study locked."""
        with self.writing() as session:
            yield session, self.lock(session, study_id)

    def lock(self, session: Session, study_id: int) -> Study:
        return session.get_one(
            Study, study_id, with_for_update={"key_share": True}, populate_existing=True
        )

    def path(self, stored: str) -> Path:
        return self.folder / stored

    def results_folder(self, study_uid: str) -> Path:
        return self.folder / files.study_folder(study_uid) / "results"

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        with self.writing() as session:
            if self.shared:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def sqlite(file: Path, synchronous: str) -> sa.Engine:
    file.touch(mode=0o600)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"},
        max_overflow=-1,
        pool_size=10,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", f"synchronous={synchronous}", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: str) -> sa.Engine:
    return sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"),
        # A machine that dies inside a transaction must not keep its study locked.
        connect_args={
            "connect_timeout": 10,
            "options": "-c idle_in_transaction_session_timeout=60s",
        },
        pool_pre_ping=True,
        hide_parameters=True,
    )
