"""Kill the node outright at random moments under load; count what was lost or doubled.

python -m benchmarks.kills [--kills 50] [--seed 1]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.killing import faults_after_kills
from tests.peers.medplum import Medplum
from tests.peers.orthanc import Orthanc
from tests.running_node import RunningNode

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Orthanc(Path(folder, "orthanc")) as orthanc,
        Medplum(folder) as medplum,
        RunningNode(folder, pacs=[orthanc.settings()], fhir=medplum.settings()) as node,
    ):
        images, faults = faults_after_kills(node, orthanc, medplum, args.kills, args.seed)
    print(f"{args.kills} kills, {images} images acknowledged, {len(faults)} faults")
    sys.exit("\n".join(faults) or None)
