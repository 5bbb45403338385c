"""The running node: its parts, started in order and stopped in reverse."""

import fcntl
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import cv2
import structlog
import uvicorn
from fastapi import FastAPI
from sqlalchemy import select

from dicom_node import health, workflow
from dicom_node.delivery.destinations import open_destinations
from dicom_node.intake import stow
from dicom_node.intake.receive import Intake
from dicom_node.intake.scp import Scp
from dicom_node.intake.spool import Spool
from dicom_node.ports import PortError, listen
from dicom_node.review import Reviews
from dicom_node.settings import Role, Settings, SettingsError
from dicom_node.store import backlog
from dicom_node.store.database import SERVE_LOCK, Store
from dicom_node.study.photographs import Model
from dicom_node.study.sending import Sender
from dicom_node.sweep import Sweep
from dicom_node.worklist.app import create_app

log = structlog.get_logger()


class Service:
    """A context manager, of which a process can have one. Entering raises `SettingsError`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.dicom_port: int | None = None
        self._checks: dict[str, Callable[[], bool]] = {"database": self._database_answers}

    def __enter__(self) -> "Service":
        with ExitStack() as self._parts:  # if a part fails to start, those before it are stopped
            self._start(self.settings, self.settings.work.roles)
            self._parts = self._parts.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        log.info("stopping")
        self._parts.close()
        log.info("stopped")

    def _start(self, settings: Settings, roles: frozenset[Role]) -> None:
        cv2.setNumThreads(1)  # jobs fill the cores; OpenCV's own threads would only spin
        self.store = Store(settings)
        self._parts.callback(self.store.close)
        if not self.store.shared:
            self._claim_data_folder()
        with _port_for("web"):
            listener = self._parts.enter_context(listen(settings.web.host, settings.web.port))
        self.web_port: int = listener.getsockname()[1]

        if roles & {Role.ANALYSE, Role.DELIVER}:
            self._start_work(settings)
        app = FastAPI(openapi_url=None)
        if Role.WEB in roles:
            app = create_app(settings, self.store, Reviews(settings, self.store))
        if Role.RECEIVE in roles:
            self._start_receiving(settings, app)
        names = [destination.name for destination in settings.destinations]
        app.include_router(health.router(self._checks, partial(backlog.queues, self.store, names)))
        self._start_web(app, listener)

        log.info(
            "listening",
            ae_title=settings.dicom.ae_title,
            dicom_port=self.dicom_port,
            web_port=self.web_port,
            destinations=names,
        )
        if not names:
            log.info("no destination is set: results stay here", folder=str(self.store.folder))

    def _claim_data_folder(self) -> None:
        lock = self._parts.enter_context((self.store.folder / SERVE_LOCK).open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(
                f"data_dir: another node is running on {self.store.folder}; "
                "several nodes need a database_url"
            ) from None

    def _start_work(self, settings: Settings) -> None:
        model = None
        if Role.ANALYSE in settings.work.roles:
            model = Model(settings.inference.options)
            worker = self._parts.enter_context(model.worker)
            self._checks["analysis"] = lambda: worker.ready
        destinations = open_destinations(
            settings.pacs, settings.fhir, settings.hl7, settings.dicom.ae_title
        )
        for destination in destinations.values():
            self._parts.callback(destination.close)
        senders = {name: Sender(self.store, settings, each) for name, each in destinations.items()}
        sweep = Sweep(self.store, settings, workflow.define(self.store, settings, model, senders))
        self._parts.callback(sweep.stop)
        sweep.start()
        self._checks["jobs"] = lambda: sweep.running

    def _start_receiving(self, settings: Settings, app: FastAPI) -> None:
        intake = Intake(settings, self.store)
        spool = Spool(intake.incoming, settings.dicom, intake.receive)
        app.include_router(stow.router(settings.dicom, spool))
        scp = Scp(settings.dicom, spool)
        with _port_for("dicom"):
            scp.start()
        self._parts.callback(scp.stop)
        self.dicom_port = scp.port
        self._checks |= {"dicom": lambda: scp.listening, "disk": spool.has_room}

    def _start_web(self, app: FastAPI, listener: socket.socket) -> None:
        options = self.settings.web.uvicorn_options()
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5, **options)
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], name="web", daemon=True)
        thread.start()
        self._parts.callback(thread.join, 10)
        self._parts.callback(setattr, server, "should_exit", True)

    def _database_answers(self) -> bool:
        with self.store.reading() as session:
            return session.scalar(select(1)) == 1


@contextmanager
def _port_for(section: str) -> Iterator[None]:
    try:
        yield
    except PortError as error:
        raise SettingsError(error.advice(section)) from None
