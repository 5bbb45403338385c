"""The one training loop: AdamW, a cosine schedule, averaged weights, and resuming after a stop."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

Losses = Mapping[str, Tensor]
CHECKPOINT_SECONDS = 60
REPORT_SECONDS = 20
WARM_UP = 0.04


@dataclass(frozen=True, slots=True)
class Schedule:
    """It ends after `steps` or `minutes`, and the rate decays towards whichever comes first."""

    steps: int
    rate: float
    minutes: float = math.inf
    encoder_rate_share: float = 1.0  # for parameters under the name `encoder`
    weight_decay: float = 0.05


def load_weights(network: nn.Module, path: Path) -> None:
    network.load_state_dict(load_file(path))


def save_weights(network: nn.Module, path: Path, **notes: str) -> None:
    state = {
        name: (value.half() if value.ndim > 1 else value).contiguous().cpu()
        for name, value in network.state_dict().items()
    }
    # `save_file` would ignore the umask, and the service's user could not read the file.
    path.with_suffix(".part").write_bytes(save(state, notes))
    path.with_suffix(".part").replace(path)


class _Float32Convolution(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to the device, in the form that trains fastest there."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.set_flush_denormal(True)  # a confident background is full of them, and they are slow
    for layer in network.modules():
        # A CPU's bfloat16 gradients of wide or strided depthwise kernels are far slower.
        if device.type != "cpu" or type(layer) is not nn.Conv2d or layer.groups == 1:
            continue
        if (layer.kernel_size, layer.stride) != ((3, 3), (1, 1)):
            layer.__class__ = _Float32Convolution


def fit(network: nn.Module, losses: Callable[[], Losses], schedule: Schedule, out: Path) -> None:
    """Minimise the sum of `losses()`, which draws a batch, and write averaged weights to `out`."""
    average = copy.deepcopy(network)
    optimiser = _optimiser(network, schedule)
    checkpoint = out.with_suffix(".checkpoint")
    parts: dict[str, Any] = {"network": network, "average": average, "optimiser": optimiser}
    step, seconds = 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        step, seconds = state["step"], state["seconds"]
        print(f"{out.stem}: resuming at step {step}", flush=True)

    live, averaged = (
        [value for value in each.state_dict().values() if value.is_floating_point()]
        for each in (network, average)
    )
    network.train()
    recent: list[Tensor] = []
    saved = reported = seconds
    while (progress := max(step / schedule.steps, seconds / 60 / schedule.minutes)) < 1:
        started = time.monotonic()
        share = min((progress + 1e-3) / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * share
        named = losses()
        terms = torch.stack([each.float() for each in named.values()])
        torch.autograd.backward(terms.sum())
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        optimiser.zero_grad()
        torch._foreach_lerp_(averaged, live, max(0.002, 10 / (step + 10)))
        step += 1
        if step > 2:  # the first steps compile
            seconds += time.monotonic() - started

        recent.append(terms.detach())
        if seconds - reported > REPORT_SECONDS:
            means = torch.stack(recent).mean(0).tolist()
            if not math.isfinite(sum(means)):
                raise FloatingPointError(f"{out.stem}: the loss diverged by step {step}")
            figures = "  ".join(f"{n} {v:.3f}" for n, v in zip(named, means, strict=True))
            print(f"{out.stem}: {progress:4.0%}  step {step}  {figures}", flush=True)
            recent, reported = [], seconds
        if seconds - saved > CHECKPOINT_SECONDS:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**state, "step": step, "seconds": seconds}, out.with_suffix(".part"))
            out.with_suffix(".part").replace(checkpoint)
            saved = seconds

    save_weights(average, out, steps=str(step), seconds=f"{seconds:.0f}")
    checkpoint.unlink(missing_ok=True)
    print(f"{out.stem}: {step} steps in {seconds:.0f} s", flush=True)


def _optimiser(network: nn.Module, schedule: Schedule) -> torch.optim.AdamW:
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(("encoder" in name, parameter.ndim > 1), []).append(parameter)
    return torch.optim.AdamW(
        [
            {
                "params": parameters,
                "peak": schedule.rate * (schedule.encoder_rate_share if encoder else 1),
                "weight_decay": schedule.weight_decay * decays,
            }
            for (encoder, decays), parameters in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )
