"""Research engines in the running service."""

from pydicom import dcmread

from tests import cameras
from tests.running_node import RunningNode


def test_a_second_reader_has_its_own_seg_and_no_part_in_the_fhir(engine_weights, tmp_path):
    inference = {"second_readers": ["hough"], "weights": str(engine_weights)}
    with RunningNode(tmp_path, inference=inference) as node:
        study = node.process(cameras.study())
        results = node.store.results_folder(study.uid)
    segs = [each for each in map(dcmread, results.glob("*.dcm")) if each.Modality == "SEG"]
    theirs = [each for each in segs if each.SeriesDescription.startswith("RESEARCH ONLY hough")]
    assert (study.result, len(segs), len(theirs)) == ("no_refer", 4, 2)
    for trace in ("hough", *(each.SOPInstanceUID for each in theirs)):
        assert trace.encode() not in (results / "fhir.json").read_bytes()
