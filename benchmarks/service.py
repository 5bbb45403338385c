"""The whole service, from C-STORE to Orthanc and Medplum, which share this machine with it.

python -m benchmarks.service FOLDER_OF_JPEGS [--photographs 2000] [--studies 20]
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
from sqlalchemy import func, select

from benchmarks import load
from dicom_node.intake.receive import Intake
from dicom_node.store.tables import AuditEvent, Corrections
from dicom_node.study.objects import build_for_photograph, source_of
from dicom_node.worker import Worker
from inference.findings import Eye
from inference.options import Options
from tests.peers.dicom_tools import storescu
from tests.peers.medplum import Medplum
from tests.peers.orthanc import Orthanc
from tests.running_node import RunningNode
from tests.structured_reports.examples import scattered

SETTLE_SECONDS = 3  # for the latency: long enough for the analysis to be over


def findings_alone(paths):
    with Worker(Options()) as worker:
        worker.analyze(paths[:8])
        start = time.perf_counter()
        worker.analyze(paths)
        return (time.perf_counter() - start) / len(paths)


def sustained(node, warm_up, studies):
    storescu(node.dicom_port, *(path for paths in warm_up.values() for path in paths))
    load.await_delivery(node, len(warm_up))
    pids = node.child.pid, *node.workers
    paths = [path for each in studies.values() for path in each]
    intake, samples = Intake(node.settings, node.store), []

    def sample():
        samples.append((sum(map(load.resident_megabytes, pids)), intake.waiting()))

    def send():
        for first in range(0, len(paths), 100):
            storescu(node.dicom_port, *paths[first : first + 100])

    cpu, start = [load.cpu_seconds(pid) for pid in pids], time.perf_counter()
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        load.await_delivery(node, len(warm_up) + len(studies), sample)
        sending.result()
    seconds = (time.perf_counter() - start) / len(paths)
    node_ms, worker_ms = (
        (load.cpu_seconds(pid) - before) * 1000 / len(paths)
        for pid, before in zip(pids, cpu, strict=True)
    )
    memory, backlog = np.transpose(samples)
    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
    print(f"whole service        {seconds * 1000:.0f} ms a photograph, {1 / seconds:.1f} a second")
    print(f"  processor time     node {node_ms:.0f} ms, analysis process {worker_ms:.0f} ms")
    print(f"  memory by quarter  {quarters} MB at most; backlog up to {backlog.max():.0f}")
    return seconds


def with_backlog(node, paths):
    """All of them wait when the node starts. It works off a tenth."""
    intake, memory = Intake(node.settings, node.store), []
    for path in paths:
        intake.receive(path, "CAMERA")
    waiting = intake.waiting()

    def sample():
        memory.append(sum(map(load.resident_megabytes, (node.child.pid, *node.workers))))

    with node:
        load.await_delivery(node, len(paths) // load.PHOTOGRAPHS_PER_STUDY // 10, sample)
    print(f"backlog of {waiting:<9} {max(memory):.0f} MB at most")


def plant_lesions(node, study_id):
    """1,500 in each photograph of the right eye, with the objects that analysis would build."""
    with node.store.changing(study_id) as (_, study):
        photos = {photo: photo.image for photo in study.photos if photo.findings.eye is Eye.RIGHT}
        for photo in photos:
            photo.findings = replace(photo.findings, lesions=scattered(1500, photo.findings.size))
    for photo, image in photos.items():
        build_for_photograph(node.store, source_of(node.store, image, photo, Corrections()), image)


def latency(node, uid, paths, crowded):
    before = load.delivered(node)
    storescu(node.dicom_port, *paths)
    study = node.wait(lambda: time.sleep(0.2) or ((s := node.study(uid)).analyse_at is None and s))
    if crowded:
        plant_lesions(node, study.id)
    assert not node.study(uid).versions, "the study settled before it was analysed: too busy"
    load.await_delivery(node, before + 1)
    with node.store.reading() as session:
        last = select(func.max(AuditEvent.at)).filter_by(study_id=study.id, action="deliver")
        settled = study.images[-1].received_at + timedelta(seconds=SETTLE_SECONDS)
        return (session.scalar(last) - settled).total_seconds()


def main(args, folder):
    jpegs = [path.read_bytes() for path in sorted(args.jpegs.glob("*.jpg"))]
    with Orthanc(folder / "orthanc") as orthanc, Medplum(folder) as medplum:

        def studies(count):
            return load.write_studies(jpegs, count, folder / "camera", medplum.add_patient)

        def serve(name, quiet):
            waits = {"settle_seconds": quiet, "incomplete_after_seconds": quiet}
            peers = {"pacs": [orthanc.settings()], "fhir": medplum.settings()}
            return RunningNode(folder / name, dicom=waits, **peers)

        batch = studies(args.photographs // load.PHOTOGRAPHS_PER_STUDY)
        paths = [path for each in batch.values() for path in each]
        alone = findings_alone(paths[:100])
        print(f"findings alone       {alone * 1000:.0f} ms a photograph")
        with serve("sustained", 0.5) as node:
            whole = sustained(node, studies(2), batch)
        print(f"  against findings   {whole / alone:.2f} times their cost")
        with_backlog(serve("backlog", 0.5), paths)

        with serve("latency", SETTLE_SECONDS) as node:
            node.wait_until_ready()
            for name, crowded in (("as found", False), ("1,500 lesions", True)):
                seconds = [latency(node, *each, crowded) for each in studies(args.studies).items()]
                median, slow = statistics.median(seconds), np.percentile(seconds, 95)
                print(f"settled to delivered {median:.2f} s median, {slow:.2f} s p95 ({name})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jpegs", type=Path)
    parser.add_argument("--photographs", type=int, default=2000, help="in the sustained run")
    parser.add_argument("--studies", type=int, default=20, help="in each run for the latency")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
