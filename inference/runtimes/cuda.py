"""The CUDA runtime: half precision, channels-last, and one captured graph per lane and shape.

Each lane has its own stream, so the card works on several photographs at once, from any number
of studies, and no photograph waits for a batch to fill.
"""

import os
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inference.manifest import NETWORKS
from inference.options import Options
from inference.photograph import Pixels
from inference.runtimes.served import load_served

MOST_LANES = 12


@dataclass(frozen=True, slots=True)
class Captured:
    """A graph that reads `inputs` and writes `outputs`, both in pinned host memory."""

    graph: torch.cuda.CUDAGraph
    inputs: list[NDArray[np.uint8]]
    outputs: list[NDArray[Any]]


class CudaRuntime:
    def __init__(self, options: Options, device: str) -> None:
        self._device = torch.device(device)
        if self._device.type != "cuda" or not torch.cuda.is_available():
            raise RuntimeError(f"device {device!r} is not available; use 'auto' or 'cpu'")
        self._half = not options.exact
        self.name = f"{torch.cuda.get_device_name(device)}, {'fp16' if self._half else 'f32'}"
        self.lanes = min(len(os.sched_getaffinity(0)), MOST_LANES)
        self._networks = {
            name: load_served(name, options.weights).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for name in NETWORKS
        }
        self._local = threading.local()
        self._capturing = threading.Lock()

    def run(self, network: str, picture: Pixels, inside: NDArray[np.uint8]) -> list[NDArray[Any]]:
        lane = vars(self._local)
        if "stream" not in lane:
            torch.cuda.set_device(self._device.index or 0)
            lane["stream"] = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            torch.cuda.set_stream(lane["stream"])
        if network not in lane or lane[network].inputs[0].shape != picture.shape:
            with self._capturing:
                lane.pop(network, None)
                lane[network] = self._capture(network, picture, inside)
        captured: Captured = lane[network]
        for buffer, values in zip(captured.inputs, (picture, inside), strict=True):
            np.copyto(buffer, values)
        captured.graph.replay()
        lane["stream"].synchronize()
        return captured.outputs

    def _capture(self, network: str, *examples: NDArray[np.uint8]) -> Captured:
        inputs = [torch.from_numpy(each).pin_memory() for each in examples]

        def forward() -> tuple[Tensor, ...]:
            on_device = [each.to(self._device, non_blocking=True) for each in inputs]
            with torch.autocast("cuda", torch.float16, self._half, cache_enabled=False):
                return tuple(self._networks[network](*on_device))

        outputs = [torch.empty(r.shape, dtype=r.dtype, pin_memory=True) for r in forward()]
        torch.cuda.current_stream().synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for output, result in zip(outputs, forward(), strict=True):
                output.copy_(result, non_blocking=True)
        finally:
            graph.capture_end()
        return Captured(
            graph, [each.numpy() for each in inputs], [each.numpy() for each in outputs]
        )
