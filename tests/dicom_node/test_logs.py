import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import logging, sys, threading, warnings
import pydicom, structlog
from dicom_node import logs

logs.configure()
log, name = structlog.get_logger(), sys.argv[1]

def fail():
    try:
        open("/nowhere/" + name)
    except OSError as error:
        raise ValueError(name) from error

class Careless:
    def __del__(self):
        fail()

log.info("report issued", study=3)
library = logging.getLogger("library")
library.error("no match for %s", name)
library.error(f"no match for {name}")
library.error(KeyError(name))
library.log(35, name)
warnings.warn(name)
pydicom.Dataset().PatientBirthDate = name
printing = logging.getLogger("printing")
printing.propagate = False
printing.addHandler(logging.StreamHandler(sys.stdout))
try:
    fail()
except ValueError as error:
    log.exception("step failed")
    log.warning("as a value", cause=error)
    library.exception("library failed")
    printing.exception("for %s", name)
thread = threading.Thread(target=fail)
thread.start()
thread.join()
Careless()
fail()
"""


@pytest.fixture(scope="module")
def run():
    command = [sys.executable, "-c", SCRIPT, "Okafor"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def events(run):
    return {line["event"]: line for line in map(json.loads, run.stderr.splitlines())}


def test_a_name_gets_through_no_logger_warning_or_traceback(run, events):
    assert {"library failed", "thread crashed", "clean-up failed", "crashed"} <= set(events)
    assert run.stdout == "for %s\n"
    assert "Okafor" not in run.stderr


def test_our_own_events_keep_their_fields(events):
    event = events["report issued"]
    assert (event["level"], event["study"], event["timestamp"][-1]) == ("info", 3, "Z")


def test_a_librarys_message_keeps_its_template_and_place(events):
    event = events["no match for %s"]
    assert (event["logger"], event["source"]) == ("library", "<string>:21")


def test_an_exception_keeps_its_type_cause_and_stack(events):
    event = events["step failed"]
    assert event["error"] == "ValueError <- FileNotFoundError: No such file or directory"
    assert event["stack"][-1] == "<string>:13 fail"


def test_a_log_whose_disk_is_full_stops_nothing():
    script = "from dicom_node import logs; logs.configure(); logs.log.error('lost'); print('on')"
    with Path("/dev/full").open("w") as full:
        assert subprocess.check_output([sys.executable, "-c", script], stderr=full) == b"on\n"
