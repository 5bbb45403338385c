"""The CUDA runtime's lanes, buffers and half precision, with the processor in the card's place."""

import pytest
import torch

from inference import analyzer
from inference.analyzer import Analyzer
from inference.options import Options
from inference.photograph import Photograph
from inference.runtimes.cuda import Card, CudaRuntime
from tests import cameras


class Processor:
    name, device = "no card", torch.device("cpu")

    def open_lane(self):
        pass

    def host_buffer(self, shape, dtype):
        return torch.zeros(shape, dtype=dtype)

    def record(self, step):
        return step


def test_half_precision_lanes_agree_with_float32(fundus_data, monkeypatch):
    names = "idrid_001.jpg", "idrid_138.jpg"
    jpegs = [(fundus_data / "samples" / name).read_bytes() for name in names]
    batch = [Photograph(each) for each in (*jpegs, cameras.diseased())]  # the last is another shape
    expected = Analyzer(Options("cpu", exact=True)).analyze(batch)
    monkeypatch.setattr(analyzer, "load_runtime", lambda o, _: CudaRuntime(o, Processor()))
    half = Analyzer(Options("cuda"))
    assert half.device == "no card, fp16"
    for exact, found in zip(expected, half.analyze(batch), strict=True):
        assert (found.dr_grade, found.dme_risk) == (exact.dr_grade, exact.dme_risk)
        assert found.referable_score == pytest.approx(exact.referable_score, abs=0.01)
        assert len(found.lesions) == pytest.approx(len(exact.lesions), rel=0.03)
        assert found.fovea == pytest.approx(exact.fovea, abs=2)


def test_a_device_that_is_no_card_is_refused():
    with pytest.raises(RuntimeError, match="not available"):
        Card("cpu")
