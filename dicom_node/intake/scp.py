"""The DICOM listener: who gets a connection, and how it stops."""

import socket
import threading
import time
from contextlib import suppress

import structlog

from dicom_node import metrics
from dicom_node.intake.acceptor import Acceptor
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Spool
from dicom_node.ports import listen

DRAIN_SECONDS = 10
QUIET_SECONDS = 0.5  # a sender that is at work pauses for less than this

log = structlog.get_logger()


class Scp:
    """C-ECHO and C-STORE. A waiting connection costs a sleeping thread and no processor time."""

    def __init__(self, settings: DicomSettings, spool: Spool) -> None:
        self._settings, self._spool = settings, spool
        self._tls = settings.tls.context() if settings.tls else None
        self._acceptors: set[Acceptor] = set()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="dicom listener", daemon=True)
        self.port = settings.port

    @property
    def listening(self) -> bool:
        return self._thread.is_alive() and not self._stopping.is_set()

    def start(self) -> None:
        """Raises `PortError`."""
        self._listener = listen(self._settings.host, self.port)
        self.port = self._listener.getsockname()[1]
        self._thread.start()

    def stop(self) -> None:
        """Take no new connection, let senders at work finish, then hang up on the rest."""
        if not self.listening:
            return
        self._stopping.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes accept()
        self._listener.close()
        self._thread.join(1)
        deadline = time.monotonic() + DRAIN_SECONDS
        with self._changed:
            while self._acceptors and time.monotonic() < deadline:
                for each in self._acceptors:
                    if not each.in_message and each.quiet_seconds > QUIET_SECONDS:
                        each.hang_up()
                self._changed.wait(QUIET_SECONDS / 5)
            for each in self._acceptors:
                each.hang_up()
            self._changed.wait_for(lambda: not self._acceptors, DRAIN_SECONDS)

    def _listen(self) -> None:
        while not self._stopping.is_set():
            try:
                connection, address = self._listener.accept()
                self._admit(connection, address[0])
            except (OSError, RuntimeError) as error:  # out of descriptors or threads, or stopped
                if not self._stopping.wait(0.1):
                    log.warning("a connection could not be accepted", cause=error)

    def _admit(self, connection: socket.socket, address: str) -> None:
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._changed:
            if not self._make_room():
                log.warning("connection refused: dicom.max_connections are busy", address=address)
                connection.close()
                return
            acceptor = Acceptor(connection, address, self._spool)
            threading.Thread(target=self._run, args=[acceptor], name="dicom", daemon=True).start()
            self._acceptors.add(acceptor)

    def _make_room(self) -> bool:
        """At the limit, a connection that never asked for an association goes, else the idlest."""
        if len(self._acceptors) < self._settings.max_connections:
            return True
        idlest = max(self._acceptors, key=lambda each: (not each.caller, each.quiet_seconds))
        if idlest.caller and idlest.quiet_seconds < QUIET_SECONDS:
            return False
        idlest.hang_up()
        self._acceptors.remove(idlest)
        return True

    def _run(self, acceptor: Acceptor) -> None:
        try:
            with metrics.CONNECTIONS.track_inprogress():
                acceptor.run()
        finally:
            with self._changed:
                self._acceptors.discard(acceptor)
                self._changed.notify_all()
