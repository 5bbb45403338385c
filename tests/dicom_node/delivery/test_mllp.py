import pytest
from hl7apy.parser import parse_message

from dicom_node.delivery.destination import Held, Refused, TryLater
from dicom_node.delivery.mllp import MllpDestination
from dicom_node.delivery.settings import Hl7Settings
from dicom_node.tls import ServerTls
from tests.dicom_node.delivery.parcels import new_parcel, withdrawal
from tests.peers.faulty import ABORT, Hl7Receiver, acknowledgement
from tests.peers.processes import free_port


def destination(settings):
    return MllpDestination(Hl7Settings(**settings))


def with_error(code, condition):
    error = f"ERR|||{condition}^^HL70357|E\r"
    return lambda message_id: acknowledgement(code, message_id, "Okafor unknown", error)


@pytest.fixture
def receiver():
    with Hl7Receiver() as peer:
        yield peer


@pytest.mark.parametrize("code", ["AA", "CA"])
def test_an_accepted_message_is_delivered_and_a_retry_repeats_it(receiver, code):
    receiver.answer = code
    parcel = new_parcel(PatientName="Müller^Zoë")
    for _ in range(2):
        destination(receiver.settings(receiving_facility="WEST")).send(parcel)
    first, second = receiver.messages
    assert first == second
    message = parse_message(first, find_groups=False)
    assert (message.msh.msh_6.value, message.pid.pid_5.value) == ("WEST", "Müller^Zoë")


def test_the_pdf_is_embedded_only_on_request(receiver):
    for pdf in (False, True):
        destination(receiver.settings(pdf=pdf)).send(new_parcel())
    assert ["Base64" in message for message in receiver.messages] == [False, True]


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ("AE", Refused, "answered AE"),
        ("CR", Refused, "answered CR"),
        ("AR", TryLater, "answered AR"),
        ("CE", TryLater, "answered CE"),
        (with_error("AR", 203), Refused, r"enable HL7 v2\.5"),
        (with_error("AE", 206), TryLater, "locked"),
        (lambda _: acknowledgement("AE", ""), Refused, "answered AE"),
        (lambda _: acknowledgement("AA", ""), TryLater, "MSA-2"),
        (lambda _: acknowledgement("AA", "another"), TryLater, "MSA-2"),
        (lambda _: b"\x0bhello\x1c\r", TryLater, "no HL7 acknowledgement"),
        (lambda _: b"", TryLater, "did not answer in time"),
        ("XX", TryLater, "no HL7 acknowledgement"),
        (ABORT, TryLater, "closed the connection"),
    ],
)
def test_no_other_answer_counts_as_delivered(receiver, answer, error, words):
    receiver.answer = answer
    with pytest.raises(error, match=words) as raised:
        destination(receiver.settings(timeout_seconds=1)).send(new_parcel())
    assert "Okafor" not in str(raised.value)


def test_an_acknowledgement_may_use_its_own_separators(receiver):
    receiver.answer = lambda message_id: (
        acknowledgement("AA", message_id).replace(b"|", b"#").replace(b"\rMSA", b"\r\nMSA")
    )
    destination(receiver.settings()).send(new_parcel())
    assert len(receiver.messages) == 1


def test_a_report_without_a_patient_id_is_held_and_needs_no_withdrawal(receiver):
    parcel = new_parcel(PatientID="")
    with pytest.raises(Held, match="no patient ID"):
        destination(receiver.settings()).send(parcel)
    destination(receiver.settings()).send(withdrawal(parcel))
    assert receiver.connections == 0


def test_over_tls(authority):
    with Hl7Receiver(tls=ServerTls(**authority.issue("hl7")).context()) as receiver:
        with pytest.raises(TryLater, match="not trusted"):
            destination(receiver.settings(tls={})).probe()
        destination(receiver.settings(tls={"ca_file": authority.ca_file})).send(new_parcel())
        assert len(receiver.messages) == 1


def test_the_probe_sends_no_message(receiver):
    assert "takes connections" in destination(receiver.settings()).probe()
    assert receiver.messages == []
    with pytest.raises(TryLater, match="check the port"):
        destination(receiver.settings(port=free_port())).probe()
