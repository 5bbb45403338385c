"""A private certificate authority."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.peers.processes import LOOPBACK

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._key = _new_key()
        self._name = _name(f"Test CA {self._folder.name}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.ca_file = self._sign("ca", self._name, self._key, constraints, usage)

    def issue(self, name, address=LOOPBACK):
        """`certificate_file` and `key_file`, as the settings name them."""
        key = _new_key()
        key_file = write_key(key, self._folder / f"{name}.key")
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        return {"certificate_file": self._sign(name, _name(name), key, names), "key_file": key_file}

    def _sign(self, stem, subject, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        file = self._folder / f"{stem}.pem"
        file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))
        return str(file)


def write_key(key, file):
    pkcs8 = serialization.PrivateFormat.PKCS8
    file.write_bytes(key.private_bytes(PEM, pkcs8, serialization.NoEncryption()))
    return str(file)


def _new_key():
    return rsa.generate_private_key(65537, 2048)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
