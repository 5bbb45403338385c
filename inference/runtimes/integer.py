"""Eight-bit arithmetic for the lesion decoder, within ranges that training has measured."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

# In the encoder too it would save a tenth of the time, but change 1.5% of referrals.
IN_INTEGERS = ("decoder.", "maps")
STEPS = 255


def integer_layers(network: nn.Module) -> dict[str, nn.Conv2d]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and name.startswith(IN_INTEGERS)
    }


def quantise(network: nn.Module, ranges: Mapping[str, Tensor]) -> None:
    """Round each layer's input and weights, in the form that OpenVINO turns into integers.

    A range is the lowest and the highest input, by channel.
    """
    for name, layer in integer_layers(network).items():
        low, high = float(ranges[name][0].min()), float(ranges[name][1].max())
        step = max(high - low, 1e-4) / STEPS
        weight_step = layer.weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / (STEPS // 2)
        zero = round(-low / step)
        layer.forward = partial(_rounded, layer, step, zero, weight_step)  # type: ignore[method-assign]


def _rounded(
    layer: nn.Conv2d, step: float, zero: int, weight_step: Tensor, values: Tensor
) -> Tensor:
    values = torch.fake_quantize_per_tensor_affine(values, step, zero, 0, STEPS)
    centre, reach = torch.zeros_like(weight_step, dtype=torch.int32), STEPS // 2
    weight = torch.fake_quantize_per_channel_affine(
        layer.weight, weight_step, centre, 0, -reach, reach
    )
    result: Tensor = layer._conv_forward(values, weight, layer.bias)
    return result
