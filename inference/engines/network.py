"""What the methods with a network share."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from inference.engines.method import Method
from inference.field import Field
from inference.networks import contrast


class Network(nn.Module, Method):
    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def place(self, device: torch.device | str) -> None:
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def restore(self, weights: Path, device: str) -> None:
        self.load_state_dict(load_file(weights))
        self.place(device)
        self.eval()

    def picture(self, field: Field) -> Tensor:
        """What the network looks at, channels first: by default, what the default model does."""
        return self.contrast(field.canvas, field.inside, span=15)

    def contrast(self, pixels: NDArray[np.uint8], inside: NDArray[np.uint8], span: int) -> Tensor:
        colour, cells = (torch.tensor(each, device=self.device) for each in (pixels, inside))
        return contrast(colour.permute(2, 0, 1)[None].float(), cells[None, None].float(), span)[0]
