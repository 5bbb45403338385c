"""Run `retinode` as a user does."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "dicom_node"]


def retinode(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | environment,
    )


def studies_in(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
