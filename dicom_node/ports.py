"""Opening one of the node's own ports."""

import socket


class PortError(Exception):
    """Its text gives the address and the cause."""

    def __init__(self, host: str, port: int, error: OSError) -> None:
        cause = (error.strerror or "").partition(" (")[0].lower()
        super().__init__(f"cannot listen on {host}:{port}: {cause}")
        self.errno = error.errno

    def advice(self, section: str) -> str:
        return f"{self}; change {section}.host or {section}.port"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise PortError(host, port, error) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
