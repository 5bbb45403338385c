"""The supervised process in which photographs are decoded and analysed."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:  # the process is started before anything slow is imported
    from inference.findings import PhotoFindings
    from inference.options import Options

PATIENCE_SECONDS = 60.0
START_PATIENCE_SECONDS = 600.0
_POLL_SECONDS = 0.5


class WorkerError(Exception):
    """The analysis itself failed, through no fault of the photograph. Never a result: try again."""


class _DiedError(Exception):
    """The process crashed or hung."""


@dataclass(frozen=True, slots=True)
class Request:
    number: int
    path: Path
    decode_only: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """One frame's findings, or an error that ends the request. Number 0 is the process itself."""

    number: int
    findings: "PhotoFindings | None" = None
    error: str | None = None
    last: bool = True


@dataclass(slots=True)
class _Job:
    path: Path
    future: "Future[list[PhotoFindings]]" = field(default_factory=Future)
    frames: "list[PhotoFindings]" = field(default_factory=list)


class _Process:
    def __init__(self, options: "Options") -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "dicom_node.analysis", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which may want to drain first
            )
        self.pid = self._child.pid
        self._connection = Connection(ours.detach())
        self.ready = False
        self.send(options)

    def send(self, message: "Options | Request") -> None:
        with suppress(OSError):  # a death is noticed on the receiving side
            self._connection.send(message)

    def receive(self, timeout: float) -> Reply | None:
        try:
            return self._connection.recv() if self._connection.poll(timeout) else None
        except (EOFError, OSError):
            raise _DiedError("crashed") from None

    def await_ready(self) -> None:
        try:
            reply = self.receive(START_PATIENCE_SECONDS) or Reply(0, error="it took too long")
        except _DiedError:
            reply = Reply(0, error=f"its process ended with status {self._child.wait()}")
        if reply.error:
            raise WorkerError(f"the model did not start: {reply.error}")
        self.ready = True

    def kill(self) -> None:
        self.ready = False
        self._child.kill()
        self._child.wait()

    def close(self) -> None:
        self.kill()
        self._connection.close()


class Worker:
    """Starts at once, in the background. Any number of threads may call it, and their photographs
    share batches. A file that crashes or hangs a decoder fails alone; the process is replaced."""

    def __init__(self, options: "Options", patience: float = PATIENCE_SECONDS) -> None:
        self._options, self._patience = options, patience
        self._numbers = count(1)
        self._jobs: dict[int, _Job] = {}
        self._sending = threading.Condition()
        self._closed = False
        self._accepting = True  # False while suspects are tried alone
        self._process: _Process | None = _Process(options)
        self._supervisor = threading.Thread(target=self._supervise, name="worker", daemon=True)
        self._supervisor.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def ready(self) -> bool:
        """Whether the model is loaded."""
        process = self._process
        return process is not None and process.ready

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process else None

    def analyze(self, paths: Sequence[Path]) -> "list[list[PhotoFindings]]":
        """For each DICOM, JPEG, PNG or TIFF file, the findings of each frame; a file that is
        skipped or unreadable as a whole has one. Raises `WorkerError`."""
        return [future.result() for future in [self.submit(path) for path in paths]]

    def submit(self, path: Path) -> "Future[list[PhotoFindings]]":
        job = _Job(path.absolute())
        job.future.set_running_or_notify_cancel()
        with self._sending:
            if self._closed:
                raise WorkerError("the worker has stopped")
            number = next(self._numbers)
            self._jobs[number] = job
            if self._process and self._accepting:
                self._process.send(Request(number, job.path))
            self._sending.notify()
        return job.future

    def close(self) -> None:
        """Stop now. Calls still waiting raise `WorkerError`."""
        self._closed = True
        while self._supervisor.is_alive():
            if process := self._process:
                process.kill()
            with self._sending:
                self._sending.notify()
            self._supervisor.join(_POLL_SECONDS)

    def _supervise(self) -> None:
        while not self._closed:
            try:
                self._ready_process()
                self._open()
                try:
                    self._collect(lambda: False)
                except _DiedError:
                    self._discard_process()
                    for number in sorted(self._jobs):
                        if self._guilty(number):
                            break
            except WorkerError as error:
                self._abandon(error)
                with self._sending:  # starting again at once would only fail again
                    self._sending.wait_for(lambda: self._jobs or self._closed, self._patience)
        self._abandon(WorkerError("the worker has stopped"))

    def _ready_process(self) -> _Process:
        if self._closed:
            raise WorkerError("the worker has stopped")
        try:
            process = self._process = self._process or _Process(self._options)
        except OSError as error:
            raise WorkerError(f"the model did not start: {error}") from error
        if not process.ready:
            process.await_ready()
        return process

    def _open(self) -> None:
        """Send the jobs that wait, and let callers send theirs from now on."""
        with self._sending:
            if self._process and not self._accepting:
                for number, job in self._jobs.items():
                    self._process.send(Request(number, job.path))
                self._accepting = True

    def _collect(self, until: Callable[[], bool]) -> None:
        process, progress = self._ready_process(), time.monotonic()
        while not until():
            if reply := process.receive(_POLL_SECONDS):
                self._take(reply)
            if reply or not self._jobs:
                progress = time.monotonic()
            elif time.monotonic() - progress > self._patience:
                raise _DiedError("hung")

    def _take(self, reply: Reply) -> None:
        if reply.number == 0:  # a device that has failed once needs a fresh process
            raise WorkerError(f"the analysis failed: {reply.error}")
        job = self._jobs.get(reply.number)
        if job is None:  # a later frame of a file that already met an error
            return
        if reply.findings:
            job.frames.append(reply.findings)
        if reply.error:
            self._jobs.pop(reply.number).future.set_exception(WorkerError(reply.error))
        elif reply.last:
            self._jobs.pop(reply.number).future.set_result(job.frames)

    def _guilty(self, number: int) -> bool:
        """Finish one job alone. Only a file that stops the process by being decoded is to blame:
        if the network stops it, the device may be at fault, which says nothing about the eye."""
        from inference.findings import PhotoFindings, Status

        job = self._jobs[number]
        if cause := self._death_from(_Job(job.path), decode_only=True):
            failed = PhotoFindings(Status.FAILED, f"the decoder {cause} on this file")
            self._take(Reply(number, failed))
            return True
        trial = _Job(job.path)
        cause = self._death_from(trial, decode_only=False)
        error = WorkerError(f"the analysis {cause}") if cause else trial.future.exception()
        del self._jobs[number]
        if error:
            job.future.set_exception(error)
        else:
            job.future.set_result(trial.frames)
        return False

    def _death_from(self, trial: _Job, decode_only: bool) -> str | None:
        process, number = self._ready_process(), next(self._numbers)
        self._jobs[number] = trial
        process.send(Request(number, trial.path, decode_only))
        try:
            self._collect(until=trial.future.done)
        except _DiedError as death:
            del self._jobs[number]
            self._discard_process()
            if self._closed:
                raise WorkerError("the worker has stopped") from None
            return str(death)
        return None

    def _discard_process(self) -> None:
        if process := self._process:
            process.kill()  # first: a caller may hold the lock, blocked on a full socket
            with self._sending:
                process.close()
                self._process, self._accepting = None, False
                for job in self._jobs.values():
                    job.frames.clear()

    def _abandon(self, error: WorkerError) -> None:
        self._discard_process()
        with self._sending:
            jobs, self._jobs = self._jobs, {}
        for job in jobs.values():
            job.future.set_exception(error)
