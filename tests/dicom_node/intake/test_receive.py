import pytest
from pydicom import dcmread
from pydicom.errors import InvalidDicomError

from dicom_node.intake.header import read_header
from dicom_node.intake.receive import Intake
from dicom_node.intake.spool import Refused
from tests import cameras, quirks
from tests.peers.faulty import FaultyPacs
from tests.running_node import RunningNode

SCREENING = {"ProcedureCodeSequence": [quirks.code("DRSCREEN", "99LOCAL")]}


@pytest.fixture(scope="module")
def pacs():
    with FaultyPacs() as peer:
        yield peer


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    settings = {
        "routes": [
            {"callers": ["CAMERA", "VAN"], "procedure_codes": []},
            {"callers": ["PACS"], "procedure_codes": ["DRSCREEN"]},
        ],
        "pacs": [pacs.settings(callers=["PACS"], objects=["sr", "pdf"])],
    }
    with RunningNode(tmp_path_factory.mktemp("node"), **settings) as running:
        yield running


def pull(node, visit, deliver=False):
    intake = Intake(node.settings, node.store)
    for path in cameras.save(visit, intake.incoming):
        intake.receive(path, "PACS", backfill=True, deliver=deliver)


def test_studies_are_chosen_by_caller_and_procedure_code(node):
    for caller, attributes in (("PACS", {}), ("STRANGER", SCREENING)):
        visit = cameras.study(**attributes)
        assert node.send(visit, caller) == [0x0000] * 2
        assert node.study(visit[0].StudyInstanceUID) is None

    visit = cameras.study(**SCREENING)
    del visit[1].ProcedureCodeSequence
    assert node.process(visit, "PACS").result == "no_refer"


def test_a_destination_gets_only_its_objects_and_only_from_its_callers(node, pacs):
    assert node.process(cameras.study(), "VAN").deliveries == []
    study = node.process(cameras.study(**SCREENING), "PACS")
    stored = [each.Modality for each in pacs.stored if each.StudyInstanceUID == study.uid]
    assert stored == ["DOC", "SR"]


def test_a_pulled_study_stays_local_until_delivery_is_asked_for(node):
    visit = cameras.study(**SCREENING)
    pull(node, visit)
    study = node.finished(visit[0].StudyInstanceUID)
    assert (study.result, study.deliveries) == ("no_refer", [])

    pull(node, visit, deliver=True)
    study = node.finished(study.uid)
    assert (study.delivery_state, len(study.versions)) == ("sent", 1)


def test_a_file_that_is_not_dicom_is_refused_for_good(node, tmp_path):
    (tmp_path / "letter").write_text("Dear colleague")
    with pytest.raises(Refused, match="not a DICOM"):
        Intake(node.settings, node.store).receive(tmp_path / "letter", "CAMERA")


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_every_quirk_comes_out_right(node, tmp_path):
    changes = quirks.READABLE | {name: change for name, (change, _) in quirks.UNGRADED.items()}
    uids, jpeg = {}, cameras.jpeg(cameras.retina_pixels("R")[5:-6, 1:])
    for name, change in changes.items():
        path = quirks.write(change, jpeg, tmp_path / name)
        uids[name] = read_header(path).StudyInstanceUID
        try:
            dcmread(path, stop_before_pixels=True).file_meta["TransferSyntaxUID"]
        except (InvalidDicomError, KeyError):  # not a file that C-STORE can carry
            Intake(node.settings, node.store).receive(path, "CAMERA")
        else:
            assert node.send([path]) == [0x0000], name

    assert node.study(uids.pop("computed_tomography")) is None
    studies = {name: node.finished(uid) for name, uid in uids.items()}
    clean = studies["clean"].photos[0].findings
    for name in quirks.READABLE:
        found = studies[name].photos[0].findings
        assert (found.status, found.eye, found.dr_grade) == ("graded", "R", clean.dr_grade), name
        assert [len(studies[name].latest.files[kind]) for kind in ("seg", "sr")] == [1, 1], name
    for name in quirks.UNGRADED.keys() & studies:
        found = studies[name].photos[0].findings
        assert found.dr_grade is None and quirks.UNGRADED[name][1] in found.reason, name
