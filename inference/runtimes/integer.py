"""Eight-bit arithmetic for the lesion network, within ranges that training has measured."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

# The first layers see faint detail beside bright, and would give most of the error for little gain.
KEPT_IN_FLOAT = ("encoder.conv_stem", "encoder.blocks.0.", "grade.")
STEPS = 255


def integer_layers(network: nn.Module) -> dict[str, nn.Conv2d]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and not name.startswith(KEPT_IN_FLOAT)
    }


def quantise(network: nn.Module, ranges: Mapping[str, Tensor]) -> None:
    """Round each layer's input and weights, in the form that OpenVINO turns into integers.

    A range is the lowest and the highest input, by channel.
    """
    for name, layer in integer_layers(network).items():
        low, high = ranges[name]
        if layer.groups == 1:  # it sums over its channels, so they must share a step
            low, high = low.amin(0, keepdim=True), high.amax(0, keepdim=True)
        step = (high - low).clamp(min=1e-4) / STEPS
        weight_step = layer.weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / (STEPS // 2)
        zero = (-low / step).round().int()
        layer.forward = partial(_rounded, layer, step, zero, weight_step)  # type: ignore[method-assign]


def _rounded(
    layer: nn.Conv2d, step: Tensor, zero: Tensor, weight_step: Tensor, values: Tensor
) -> Tensor:
    if len(step) == 1:
        values = torch.fake_quantize_per_tensor_affine(values, float(step), int(zero), 0, STEPS)
    else:
        values = torch.fake_quantize_per_channel_affine(values, step, zero, 1, 0, STEPS)
    centre, reach = torch.zeros_like(weight_step, dtype=torch.int32), STEPS // 2
    weight = torch.fake_quantize_per_channel_affine(
        layer.weight, weight_step, centre, 0, -reach, reach
    )
    result: Tensor = layer._conv_forward(values, weight, layer.bias)
    return result
