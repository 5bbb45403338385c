"""How many photographs a second the nodes can receive, track and hand on through PostgreSQL.

    python -m benchmarks.coordination [--nodes 3] [--photographs 2000]

Left out: the model, the building of objects, and the two destinations, which all answer at once.
Left in: C-STORE of thumbnails, synced files, our tables and DBOS. The throw-away PostgreSQL does
not sync its log, and everything shares this machine.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks import load
from dicom_node.cli import app
from inference.findings import DmeRisk, Grade, PhotoFindings, Status
from tests import cameras
from tests.peers.dicom_tools import storescu
from tests.peers.postgres import postgres_server
from tests.running_node import RunningNode

FOUND = PhotoFindings(Status.GRADED, size=(64, 64), dr_grade=Grade.NONE, dme_risk=DmeRisk(0))
NOWHERE = [{"name": n, "host": "127.0.0.1", "port": 1, "ae_title": "NONE"} for n in ("one", "two")]


class InstantWorker(ExitStack):
    ready = True

    def submit(self, path):
        future = Future()
        future.set_result([FOUND])
        return future


def serve_hollow():
    with (
        patch("dicom_node.study.photographs.Worker", lambda options: InstantWorker()),
        patch("dicom_node.study.objects.build_for_photograph", lambda *_: []),
        patch("dicom_node.study.objects.build_for_report", lambda *_: {}),
        patch("dicom_node.delivery.cstore.CStoreDestination.send", lambda *_: None),
    ):
        app()


def main(args, folder, database_url):
    thumbnail = cameras.jpeg(cameras.retina_pixels()[::22, ::22])
    count = args.photographs // load.PHOTOGRAPHS_PER_STUDY
    studies = load.write_studies([thumbnail], count, folder / "camera")
    paths = [path for each in studies.values() for path in each]
    nodes = [
        RunningNode(
            folder / str(number),
            command=(sys.executable, "-m", "benchmarks.coordination", "serve"),
            data_dir=str(folder / "shared"),
            database_url=database_url,
            pacs=NOWHERE,
        )
        for number in range(args.nodes)
    ]
    with ExitStack() as running, ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(running.enter_context, nodes))

        def cpu():
            return sum(load.cpu_seconds(node.child.pid) for node in nodes)

        def send(number):
            storescu(nodes[number].dicom_port, *paths[number :: len(nodes)])

        before, start = cpu(), time.perf_counter()
        list(pool.map(send, range(len(nodes))))
        load.await_delivery(nodes[0], count)
        rate, cost = len(paths) / (time.perf_counter() - start), (cpu() - before) / len(paths)
    print(f"{len(nodes)} nodes: {rate:.1f} photographs a second, {cost * 1000:.0f} ms of CPU each")


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve_hollow()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--photographs", type=int, default=2000)
    with tempfile.TemporaryDirectory() as scratch, postgres_server() as new_database:
        main(parser.parse_args(), Path(scratch), new_database())
