"""NFOVSTN-LSTM: microaneurysm candidates judged by a graph transformer, ViT, LSTM and SVM."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from torch import Tensor, nn

from inference.engines.network import Network
from inference.engines.nfovstn_candidates import (
    LBP_CODES,
    NODE_FEATURES,
    PATCH,
    VASCULAR_FEATURES,
    find_candidates,
    patches,
)
from inference.engines.painting import Planes, circle_boxes, paint
from inference.field import Field
from inference.findings import LesionKind
from inference.networks import enlarge

ENCODER = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
VIT_WIDTH = 192
ZOOM = 2
GRAPH_WIDTH = 64
HIDDEN = 256
SUPPORT = 6000  # the most candidates that the SVM learns from


def _z_score(features: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(features, affine=False)


class RbfSvm(nn.Module):
    """scikit-learn fits it. As tensors it is stored and loaded without unpickling."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors = nn.Buffer(torch.zeros(SUPPORT, HIDDEN))
        self.coefficients = nn.Buffer(torch.zeros(SUPPORT))  # 0 where there is no support vector
        self.intercept = nn.Buffer(torch.zeros(1))
        self.gamma = nn.Buffer(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        kernel = (-self.gamma * torch.cdist(features, self.vectors).square()).exp()
        return kernel @ self.coefficients + self.intercept


class Sequencer(nn.Module):
    """The LSTM reads a candidate's features in the paper's order: vessels, graph, appearance."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            ENCODER, pretrained=pretrained, img_size=ZOOM * PATCH, num_classes=0, drop_path_rate=0.1
        )
        fused = VIT_WIDTH + LBP_CODES
        self.vascular = nn.Sequential(
            _z_score(VASCULAR_FEATURES), nn.Linear(VASCULAR_FEATURES, HIDDEN)
        )
        self.graph = nn.Sequential(
            nn.Linear(NODE_FEATURES, GRAPH_WIDTH),
            *(
                nn.TransformerEncoderLayer(GRAPH_WIDTH, 4, 2 * GRAPH_WIDTH, batch_first=True)
                for _ in range(2)
            ),
            nn.Linear(GRAPH_WIDTH, HIDDEN),
        )
        self.appearance = nn.Sequential(_z_score(fused), nn.Linear(fused, HIDDEN))
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, num_layers=3, batch_first=True)
        self.normalise = _z_score(HIDDEN)
        self.logit = nn.Linear(HIDDEN, 1)  # what training's BCE acts on; the SVM replaces it

    def forward(self, squares: Tensor, vascular: Tensor, graph: Tensor, texture: Tensor) -> Tensor:
        seen = self.encoder(enlarge(squares, ZOOM)).float()
        with torch.autocast(seen.device.type, enabled=False):
            stages = [
                self.vascular(vascular),
                self.graph(graph)[:, 0],
                self.appearance(torch.cat([seen, texture], dim=1)),
            ]
            features: Tensor = self.normalise(self.lstm(torch.stack(stages, dim=1))[0][:, -1])
        return features


class Nfovstn(Network):
    kinds = (LesionKind.MICROANEURYSM,)

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.sequencer = Sequencer(pretrained)
        self.svm = RbfSvm()

    def describe(self, field: Field) -> tuple[Planes, Sequence[Tensor]] | None:
        """The candidates' circles, and the sequencer's arguments for them."""
        if (found := find_candidates(field)) is None:
            return None
        squares = patches(self.picture(field).permute(1, 2, 0).cpu().numpy(), found.circles)
        features = squares, found.vascular, found.graph, found.texture
        return found.circles, [torch.tensor(each, device=self.device) for each in features]

    @torch.inference_mode()
    def confidences(self, field: Field) -> Planes:
        if (described := self.describe(field)) is None:
            return np.zeros((1, *field.canvas.shape[:2]), np.float32)
        circles, features = described
        margins = self.svm(self.sequencer(*features))
        return paint(field, circle_boxes(circles), (2 * margins).sigmoid().cpu().numpy())[None]


def create(name: str, pretrained: bool) -> Nfovstn:
    return Nfovstn(pretrained)
