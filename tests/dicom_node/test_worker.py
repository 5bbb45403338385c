import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dicom_node.worker import Worker, WorkerError
from inference.findings import Eye, Status
from inference.options import Options
from tests import cameras, worker_faults
from tests.peers.processes import wait_until


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield worker_faults.inject(patch, tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def worker(faults):
    with Worker(Options(), patience=8) as worker:
        yield worker


@pytest.fixture
def device(faults):
    yield faults / "device"
    (faults / "device").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    return cameras.save(cameras.study(), tmp_path_factory.mktemp("eyes"))


def outcomes(results):
    return [(found.status, found.eye) for [found] in results]


GRADED = [(Status.GRADED, Eye.RIGHT), (Status.GRADED, Eye.LEFT)]


def test_concurrent_callers_share_batches_and_each_gets_its_own_findings(worker, faults, eyes):
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda path: worker.analyze([path])[0], eyes * 6))
    assert outcomes(results) == GRADED * 6
    assert max(map(int, (faults / "batches").read_text().split())) > 2
    assert worker.ready


@pytest.mark.parametrize(("name", "cause"), [("crash", "crashed"), ("hang", "hung")])
def test_a_file_that_stops_the_decoder_fails_alone(worker, eyes, tmp_path, name, cause):
    poison = cameras.write(cameras.photograph(), tmp_path / name)
    before, [failed], after = worker.analyze([eyes[0], poison, eyes[1]])
    assert outcomes([before, after]) == GRADED
    assert failed.status is Status.FAILED
    assert cause in failed.reason


@pytest.mark.parametrize("fault", ["out of memory", "crash"])
def test_a_device_failure_is_no_result_and_passes(worker, eyes, device, fault):
    device.write_text(fault)
    with pytest.raises(WorkerError, match=fault):
        worker.analyze(eyes[:1])
    device.unlink()
    assert outcomes(worker.analyze(eyes)) == GRADED


def test_a_photograph_that_trips_the_analysis_fails_alone(worker, eyes, device):
    device.write_text("odd shape")
    assert outcomes(worker.analyze(eyes)) == [(Status.FAILED, Eye.RIGHT), GRADED[1]]


def test_killing_the_process_from_outside_loses_nothing(worker, eyes):
    wait_until(lambda: worker.ready)
    futures = [worker.submit(path) for path in eyes * 2]
    os.kill(worker.pid, signal.SIGKILL)
    assert outcomes(future.result() for future in futures) == GRADED * 2


def test_a_model_that_cannot_load_says_why(eyes, tmp_path):
    with Worker(Options(weights=tmp_path)) as worker:
        with pytest.raises(WorkerError, match=f"did not start.*{tmp_path.name}"):
            worker.analyze(eyes)
        assert not worker.ready


def test_closing_ends_the_calls_that_wait(eyes):
    with Worker(Options()) as worker:
        future = worker.submit(eyes[0])
    assert isinstance(future.exception(), WorkerError)
    with pytest.raises(WorkerError, match="stopped"):
        worker.analyze(eyes)


def test_the_process_does_not_outlive_a_killed_parent():
    script = (
        "import os; from dicom_node.worker import Worker; from inference.options import Options;"
        "print(Worker(Options()).pid, flush=True); os.kill(os.getpid(), 9)"
    )
    # The child shares this pipe, which closes only when both have ended.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    state = Path(f"/proc/{int(ended.stdout)}/cmdline")
    wait_until(lambda: not state.exists() or not state.read_bytes())
    assert ended.stderr == b""
