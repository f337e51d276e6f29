"""The stochastic filter Y = q(X, Z) of Bertran et al. for each kind of record, and its classifiers.

Each filter starts close to a copy of its input: it blends the input with a proposal of its own.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from privatizer.data.columns import FIRST_CATEGORY, GAP, TableSpec
from privatizer.data.inputs import Spec
from privatizer.networks.backbones import WIDTH, Backbone, jittered, temporal_convolutions
from privatizer.networks.blocks import Encoder, perceptron, probabilities
from privatizer.networks.coder import Estimator
from privatizer.networks.features import OneHot, Pixels, Standardised, features_for
from privatizer.networks.unet import UNet
from privatizer.networks.xception import Xception

UNET_WIDTH, DENSE_WIDTH = 16, 128
DENSE_NOISE = 8
LEAST_SPREAD = 0.05
"""Of the noise on each feature. Without it, shrinking a detail would pass for hiding it."""
COPY = 2.0
"""The logit with which an untrained filter prefers its input to its proposal."""
GUIDANCE = 30.0
"""Adam moves a weight by about its rate a step. This lets one round open or close a gate."""
OUTLIERS = 4
"""So many records at each end do not count towards a column's range."""


class Filter(Encoder):
    """`draw` filters features and can be differentiated; `record` turns the result into a release.

    The share `erased` of the records is replaced by the mean record first, as in Lemma 3.
    """

    noise_shape: tuple[int]
    erased: Tensor
    typical: Tensor

    def __init__(self, features: Pixels | Standardised | OneHot, noise_width: int) -> None:
        super().__init__()
        self.features, self.noise_shape = features, (1 + noise_width,)
        self.register_buffer("erased", torch.zeros(()))
        self.register_buffer("typical", torch.zeros(features.shape))

    def adapt(self, sample: Tensor) -> None:
        self.typical.copy_(self.features(sample).mean(0))

    def follow(self, classifier: Estimator) -> None:
        """Take a copy of the classifier of raw records, if this filter is guided by one."""
        for part in self.children():
            if isinstance(part, _GuidedUNet):
                part.guide.load_state_dict(classifier.state_dict())

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        assert noise is not None
        erase = (_uniform(noise[:, 0]) <= self.erased).view(-1, *[1] * self.typical.ndim)
        features = torch.where(erase, self.typical, self.features(x))
        return self.record(self.draw(features, noise[:, 1:]))

    def sample(self, features: Tensor) -> Tensor:
        """`draw` with PyTorch's seeded noise, for training."""
        noise = torch.randn(len(features), self.noise_shape[0] - 1, device=features.device)
        return self.draw(features, noise)

    def draw(self, features: Tensor, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def record(self, features: Tensor) -> Tensor:
        return self.features.inverse(features)


class ImageFilter(Filter):
    def __init__(self, features: Pixels, width: int | None, kept: Sequence[int]) -> None:
        unet = _GuidedUNet(features, features.shape, 5, width, kept)
        super().__init__(features, unet.noise_width + features.width)
        self.unet = unet

    def draw(self, features: Tensor, noise: Tensor) -> Tensor:
        inner, outer = noise.split([self.unet.noise_width, self.features.width], 1)
        proposal, gate, spread = self.unet(features, inner).split([3, 1, 1], 1)
        grain = _spread(spread - 1) * outer.unflatten(1, self.features.shape)
        return (_blend(features, proposal.tanh(), gate) + grain).clamp(-1, 1)


class ArrayFilter(Filter):
    """A U-Net for sequences and grids, and a perceptron for vectors."""

    def __init__(self, features: Standardised, width: int | None, kept: Sequence[int]) -> None:
        channels, *grid = features.shape
        self.layout = (channels, *[1, *grid][-2:]) if _is_spatial(features) else (features.width,)
        body: _GuidedUNet | _Dense
        if _is_spatial(features):
            body = _GuidedUNet(features, self.layout, 3 * channels, width, kept)
        else:
            body = _Dense(features.width, 3 * features.width, width)
        super().__init__(features, body.noise_width + features.width)
        self.body = body

    def draw(self, features: Tensor, noise: Tensor) -> Tensor:
        x = features.reshape(-1, *self.layout)
        inner, outer = noise.split([self.body.noise_width, self.features.width], 1)
        drawn = _numbers(x, self.body(x, inner), outer.reshape(-1, *self.layout))
        return drawn.reshape(-1, *self.features.shape)


class TableFilter(Filter):
    """Draws a named category, or a number within the column's range, for every cell.

    Choosing and rounding pass gradients straight through, so training sees valid rows only.
    """

    features: OneHot
    numeric: Tensor
    whole: Tensor
    scale: Tensor
    offset: Tensor
    limits: Tensor

    def __init__(self, spec: TableSpec, width: int | None) -> None:
        features = OneHot(spec)
        numbers = [column for column in spec.columns if column.kind != "category"]
        body = _Dense(features.width, features.width + 3 * len(numbers), width)
        super().__init__(features, body.noise_width + features.width)
        self.body = body
        for name, values in {
            "numeric": torch.nonzero(features.value < 0)[:, 0],
            "whole": torch.tensor([column.whole for column in numbers], dtype=torch.bool),
            "scale": torch.tensor([column.scale if column.whole else 1.0 for column in numbers]),
            "offset": torch.tensor([column.center % 1 for column in numbers]),
        }.items():
            self.register_buffer(name, values, persistent=False)
        self.register_buffer("limits", torch.zeros(2, len(numbers)))

    def adapt(self, sample: Tensor) -> None:
        super().adapt(sample)
        ordered = self.features(sample)[:, self.numeric].sort(0).values
        skipped = min(OUTLIERS, len(ordered) // 20)
        self.limits.copy_(ordered[[skipped, -1 - skipped]])

    def draw(self, features: Tensor, noise: Tensor) -> Tensor:
        width, sizes = self.features.width, self.features.sizes
        inner, outer = noise.split([self.body.noise_width, width], 1)
        said = self.body(features, inner)
        numbers = iter(self._numbers(features, said[:, width:], outer) if 1 in sizes else ())
        gumbel = -(-_uniform(outer).clamp(1e-7, 1 - 1e-7).log()).log()
        scores = (said[:, :width] + 3 * COPY * features + gumbel).split(sizes, 1)
        return torch.cat([next(numbers) if s.shape[1] == 1 else _category(s) for s in scores], 1)

    def _numbers(self, features: Tensor, said: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        x, noise = features.index_select(1, self.numeric), noise.index_select(1, self.numeric)
        drawn = _numbers(x, said, noise).maximum(self.limits[0]).minimum(self.limits[1])
        rounded = ((drawn * self.scale + self.offset).round() - self.offset) / self.scale
        return _straight_through(torch.where(self.whole, rounded, drawn), drawn).split(1, 1)

    def record(self, features: Tensor) -> Tensor:
        parts = features.split(self.features.sizes, 1)
        return torch.stack([p[:, 0] if p.shape[1] == 1 else p.argmax(1).float() for p in parts], 1)


class Classifier(Backbone):
    """A backbone whose `body` reads features, so that gradients can reach a filter through it."""

    low_precision = False

    def __init__(self, features: Pixels | Standardised | OneHot, outputs: int) -> None:
        super().__init__()
        self.features, self.convolutional = features, _is_spatial(features)
        self.body: nn.Module
        if not self.convolutional:
            self.body = nn.Sequential(nn.Flatten(), perceptron(features.width, 128, 64, outputs))
            self.rate = Backbone.rate / max(1, features.width / 64) ** 0.5
            return
        self.epochs, self.batch_size, self.rate = 24, 64, 2.5e-3
        if len(features.shape) == 3:
            self.body = Xception(features.shape, outputs)
        else:
            head = nn.Linear(2 * WIDTH, outputs)
            self.body = nn.Sequential(temporal_convolutions(features.shape[0]), head)

    def prepare(self, x: Tensor, augment: bool) -> Tensor:
        features = self.features(x)
        if augment and isinstance(self.features, Pixels):
            return jittered(features).clamp(-1, 1)
        return features

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        return self.body(self.prepare(x, augment))


def logits_of_features(estimator: Estimator, features: Tensor) -> Tensor:
    """The calibrated logits of an estimator that is built on a `Classifier`."""
    return estimator.get_submodule("backbone.body")(features) * estimator.sharpness


def filter_for(spec: Spec, width: int | None, kept: Sequence[int]) -> Filter:
    """`kept` holds the number of classes of each kept attribute."""
    if isinstance(spec, TableSpec):
        return TableFilter(spec, width)
    features = features_for(spec)
    if isinstance(features, Standardised):
        return ArrayFilter(features, width, kept)
    assert isinstance(features, Pixels)
    return ImageFilter(features, width, kept)


class _GuidedUNet(UNet):
    """A U-Net whose outputs shift with what a frozen classifier reads of the kept attributes.

    A small U-Net cannot learn to recognise people in the time that it has, as consent requires.
    """

    def __init__(
        self,
        features: Pixels | Standardised,
        layout: tuple[int, ...],
        outputs: int,
        width: int | None,
        kept: Sequence[int],
    ) -> None:
        super().__init__(layout, outputs, width or UNET_WIDTH)
        self.shape = features.shape
        self.guide = Estimator(Classifier(features, sum(kept)), kept).requires_grad_(False).eval()
        self.shifts = nn.Parameter(torch.zeros(sum(kept), outputs))

    def train(self, mode: bool = True) -> Self:
        super().train(mode).guide.eval()
        return self

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        logits = logits_of_features(self.guide, x.reshape(-1, *self.shape))
        shifts = GUIDANCE * probabilities(logits, self.guide.sizes) @ self.shifts
        return super().forward(x, noise) + shifts[..., None, None]


class _Dense(nn.Module):
    """A perceptron that takes noise beside its input. It starts at zero."""

    noise_width = DENSE_NOISE

    def __init__(self, inputs: int, outputs: int, width: int | None) -> None:
        super().__init__()
        width = width or DENSE_WIDTH
        self.hidden = nn.Sequential(
            nn.Linear(inputs + DENSE_NOISE, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.last = nn.Linear(width, outputs)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        return self.last(self.hidden(torch.cat([x, noise], 1)))


def _is_spatial(features: Pixels | Standardised | OneHot) -> bool:
    return max(features.shape[1:], default=0) >= 8


def _blend(x: Tensor, proposal: Tensor, gate: Tensor) -> Tensor:
    return proposal + (gate + COPY).sigmoid() * (x - proposal)


def _numbers(x: Tensor, said: Tensor, noise: Tensor) -> Tensor:
    """`said` holds a proposal, a gate and a spread of noise for each number."""
    proposal, gate, spread = said.chunk(3, 1)
    return _blend(x, proposal, gate) + _spread(spread) * noise


def _spread(said: Tensor) -> Tensor:
    return LEAST_SPREAD + functional.softplus(said - COPY)


def _category(scores: Tensor) -> Tensor:
    """Indicators of the named category with the highest score; a gap if the column has none."""
    first = FIRST_CATEGORY if scores.shape[1] > FIRST_CATEGORY else GAP
    named = scores[:, first:]
    chosen = named.argmax(1, keepdim=True) == torch.arange(named.shape[1], device=named.device)
    return functional.pad(_straight_through(chosen.float(), named.softmax(1)), (first, 0))


def _straight_through(value: Tensor, smooth: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `smooth`."""
    return value.detach() + (smooth - smooth.detach())


def _uniform(normal: Tensor) -> Tensor:
    return (1 + torch.erf(normal / math.sqrt(2))) / 2
