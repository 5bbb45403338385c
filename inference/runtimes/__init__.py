"""Ways to run the networks: OpenVINO on a CPU, torch on CUDA. Both derive from `served.py`."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from inference.manifest import Manifest
from inference.options import Options
from inference.photograph import Pixels

GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")  # Linux; Linux under Windows


class Runtime(Protocol):
    name: str
    lanes: int  # how many threads should call `run` at once

    def run(self, network: str, picture: Pixels, inside: NDArray[np.uint8]) -> list[NDArray[Any]]:
        """The outputs are valid until this thread runs the same network again."""


def resolve_device(device: str) -> str:
    """Importing torch takes seconds, so it is asked only where there is a GPU driver."""
    if device != "auto":
        return device
    if not any(Path(path).exists() for path in GPU_DEVICE_FILES):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def load_runtime(options: Options, manifest: Manifest) -> Runtime:
    device = resolve_device(options.device)
    if device == "cpu":
        from inference.runtimes.cpu import CpuRuntime

        return CpuRuntime(options, manifest)
    from inference.runtimes.cuda import Card, CudaRuntime

    return CudaRuntime(options, Card(device))
