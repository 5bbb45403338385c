import socket
import threading

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.sop_class import Verification

from dicom_node.delivery.association import associate
from dicom_node.delivery.cstore import CStoreDestination
from dicom_node.delivery.destination import Refused, TryLater
from dicom_node.delivery.settings import ObjectKind, PacsSettings
from dicom_node.tls import ServerTls
from tests.dicom_node.delivery.parcels import new_parcel, uids
from tests.peers.certificates import Authority
from tests.peers.dicom_tools import dciodvfy_errors
from tests.peers.faulty import ABORT, FaultyPacs
from tests.peers.orthanc import Orthanc
from tests.peers.processes import LOOPBACK, free_port, wait_until
from tests.structured_reports.examples import diseased


def destination(settings):
    return CStoreDestination(PacsSettings(**settings), "RETINODE")


@pytest.fixture
def pacs():
    with FaultyPacs() as peer:
        yield peer


def test_orthanc_holds_each_object_once_however_often_it_is_sent(orthanc, parcel):
    for _ in range(2):
        destination(orthanc.settings()).send(parcel)
    held = orthanc.instances(parcel.report.header.StudyInstanceUID)
    assert sorted(each.SOPInstanceUID for each in held) == sorted(uids(parcel))


def test_one_association_carries_everything_as_it_is_with_the_report_last(pacs, parcel):
    destination(pacs.settings()).send(parcel)
    assert pacs.associations == 1
    assert [each.Modality for each in pacs.stored][::4] == ["SEG", "SR"]
    syntaxes = [each.file_meta.TransferSyntaxUID for each in pacs.stored]
    assert syntaxes[:4] == [uid.DeflatedExplicitVRLittleEndian] * 2 + [uid.JPEGBaseline8Bit] * 2


def test_compression_can_be_turned_off(pacs, parcel):
    destination(pacs.settings(compress=False)).send(parcel)
    assert {each.file_meta.TransferSyntaxUID for each in pacs.stored} == {
        uid.ExplicitVRLittleEndian
    }


def test_a_pacs_gets_only_the_objects_that_it_asks_for(pacs, parcel):
    destination(pacs.settings(objects=["pdf", "sr"])).send(parcel)
    assert [each.Modality for each in pacs.stored] == ["DOC", "SR"]


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_a_pacs_with_one_plain_syntax_gets_the_same_objects_in_it(syntax, parcel, tmp_path):
    with FaultyPacs([syntax]) as pacs:
        destination(pacs.settings(objects=list(ObjectKind))).send(parcel)
    for path, stored in zip(parcel.files_of(ObjectKind), pacs.stored, strict=True):
        sent = pydicom.dcmread(path)
        assert stored.file_meta.TransferSyntaxUID == syntax
        assert (stored.SOPInstanceUID, stored.PatientName) == (
            sent.SOPInstanceUID,
            sent.PatientName,
        )
        if "PixelData" in sent:
            sent.pixel_array_options(decoding_plugin="pillow")
            assert np.array_equal(stored.pixel_array, sent.pixel_array)
        stored.save_as(tmp_path / "stored.dcm", enforce_file_format=True)
        assert dciodvfy_errors(tmp_path / "stored.dcm") == []


def test_a_pacs_that_knows_no_segmentation_still_gets_the_report(parcel):
    with FaultyPacs(classes=[uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage]) as pacs:
        with pytest.raises(Refused, match=r"does not accept Segmentation Storage.*`objects`"):
            destination(pacs.settings()).send(parcel)
        assert pacs.stored[-1].Modality == "SR"
        with pytest.raises(Refused, match="does not accept Segmentation Storage"):
            destination(pacs.settings()).probe()
        with pytest.raises(Refused, match="does not accept Segmentation Storage"):
            destination(pacs.settings(objects=["seg"])).send(parcel)
        assert "Comprehensive SR" in destination(pacs.settings(objects=["sr"])).probe()


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (0xA700, TryLater, "0xA700.*Out of Resources"),
        (0xA7FF, TryLater, "0xA7FF"),
        (0x0110, TryLater, "0x0110"),
        (ABORT, TryLater, "aborted"),
        (0xA900, Refused, "0xA900"),
        (0xC123, Refused, "0xC123"),
        (0x0124, Refused, "0x0124"),
        (0xFF00, Refused, "0xFF00"),
        (0x4321, Refused, "0x4321"),
    ],
)
def test_one_object_that_is_not_stored_fails_the_delivery(pacs, parcel, answer, error, words):
    pacs.answer = lambda _: answer if pacs.attempts == 2 else 0
    with pytest.raises(error, match=words):
        destination(pacs.settings()).send(parcel)
    destination(pacs.settings()).send(parcel)
    assert {each.SOPInstanceUID for each in pacs.stored} == uids(parcel)


@pytest.mark.parametrize("status", [0xB000, 0xB006, 0xB007, 0x0111])
def test_a_warning_or_a_duplicate_counts_as_stored(pacs, parcel, status):
    pacs.answer = status
    destination(pacs.settings()).send(parcel)
    assert pacs.attempts == len(uids(parcel))


def test_the_peers_comment_stays_out_of_the_cause(pacs, parcel):
    pacs.answer = Dataset()
    pacs.answer.Status, pacs.answer.ErrorComment = 0xC000, "Okafor is locked"
    with pytest.raises(Refused) as raised:
        destination(pacs.settings()).send(parcel)
    assert "Okafor" not in str(raised.value)
    assert raised.value.detail == "Okafor is locked"


def test_a_pacs_that_never_answers_a_store_times_out(pacs, parcel):
    pacs.answer = lambda event: event.assoc.dul.join() or 0
    with pytest.raises(TryLater, match="fell silent"):
        destination(pacs.settings(timeout_seconds=1)).send(parcel)


def test_a_pacs_that_stops_reading_in_the_middle_of_an_object_times_out(tmp_path):
    parcel, woken = new_parcel(tmp_path, [diseased(size=(6000, 4000))]), threading.Event()

    def stall(event):
        if event.assoc.is_established:
            woken.wait()

    with FaultyPacs([uid.ExplicitVRLittleEndian]) as pacs:
        pacs.server.bind(evt.EVT_DATA_RECV, stall)
        try:
            with pytest.raises(TryLater, match="fell silent"):
                destination(pacs.settings(timeout_seconds=1)).send(parcel)
        finally:
            woken.set()


def test_the_polling_thread_cannot_take_an_answer(pacs):
    settings = PacsSettings(**pacs.settings(timeout_seconds=5))
    with associate(settings, "RETINODE", [build_context(Verification)]) as association:

        def poll_as_the_answer_arrives(_):
            wait_until(lambda: not association.dimse.msg_queue.empty())
            association.dimse.get_msg(block=False)

        send = association.dimse.send_msg
        association.dimse.send_msg = lambda *message: poll_as_the_answer_arrives(send(*message))
        assert association.send_c_echo().get("Status") == 0


def test_a_closed_port_and_a_silent_one_are_told_apart(pacs):
    with pytest.raises(TryLater, match="refused the connection: check the port"):
        destination(pacs.settings() | {"port": free_port()}).probe()
    with socket.create_server((LOOPBACK, 0)) as silent:
        settings = pacs.settings(timeout_seconds=0.2) | {"port": silent.getsockname()[1]}
        with pytest.raises(TryLater, match="check that this is its DICOM port"):
            destination(settings).probe()


def test_the_probe_names_the_title_to_fix(orthanc):
    assert "ORTHANC accepts Segmentation" in destination(orthanc.settings()).probe()
    with pytest.raises(TryLater, match=r"Called AE title not recognised.*check ae_title"):
        destination(orthanc.settings(ae_title="OTHER")).probe()
    with pytest.raises(TryLater, match="register STRANGER"):
        destination(orthanc.settings(calling_ae_title="STRANGER")).probe()


def test_orthanc_takes_objects_over_tls_from_a_client_with_a_certificate(
    authority, parcel, tmp_path
):
    identity = authority.issue("orthanc")
    with Orthanc(
        tmp_path,
        DicomTlsEnabled=True,
        DicomTlsCertificate=identity["certificate_file"],
        DicomTlsPrivateKey=identity["key_file"],
        DicomTlsTrustedCertificates=authority.ca_file,
    ) as orthanc:
        trust = {"ca_file": authority.ca_file}
        with pytest.raises(TryLater, match=r"tls\.certificate_file"):
            destination(orthanc.settings(tls=trust)).send(parcel)
        with pytest.raises(TryLater, match="add a tls table"):
            destination(orthanc.settings()).send(parcel)
        destination(orthanc.settings(tls=trust | authority.issue("node"))).send(parcel)
        assert len(orthanc.find(parcel.report.header.StudyInstanceUID)) == len(uids(parcel))


def test_nothing_goes_to_a_pacs_whose_certificate_is_not_its_own(authority, parcel, tmp_path):
    for identity in (authority.issue("other", "127.0.0.2"), Authority(tmp_path).issue("foreign")):
        with FaultyPacs(tls=ServerTls(**identity).context()) as pacs:
            with pytest.raises(TryLater, match=r"not trusted.*tls\.ca_file"):
                destination(pacs.settings(tls={"ca_file": authority.ca_file})).send(parcel)
            assert pacs.attempts == 0
