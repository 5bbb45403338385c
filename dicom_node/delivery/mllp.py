"""Delivery to an EHR as an HL7 v2 message over MLLP."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dicom_node.delivery.destination import Parcel, Refused, TryLater
from dicom_node.delivery.network import connect, unreachable
from dicom_node.delivery.settings import Hl7Settings
from structured_reports.hl7 import Route, build_oru, control_id

START, END = b"\x0b", b"\x1c\r"
LONGEST_ANSWER = 1 << 20

# HL7 v2.5 2.9.2 and 2.9.3: AR and CE report the receiver's state, AE and CR fault the message.
# Where ERR-3 gives a code of table 0357, that is the better guide.
ACCEPTED = {"AA", "CA"}
PASSING = {"AR": True, "CE": True, "AE": False, "CR": False}
ERROR_CODES = {
    "100": "segments out of sequence",
    "101": "a required field is missing",
    "102": "a field has the wrong data type",
    "103": "a coded value is unknown",
    "200": "enable ORU messages in the receiver",
    "201": "enable the R01 event in the receiver",
    "202": "the receiver takes no production messages",
    "203": "enable HL7 v2.5 in the receiver",
    "204": "the patient or the order is unknown",
    "205": "duplicate identifier",
    "206": "the record is locked",
    "207": "an error inside the receiver",
}
PASSING_ERROR_CODES = {"206", "207"}


class MllpDestination:
    """One connection at a time, closed after its message: many receivers serve only one."""

    def __init__(self, settings: Hl7Settings) -> None:
        self.settings = settings
        self._tls = settings.tls.context() if settings.tls else None
        self._turn = threading.Lock()
        self._route = Route(
            settings.sending_application,
            settings.sending_facility,
            settings.receiving_application,
            settings.receiving_facility,
            settings.assigning_authority,
        )

    def send(self, parcel: Parcel) -> None:
        report = parcel.report
        if report.withdrawn and not parcel.patient_id:
            return  # it was held, so there is nothing to withdraw
        parcel.require_patient_id()
        pdf = parcel.pdf() if self.settings.pdf else None
        message = build_oru(report, self._route, pdf=pdf)
        with self._connection() as sock:
            sock.sendall(START + message.encode() + END)
            answer = self._read_answer(sock)
        _require_acceptance(answer, control_id(report))

    def probe(self) -> str:
        with self._connection():
            return "the port takes connections; no message was sent"

    def close(self) -> None:
        """Nothing stays open."""

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        host, port = self.settings.host, self.settings.port
        try:
            with self._turn, connect(host, port, self._tls, self.settings.timeout_seconds) as sock:
                yield sock
        except OSError as error:
            raise unreachable(f"{host}:{port}", error) from error

    def _read_answer(self, sock: socket.socket) -> str:
        deadline = time.monotonic() + self.settings.timeout_seconds
        received = b""
        while END not in received and len(received) < LONGEST_ANSWER:
            if time.monotonic() > deadline:
                raise TimeoutError
            if not (chunk := sock.recv(65536)):
                break
            received += chunk
        if not received:
            raise ConnectionError
        return received.partition(START)[2].partition(END)[0].decode(errors="replace")


def _require_acceptance(answer: str, message_id: str) -> None:
    separator = answer[3:4] if answer.startswith("MSH") else ""
    lines = answer.splitlines() if separator else []
    segments = {line[:3]: [*line.split(separator), "", "", ""] for line in reversed(lines)}
    _, code, acknowledged, *_ = segments.get("MSA", ["", "", ""])
    if code not in {*ACCEPTED, *PASSING}:
        raise TryLater("the answer is no HL7 acknowledgement: check the port", answer)
    # A receiver that could not parse a message cannot name it, so a refusal may leave MSA-2 empty.
    if acknowledged != message_id and (acknowledged or code in ACCEPTED):
        raise TryLater("the acknowledgement's MSA-2 does not repeat the message's MSH-10", answer)
    if code in ACCEPTED:
        return
    error = segments["ERR"][3][:3] if "ERR" in segments else ""
    cause = f"the receiver answered {code}: {ERROR_CODES.get(error, 'see its log')}"
    passing = error in PASSING_ERROR_CODES if error in ERROR_CODES else PASSING[code]
    raise (TryLater if passing else Refused)(cause, "\n".join(lines[1:]))
