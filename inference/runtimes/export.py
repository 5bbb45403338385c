"""Convert the served networks for OpenVINO. A process of its own, so that torch's memory goes."""

import sys
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file

from inference.field import CELL
from inference.manifest import NETWORKS, RANGES, weights_file
from inference.runtimes.integer import quantise
from inference.runtimes.quiet_openvino import openvino
from inference.runtimes.served import load_served


def export(weights: Path, out: Path, precision: str) -> None:
    example = torch.zeros(128, 128, 3).byte(), torch.ones(128 // CELL, 128 // CELL).byte()
    for name in NETWORKS:
        served = load_served(name, weights)
        if (name, precision) == ("lesions", "int8"):
            quantise(served.network, load_file(weights_file(weights, RANGES)))
        with warnings.catch_warnings(action="ignore"):
            model = openvino.convert_model(
                served, example_input=example, input=[[-1, -1, 3], [-1, -1]]
            )
        openvino.save_model(model, out / f"{name}.xml", compress_to_fp16=False)


if __name__ == "__main__":
    export(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
