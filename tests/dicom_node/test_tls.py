import ssl

import pytest
from pydantic import ValidationError

from dicom_node.tls import ClientTls, ServerTls


def test_a_key_that_is_not_the_certificates_own_is_refused_at_start(authority):
    mixed = authority.issue("one") | {"key_file": authority.issue("two")["key_file"]}
    for section in (ClientTls, ServerTls):
        with pytest.raises(ValidationError, match="the certificate's own"):
            section(**mixed)


def test_a_ca_file_that_is_not_pem_is_refused_at_start(tmp_path):
    (tmp_path / "ca.cer").write_bytes(b"\x30\x82")
    with pytest.raises(ValidationError, match="readable PEM"):
        ClientTls(ca_file=tmp_path / "ca.cer")


def test_neither_side_speaks_anything_older_than_tls_1_2(authority):
    for context in (ClientTls().context(), ServerTls(**authority.issue("node")).context()):
        assert context.minimum_version >= ssl.TLSVersion.TLSv1_2
