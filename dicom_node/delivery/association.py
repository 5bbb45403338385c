"""A DICOM association with a PACS."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from ssl import SSLContext
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.presentation import PresentationContext

from dicom_node.delivery.destination import DeliveryError, Refused, TryLater
from dicom_node.delivery.network import CLIENT_CERTIFICATE_HINT, connect, unreachable
from dicom_node.delivery.settings import PacsSettings
from dicom_node.tls import ClientTls


@contextmanager
def associate(
    pacs: PacsSettings,
    own_ae_title: str,
    contexts: Sequence[PresentationContext],
    ext_neg: Sequence[Any] = (),
    evt_handlers: Sequence[Any] = (),
) -> Iterator[Association]:
    """An established association, or a `DeliveryError` that says what to fix."""
    assert pacs.host and pacs.port and pacs.ae_title
    ae = AE(pacs.calling_ae_title or own_ae_title)
    ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = pacs.timeout_seconds
    ae.network_timeout = None  # it counts only what is received, and would cut a long upload short
    tls = _context(pacs.tls) if pacs.tls else None
    opened = []
    rejections = []  # pynetdicom overlooks one if the peer hangs up quickly enough

    def on_open(event: evt.Event) -> None:
        opened.append(True)
        _tune(event.assoc, pacs.timeout_seconds)
        _keep_answers_for_the_caller(event.assoc)

    def on_pdu(event: evt.Event) -> None:
        if isinstance(event.pdu, A_ASSOCIATE_RJ):
            rejections.append(event.pdu)

    handlers = [(evt.EVT_CONN_OPEN, on_open), (evt.EVT_PDU_RECV, on_pdu), *evt_handlers]
    try:
        association = ae.associate(
            pacs.host,
            pacs.port,
            list(contexts),
            pacs.ae_title,
            ext_neg=list(ext_neg),
            tls_args=(tls, pacs.host) if tls else None,
            evt_handlers=handlers,
        )
        if not opened:  # pynetdicom keeps the reason to itself: find it out
            connect(pacs.host, pacs.port, tls, pacs.timeout_seconds).close()
    except OSError as error:
        raise unreachable(f"{pacs.host}:{pacs.port}", error) from error
    if not association.is_established:
        raise _why_not(association, pacs, next(iter(rejections), None))
    try:
        yield association
    finally:
        association.release()


def _why_not(
    association: Association, pacs: PacsSettings, rejection: A_ASSOCIATE_RJ | None
) -> DeliveryError:
    peer = f"{pacs.ae_title} at {pacs.host}:{pacs.port}"
    if rejection:
        advice = (
            f"check ae_title, and register {association.requestor.ae_title} with this"
            " machine's address in the PACS"
            if rejection.result == 1  # PS3.8 9.3.4: permanent
            else "it is busy"
        )
        return TryLater(f"{peer} rejected the association ({rejection.reason_str}): {advice}")
    if association.rejected_contexts:
        names = {UID(each.abstract_syntax or "").name for each in association.rejected_contexts}
        return Refused(f"{peer} does not accept {', '.join(sorted(names))}: enable it in the PACS")
    hint = CLIENT_CERTIFICATE_HINT if pacs.tls else "if it needs TLS, add a tls table"
    return TryLater(f"{peer} did not answer in DICOM: check that this is its DICOM port; {hint}")


@cache
def _context(tls: ClientTls) -> SSLContext:
    return tls.context()


def _tune(association: Association, timeout: float) -> None:
    transport = association.dul.socket
    assert transport and transport.socket
    sock, receive = transport.socket, transport.recv
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.settimeout(timeout)  # or a peer that stops reading would hang us

    def receive_promptly(size: int) -> bytearray:
        # DCMTK writes an answer in pieces, and holds each back until the last is acknowledged.
        # Linux delays that by 40 ms unless it is told otherwise, each time anew.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return receive(size)

    if hasattr(socket, "TCP_QUICKACK"):
        transport.recv = receive_promptly  # type: ignore[assignment]


def _keep_answers_for_the_caller(association: Association) -> None:
    """On a busy machine, pynetdicom's polling thread can take an answer and throw it away.

    The caller then waits out its timeout. Only that thread asks for messages without blocking.
    """
    get = association.dimse.get_msg
    association.dimse.get_msg = (  # type: ignore[method-assign]
        lambda block=False: get(block) if block else (None, None)
    )
