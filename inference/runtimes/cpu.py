"""The CPU runtime: OpenVINO, in int8 and bfloat16 where the processor has them, else in float32."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.manifest import NETWORKS, RANGES, SHIPPED, Manifest, WeightsError
from inference.options import Options
from inference.photograph import Pixels
from inference.runtimes.quiet_openvino import openvino

MOST_LANES = 8
SHAPES_PER_LANE = 4  # fixed shapes run a quarter faster, but each takes 50 MB
PACKAGE = Path(__file__).parent.parent
SOURCES = ("networks.py", "runtimes/served.py", "runtimes/integer.py", "runtimes/export.py")


class CpuRuntime:
    """Each lane runs one photograph on its own cores, so that no core waits for another."""

    def __init__(self, options: Options, manifest: Manifest) -> None:
        self._core = _core()
        cores = len(os.sched_getaffinity(0))
        self.lanes = min(cores, MOST_LANES)
        # A processor with bfloat16 also has the eight-bit instructions that cannot overflow.
        able = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        floats = "bf16" if able and not options.exact else "f32"
        precision = "int8" if floats == "bf16" and RANGES in manifest.sha256 else floats
        self._folder = _exported(options.weights or SHIPPED, manifest, precision)
        self.name = f"CPU, OpenVINO {precision}"
        self._config = {
            "INFERENCE_PRECISION_HINT": floats,
            "INFERENCE_NUM_THREADS": cores // self.lanes,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,
        }
        self._local = threading.local()
        self._read = lru_cache(len(NETWORKS))(
            lambda n: self._core.read_model(self._folder / f"{n}.xml")
        )
        self._compiling = threading.Lock()

    def run(self, network: str, picture: Pixels, inside: NDArray[np.uint8]) -> list[NDArray[Any]]:
        lane = vars(self._local)
        if network not in lane:
            lane[network] = lru_cache(SHAPES_PER_LANE)(partial(self._compile, network))
        request = lane[network](picture.shape, inside.shape)
        previous, lane[f"last {network}"] = lane.get(f"last {network}", request), request
        if previous is not request:  # only the shape in use holds its working buffers
            previous.get_compiled_model().release_memory()
        outputs = request.infer([picture, inside], share_inputs=True, share_outputs=True)
        return list(outputs.to_tuple())

    def _compile(self, network: str, *shapes: tuple[int, ...]) -> Any:
        with self._compiling:
            model = self._read(network).clone()
        model.reshape({n: list(shape) for n, shape in enumerate(shapes)})
        return self._core.compile_model(model, "CPU", self._config).create_infer_request()


@cache
def _core() -> Any:
    """One for the process's life: once a core is freed, the next signal crashes the process."""
    # OpenVINO binds NumPy when it first meets an array, and two threads doing so deadlock.
    _ = openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True).data
    return openvino.Core()


def _exported(weights: Path, manifest: Manifest, precision: str) -> Path:
    """The converted networks, made on first use and kept in the user's cache folder."""
    key = hashlib.sha256(repr((manifest.sha256, precision, openvino.get_version())).encode())
    for source in SOURCES:
        key.update((PACKAGE / source).read_bytes())
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "retinode"
    folder = root / key.hexdigest()[:16]
    if folder.is_dir():
        return folder
    try:
        root.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=root)
    except OSError as error:
        advice = "set XDG_CACHE_HOME to a folder that this user can write"
        raise WeightsError(f"cannot write to {root} ({error.strerror}); {advice}") from error
    with scratch, (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            made = Path(scratch.name, "networks")
            made.mkdir()
            command = [sys.executable, "-m", "inference.runtimes.export"]
            command += [str(weights.resolve()), str(made), precision]
            done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True)
            if done.returncode:
                raise WeightsError(f"cannot convert the weights in {weights}: {done.stderr[-300:]}")
            for path in made.iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            made.rename(folder)
    return folder
