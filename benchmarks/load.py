"""What the benchmarks of the running service share: a load, and what it costs."""

import os
import secrets
import time
from itertools import cycle, islice
from pathlib import Path

from sqlalchemy import func, select

from dicom_node.store.tables import DeliveryState, Study
from tests import cameras

PHOTOGRAPHS_PER_STUDY = 4


def write_studies(jpegs, count, folder, on_patient=lambda patient_id: None):
    """Each study's UID and files. A JPEG comment makes every photograph's bytes its own."""
    pictures, studies = cycle(jpegs), {}
    for _ in range(count):
        four = [
            each[:2] + b"\xff\xfe\x00\x0a" + secrets.token_bytes(8) + each[2:]
            for each in islice(pictures, PHOTOGRAPHS_PER_STUDY)
        ]
        patient_id = secrets.token_hex(6)
        on_patient(patient_id)
        visit = cameras.study(four[:2], four[2:], PatientID=patient_id)
        studies[visit[0].StudyInstanceUID] = cameras.save(visit, folder)
    return studies


def delivered(node):
    """How many studies have reached every destination."""
    done = select(func.count()).where(
        Study.delivery_state == DeliveryState.SENT,
        Study.analyse_at.is_(None),
        Study.settle_at.is_(None),
    )
    with node.store.reading() as session:
        return session.scalar(done)


def await_delivery(node, studies, on_poll=lambda: None):
    """Asks seldom, so as to take little from the node."""
    node.wait(lambda: delivered(node) >= studies or on_poll() or time.sleep(0.2), timeout=36000)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_megabytes(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
