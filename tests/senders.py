"""Senders that a ready-made tool cannot play: ones that stop halfway, or stream a huge object."""

import socket
import struct
from io import BytesIO

from pydicom import Dataset, uid
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, build_context, dsutils, pdu
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)

from tests.peers.processes import LOOPBACK

PHOTOGRAPH = uid.OphthalmicPhotography8BitImageStorage
OCT = uid.OphthalmicTomographyImageStorage
COMMAND, LAST = 1, 2


def connect(port):
    return socket.create_connection((LOOPBACK, port), timeout=30)


def is_closed(connection):
    """Waits for the node to hang up."""
    try:
        while connection.recv(4096):
            pass
    except ConnectionResetError:
        pass
    return True


class Sender:
    """One association with one presentation context, driven step by step."""

    def __init__(self, port, sop_class=PHOTOGRAPH, syntax=uid.ExplicitVRLittleEndian):
        self.sop_class, self.socket = sop_class, connect(port)
        self.socket.sendall(association_request(sop_class, syntax))
        assert self.read_pdu()[0] == 2, "the association was not accepted"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def store(self, *chunks):
        self.begin()
        for chunk in chunks:
            self.send(chunk)
        return self.finish()

    def begin(self, field=0x0001, instance="1.2.3"):
        command = Dataset()
        command.AffectedSOPClassUID = self.sop_class
        command.CommandField, command.MessageID, command.CommandDataSetType = field, 1, 0
        command.add_new("AffectedSOPInstanceUID", "UN", instance.encode())
        self.send(dsutils.encode(command, True, True), COMMAND | LAST)

    def send(self, data, control=0):
        self.socket.sendall(struct.pack(">BxLLBB", 4, len(data) + 6, len(data) + 2, 1, control))
        self.socket.sendall(data)

    def finish(self):
        self.send(b"", LAST)
        kind, body = self.read_pdu()
        assert kind == 4, "no response"
        return dsutils.decode(BytesIO(body[6:]), True, True)

    def read_pdu(self):
        kind, length = struct.unpack(">BxL", self.socket.recv(6, socket.MSG_WAITALL))
        with self.socket.makefile("rb") as stream:
            return kind, stream.read(length)


def association_request(sop_class=PHOTOGRAPH, syntax=uid.ExplicitVRLittleEndian):
    context = build_context(sop_class, syntax)
    context.context_id = 1
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = "CAMERA", "RETINODE"
    request.presentation_context_definition_list = [context]
    request.user_information = [MaximumLengthNotification(), implementation]
    return pdu.A_ASSOCIATE_RQ(request).encode()


def multipart(*files, boundary="b0undary"):
    """A STOW-RS body and its Content-Type."""
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    body = b"".join(head + file + b"\r\n" for file in files) + f"--{boundary}--".encode()
    return body, f'multipart/related; type="application/dicom"; boundary="{boundary}"'


def data_set(instance):
    """An instance's bytes as C-STORE carries them, in any syntax with explicit VR."""
    return dsutils.encode(instance, False, True)
