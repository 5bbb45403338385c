"""The CUDA runtime: half precision, channels-last, and one captured graph per lane and shape.

Each lane has its own stream, so the card works on several photographs at once, from any number
of studies, and no photograph waits for a batch to fill.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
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
SHAPES_PER_LANE = 2

Step = Callable[[], None]


class Card:
    """All that only CUDA can do."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        if self.device.type != "cuda" or not torch.cuda.is_available():
            raise RuntimeError(f"device {device!r} is not available; use 'auto' or 'cpu'")
        self.name = torch.cuda.get_device_name(device)

    def open_lane(self) -> None:
        torch.cuda.set_device(self.device.index or 0)
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]

    def host_buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, pin_memory=True)

    def record(self, step: Step) -> Step:
        """What it returns repeats the step's work on this lane, and waits for the end."""
        stream, graph = torch.cuda.current_stream(), torch.cuda.CUDAGraph()
        stream.synchronize()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()

        def replay() -> None:
            graph.replay()
            stream.synchronize()

        return replay


@dataclass(frozen=True, slots=True)
class Captured:
    """`replay` reads `inputs` and writes `outputs`, both in host memory."""

    replay: Step
    inputs: list[NDArray[np.uint8]]
    outputs: list[NDArray[Any]]


class CudaRuntime:
    def __init__(self, options: Options, card: Card) -> None:
        self._card, self._half = card, not options.exact
        self.name = f"{card.name}, {'fp16' if self._half else 'f32'}"
        self.lanes = min(len(os.sched_getaffinity(0)), MOST_LANES)
        self._networks = {name: load_served(name, options.weights) for name in NETWORKS}
        for network in self._networks.values():
            network.to(card.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._local = threading.local()
        self._capturing = threading.Lock()

    def run(self, network: str, picture: Pixels, inside: NDArray[np.uint8]) -> list[NDArray[Any]]:
        lane = vars(self._local)
        if not lane:
            self._card.open_lane()
        if network not in lane:
            lane[network] = lru_cache(SHAPES_PER_LANE)(partial(self._capture, network))
        captured: Captured = lane[network](picture.shape, inside.shape)
        for buffer, values in zip(captured.inputs, (picture, inside), strict=True):
            np.copyto(buffer, values)
        captured.replay()
        return captured.outputs

    def _capture(self, network: str, *shapes: tuple[int, ...]) -> Captured:
        card = self._card

        def forward() -> tuple[Tensor, ...]:
            on_device = [each.to(card.device, non_blocking=True) for each in inputs]
            with torch.autocast(card.device.type, torch.float16, self._half, cache_enabled=False):
                return tuple(self._networks[network](*on_device))

        def step() -> None:
            for output, result in zip(outputs, forward(), strict=True):
                output.copy_(result, non_blocking=True)

        with self._capturing:
            inputs = [card.host_buffer(shape, torch.uint8) for shape in shapes]
            outputs = [card.host_buffer(each.shape, each.dtype) for each in forward()]
            replay = card.record(step)
        return Captured(
            replay, [each.numpy() for each in inputs], [each.numpy() for each in outputs]
        )
