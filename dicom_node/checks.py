"""The tests of `retinode check`. None creates, migrates or files anything."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import StrEnum
from functools import partial
from pathlib import Path

from PIL import Image

from dicom_node import logs
from dicom_node.delivery.destination import DeliveryError, Destination
from dicom_node.delivery.destinations import open_destinations
from dicom_node.demo.patients import healthy_left_eye
from dicom_node.intake.settings import MEGABYTE
from dicom_node.ports import PortError, listen
from dicom_node.settings import Role, Settings
from dicom_node.worker import Worker, WorkerError
from inference.findings import Status
from inference.manifest import read_manifest


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"
    FAILED = "FAILED"


Finding = tuple[Verdict, str]


def run_checks(settings: Settings) -> Iterator[tuple[str, Verdict, str]]:
    """All at once, so that dead destinations do not add up their timeouts; the slowest is last."""
    roles, dicom, web = settings.work.roles, settings.dicom, settings.web
    checks: list[tuple[str, Callable[[], Finding]]] = [
        ("settings", lambda: (Verdict.OK, "valid")),
        ("data folder", partial(_data_folder, settings)),
    ]
    if url := settings.database_url:
        checks.append(("database", partial(_postgresql, url.get_secret_value())))
    if Role.RECEIVE in roles:
        checks.append(("DICOM port", partial(_port, "dicom", dicom.host, dicom.port)))
    checks.append(("web port", partial(_port, "web", web.host, web.port)))
    destinations = open_destinations(settings.pacs, settings.fhir, settings.hl7, dicom.ae_title)
    checks += [(name, partial(_destination, each)) for name, each in destinations.items()]
    if not destinations:
        nowhere = "none: results stay in the data folder until you add [[pacs]], [fhir] or [[hl7]]"
        checks.append(("destinations", lambda: (Verdict.NOTE, nowhere)))
    if Role.ANALYSE in roles:
        checks.append(("model", partial(_model, settings)))
    with ThreadPoolExecutor(len(checks)) as pool:
        for subject, future in [(subject, pool.submit(check)) for subject, check in checks]:
            if error := future.exception():
                yield subject, Verdict.FAILED, f"could not be tested: {logs.describe(error)}"
            else:
                yield subject, *future.result()


def _data_folder(settings: Settings) -> Finding:
    folder = settings.data_dir
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Verdict.FAILED, f"{existing} is no folder that this user may write; change data_dir"
    free = shutil.disk_usage(existing).free
    if free <= settings.dicom.min_free_megabytes * MEGABYTE:
        return Verdict.FAILED, (
            f"{existing} has {free // MEGABYTE} MB free, so images would be refused; "
            "make room, or change data_dir or dicom.min_free_megabytes"
        )
    state = "" if existing == folder else " (created at the first start)"
    return Verdict.OK, f"{folder}{state}, {free / 2**30:.0f} GB free"


def _postgresql(url: str) -> Finding:
    import psycopg

    try:
        with psycopg.connect(url, connect_timeout=10) as connection:
            return Verdict.OK, f"PostgreSQL {connection.info.server_version // 10000} answers"
    except psycopg.OperationalError as error:
        return Verdict.FAILED, f"{str(error).splitlines()[0]}; check database_url"
    except psycopg.Error:  # its text would repeat the URL, password and all
        return Verdict.FAILED, "database_url is malformed; percent-encode the password"


def _port(section: str, host: str, port: int) -> Finding:
    try:
        listen(host, port).close()
    except PortError as error:
        if error.errno == errno.EADDRINUSE:
            advice = f"unless that is this node, running already, change {section}.port"
            return Verdict.NOTE, f"{host}:{port} is in use: {advice}"
        return Verdict.FAILED, error.advice(section)
    return Verdict.OK, f"{host}:{port} is free"


def _destination(destination: Destination) -> Finding:
    with closing(destination):
        try:
            return Verdict.OK, destination.probe()
        except DeliveryError as error:
            return Verdict.FAILED, f"{error} ({error.detail})" if error.detail else str(error)


def _model(settings: Settings) -> Finding:
    options = settings.inference.options
    with tempfile.TemporaryDirectory() as folder, Worker(options) as worker:
        path = Path(folder, "healthy.jpg")
        Image.fromarray(healthy_left_eye()).save(path, quality=95)
        try:
            [[found]] = worker.analyze([path])
        except WorkerError as error:
            return Verdict.FAILED, f"{error}; check the [inference] section"
    algorithm = read_manifest(options.for_default().weights).algorithm
    name = f"{algorithm.name} {algorithm.version}"
    if found.status is not Status.GRADED:
        return Verdict.FAILED, f"{name} did not grade a sound photograph: {found.reason}"
    if found.referable:
        return Verdict.NOTE, f"{name} referred a healthy eye; check inference.threshold"
    return Verdict.OK, f"{name} graded a test photograph"
