"""One watched run of the service, through good days and bad: what did it say, and to whom?"""

import json
import re
import warnings
from types import SimpleNamespace

import httpx
import pytest
from pydicom import DataElement, Dataset, config

from dicom_node.store.tables import Corrections, DeliveryState, StudyState
from tests import cameras, quirks
from tests.dicom_node.study.clinic import picture
from tests.dicom_node.worklist.people import add_people, log_in
from tests.peers.faulty import FaultyPacs, Gateway, Hl7Receiver, acknowledgement
from tests.peers.processes import LOOPBACK, require, wait_until
from tests.running_node import SERVE, RunningNode
from tests.senders import connect, is_closed, multipart

NAME, ID = "Quintanilla", "ZX90417"
TOKEN = "sixteen-or-more-letters"
WHO = f"{NAME} {ID}"
ODD_HEADERS = [
    {"PatientName": NAME},  # of one part, which libraries warn about by quoting it
    {"PatientName": f"{NAME}^" * 9, "PatientID": ID * 12},
    {"PatientBirthDate": NAME, "StudyDate": ID, "StudyTime": ID, "PatientSex": WHO},
    {"SpecificCharacterSet": WHO},
    {"StudyInstanceUID": f"1.2.{ID}", "SeriesInstanceUID": NAME, "SOPInstanceUID": f"{ID}.1"},
    {"PhotometricInterpretation": WHO, "Modality": NAME, "ImageLaterality": ID},
    {"ImageType": [NAME, ID, NAME, ID], "Manufacturer": WHO, "AccessionNumber": WHO * 3},
    {"NumberOfFrames": ID, "PixelSpacing": NAME},
]


def visit(patient_id=ID, **attributes):
    eyes = [picture("diseased", "R")], [picture("healthy", "L")]
    return cameras.study(*eyes, PatientName=f"{NAME}^Ines", PatientID=patient_id, **attributes)


def odd_file(header):
    """Numbers too are written as the text that they are given."""
    instance = visit()[0]
    numbers = {"NumberOfFrames": "IS", "PixelSpacing": "DS"}
    with config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        for keyword, value in header.items():
            if keyword in numbers:
                instance[keyword] = DataElement(keyword, "SH", value)
            else:
                setattr(instance, keyword, value)
        file = quirks.encoded(instance)
    file = file.replace(b"\x28\0\x08\0SH", b"\x28\0\x08\0IS")
    return file.replace(b"\x28\0\x30\0SH", b"\x28\0\x30\0DS")


@pytest.fixture(scope="module")
def run(tmp_path_factory, orthanc, medplum):
    folder = tmp_path_factory.mktemp("watched")
    trace = folder / "trace"
    # Every process and thread, and native code too. Libraries mute their telemetry under CI, or
    # by a file in the home folder, so it runs with neither.
    calls = "trace=connect,sendto,sendmsg,sendmmsg,execve"
    strace = (require("strace", "strace"), "-D", "-fq", "--seccomp-bpf", "-e", calls, "-o", trace)
    with (
        FaultyPacs() as pacs,
        Gateway(medplum.origin) as ehr,
        Hl7Receiver() as hl7,
        RunningNode(
            folder,
            env={"HOME": str(folder)},
            command=("env", "-u", "CI", *strace, *SERVE),
            dicom={"stow_token": TOKEN},
            pacs=[pacs.settings(), {"name": "web", "url": orthanc.dicomweb_url}],
            fhir=medplum.settings(base_url=f"{ehr.origin}/fhir"),
            hl7=[hl7.settings()],
        ) as node,
        httpx.Client(base_url=node.url, trust_env=False, timeout=60) as web,
    ):
        medplum.add_patient(ID, "1958-04-12")
        read_and_sign(node, web)
        send_odd_things(node, web)
        fail_everywhere(node, pacs, ehr, hl7)
        published = node.get("/metrics").text + node.get("/readyz").text
        assert node.stop() == 0
        wait_until(lambda: re.search(rf"^{node.child.pid} +\+\+\+ exited", trace.read_text(), re.M))
        ports = {pacs.port, ehr.port, hl7.port, httpx.URL(orthanc.dicomweb_url).port}
        return SimpleNamespace(
            log=node.log, published=published, trace=trace.read_text(), ports=ports
        )


def read_and_sign(node, web):
    study = node.process(visit())
    assert {each.state for each in study.deliveries} == {DeliveryState.SENT}
    add_people(node.store, "ada")
    log_in(web, "ada")
    assert NAME in web.post("/api/studies/search", json={"text": NAME}).text
    assert web.post("/api/studies/search", json={"page": WHO}).status_code == 422
    for path in (
        f"/api/studies/{study.id}",
        f"/api/studies/{study.id}/report.pdf",
        f"/api/photographs/{study.photos[0].id}/screen.jpg",
    ):
        web.get(path).raise_for_status()
    assert web.get(f"/{NAME}?patient={ID}").status_code == 404
    node.reviews.sign(study.id, study.revision, "Dr Vega", Corrections(comment=WHO))
    node.finished(study.uid)


def send_odd_things(node, web):
    files = [odd_file(header) for header in ODD_HEADERS]
    cut = files[0].index(NAME.encode()) + len(NAME)
    body, content_type = multipart(*files, files[0][:cut], WHO.encode() * 20)
    headers = {"Content-Type": content_type, "Authorization": f"Bearer {TOKEN}"}
    stored = Dataset.from_json(web.post("/dicom-web/studies", content=body, headers=headers).text)
    assert len(stored.ReferencedSOPSequence) >= len(files)
    assert web.post("/dicom-web/studies", content=WHO, headers=headers).status_code == 400
    for port in (node.dicom_port, node.web_port):
        with connect(port) as connection:
            connection.sendall(f"{WHO}\r\n\r\n".encode())
            assert is_closed(connection)

    mixed = visit()
    mixed[1].PatientID = f"{ID}B"
    assert node.process(mixed).state is StudyState.HELD
    node.wait(lambda: 'depth{queue="analysis"} 0' in node.get("/metrics").text)


def fail_everywhere(node, pacs, ehr, hl7):
    """Each destination quotes the patient in its complaint."""
    unknown = node.process(visit(f"{ID}-unknown"))
    assert any(each.state is DeliveryState.RETRYING for each in unknown.deliveries)

    pacs.answer = Dataset()
    pacs.answer.Status, pacs.answer.ErrorComment = 0xC000, WHO
    ehr.answer = lambda _: httpx.Response(500, text=WHO)
    hl7.answer = lambda control_id: acknowledgement("AE", control_id, WHO)
    refused = node.process(visit())
    assert sum(WHO in (each.detail or "") for each in refused.deliveries) == 3


def test_no_name_or_id_reaches_the_log(run):
    assert '"level": "warning"' in run.log
    assert [line for line in run.log.splitlines() if re.search(f"(?i){NAME}|{ID}", line)] == []


def test_no_name_or_id_reaches_the_metrics(run):
    assert 'retinode_deliveries_total{destination="faulty",outcome="refused"}' in run.published
    assert not re.search(f"(?i){NAME}|{ID}", run.published)


def test_every_line_of_the_log_is_structured(run):
    for line in run.log.splitlines():
        assert line.startswith("{"), line
        assert {"event", "level", "timestamp"} <= json.loads(line).keys()


def test_it_contacts_only_the_configured_hosts_and_looks_up_no_name(run):
    """A look-up would show as a message to port 53, or to the system's resolver."""
    assert "dicom_node.analysis" in run.trace, "the analysis process was not watched"
    addresses = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', run.trace)
    # Port 0 is no peer: it is how the C library picks a local address, and sends nothing.
    contacted = {(host, int(port)) for port, host in addresses if port != "0"}
    assert contacted == {(LOOPBACK, port) for port in run.ports}
    assert "/run/systemd/resolve" not in run.trace
