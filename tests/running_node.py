"""A real `retinode serve`, in a process of its own.

    with RunningNode(folder, pacs=[orthanc.settings()], fhir=medplum.settings()) as node:
        study = node.process(cameras.study())       send by C-STORE, wait until nothing is due
        study.result, study.versions, study.deliveries

Keyword arguments are the settings, section by section.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx
from pydicom import Dataset, dcmread
from pynetdicom import AE, _config
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from dicom_node.review import Reviews
from dicom_node.settings import load_settings
from dicom_node.store.database import Store
from dicom_node.store.tables import Delivery, DeliveryState, Image, Study
from tests import cameras
from tests.peers.processes import LOOPBACK, free_port, wait_until

ROOT = Path(__file__).parents[1]
SERVE = (sys.executable, "-m", "dicom_node", "serve")


class RunningNode:
    def __init__(self, folder, env=None, command=SERVE, **settings):
        self.folder, self._command = Path(folder), command
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config, self.log_file = self.folder / "retinode.toml", self.folder / "node.log"
        self._env = os.environ | (env or {})
        defaults = {
            "data_dir": str(self.folder / "data"),
            "dicom": {"port": free_port(), "settle_seconds": 0.5, "incomplete_after_seconds": 1},
            "web": {"port": free_port()},
            "work": {"retry_max_seconds": 0.5},
        }
        self._values = defaults
        self.configure(**settings)
        self.dicom_port, self.web_port = self.settings.dicom.port, self.settings.web.port
        self.url = f"http://{LOOPBACK}:{self.web_port}"
        self.child = None

    def configure(self, **settings):
        """Takes effect at the next start."""
        for key, value in settings.items():
            known = self._values.get(key)
            self._values[key] = known | value if isinstance(known, dict) else value
        lines = [f"{key} = {_toml(value)}\n" for key, value in self._values.items()]
        self.config.write_text("".join(lines))
        self.settings = load_settings(self.config, self._env)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        if "store" in vars(self):
            self.store.close()

    def start(self, wait=True):
        """Returns once it listens; the model may still be loading."""
        starts = self.log.count('"listening"')
        with self.log_file.open("ab") as log:
            command = [*self._command, "--config", self.config]
            self.child = subprocess.Popen(command, stdout=log, stderr=log, env=self._env, cwd=ROOT)
        try:
            if wait:
                self.wait(lambda: self.log.count('"listening"') > starts, "the node to listen")
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """By SIGTERM. Returns the exit status."""
        self.child.send_signal(signal.SIGTERM)
        return self.child.wait(90)

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    @property
    def workers(self):
        """The process ID of its analysis process, if it has one."""
        lists = Path(f"/proc/{self.child.pid}/task").glob("*/children")
        return [int(pid) for each in lists for pid in each.read_text().split()]

    @cached_property
    def store(self):
        return Store(self.settings)

    @property
    def reviews(self):
        return Reviews(self.settings, self.store)

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False, timeout=60)

    def wait(self, condition, what="the condition", timeout=60):
        def check():
            assert self.child.poll() is None, self.log[-4000:]
            return condition()

        try:
            return wait_until(check, what, timeout)
        except TimeoutError as error:
            error.add_note(self.log[-4000:])
            raise

    def wait_until_ready(self):
        self.wait(lambda: self.get("/readyz").is_success, "the model to load")

    def send(self, instances, caller="CAMERA"):
        """Datasets or files, byte for byte. Returns each one's status, or None if it got none."""
        with tempfile.TemporaryDirectory() as folder:
            paths = [
                cameras.write(each, Path(folder, str(n))) if isinstance(each, Dataset) else each
                for n, each in enumerate(instances)
            ]
            return send_files(paths, self.dicom_port, caller, self.settings.dicom.ae_title)

    def process(self, instances, caller="CAMERA"):
        """Send one study, and return it once the node has done what it can."""
        assert set(self.send(instances, caller)) == {0x0000}
        first = instances[0]
        return self.finished(
            (first if isinstance(first, Dataset) else dcmread(first)).StudyInstanceUID
        )

    def study(self, uid):
        """Its row as it is now, with images, photos, versions and deliveries; or None."""
        query = select(Study).where(Study.uid == str(uid))
        loaded = query.options(
            selectinload(Study.images).selectinload(Image.photos),
            selectinload(Study.versions),
            selectinload(Study.deliveries).selectinload(Delivery.version),
        )
        with self.store.reading() as session:
            return session.scalar(loaded)

    def finished(self, uid, timeout=60):
        """The study, once it is analysed and reported and each delivery has been tried."""

        def is_finished():
            tried = ~Study.deliveries.any(
                Delivery.due_at.is_not(None) & (Delivery.state == DeliveryState.PENDING)
            )
            idle = {"analyse_at": None, "settle_at": None, "publish_at": None}
            with self.store.reading() as session:
                return session.scalar(select(Study.id).filter_by(uid=str(uid), **idle).where(tried))

        self.wait(is_finished, "the study to be finished", timeout)
        return self.study(uid)


def send_files(paths, port, caller="CAMERA", called="RETINODE"):
    sender, statuses = AE(caller), [None] * len(paths)
    sender.maximum_pdu_size, sender.dimse_timeout = 0, 120
    metas = [dcmread(path, specific_tags=["SOPClassUID"]).file_meta for path in paths]
    for context in {(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID) for meta in metas}:
        sender.add_requested_context(*context)
    _config.STORE_SEND_CHUNKED_DATASET = True
    association = sender.associate(LOOPBACK, port, ae_title=called)
    with suppress(RuntimeError):  # the association is gone
        for number, path in enumerate(paths):
            statuses[number] = association.send_c_store(path).get("Status")
    association.release()
    return statuses


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)
