"""The networks of the default method: estimates, the choice of a code, and its service."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from privatizer.networks.backbones import Backbone
from privatizer.networks.blocks import Encoder, probabilities
from privatizer.networks.features import Features

DITHER = 0.03


class Estimator(nn.Module):
    """Calibrated class probabilities of several attributes, side by side."""

    sharpness: Tensor

    def __init__(self, backbone: Backbone, sizes: Sequence[int]) -> None:
        super().__init__()
        self.backbone, self.sizes = backbone, list(sizes)
        self.register_buffer("sharpness", torch.ones(sum(sizes)))

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        return probabilities(self.backbone(x, augment).float() * self.sharpness, self.sizes)


class Content(nn.Module):
    """What `--retain` keeps: the leading principal components of the features."""

    mean: Tensor
    axes: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("mean", torch.zeros(features.width))
        self.register_buffer("axes", torch.zeros(features.width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (self.tamed(x) - self.mean) @ self.axes

    def tamed(self, x: Tensor) -> Tensor:
        """Features cut off at 2.5 spreads, so that no code is spent on outliers."""
        return self.features(x).flatten(1).clamp(-2.5, 2.5)


class Gate(nn.Module):
    """Multiplies the `gated` estimates by the one at `condition`, which makes them joint ones."""

    gated: Tensor

    def __init__(self, condition: int, gated: Sequence[bool]) -> None:
        super().__init__()
        self.condition = condition
        self.register_buffer("gated", torch.tensor(gated))

    def forward(self, estimates: Tensor) -> Tensor:
        return torch.where(self.gated, estimates * estimates[:, self.condition, None], estimates)


class Coder(Encoder):
    """Gives each record the code that scores highest: linear in the estimates, less any dither."""

    weight: Tensor
    bias: Tensor
    waves: Tensor

    def __init__(self, estimator: Estimator, content: Content | None, gate: Gate | None) -> None:
        super().__init__()
        self.estimator, self.content, self.gate = estimator, content, gate
        self.register_buffer("weight", torch.zeros(1, 1))
        self.register_buffer("bias", torch.zeros(1))
        self.register_buffer("waves", torch.zeros(1, 0))

    def estimates(self, x: Tensor, augment: bool = False) -> Tensor:
        """N × (kept classes + hidden classes + content)."""
        estimated = self.estimator(x, augment)
        if self.gate:
            estimated = self.gate(estimated)
        return estimated if self.content is None else torch.cat([estimated, self.content(x)], 1)

    def scores(self, x: Tensor) -> Tensor:
        """N × codes."""
        estimates = self.estimates(x)
        scores = torch.addmm(self.bias, estimates, self.weight)
        if classes := self.waves.shape[1]:
            return scores - dither(self.waves, estimates[:, :classes].T).T
        return scores

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.scores(x).argmax(1)


class NearestRow(nn.Module):
    """The service of a finite release: finds the row that was sent and gives its stored logits."""

    mean: Tensor
    spread: Tensor
    rows: Tensor
    logits: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "spread", "rows", "logits"):
            self.register_buffer(name, torch.zeros(1))

    def store(self, table: Tensor, logits: Tensor) -> None:
        flat = _flat(table)
        self.mean, spread = flat.mean(0), flat.std(0, correction=0)
        self.spread = spread.where(spread > 0, 1)
        self.rows, self.logits = (flat - self.mean) / self.spread, logits

    def forward(self, release: Tensor) -> Tensor:
        x = (_flat(release) - self.mean) / self.spread
        return self.logits[(2 * x @ self.rows.T - self.rows.square().sum(1)).argmax(1)]


def dither(waves: Tensor, probabilities: Tensor) -> Tensor:
    """Codes × N small costs, which tell apart records whose classes × N estimates nearly agree."""
    return DITHER * (waves @ probabilities.clamp(min=1e-12).log()).sin()


def _flat(release: Tensor) -> Tensor:
    flat = release.flatten(1).float()
    return torch.where(flat.isnan(), 0, flat)
