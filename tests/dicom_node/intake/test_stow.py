import threading
from contextlib import ExitStack
from io import BytesIO
from types import SimpleNamespace

import httpx
import pydicom
import pytest
import uvicorn
from dicomweb_client import DICOMwebClient
from fastapi import FastAPI

from dicom_node.intake import stow
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Refused, Spool
from tests import cameras
from tests.peers.processes import LOOPBACK, free_port, wait_until
from tests.senders import OCT, PHOTOGRAPH, multipart

TOKEN = "sixteen-or-more-letters"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def serve(tmp_path):
    def start(**values):
        kept, port = [], free_port()
        settings = DicomSettings(**{"stow_token": TOKEN, "min_free_megabytes": 0} | values)

        def keep(path, caller):
            if path.stat().st_size < 100:
                raise Refused("not DICOM")
            kept.append(path.read_bytes())

        spool = Spool(tmp_path / "incoming", settings, keep)
        app = FastAPI()
        app.include_router(stow.router(settings, spool))
        server = uvicorn.Server(uvicorn.Config(app, LOOPBACK, port, log_config=None))
        thread = threading.Thread(target=server.run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        wait_until(lambda: server.started)
        return SimpleNamespace(url=f"http://{LOOPBACK}:{port}/dicom-web", kept=kept)

    with ExitStack() as stack:
        yield start
    assert not list(tmp_path.glob("incoming/*")), "a spooled file was left behind"


def encoded(**attributes):
    instance, buffer = cameras.photograph(**attributes), BytesIO()
    instance.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def post(node, body, content_type, headers=BEARER):
    headers = {"Content-Type": content_type, **headers}
    return httpx.post(f"{node.url}/studies", content=body, headers=headers, trust_env=False)


def answer(response):
    return pydicom.Dataset.from_json(response.json())


def test_orthanc_sends_a_study(serve, orthanc, tmp_path):
    node, study = serve(), cameras.study()
    ids = orthanc.upload(*cameras.save(study, tmp_path))
    server = {"Url": f"{node.url}/", "HttpHeaders": BEARER}
    orthanc.http.put("/dicom-web/servers/node", json=server).raise_for_status()
    orthanc.post("/dicom-web/servers/node/stow", json={"Resources": ids, "Synchronous": True})
    arrived = {pydicom.dcmread(BytesIO(each)).PixelData for each in node.kept}
    assert arrived == {each.PixelData for each in study}


def test_dicomweb_client_sends_in_chunks_to_a_studys_url(serve):
    node, study = serve(), cameras.study()
    client = DICOMwebClient(node.url, headers=BEARER, chunk_size=1000)
    stored = client.store_instances(study, study[0].StudyInstanceUID).ReferencedSOPSequence
    assert [each.ReferencedSOPInstanceUID for each in stored] == [
        each.SOPInstanceUID for each in study
    ]
    assert len(node.kept) == 2


@pytest.mark.parametrize("before", [b"", b"\r\n", b"a preamble\r\n"])
@pytest.mark.parametrize(
    "content_type",
    [
        "multipart/related; type=application/dicom; boundary=b0undary",
        'Multipart/Related; Boundary="b0undary"; Type="application/dicom; transfer-syntax=*"',
        "multipart/related;boundary=b0undary",
    ],
)
def test_the_usual_spellings_of_a_body_keep_the_same_bytes(serve, before, content_type):
    node, files = serve(), [encoded(), encoded()]
    assert post(node, before + multipart(*files)[0] + b"\r\n", content_type).status_code == 200
    assert node.kept == files


@pytest.mark.parametrize("given", ["", "Bearer wrong", f"Basic {TOKEN}", b"Bearer \xe9"])
def test_nothing_is_kept_without_the_token(serve, given):
    node = serve()
    assert post(node, *multipart(encoded()), {"Authorization": given}).status_code == 401
    assert node.kept == []


def test_with_no_token_in_the_settings_it_is_off(serve):
    response = post(serve(stow_token=None), *multipart(b""))
    assert response.status_code == 403
    assert "dicom.stow_token" in response.text


def test_each_part_is_answered_by_itself(serve):
    node, good = serve(max_object_megabytes=1), encoded()
    large = encoded(image=cameras.retina_pixels())
    volume = encoded(image=cameras.retina_pixels(), SOPClassUID=OCT)
    response = post(node, *multipart(b"not DICOM", large, volume, good))
    assert response.status_code == 202
    assert [each.FailureReason for each in answer(response).FailedSOPSequence] == [0xC000] * 2
    assert len(answer(response).ReferencedSOPSequence) == 2
    assert node.kept == [large[: 2**20], good]


def test_a_request_with_nothing_usable_is_a_conflict(serve):
    assert post(serve(), *multipart(b"", b"junk")).status_code == 409


def test_a_photograph_whose_file_meta_names_another_class_is_kept(serve):
    node = serve()
    file = encoded().replace(PHOTOGRAPH.encode(), OCT.encode(), 1)
    assert post(node, *multipart(file)).status_code == 200
    assert node.kept == [file]


def test_a_full_disk_asks_the_sender_to_try_again(serve):
    response = post(serve(min_free_megabytes=1e12), *multipart(encoded()))
    assert response.status_code == 503
    assert answer(response).FailedSOPSequence[0].FailureReason == 0xA700


def test_a_body_cut_short_keeps_no_half_file(serve):
    node, first = serve(), encoded()
    body, content_type = multipart(first, encoded())
    assert post(node, body[:-5000], content_type).status_code == 400
    assert node.kept == [first]


@pytest.mark.parametrize(
    ("content_type", "status"),
    [
        ("application/dicom", 415),
        ('multipart/related; type="application/dicom+json"; boundary=b', 415),
        ('multipart/related; type="application/dicom"', 400),
        ('multipart/related; type="application/dicom"; boundary=another', 400),
    ],
)
def test_a_wrong_content_type_is_refused(serve, content_type, status):
    assert post(serve(), multipart(b"data")[0], content_type).status_code == status


def test_too_many_parts_are_refused(serve, monkeypatch):
    monkeypatch.setattr("dicom_node.intake.multipart.MAX_PARTS", 2)
    assert post(serve(), *multipart(b"a", b"b", b"c")).status_code == 413
