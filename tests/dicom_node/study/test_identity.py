import pytest
from pydicom import uid

from dicom_node.review import NotAllowed
from tests.dicom_node.study.clinic import deliveries, history, later, resent, unknown_patient

CLEARED, WITHDRAWN = ("preliminary", "no_refer"), ("withdrawn", "no_refer")


def confirm(clinic, study):
    study = clinic.node.study(study.uid)
    clinic.node.reviews.confirm_correction(study.id, study.revision, "admin")
    return clinic.node.finished(study.uid)


def release(clinic, study, *images):
    clinic.node.reviews.release(study.id, study.revision, "admin", [each.id for each in images])
    return clinic.node.finished(study.uid)


@pytest.mark.parametrize(
    "other",
    [{"PatientID": "OTHER"}, {"PatientBirthDate": "19990101"}, {"PatientName": "Berg^Nils"}],
    ids=lambda other: next(iter(other)),
)
def test_two_patients_are_held_until_the_wrong_photograph_is_excluded(clinic, other):
    visit = clinic.visit()
    study = clinic.node.process([later(visit, "diseased", "R", **other), *visit])
    assert (study.state, study.hold, study.result) == ("held", "two_patients", None)
    assert clinic.orthanc.find(study.uid) == []
    with pytest.raises(NotAllowed, match="held"):
        clinic.sign(study)
    for not_enough in ([], [study.images[1]]):
        with pytest.raises(NotAllowed, match="different patients"):
            release(clinic, study, *not_enough)

    study = release(clinic, study, study.images[0])
    assert history(study) == [CLEARED]
    assert clinic.in_ehr(visit[0].PatientID) == ["preliminary"]


def test_the_same_uid_with_other_pixels_is_kept_and_held(clinic):
    visit = clinic.visit()
    clinic.node.process(visit)
    impostor = later(visit, "diseased", "R", SOPInstanceUID=visit[0].SOPInstanceUID)
    study = clinic.node.process([impostor])
    assert (study.hold, history(study)) == ("reused_uid", [CLEARED])
    assert len({clinic.node.store.path(image.path).read_bytes() for image in study.images}) == 3

    study = release(clinic, study, study.images[0])
    assert history(study) == [CLEARED, WITHDRAWN, ("preliminary", "refer")]
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]


def test_a_uid_from_another_study_with_other_pixels_holds_only_the_newcomer(clinic):
    first, second = clinic.visit(), clinic.visit(right="diseased")
    second[0].SOPInstanceUID = first[0].SOPInstanceUID
    before = clinic.node.process(first)
    assert clinic.node.process(second).hold == "reused_uid"
    assert clinic.node.study(before.uid).state == "unsigned"


@pytest.mark.parametrize("new_uids", [False, True])
def test_a_corrected_patient_withdraws_the_wrong_report_once_confirmed(clinic, new_uids):
    visit, right_patient = clinic.visit(), clinic.patient()
    clinic.node.process(visit)
    study = clinic.node.process(resent(visit, new_uids, PatientID=right_patient))
    assert (study.hold, history(study)) == ("correction", [CLEARED])
    assert clinic.in_ehr(right_patient) == []

    study = confirm(clinic, study)
    assert history(study) == [CLEARED, WITHDRAWN, CLEARED]
    assert clinic.in_ehr(visit[0].PatientID) == ["entered-in-error"]
    assert clinic.in_ehr(right_patient) == ["preliminary"]
    filed_under = [report.PatientID for report in clinic.in_pacs(study)]
    assert filed_under == [visit[0].PatientID, visit[0].PatientID, right_patient]
    assert clinic.node.process(visit).revision == study.revision


def test_a_mistyped_id_that_matched_nobody_does_not_hold_up_its_correction(clinic):
    visit, right_patient = clinic.visit(PatientID=unknown_patient()), clinic.patient()
    study = clinic.node.process(visit)
    assert deliveries(study, "fhir") == ["retrying"]
    confirm(clinic, clinic.node.process(resent(visit, PatientID=right_patient)))
    assert clinic.node.wait(lambda: clinic.in_ehr(right_patient)) == ["preliminary"]


def test_another_birth_date_is_held_at_the_ehr_until_the_study_is_corrected(clinic):
    visit = clinic.visit(PatientBirthDate="19850412")
    study = clinic.node.process(visit)
    assert (deliveries(study, "fhir"), study.delivery_state) == (["held"], "held")
    assert clinic.in_ehr(study.patient_id) == []
    confirm(clinic, clinic.node.process(resent(visit, PatientBirthDate="19580412")))
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]


def test_corrected_eyes_replace_the_report_once_confirmed(clinic):
    visit = clinic.visit()
    swapped = [*resent(visit[:1], ImageLaterality="L"), *resent(visit[1:], ImageLaterality="R")]
    clinic.node.process(swapped)
    study = clinic.node.process(visit)
    assert study.hold == "correction"
    study = confirm(clinic, study)
    assert [status for status, _ in history(study)] == ["preliminary", "withdrawn", "preliminary"]
    assert (study.result, clinic.in_ehr(study.patient_id)) == ("no_refer", ["preliminary"])


def test_a_correction_that_is_turned_down_leaves_the_report_standing(clinic):
    visit = clinic.visit()
    clinic.sign(clinic.node.process(visit))
    study = clinic.node.process(resent(visit, PatientID=clinic.patient()))
    study = release(clinic, study, *study.images[2:])
    assert (study.state, len(study.versions)) == ("signed", 2)


def test_photographs_moved_to_another_patients_study_hold_both_until_confirmed(clinic):
    visit, right_patient = clinic.visit(), clinic.patient()
    wrong = clinic.node.process(visit)
    moved = resent(visit, PatientID=right_patient, StudyInstanceUID=uid.generate_uid())
    right = clinic.node.process(moved)
    assert (right.hold, clinic.node.study(wrong.uid).hold) == ("correction", "correction")

    assert history(confirm(clinic, right)) == [CLEARED]
    assert clinic.node.finished(wrong.uid).state == "withdrawn"
    assert clinic.in_ehr(wrong.patient_id) == ["entered-in-error"]
    assert clinic.in_ehr(right_patient) == ["preliminary"]


def test_the_same_pixels_under_all_new_uids_are_flagged_and_can_be_confirmed(clinic):
    visit = clinic.visit()
    wrong = clinic.node.process(visit)
    fresh = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    right = clinic.node.process(resent(visit, True, PatientID=clinic.patient(), **fresh))
    assert right.twin_id == wrong.id

    assert confirm(clinic, right).twin_id is None
    assert history(clinic.node.finished(wrong.uid)) == [CLEARED, WITHDRAWN]


def test_an_empty_patient_id_reaches_the_pacs_and_is_held_at_the_ehr(clinic):
    study = clinic.node.process(clinic.visit(PatientID=""))
    assert (deliveries(study, "orthanc"), deliveries(study, "fhir")) == (["sent"], ["held"])
