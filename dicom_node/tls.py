"""TLS for the connections that the node opens and for those that it accepts."""

import ssl
from typing import Self

from pydantic import FilePath, model_validator

from dicom_node.section import Section


class ClientTls(Section):
    """The server's certificate and host name are always verified."""

    ca_file: FilePath | None = None  # a private CA, trusted instead of the system's
    certificate_file: FilePath | None = None  # ours, for a server that asks for one
    key_file: FilePath | None = None

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.certificate_file:
            _load_identity(context, self.certificate_file, self.key_file)
        return context

    @model_validator(mode="after")
    def _files_load(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs its certificate_file")
        if self.ca_file or self.certificate_file:
            _try_loading(self)
        return self


class ServerTls(Section):
    certificate_file: FilePath
    key_file: FilePath | None = None
    client_ca_file: FilePath | None = None  # if set, callers need a certificate from this CA

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _load_identity(context, self.certificate_file, self.key_file)
        if self.client_ca_file:
            context.load_verify_locations(self.client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    @model_validator(mode="after")
    def _files_load(self) -> Self:
        _try_loading(self)
        return self


def _load_identity(context: ssl.SSLContext, certificate: FilePath, key: FilePath | None) -> None:
    # Without a password, OpenSSL would prompt on the terminal for an encrypted key's.
    context.load_cert_chain(certificate, key, password="")


def _try_loading(tls: ClientTls | ServerTls) -> None:
    try:
        tls.context()
    except OSError as error:
        raise ValueError(
            "the files must be readable PEM, and the key unencrypted and the certificate's own"
            f" ({error})"
        ) from error
