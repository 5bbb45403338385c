"""Starting a peer and waiting for it."""

import shutil
import socket
import subprocess
import time

import pytest

LOOPBACK = "127.0.0.1"


def require(program, package, path=None):
    """The program's path; the test is skipped without it."""
    found = shutil.which(program, path=path)
    return found or pytest.skip(f"{program} is not installed (package {package})")


def free_port():
    with socket.socket() as sock:
        sock.bind((LOOPBACK, 0))
        return sock.getsockname()[1]


def wait_until(condition, what="the condition", timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


def start(command, log, ready_text, **options):
    """Run the command until it prints `ready_text` into the file `log`."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def is_ready():
        assert process.poll() is None, log.read_text(errors="replace")
        return ready_text.encode() in log.read_bytes()

    try:
        wait_until(is_ready, f"{command[0]} to start")
    except BaseException:
        stop(process)
        raise
    return process


def stop(process):
    process.kill()
    process.wait()
