"""Start everything, play the camera, and show what the PACS and the EHR received."""

import secrets
import signal
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

from pydicom import Dataset
from pynetdicom import AE
from rich.console import Console
from sqlalchemy import select

from dicom_node.commands.console import visible
from dicom_node.demo import patients, receivers
from dicom_node.demo.receivers import LOOPBACK, Json
from dicom_node.intake.files import find_images
from dicom_node.intake.header import read_header
from dicom_node.offline.table import STYLES
from dicom_node.service import Service
from dicom_node.settings import Settings
from dicom_node.store import backlog
from dicom_node.store.tables import Study
from dicom_node.worklist.accounts import add_user
from dicom_node.worklist.tables import UserRole

USER = "demo"
PATIENCE_SECONDS = 300  # with no progress
_WORK = ("analysis", "settling", "reports", "delivery:pacs", "delivery:fhir")


class DemoError(Exception):
    pass


class _Received:
    """What has reached the PACS and the FHIR server."""

    def __init__(self) -> None:
        self.objects: list[Dataset] = []
        self.reports: dict[str, Json] = {}  # by study UID
        self.news: SimpleQueue[str] = SimpleQueue()

    def on_object(self, path: Path) -> None:
        self.objects.append(read_header(path))

    def on_transaction(self, bundle: Json) -> None:
        resources = {each["resource"]["resourceType"]: each["resource"] for each in bundle["entry"]}
        identifiers = resources["ImagingStudy"]["identifier"]
        study = next(each["value"] for each in identifiers if each["system"] == "urn:dicom:uid")
        self.reports[study.removeprefix("urn:oid:")] = resources["DiagnosticReport"]
        self.news.put(study.removeprefix("urn:oid:"))


def run(paths: Sequence[Path], stay: bool) -> bool:
    """Whether every file could be sent."""
    console = Console(markup=False, emoji=False, highlight=False)
    unsent = []

    def complain(what: object, cause: str) -> None:
        unsent.append(what)
        Console(stderr=True).out(visible(f"{what}: {cause}"), style="red", highlight=False)

    instances = (
        patients.from_files(list(find_images(paths)), complain) if paths else patients.examples()
    )
    if not instances:
        raise DemoError("there is no photograph to send")
    received = _Received()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the folder is always deleted
        signal.signal(stop, signal.default_int_handler)
    with ExitStack() as parts:
        folder = Path(parts.enter_context(tempfile.TemporaryDirectory(prefix="retinode-demo-")))
        pacs_port = parts.enter_context(receivers.pacs(folder / "pacs", received.on_object))
        fhir_url = parts.enter_context(receivers.fhir_server(received.on_transaction))
        node = parts.enter_context(Service(_settings(folder / "node", pacs_port, fhir_url)))
        address = f"{node.settings.dicom.ae_title} at {LOOPBACK}:{node.dicom_port}"
        console.print(f"Sending {len(instances)} images by C-STORE to {address}.")
        for instance in instances:
            if refusal := _send(instance, node):
                complain(getattr(instance, "filename", instance.SOPInstanceUID), refusal)
        with console.status("Analysing..."):
            _await_results(node)
        while not received.news.empty():
            received.news.get()
        _show(console, node, received)

        password = secrets.token_urlsafe(12)
        add_user(node.store, USER, password, UserRole.ADMIN, "Demo reader")
        if stay:
            console.out(f"\nWorklist:  http://{LOOPBACK}:{node.web_port}/", style="bold")
            console.out(f"User name: {USER}\nPassword:  {password}", style="bold")
            console.out(f"\nThe PACS keeps its files in {folder / 'pacs'}")
            console.print("Sign a study to see its final report here. Ctrl-C ends the demo.")
            with suppress(KeyboardInterrupt):
                while True:
                    _show(console, node, received, only=received.news.get())
    return not unsent


def _settings(folder: Path, pacs_port: int, fhir_url: str) -> Settings:
    """Not `load_settings`: the environment may name a real PACS."""
    pacs = {"name": "pacs", "host": LOOPBACK, "port": pacs_port, "ae_title": receivers.PACS_TITLE}
    fhir = {"base_url": fhir_url, "patient_id_system": "urn:example:mrn", "release": "immediately"}
    return Settings.model_validate(
        {
            "data_dir": folder,
            "dicom": {"port": 0, "settle_seconds": 1, "incomplete_after_seconds": 2},
            "web": {"port": 0},
            "pacs": [pacs],
            "fhir": fhir,
        }
    )


def _send(instance: Dataset, node: Service) -> str | None:
    """Why the node did not take it, if it did not."""
    camera = AE("DEMO_CAMERA")
    camera.add_requested_context(instance.SOPClassUID, instance.file_meta.TransferSyntaxUID)
    title = node.settings.dicom.ae_title
    association = camera.associate(LOOPBACK, node.dicom_port or 0, ae_title=title)
    if not association.is_established:
        return "the node does not take this class or transfer syntax"
    try:
        answer = association.send_c_store(instance)
    except (ValueError, AttributeError):
        return "the file is too damaged to be sent"
    finally:
        association.release()
    return None if answer.get("Status") == 0 else answer.get("ErrorComment", "the node refused it")


def _await_results(node: Service) -> None:
    waiting: dict[str, int] = {}
    changed = time.monotonic()
    while True:
        queues = backlog.queues(node.store, ("pacs", "fhir"))
        if queues["faulty"].depth:
            with node.store.reading() as session:
                raise DemoError(session.scalar(select(Study.fault).where(Study.fault != "")))
        if not (now := {name: queues[name].depth for name in _WORK if queues[name].depth}):
            return
        if now != waiting:
            waiting, changed = now, time.monotonic()
        elif time.monotonic() - changed > PATIENCE_SECONDS:
            raise DemoError(f"the node made no progress with {', '.join(waiting)}")
        time.sleep(0.1)


def _show(console: Console, node: Service, received: _Received, only: str | None = None) -> None:
    with node.store.reading() as session:
        studies = session.scalars(select(Study).order_by(Study.id))
        for study in (each for each in studies if only in (None, each.uid)):
            name = visible(f"{study.patient_name.replace('^', ', ')} ({study.patient_id})")
            result = study.result if study.result and not study.hold else None
            console.print(f"\n{name}: {result or 'no result'}", style=result and STYLES[result])
            for line in _details(study, received):
                console.out(textwrap.fill(f"  {line}", console.width, subsequent_indent=" " * 6))


def _details(study: Study, received: _Received) -> list[str]:
    objects = Counter(
        each.Modality if each.Modality in ("SEG", "SR") else "overlay"
        for each in received.objects
        if each.StudyInstanceUID == study.uid
    )
    stored = ", ".join(f"{count} {kind}" for kind, count in objects.items())
    lines = [f"PACS: {stored or 'nothing'}"]
    if report := received.reports.get(study.uid):
        lines.append(f"FHIR: DiagnosticReport, {report['status']}")
        return lines + [f"  {visible(line)}" for line in report["conclusion"].splitlines()]
    causes = [study.hold.text] if study.hold else [photo.findings.reason for photo in study.photos]
    causes += [delivery.cause for delivery in study.deliveries]
    return [*lines, "FHIR: nothing", *(f"  {each}" for each in dict.fromkeys(causes) if each)]
