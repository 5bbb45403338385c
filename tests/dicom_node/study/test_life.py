import stat

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from tests import cameras
from tests.dicom_node.study.clinic import history, later, picture, resent
from tests.peers.dicom_tools import storescu
from tests.peers.processes import wait_until


def test_a_study_reaches_the_pacs_and_the_ehr_but_waits_for_review_where_asked(clinic, tmp_path):
    visit = clinic.visit(right="diseased")
    storescu(clinic.node.dicom_port, *cameras.save(visit, tmp_path))
    study = clinic.node.finished(visit[0].StudyInstanceUID)

    assert history(study) == [("preliminary", "refer")]
    stored = sorted(each.SOPClassUID for each in clinic.orthanc.instances(study.uid))
    assert stored == sorted(
        [uid.ComprehensiveSRStorage]
        + [uid.SegmentationStorage, uid.SecondaryCaptureImageStorage] * 2
    )
    assert clinic.in_pacs(study)[0].VerificationFlag == "UNVERIFIED"
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]
    assert clinic.in_archive(study) == []
    assert (study.state, study.delivery_state) == ("unsigned", "awaiting_review")


def test_a_late_photograph_supersedes_the_first_version_everywhere(clinic):
    visit = clinic.visit(left=None)
    assert history(clinic.node.process(visit)) == [("preliminary", "incomplete")]
    study = clinic.node.process([later(visit, "healthy", "L")])

    assert history(study) == [("preliminary", "incomplete"), ("preliminary", "no_refer")]
    first, second = clinic.in_pacs(study)
    series = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert len(clinic.orthanc.find(study.uid, Modality="SEG")) == 2
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]


@pytest.mark.parametrize(("left", "seconds"), [("healthy", 0.5), ("blurred", 1), (None, 1)])
def test_a_study_waits_longer_unless_both_eyes_are_gradable(clinic, left, seconds):
    study = clinic.node.process(clinic.visit(left=left))
    quiet = study.latest.issued_at - study.images[-1].received_at
    assert quiet.total_seconds() >= seconds


def test_the_same_instance_twice_and_our_own_objects_routed_back_start_nothing(clinic):
    visit = clinic.visit()
    before = clinic.node.process([*visit, *visit])
    ours = clinic.orthanc.instances(before.uid)
    tidied = resent(visit, PatientName="OKAFOR^AMARA^^^", StudyDescription="Screening")
    after = clinic.node.process([*visit, *tidied, *ours])

    assert len(after.images) == 2
    assert (history(after), after.revision) == ([("preliminary", "no_refer")], before.revision)


def test_a_source_that_the_pacs_decompressed_on_its_way_back_starts_nothing(clinic):
    visit = clinic.visit()
    clinic.node.process(visit)
    (copy,) = resent(visit[:1])
    copy.decompress(decoding_plugin="pillow", generate_instance_uid=False)
    study = clinic.node.process([copy])
    assert (study.state, history(study)) == ("unsigned", [("preliminary", "no_refer")])


def test_a_study_with_no_fundus_photograph_makes_no_row_and_no_report(clinic):
    form = cameras.photograph(
        picture("healthy", "R"), "R", ImageType=["ORIGINAL", "PRIMARY", "", "FA"]
    )
    study = clinic.node.process([form])
    assert (study.state, study.versions, study.deliveries) == (None, [], [])


def test_a_late_angiogram_makes_no_new_version(clinic):
    visit = clinic.visit()
    clinic.node.process(visit)
    angiogram = later(visit, "healthy", "R", ImageType=["ORIGINAL", "PRIMARY", "", "FA"])
    assert history(clinic.node.process([angiogram])) == [("preliminary", "no_refer")]


def test_an_unreadable_photograph_keeps_two_healthy_eyes_from_being_cleared(clinic):
    visit = clinic.visit()
    broken = later(visit, "healthy", "R")
    broken.PixelData = encapsulate([cameras.retina("R")[:40_000]])
    study = clinic.node.process([broken, *visit])
    assert study.result == "incomplete"
    assert "could not be read" in study.latest.findings.reason


def test_an_image_past_the_limit_is_refused_and_its_study_is_not_cleared(clinic):
    visit = clinic.visit()
    statuses = clinic.node.send([*visit, *(later(visit, "healthy", "R") for _ in range(5))])
    study = clinic.node.finished(visit[0].StudyInstanceUID)
    assert statuses == [0x0000] * 6 + [0xC000]
    assert study.latest.findings.result == "incomplete"
    assert "more images than the limit" in study.latest.findings.reason


def test_the_data_folder_is_private_and_no_uid_becomes_a_path(clinic):
    visit = clinic.visit(left=None)
    visit[0].add_new("StudyInstanceUID", "UN", b"../../outside\0")
    visit[0].add_new("SeriesInstanceUID", "UN", b"/tmp/outside")
    issued = clinic.node.log.count("report issued")
    assert clinic.node.send(visit) == [0x0000]
    wait_until(lambda: clinic.node.log.count("report issued") > issued)

    data = clinic.node.settings.data_dir
    assert not list(data.parent.parent.rglob("*outside*"))
    kept = [path for path in (data, *data.rglob("*")) if path.suffix != ".part"]
    assert not [path for path in kept if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_each_frame_of_a_multi_frame_image_counts(clinic):
    right, left = clinic.visit()
    right.NumberOfFrames = 2
    right.PixelData = encapsulate([picture("healthy", "R"), picture("diseased", "R")])
    study = clinic.node.process([right, left])
    assert [photo.findings.referable for photo in study.photos] == [False, True, False]
    assert len(clinic.orthanc.find(study.uid, Modality="SEG")) == 3
