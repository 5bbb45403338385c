"""Measure how far each layer's input ranges, so that a CPU can run it in eight bits."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from inference.networks import LesionNetwork
from inference.runtimes.integer import integer_layers
from inference.training.bank import Bank
from inference.training.cameras import another_camera
from inference.training.loop import place
from inference.training.views import Dice

WINDOWS = 96
WINDOW_SIDE = 512


@torch.no_grad()
def measure_ranges(network: LesionNetwork, bank: Bank, out: Path) -> None:
    seen: dict[str, list[Tensor]] = {}

    def note(name: str, _: object, inputs: tuple[Tensor]) -> None:
        bounds = torch.stack([-inputs[0].amin((0, 2, 3)), inputs[0].amax((0, 2, 3))])
        seen.setdefault(name, []).append(bounds.clamp(min=0))

    place(network.eval(), bank.device)
    layers = integer_layers(network).items()
    hooks = [layer.register_forward_pre_hook(partial(note, name)) for name, layer in layers]
    for example in bank.drawer(bank.examples)(min(WINDOWS, 4 * len(bank.examples))):
        picture, inside = bank.pictures([bank.crop(example, WINDOW_SIDE)])
        network(another_camera(picture, inside, Dice(1, bank.device)), inside)
    for hook in hooks:
        hook.remove()
    signs = torch.tensor([[-1], [1]])
    save_file({name: torch.stack(each).amax(0).cpu() * signs for name, each in seen.items()}, out)
