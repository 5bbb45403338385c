import httpx
import pytest
from pydicom import Dataset, uid

from dicom_node.delivery.destination import Refused, TryLater
from dicom_node.delivery.settings import PacsSettings
from dicom_node.delivery.stow import StowDestination
from dicom_node.tls import ServerTls
from tests.dicom_node.delivery.parcels import uids
from tests.peers.faulty import ABORT, Gateway
from tests.peers.orthanc import Orthanc


@pytest.fixture
def gateway(orthanc):
    with Gateway(orthanc.dicomweb_url) as peer:
        yield peer


@pytest.fixture
def destination(closing):
    return lambda url, **more: closing(StowDestination(PacsSettings(name="web", url=url, **more)))


def listing(status, stored=(), failed=(), reason=0):
    def items(instances, **more):
        found = [Dataset() for _ in instances]
        for item, instance in zip(found, instances, strict=True):
            item.update({"ReferencedSOPInstanceUID": instance, **more})
        return found

    answer = Dataset()
    answer.ReferencedSOPSequence = items(stored)
    answer.FailedSOPSequence = items(failed, FailureReason=reason)
    return httpx.Response(status, json=answer.to_json_dict())


def test_orthanc_holds_each_object_once_after_requests_on_one_connection(
    destination, gateway, orthanc, parcel
):
    web = destination(gateway.origin, token="s3cret")
    assert "answers a search" in web.probe()
    web.send(parcel)
    web.send(parcel)
    held = orthanc.instances(parcel.report.header.StudyInstanceUID)
    assert sorted(each.SOPInstanceUID for each in held) == sorted(uids(parcel))
    assert (len(gateway.requests), len(gateway.connections)) == (3, 1)
    assert gateway.requests[-1].headers["Authorization"] == "Bearer s3cret"


@pytest.mark.parametrize("status", [200, 202, 409])
@pytest.mark.parametrize(("reason", "error"), [(0xA700, TryLater), (0xC000, Refused), (0, Refused)])
def test_one_failed_object_fails_the_delivery(destination, gateway, parcel, status, reason, error):
    report = {parcel.report.uid}
    gateway.answer = lambda _: listing(status, uids(parcel) - report, report, reason)
    with pytest.raises(error, match="Comprehensive SR"):
        destination(gateway.origin).send(parcel)


def test_an_object_that_the_answer_leaves_out_is_not_stored(destination, gateway, parcel):
    gateway.answer = lambda _: listing(200, uids(parcel) - {parcel.report.uid})
    with pytest.raises(Refused, match="did not confirm"):
        destination(gateway.origin).send(parcel)


def test_a_duplicate_counts_as_stored(destination, gateway, parcel):
    gateway.answer = lambda _: listing(409, failed=uids(parcel), reason=0x0111)
    destination(gateway.origin).send(parcel)
    assert len(gateway.requests) == 1


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (httpx.Response(200), TryLater, "lists no object"),
        (httpx.Response(200, html="<h1>Log in</h1>"), TryLater, "DICOMweb root"),
        (httpx.Response(202, json={"error": "full"}), TryLater, "lists no object"),
        (httpx.Response(503), TryLater, "503"),
        (httpx.Response(401), TryLater, "check the credentials"),
        (httpx.Response(403), Refused, "lacks a right"),
        (httpx.Response(404), Refused, "check the URL"),
        (ABORT, TryLater, "closed the connection"),
    ],
)
def test_no_other_answer_counts_as_stored(destination, gateway, parcel, answer, error, words):
    gateway.answer = lambda _: answer
    with pytest.raises(error, match=words):
        destination(gateway.origin).send(parcel)


@pytest.mark.parametrize(("compress", "requests"), [(True, 6), (False, 1)])
def test_a_server_that_takes_no_compression_gets_plain_objects(
    destination, gateway, orthanc, parcel, compress, requests
):
    compressed = (uid.DeflatedExplicitVRLittleEndian.encode(), uid.JPEGBaseline8Bit.encode())
    gateway.answer = lambda r: any(c in r.content for c in compressed) and httpx.Response(415)
    destination(gateway.origin, compress=compress).send(parcel)
    assert len(gateway.requests) == requests
    held = orthanc.instances(parcel.report.header.StudyInstanceUID)
    assert {each.SOPInstanceUID for each in held} == uids(parcel)
    assert {each.file_meta.TransferSyntaxUID for each in held} == {uid.ExplicitVRLittleEndian}


def test_neither_a_redirect_nor_a_proxy_variable_leads_elsewhere(
    destination, gateway, parcel, monkeypatch
):
    with Gateway() as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.origin)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        gateway.answer = lambda _: httpx.Response(307, headers={"Location": elsewhere.origin})
        with pytest.raises(TryLater, match="redirects are not followed"):
            destination(gateway.origin).send(parcel)
        assert elsewhere.requests == []


def test_https_with_a_private_ca_a_client_certificate_and_a_password(
    destination, authority, parcel, tmp_path
):
    tls = ServerTls(**authority.issue("web"), client_ca_file=authority.ca_file).context()
    with (
        Orthanc(tmp_path, AuthenticationEnabled=True, RegisteredUsers={"node": "pw"}) as orthanc,
        Gateway(orthanc.dicomweb_url, tls=tls) as gateway,
    ):
        client = {"ca_file": authority.ca_file} | authority.issue("node")
        with pytest.raises(TryLater, match=r"tls\.ca_file"):
            destination(gateway.origin).probe()
        with pytest.raises(TryLater, match="check the credentials"):
            destination(gateway.origin, tls=client, username="node", password="wrong").probe()
        destination(gateway.origin, tls=client, username="node", password="pw").send(parcel)
        orthanc.http.auth = ("node", "pw")
        assert len(orthanc.find(parcel.report.header.StudyInstanceUID)) == len(uids(parcel))


def test_the_probe_sees_a_url_that_is_not_the_dicomweb_root(destination, orthanc):
    with pytest.raises(Refused, match="DICOMweb root"):
        destination(str(orthanc.http.base_url)).probe()
