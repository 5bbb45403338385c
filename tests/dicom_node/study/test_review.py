from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from dicom_node.review import NotAllowed, Stale
from dicom_node.store.tables import AuditEvent, Corrections, Priority
from dicom_node.study.findings import standing_corrections
from inference.findings import DmeRisk, Eye, EyeReading, Grade
from tests.dicom_node.study.clinic import deliveries, history, later

MODERATE = {Eye.RIGHT: EyeReading(Grade.MODERATE, DmeRisk.NO_EXUDATE)}
HEALTHY = {Eye.RIGHT: EyeReading(Grade.NONE, DmeRisk.NO_EXUDATE)}


def test_signing_is_final_a_change_is_amended_and_the_models_findings_stay(clinic):
    study = clinic.sign(clinic.node.process(clinic.visit()))
    signed = clinic.in_pacs(study)[-1]
    assert signed.VerificationFlag == "VERIFIED"
    assert "Vega" in str(signed.VerifyingObserverSequence[0].VerifyingObserverName)
    assert clinic.in_ehr(study.patient_id) == ["final"]
    assert deliveries(study, "archive") == ["superseded", "sent"]
    assert len(clinic.in_archive(study)) == 5
    with pytest.raises(NotAllowed, match="nothing was changed"):
        clinic.sign(study)

    study = clinic.sign(study, readings=MODERATE)
    assert history(study)[1:] == [("final", "no_refer"), ("amended", "refer")]
    assert clinic.in_ehr(study.patient_id) == ["amended"]
    assert len(clinic.in_archive(study)) == 6
    assert study.latest.model_findings.result == study.model_result == "no_refer"
    assert (study.right_grade, study.model_right_grade) == (2, 0)
    with clinic.node.store.reading() as session:
        query = select(AuditEvent.actor).filter_by(study_id=study.id, action="sign")
        assert session.scalars(query).all() == ["Dr Vega"] * 2


def test_rejected_lesions_get_a_corrected_seg_and_overlay_for_that_photograph_only(clinic):
    study = clinic.node.process(clinic.visit(right="diseased"))
    photo = study.photos[0]
    for wrong in ({photo.id: (len(photo.findings.lesions),)}, {photo.id: (-1,)}, {0: (0,)}):
        with pytest.raises(NotAllowed, match="not one of this study's"):
            clinic.sign(study, rejected=wrong)
    study = clinic.sign(study, rejected={photo.id: (0, 1)})

    before, after = (sum(v.findings.eyes[Eye.RIGHT].counts.values()) for v in study.versions)
    assert after == before - 2
    assert study.photos[0].findings == photo.findings
    assert len(clinic.orthanc.find(study.uid)) == 5 + 3


def test_of_two_readers_signing_at_once_only_one_succeeds(clinic):
    study = clinic.node.process(clinic.visit())
    with ThreadPoolExecutor() as pool:
        attempts = [
            pool.submit(
                clinic.node.reviews.sign, study.id, study.revision, name, Corrections(comment=name)
            )
            for name in ("Ada", "Ben")
        ]
    assert {type(each.exception()) for each in attempts} == {type(None), Stale}
    assert len(clinic.node.finished(study.uid).versions) == 2


def test_nobody_signs_a_photograph_that_they_have_not_seen(clinic):
    visit = clinic.visit()
    seen = clinic.node.process(visit)
    clinic.node.send([later(visit, "diseased", "R")])
    with pytest.raises(Stale):
        clinic.sign(seen)


def test_a_late_photograph_after_signing_sends_nothing_and_goes_to_the_top_if_worse(clinic):
    visit = clinic.visit()
    clinic.sign(clinic.node.process(visit), readings=HEALTHY)
    study = clinic.node.process([later(visit, "healthy", "L")])
    assert (study.state, study.priority) == ("reopened", Priority.OTHER)

    study = clinic.node.process([later(visit, "diseased", "R")])
    assert (study.result, study.priority) == ("refer", Priority.WORSE_SINCE_SIGNING)
    assert len(clinic.in_pacs(study)) == 2
    assert clinic.in_ehr(study.patient_id) == ["final"]

    study = clinic.sign(study, readings=standing_corrections(study).readings)
    assert history(study)[-1] == ("amended", "refer")
    assert clinic.in_ehr(study.patient_id) == ["amended"]


def test_a_late_healthy_photograph_does_not_undo_a_readers_referral(clinic):
    visit = clinic.visit()
    clinic.sign(clinic.node.process(visit), readings=MODERATE)
    study = clinic.node.process([later(visit, "healthy", "R")])
    assert (study.state, study.result, study.right_grade) == ("reopened", "refer", 2)


def test_an_eye_that_was_not_photographed_cannot_be_graded(clinic):
    study = clinic.node.process(clinic.visit(right=None))
    with pytest.raises(NotAllowed, match="no photograph of the right eye"):
        clinic.sign(study, readings=HEALTHY)


def test_a_withdrawal_goes_only_where_the_report_went_and_can_be_undone(clinic):
    visit = clinic.visit()
    study = clinic.node.process(visit)
    clinic.node.reviews.withdraw(study.id, study.revision, "admin", "wrong patient")
    study = clinic.node.finished(study.uid)
    assert (study.state, study.result) == ("withdrawn", None)
    assert clinic.in_ehr(study.patient_id) == ["entered-in-error"]
    assert "withdrawn" in clinic.in_pacs(study)[-1].SeriesDescription.lower()
    assert deliveries(study, "archive") == ["superseded"]
    with pytest.raises(NotAllowed):
        clinic.sign(study)

    study = clinic.node.process([later(visit, "healthy", "R")])
    assert study.hold == "after_withdrawal"
    clinic.node.reviews.release(study.id, study.revision, "admin", [study.images[-1].id])
    assert clinic.node.finished(study.uid).state == "withdrawn"

    clinic.node.reviews.reanalyse(study.id, "admin")
    assert history(clinic.node.finished(study.uid))[-1] == ("preliminary", "no_refer")
    assert clinic.in_ehr(study.patient_id) == ["preliminary"]
