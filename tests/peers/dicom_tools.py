"""DCMTK's and dicom3tools' programs."""

import os
import subprocess
import sysconfig

from tests.peers.processes import LOOPBACK, require


def dciodvfy_errors(path):
    """dciodvfy can print an error and still exit with 0, so its output decides."""
    result = _run(require("dciodvfy", "dicom3tools"), path)
    lines = (result.stdout + result.stderr).splitlines()
    errors = [line for line in lines if "Error" in line or line.startswith("Abort")]
    return errors or ([f"dciodvfy exited with {result.returncode}"] if result.returncode else [])


def dsrdump(path):
    result = _run(dcmtk("dsrdump"), "+Pl", "+U8", path)
    assert result.returncode == 0, result.stderr
    return result.stdout


def storescu(port, *paths, called="RETINODE", calling="CAMERA", options=("--propose-jpeg8",)):
    titles = ("-aet", calling, "-aec", called)
    result = _run(dcmtk("storescu"), "--required", *options, *titles, LOOPBACK, port, *paths)
    assert result.returncode == 0, result.stderr


def dcmtk(program):
    """pynetdicom installs scripts of the same names, which an activated venv would find first."""
    folders = [each for each in os.get_exec_path() if each != sysconfig.get_path("scripts")]
    return require(program, "dcmtk", os.pathsep.join(folders))


def _run(*command):
    return subprocess.run(
        [str(each) for each in command],
        capture_output=True,
        errors="replace",
        timeout=120,
        env=os.environ | {"TCP_NODELAY": "1"},
    )
