import errno
import resource
import socket
import ssl
import subprocess
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import BytesIO

import pydicom
import pytest
from pydantic import ValidationError
from pydicom import uid
from pynetdicom import AE, sop_class

from dicom_node.intake import acceptor
from dicom_node.intake.scp import Scp
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES, TRANSFER_SYNTAXES
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Refused, Spool
from dicom_node.ports import PortError
from dicom_node.tls import ClientTls
from tests import cameras
from tests.peers.certificates import Authority
from tests.peers.dicom_tools import dcmtk, storescu
from tests.peers.processes import LOOPBACK, wait_until
from tests.senders import OCT, PHOTOGRAPH, Sender, association_request, connect, is_closed

MEGABYTE = bytes(2**20)


@pytest.fixture
def kept():
    return []


@pytest.fixture
def listen(tmp_path, kept):
    def keep(path, caller):
        kept.append((path.read_bytes(), caller))

    def start(receive=keep, **values):
        settings = DicomSettings(**{"port": 0, "min_free_megabytes": 0} | values)
        scp = Scp(settings, Spool(tmp_path / "incoming", settings, receive))
        scp.start()
        stack.callback(scp.stop)
        return scp

    with ExitStack() as stack:
        yield start
    assert not list(tmp_path.glob("incoming/*")), "a spooled file was left behind"


def echo(port, title="CAMERA", tls=None):
    ae = AE(title)
    ae.add_requested_context(sop_class.Verification)
    association = ae.associate(LOOPBACK, port, tls_args=tls and (tls.context(), LOOPBACK))
    if not association.is_established:
        return False
    status = association.send_c_echo().Status
    association.release()
    return status == 0


def negotiate(port, proposals):
    ae = AE("CAMERA")
    for proposal in proposals:
        ae.add_requested_context(*proposal)
    association = ae.associate(LOOPBACK, port)
    accepted = [
        (each.abstract_syntax, each.transfer_syntax[0]) for each in association.accepted_contexts
    ]
    association.release()
    return accepted


def test_a_photograph_from_storescu_arrives_unchanged(listen, kept, tmp_path):
    sent = cameras.write(cameras.photograph(), tmp_path / "a.dcm")
    storescu(listen().port, sent)

    [(content, caller)] = kept
    arrived = pydicom.dcmread(BytesIO(content))
    assert caller == "CAMERA"
    assert arrived == pydicom.dcmread(sent)
    assert arrived.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit


def test_every_photograph_class_is_accepted_in_every_syntax_that_is_decoded(listen):
    proposals = [(each, syntax) for each in PHOTOGRAPH_CLASSES for syntax in TRANSFER_SYNTAXES]
    assert negotiate(listen().port, proposals) == proposals


def test_the_senders_first_usable_syntax_wins_so_that_it_never_compresses_for_us(listen):
    offered = [uid.MPEG2MPML, uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit]
    proposals = [(PHOTOGRAPH, offered), (PHOTOGRAPH, uid.MPEG2MPML)]
    assert negotiate(listen().port, proposals) == [(PHOTOGRAPH, uid.ExplicitVRLittleEndian)]


def test_any_storage_class_is_accepted_but_no_other_service(listen):
    storage = [
        (uid.VideoEndoscopicImageStorage, uid.MPEG2MPML),
        ("1.2.276.0.75.2.2.40.6", "1.2.276.0.75.9.9"),
    ]
    services = [
        (sop_class.StorageCommitmentPushModel, uid.ImplicitVRLittleEndian),
        (sop_class.StudyRootQueryRetrieveInformationModelFind, uid.ImplicitVRLittleEndian),
    ]
    assert negotiate(listen().port, storage + services) == storage


@pytest.mark.parametrize("other", [OCT, uid.SegmentationStorage, "1.2.276.0.75.2.2.40.6"])
def test_other_classes_are_acknowledged_and_discarded_even_with_a_full_disk(listen, kept, other):
    scp = listen(min_free_megabytes=1e12, max_object_megabytes=1)
    with Sender(scp.port, other) as sender:
        assert sender.store(MEGABYTE, MEGABYTE).Status == 0
    assert kept == []


@pytest.mark.parametrize("its_class", [OCT, PHOTOGRAPH])
def test_a_large_object_in_one_pdu_costs_no_memory(listen, its_class):
    volume = bytes(100 * 2**20)
    with Sender(listen(lambda *_: None).port, its_class) as sender:
        tracemalloc.start()
        status = sender.store(volume).Status
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert status == 0
    assert peak < 3 * 2**20


def test_an_object_past_the_size_limit_is_refused_but_for_its_header_and_the_next_is_kept(
    listen, kept
):
    with Sender(listen(max_object_megabytes=2).port) as sender:
        response = sender.store(*[MEGABYTE] * 3)
        assert response.Status == 0xC000
        assert response.ErrorComment == "larger than 2 MB (dicom.max_object_megabytes)"
        assert sender.store(MEGABYTE, MEGABYTE[:-1000]).Status == 0
    assert [round(len(content) / 2**20, 2) for content, _ in kept] == [1, 2]


def test_a_nearly_full_disk_answers_out_of_resources(listen, kept):
    with Sender(listen(min_free_megabytes=1e12).port) as sender:
        assert sender.store(MEGABYTE).Status == 0xA700
    assert kept == []


def test_a_write_that_fails_halfway_answers_out_of_resources_until_there_is_room(listen, kept):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Sender(listen().port) as sender:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50 * 2**20, limits[1]))
        try:
            assert sender.store(*[MEGABYTE] * 60).Status == 0xA700
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert kept == []
        assert sender.store(MEGABYTE).Status == 0


@pytest.mark.parametrize(
    ("error", "status"),
    [(OSError(errno.ENOSPC, "full"), 0xA700), (RuntimeError(), 0xA700), (Refused("no"), 0xC000)],
)
def test_what_the_intake_did_not_keep_is_not_acknowledged(listen, error, status):
    def fail(path, caller):
        raise error

    with Sender(listen(fail).port) as sender:
        assert sender.store(b"data").Status == status


@pytest.mark.parametrize("instance", ["../../escape", "", "1." * 60, "1.2\\3.4 ", "1.2.é "])
def test_an_odd_instance_uid_in_the_command_is_harmless(listen, kept, instance):
    with Sender(listen().port) as sender:
        sender.begin(instance=instance)
        assert sender.finish().Status == 0
    assert pydicom.dcmread(BytesIO(kept[0][0])).file_meta.MediaStorageSOPClassUID == PHOTOGRAPH


def test_half_an_object_is_never_handed_on(listen, kept, tmp_path):
    with Sender(listen().port) as sender:
        sender.begin()
        sender.send(MEGABYTE)
        wait_until(lambda: list(tmp_path.glob("incoming/*")))
    wait_until(lambda: not list(tmp_path.glob("incoming/*")))
    assert kept == []


def test_a_start_deletes_a_killed_nodes_files_but_not_a_living_ones(listen, kept, tmp_path):
    with Sender(listen().port) as sender:
        sender.begin()
        sender.send(MEGABYTE)
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("incoming/*")))
        (tmp_path / "incoming/left.part").write_bytes(b"half")
        listen()
        assert not (tmp_path / "incoming/left.part").exists()
        assert sender.finish().Status == 0
    assert kept[0][0].endswith(MEGABYTE)


def test_an_operation_other_than_store_or_echo_is_answered_as_unrecognised(listen):
    with Sender(listen().port, "1.2.276.0.75.2.2.40.6") as sender:
        sender.begin(field=0x0020)
        assert sender.finish().Status == 0x0211


def test_only_allowed_callers_get_an_association(listen):
    port = listen(allowed_callers=["CAMERA"]).port
    assert echo(port, "CAMERA")
    assert not echo(port, "STRANGER")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "retinode.example", "192.0.2.7"])
def test_listening_beyond_loopback_needs_allowed_callers(host):
    with pytest.raises(ValidationError, match="allowed_callers"):
        DicomSettings(host=host)
    assert DicomSettings(host=host, allowed_callers=["PACS"]).host == host


@pytest.mark.parametrize(
    "noise",
    [b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\x00\x00\x00\x00\x04junk"],
)
def test_what_is_not_dicom_is_hung_up_on_at_once(listen, noise):
    port = listen().port
    with connect(port) as connection:
        connection.sendall(noise)
        assert is_closed(connection)
    assert echo(port)


def test_fifty_associations_store_at_the_same_moment(listen):
    everyone = threading.Barrier(50, timeout=30)
    port = listen(lambda *_: everyone.wait()).port

    def send(_):
        with Sender(port) as sender:
            return sender.store(MEGABYTE).Status

    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(send, range(50))) == [0] * 50


def test_silent_and_half_open_connections_give_way_before_any_association(listen):
    port = listen(max_connections=5).port
    with ExitStack() as stack:
        camera = stack.enter_context(Sender(port))
        for sent in (0, 3, 40) * 10:
            stack.enter_context(connect(port)).sendall(association_request()[:sent])
        assert echo(port)
        assert camera.store(b"data").Status == 0


def test_at_the_limit_the_idlest_association_gives_way(listen):
    port = listen(max_connections=2).port
    with Sender(port) as stalled, Sender(port) as newer:
        stalled.begin()
        assert newer.store(b"data").Status == 0
        wait_until(lambda: newer.store(b"data") and echo(port))
        assert is_closed(stalled.socket)
        assert newer.store(b"data").Status == 0


def test_idle_associations_and_silent_connections_time_out(listen, monkeypatch):
    port = listen(idle_seconds=0.2).port
    with Sender(port) as idle:
        monkeypatch.setattr(acceptor, "REQUEST_SECONDS", 0.2)
        with connect(port) as silent:
            assert is_closed(silent)
        assert idle.read_pdu()[0] == acceptor.ABORT


def test_stopping_finishes_the_object_under_way_and_hangs_up_on_the_idle(listen, kept):
    scp = listen()
    with Sender(scp.port) as busy, Sender(scp.port) as idle, ThreadPoolExecutor() as pool:
        busy.begin()
        busy.send(MEGABYTE)
        stopped = pool.submit(scp.stop)
        assert is_closed(idle.socket)
        assert not scp.listening
        assert busy.finish().Status == 0
        stopped.result(30)
    assert len(kept) == 1


def test_tls_serves_dcmtk_while_a_silent_caller_waits(listen, kept, authority, tmp_path):
    port = listen(tls=authority.issue("node")).port
    file = cameras.write(cameras.photograph(), tmp_path / "a.dcm")
    with connect(port):
        storescu(port, file, options=("--propose-jpeg8", "+tla", "+cf", authority.ca_file))
    assert len(kept) == 1
    assert subprocess.run([dcmtk("echoscu"), "-q", LOOPBACK, str(port)]).returncode != 0


def test_with_a_client_ca_only_its_certificates_get_in(listen, authority, tmp_path):
    port = listen(tls=authority.issue("node") | {"client_ca_file": authority.ca_file}).port
    trust = {"ca_file": authority.ca_file}
    assert echo(port, tls=ClientTls(**trust, **authority.issue("camera")))
    for identity in ({}, Authority(tmp_path).issue("stranger")):
        context = ClientTls(**trust, **identity).context()
        with (
            context.wrap_socket(connect(port), server_hostname=LOOPBACK) as connection,
            pytest.raises((ssl.SSLError, ConnectionError)),
        ):
            connection.recv(1)


def test_a_port_in_use_raises_at_start(listen):
    with socket.create_server((LOOPBACK, 0)) as taken, pytest.raises(PortError, match="in use"):
        listen(port=taken.getsockname()[1])
