import pytest
from pydicom import dcmread

from dicom_node.review import NotAllowed
from dicom_node.store.tables import Corrections
from tests import cameras
from tests.peers.faulty import FaultyPacs
from tests.running_node import RunningNode


def test_retention_deletes_only_what_is_signed_and_delivered(tmp_path):
    def sign(study):
        node.reviews.sign(study.id, study.revision, "Dr Vega", Corrections())
        return node.finished(study.uid)

    def has_pixels(study):
        return {"PixelData" in dcmread(node.store.path(image.path)) for image in study.images}

    with (
        FaultyPacs() as pacs,
        RunningNode(tmp_path, pacs=[pacs.settings()], retention_days=0.5 / 86400) as node,
    ):
        pacs.answer = lambda event: 0xA700 if event.dataset.PatientID == "STUCK" else 0x0000
        unsigned = node.process(cameras.study())
        undelivered = sign(node.process(cameras.study(PatientID="STUCK")))
        done = sign(node.process(cameras.study()))
        node.wait(lambda: node.study(done.uid).purged_at)

        assert has_pixels(done) == {False}
        assert not list(node.store.results_folder(done.uid).glob("overlay*"))
        assert has_pixels(unsigned) == has_pixels(undelivered) == {True}

        with pytest.raises(NotAllowed, match="Retention"):
            node.reviews.reanalyse(done.id, "admin")
        node.reviews.sign(done.id, done.revision, "Dr Vega", Corrections(other_finding="naevus"))
        done = node.finished(done.uid)
        node.reviews.withdraw(done.id, done.revision, "admin", "wrong patient")
        done = node.finished(done.uid)
        assert [each.state for each in done.deliveries] == ["sent"] * 4
        assert pacs.stored[-1].PatientID == done.patient_id
