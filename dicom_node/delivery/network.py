"""Opening a connection, and saying in an integrator's terms why that failed."""

import socket
import ssl

from dicom_node.delivery.destination import TryLater

CLIENT_CERTIFICATE_HINT = "if it asks for a client certificate, check tls.certificate_file"


def connect(host: str, port: int, tls: ssl.SSLContext | None, timeout: float) -> socket.socket:
    sock = socket.create_connection((host, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(sock, server_hostname=host) if tls else sock


def unreachable(address: str, error: BaseException) -> TryLater:
    """Such faults are never one report's own, so its delivery resumes once they are mended."""
    root = error
    while not isinstance(root, OSError) and (cause := root.__cause__ or root.__context__):
        root = cause
    match root:
        case socket.gaierror():
            fault = "has a host name that does not resolve: check its spelling and DNS"
        case ConnectionRefusedError():
            fault = "refused the connection: check the port, and that the service is running"
        case TimeoutError():
            fault = "did not answer in time: check the address and firewalls, and timeout_seconds"
        case ssl.SSLCertVerificationError():
            fault = (
                f"has a certificate that is not trusted ({root.verify_message}): use the host name"
                " that is on it, and set tls.ca_file if a private CA issued it"
            )
        case ssl.SSLError():
            fault = (
                f"broke off TLS ({root.reason}): check that this port speaks TLS;"
                f" {CLIENT_CERTIFICATE_HINT}"
            )
        case OSError(strerror=str(reason)) if not isinstance(root, ConnectionError):
            fault = f"cannot be reached ({reason}): check the address and the network"
        case _:
            fault = "closed the connection without an answer: check its log, and the TLS settings"
    return TryLater(f"{address} {fault}")
