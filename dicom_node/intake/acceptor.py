"""One incoming association (PS3.8), read by one blocking thread.

pynetdicom encodes and decodes the messages. Its own acceptor is not used: that polls every
millisecond for each association, and holds each object whole before a handler may refuse it.
"""

import socket
import ssl
import struct
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO

import structlog
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, dsutils, pdu
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicom_node import metrics
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES, TRANSFER_SYNTAXES
from dicom_node.intake.spool import Arrival, Spool

REQUEST_SECONDS = 30  # for the TLS handshake, and again for the association request
MAX_PDU_BYTES = 1 << 20
MAX_COMMAND_BYTES = 1 << 16
CHUNK_BYTES = 1 << 18

ASSOCIATE_RQ, P_DATA, RELEASE_RQ, ABORT = 1, 4, 5, 7  # PS3.8 9.3
IS_COMMAND, IS_LAST = 1, 2  # PS3.8 E.2
C_STORE, C_ECHO, C_CANCEL, RESPONSE = 0x0001, 0x0030, 0x0FFF, 0x8000  # PS3.7 E.1
NO_DATA_SET = 0x0101
UNRECOGNISED_OPERATION = 0x0211
ACCEPTED, CLASS_NOT_SUPPORTED, SYNTAXES_NOT_SUPPORTED = 0, 3, 4  # PS3.8 9.3.3.2

Fragment = tuple[int, int, bytes]
"""Presentation context, message control header, bytes."""

log = structlog.get_logger()


class ProtocolError(Exception):
    """The peer does not speak DICOM as it should. The text quotes none of its bytes."""


class Acceptor:
    def __init__(self, connection: socket.socket, address: str, spool: Spool) -> None:
        self._socket, self._spool = connection, spool
        self._stream = connection.makefile("rb")
        self._log = log.bind(address=address)
        self._syntaxes: dict[int, uid.UID] = {}
        self._heard = time.monotonic()
        self._keeping = self._hung_up = False
        self.caller: str | None = None
        self.in_message = False

    @property
    def quiet_seconds(self) -> float:
        """How long the peer has kept us waiting."""
        return 0 if self._keeping else time.monotonic() - self._heard

    def hang_up(self) -> None:
        """From another thread. An object that is being kept is still answered."""
        self._hung_up = True
        if not self._keeping:
            with suppress(OSError):  # on the bare socket: the TLS state is the reader's
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def run(self) -> None:
        with self._socket, self._stream:
            try:
                if self._associate():
                    self._socket.settimeout(self._spool.settings.idle_seconds)
                    self._serve()
            except ProtocolError as error:
                self._log.warning("association aborted", cause=str(error))
                self._abort()
            except ssl.SSLEOFError:
                pass  # a load balancer's probe
            except ssl.SSLError as error:
                self._log.warning("TLS failed", cause=error)
            except (EOFError, OSError) as error:
                if self.in_message:
                    self._log.warning("connection lost inside an object", cause=error)
                self._abort()
            except Exception:
                log.exception("association aborted", caller=self.caller)
                self._abort()

    def _associate(self) -> bool:
        self._socket.settimeout(REQUEST_SECONDS)
        if isinstance(self._socket, ssl.SSLSocket):
            self._socket.do_handshake()
        head = self._read(6)
        kind, length = struct.unpack(">BxL", head)
        if kind != ASSOCIATE_RQ or length > MAX_PDU_BYTES:
            raise ProtocolError("not a DICOM association request; do both ends agree on TLS?")
        encoded = pdu.A_ASSOCIATE_RQ()
        encoded.decode(head + self._read(length))
        request = encoded.to_primitive()
        self._log = self._log.bind(caller=request.calling_ae_title)

        allowed = self._spool.settings.allowed_callers
        if allowed and request.calling_ae_title not in allowed:
            metrics.ASSOCIATIONS.labels("rejected").inc()
            self._log.warning("association rejected: the caller is not in dicom.allowed_callers")
            rejection = pdu.A_ASSOCIATE_RJ()  # permanent, by the user, calling title not recognised
            rejection.result, rejection.source, rejection.reason_diagnostic = 1, 1, 3
            self._socket.sendall(rejection.encode())
            return False

        contexts = [_negotiate(each) for each in request.presentation_context_definition_list]
        self._syntaxes = {
            each.context_id or 0: each.transfer_syntax[0]
            for each in contexts
            if each.result == ACCEPTED
        }
        self.caller = request.calling_ae_title
        metrics.ASSOCIATIONS.labels("accepted").inc()
        self._socket.sendall(_acceptance(request, contexts))
        return True

    def _serve(self) -> None:
        fragments = self._fragments()
        command = bytearray()
        for context, control, data in fragments:
            self.in_message = True
            command += data
            if not control & IS_COMMAND or len(command) > MAX_COMMAND_BYTES:
                raise ProtocolError("expected a command")
            if control & IS_LAST:
                request = dsutils.decode(BytesIO(command), True, True)
                command.clear()
                if request.CommandField != C_CANCEL:
                    self._send(context, self._answer(request, context, fragments))
                self._heard = time.monotonic()
                self._keeping = self.in_message = False

    def _answer(self, request: Dataset, context: int, fragments: Iterator[Fragment]) -> Dataset:
        has_data_set = request.CommandDataSetType != NO_DATA_SET
        chunks = _data_set(context, fragments) if has_data_set else iter(())
        response = request[0x0000_0002:0x0000_0003]  # AffectedSOPClassUID, as it was sent
        response.update(request[0x0000_1000:0x0000_1001])  # AffectedSOPInstanceUID
        response.CommandField = request.CommandField | RESPONSE
        response.MessageIDBeingRespondedTo = request.MessageID
        response.CommandDataSetType = NO_DATA_SET
        if request.CommandField != C_STORE:
            for _ in chunks:
                pass
            response.Status = 0 if request.CommandField == C_ECHO else UNRECOGNISED_OPERATION
            return response

        sop_class = request.AffectedSOPClassUID
        instance = request.get("AffectedSOPInstanceUID", "")
        with closing(Arrival(self._spool, sop_class, self.caller or "")) as arrival:
            arrival.write(file_head(sop_class, instance, self._syntaxes[context]))
            for chunk in chunks:
                arrival.write(chunk)
            self._keeping = True
            answer = arrival.finish()
        response.Status = answer.status.value
        if answer.comment:
            response.ErrorComment = answer.comment[:64]
        return response

    def _fragments(self) -> Iterator[Fragment]:
        """Every presentation data value until the release, in pieces of bounded size."""
        while True:
            kind, left = struct.unpack(">BxL", self._read(6))
            if kind == RELEASE_RQ:
                self._read(4)
                self._socket.sendall(pdu.A_RELEASE_RP().encode())
                return
            if kind == ABORT:
                raise EOFError
            if kind != P_DATA:
                raise ProtocolError(f"unexpected PDU of type {kind}")
            while left:
                length, context, control = struct.unpack(">LBB", self._read(6))
                left -= length + 4
                if left < 0 or length < 2 or context not in self._syntaxes:
                    raise ProtocolError("data of a wrong length, or in a context not accepted")
                size = length - 2
                while size > CHUNK_BYTES:
                    yield context, control & ~IS_LAST, self._read(CHUNK_BYTES)
                    size -= CHUNK_BYTES
                yield context, control, self._read(size)

    def _read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size or self._hung_up:
            raise EOFError
        self._heard = time.monotonic()
        return data

    def _send(self, context: int, command: Dataset) -> None:
        body = dsutils.encode(command, True, True) or b""
        body = struct.pack("<HHLL", 0, 0, 4, len(body)) + body  # CommandGroupLength
        value = struct.pack(">LBB", len(body) + 2, context, IS_COMMAND | IS_LAST) + body
        self._socket.sendall(struct.pack(">BxL", P_DATA, len(value)) + value)

    def _abort(self) -> None:
        if self.caller:
            abort = pdu.A_ABORT_RQ()
            abort.source, abort.reason_diagnostic = 2, 0
            with suppress(OSError):
                self._socket.settimeout(1)
                self._socket.sendall(abort.encode())


def file_head(sop_class: uid.UID, instance: uid.UID, syntax: uid.UID) -> bytes:
    """What makes a Part 10 file of the data set that follows it."""
    meta = dsutils.create_file_meta(
        sop_class_uid=sop_class, sop_instance_uid=instance, transfer_syntax=syntax
    )
    buffer = DicomBytesIO()
    write_file_meta_info(buffer, meta, enforce_standard=False)
    return bytes(128) + b"DICM" + bytes(buffer.getvalue())


def _data_set(context: int, fragments: Iterator[Fragment]) -> Iterator[bytes]:
    for its_context, control, data in fragments:
        if control & IS_COMMAND or its_context != context:
            raise ProtocolError("a data set was interrupted by another message")
        yield data
        if control & IS_LAST:
            return
    raise EOFError


def _negotiate(proposed: PresentationContext) -> PresentationContext:
    """The sender's first usable syntax wins: it is the one that needs no transcoding."""
    sop_class = uid.UID(proposed.abstract_syntax or "")
    usable = [
        syntax
        for syntax in proposed.transfer_syntax
        if syntax in TRANSFER_SYNTAXES or sop_class not in PHOTOGRAPH_CLASSES
    ]
    result = PresentationContext()
    result.context_id, result.abstract_syntax = proposed.context_id, proposed.abstract_syntax
    result.add_transfer_syntax(usable[0] if usable else uid.ImplicitVRLittleEndian)
    if sop_class != Verification and not _may_be_storage(sop_class):
        result.result = CLASS_NOT_SUPPORTED
    else:
        result.result = ACCEPTED if usable else SYNTAXES_NOT_SUPPORTED
    return result


def _may_be_storage(sop_class: uid.UID) -> bool:
    """Private classes, and those newer than our dictionary, are taken for storage."""
    name = sop_class.keyword
    return not name or ("Storage" in name and "Commitment" not in name)


def _acceptance(request: A_ASSOCIATE, contexts: list[PresentationContext]) -> bytes:
    length, implementation = MaximumLengthNotification(), ImplementationClassUIDNotification()
    length.maximum_length_received = MAX_PDU_BYTES
    implementation.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    accept = A_ASSOCIATE()
    accept.application_context_name = request.application_context_name
    accept.calling_ae_title = request.calling_ae_title
    accept.called_ae_title = request.called_ae_title
    accept.presentation_context_definition_results_list = contexts
    accept.user_information = [length, implementation]
    return pdu.A_ASSOCIATE_AC(accept).encode()
