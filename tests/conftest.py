import os
import shutil
import signal
from pathlib import Path

import pytest

from inference.manifest import SHIPPED, record_file

pytest_plugins = ["tests.peers.fixtures"]

# A shell ignores Ctrl-C for what it runs in the background, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def fundus_data():
    """The folder of real photographs: `samples/` and `idrid_lesions/`."""
    folder = os.environ.get("FUNDUS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FUNDUS_TEST_DATA to the folder of real photographs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def engine_weights(tmp_path_factory):
    """A folder as `retinode train --engine hough` leaves it, with none of the default's files."""
    folder = tmp_path_factory.mktemp("engine")
    shutil.copy(record_file(SHIPPED, "hough"), folder)
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `make test`, one process runs every server, so that two never choose the same port."""
    for item in items:
        serverless = item.path.is_relative_to(Path(__file__).parent / "inference")
        item.add_marker(pytest.mark.xdist_group("model" if serverless else "node"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI only a missing GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("CI") and "GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
