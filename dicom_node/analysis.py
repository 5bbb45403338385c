"""The inside of the worker's process: files are read while earlier ones are analysed."""

import logging
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue

import cv2

from dicom_node import logs
from dicom_node.allocator import keep_freed_memory
from dicom_node.intake.instance import read_photographs
from dicom_node.worker import Reply, Request
from inference.analyzer import Analyzer
from inference.decoding import decode_jpeg
from inference.findings import PhotoFindings, Status
from inference.photograph import Photograph
from inference.runtimes import resolve_device

CPU_BATCH, GPU_BATCH = 4, 32  # photographs; a CPU gains nothing from more, and answers later
BATCHES_AT_ONCE = 2  # so that no core idles while a batch's last photograph is finished
READERS = 2  # decoding JPEG-LS or JPEG 2000 takes longer than the analysis
BATCH_BYTES = 64 * 2**20
# What a picture of a strange shape can provoke. A device's failures are none of these.
_PHOTOGRAPH_FAULTS = (ValueError, ArithmeticError, LookupError, cv2.error)


@dataclass(frozen=True, slots=True)
class _Frame:
    number: int
    content: Photograph | PhotoFindings | MemoryError | None  # None ends the file

    @property
    def size(self) -> int:
        pixels = self.content.pixels if isinstance(self.content, Photograph) else b""
        return len(pixels) if isinstance(pixels, bytes) else pixels.nbytes


class _Backlog:
    """Frames that are read and wait for analysis: at most about one batch."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._frames: deque[_Frame] = deque()
        self._changed = threading.Condition()

    def put(self, frame: _Frame) -> None:
        with self._changed:
            self._frames.append(frame)
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_room)

    def take(self) -> list[_Frame]:
        with self._changed:
            self._changed.wait_for(lambda: self._frames)
            frames, self._frames = list(self._frames), deque()
            self._changed.notify_all()
        return frames

    def _has_room(self) -> bool:
        sizes = [frame.size for frame in self._frames if frame.content]
        return len(sizes) < self._batch and sum(sizes) < BATCH_BYTES


def _listen(connection: Connection, requests: SimpleQueue[Request]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(connection.recv())


def _read(requests: SimpleQueue[Request], backlog: _Backlog) -> None:
    while request := requests.get():
        backlog.wait_for_room()
        try:
            for content in read_photographs(request.path):
                if request.decode_only:
                    _decode(content)
                else:
                    backlog.put(_Frame(request.number, content))
                    backlog.wait_for_room()
        except MemoryError as error:
            backlog.put(_Frame(request.number, error))
        backlog.put(_Frame(request.number, None))


def _decode(content: Photograph | PhotoFindings) -> None:
    if isinstance(content, Photograph) and isinstance(content.pixels, bytes):
        with suppress(ValueError):  # an orderly refusal is the analyzer's to report
            decode_jpeg(content.pixels)


def _analyze(analyzer: Analyzer, photographs: list[Photograph]) -> list[PhotoFindings]:
    try:
        return analyzer.analyze(photographs) if photographs else []
    except _PHOTOGRAPH_FAULTS as error:
        if len(photographs) > 1:
            return [_analyze(analyzer, [photograph])[0] for photograph in photographs]
        logging.getLogger(__name__).exception("a photograph could not be analysed")
        reason = f"the analysis failed on this photograph ({type(error).__name__})"
        return [PhotoFindings(Status.FAILED, reason, photographs[0].eye)]


def _replies(analyzer: Analyzer, frames: list[_Frame]) -> list[Reply]:
    photographs = [frame.content for frame in frames if isinstance(frame.content, Photograph)]
    found = iter(_analyze(analyzer, photographs))
    replies = []
    for frame in frames:
        match frame.content:
            case Photograph():
                replies.append(Reply(frame.number, next(found), last=False))
            case PhotoFindings():
                replies.append(Reply(frame.number, frame.content, last=False))
            case MemoryError():
                replies.append(Reply(frame.number, error="out of memory"))
            case None:
                replies.append(Reply(frame.number))
    return replies


def _in_background(job: Callable[[], None]) -> None:
    """The process is of no use without any one of its threads, nor without its parent."""

    def run() -> None:
        try:
            job()
        finally:
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()


def _serve(connection: Connection, analyzer: Analyzer, backlog: _Backlog) -> None:
    pool, room = ThreadPoolExecutor(BATCHES_AT_ONCE), threading.Semaphore(BATCHES_AT_ONCE)
    batches: SimpleQueue[Future[list[Reply]]] = SimpleQueue()

    def begin_batches() -> None:
        while room.acquire():
            batches.put(pool.submit(_replies, analyzer, backlog.take()))

    _in_background(begin_batches)
    while True:
        for reply in batches.get().result():
            connection.send(reply)
        room.release()


def main() -> None:
    keep_freed_memory()
    logs.configure(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals the whole group
    connection = Connection(int(sys.argv[1]))
    options = connection.recv()
    requests: SimpleQueue[Request] = SimpleQueue()
    _in_background(lambda: _listen(connection, requests))
    try:
        backlog = _Backlog(CPU_BATCH if resolve_device(options.device) == "cpu" else GPU_BATCH)
        analyzer = Analyzer(options)
        connection.send(Reply(0))
        for _ in range(READERS):
            _in_background(lambda: _read(requests, backlog))
        _serve(connection, analyzer, backlog)
    except Exception as error:  # noqa: BLE001 - the parent raises it, and starts a fresh process
        cause = " ".join(str(error).split()) or type(error).__name__
        with suppress(OSError):
            connection.send(Reply(0, error=cause))
    os._exit(1)  # without waiting for threads that a failed device may have left stuck


if __name__ == "__main__":
    main()
