"""Faults for the worker's process, which is otherwise the real one.

A file whose name holds `crash` or `hang` does that to the decoder; one that contains the words
CRASH THE DECODER crashes it too. While the file `device` exists in the returned folder, its text
says how the network fails. `batches` lists each batch's size.
"""

import os

SITECUSTOMIZE = """
import os, signal, sys, threading
from pathlib import Path

if "dicom_node.analysis" in sys.orig_argv:
    from dicom_node.intake import instance
    from inference.analyzer import Analyzer

    folder = Path(__file__).parent
    read, analyze = instance.read_photographs, Analyzer.analyze

    def faulty_read(path):
        if "crash" in path.name or b"CRASH THE DECODER" in path.read_bytes():
            os.kill(os.getpid(), signal.SIGKILL)
        if "hang" in path.name:
            threading.Event().wait()
        return read(path)

    def faulty_analyze(self, photographs):
        with (folder / "batches").open("a") as log:
            print(len(photographs), file=log)
        fault = (folder / "device").read_text() if (folder / "device").exists() else ""
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "odd shape" and any(each.eye == "R" for each in photographs):
            raise IndexError
        if fault == "out of memory":
            raise RuntimeError("CUDA out of memory")
        return analyze(self, photographs)

    instance.read_photographs, Analyzer.analyze = faulty_read, faulty_analyze
"""


def inject(monkeypatch, folder):
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder
