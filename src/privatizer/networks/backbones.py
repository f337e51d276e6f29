"""Backbones: networks that estimate attributes from preprocessed records."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from privatizer.data.columns import TableSpec
from privatizer.errors import InputError
from privatizer.networks.features import Features, Standardised

WIDTH = 96
MOST_BINS = 255
NARROW, BROAD = (32, 48, 64, 96, 96), (32, 64, 80, 112, 112)
"""The channels of the first five convolutions."""
OCCLUSION = 0.4
"""The side of the patch that is blanked in training, relative to the image's."""


class Backbone(nn.Module):
    """Preprocessed records to N × outputs logits. It says how it is best trained."""

    epochs = 12
    batch_size = 256
    rate = 5e-3
    decay = 0.1
    convolutional = False
    low_precision = True
    """Whether its convolutions, if any, are faster in bfloat16."""

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        raise NotImplementedError

    def epochs_for(self, records: int) -> int:
        return self.epochs


class Tokens(Features):
    """A table's cells as tokens (a category, or a number's bin), and its numbers smoothly scaled.

    A column with few distinct values gets a bin for each, as trees would give it, so that integer
    category codes and special amounts are told apart.
    """

    numeric: Tensor
    categorical: Tensor
    edges: Tensor
    starts: Tensor
    ranks: Tensor

    def __init__(self, spec: TableSpec, extra: int) -> None:
        super().__init__()
        is_category = torch.tensor([c.kind == "category" for c in spec.columns], dtype=torch.bool)
        self.columns = len(spec.columns)
        self.sizes = [len(c.categories) + 2 for c in spec.columns if c.kind == "category"]
        self.register_buffer("numeric", torch.nonzero(~is_category)[:, 0])
        self.register_buffer("categorical", torch.nonzero(is_category)[:, 0])
        self.register_buffer("edges", torch.zeros(len(self.numeric), 1))
        self.register_buffer("starts", torch.zeros(self.columns, dtype=torch.long))
        self.register_buffer("ranks", torch.zeros(1))
        self.shape = (2 * len(self.numeric) + extra,)

    def adapt(self, sample: Tensor) -> None:
        bins = [_bins(column.cpu().numpy()) for column in sample[:, self.numeric].T]
        edges = np.full((len(bins), max([1, *(len(e) for e, _ in bins)])), np.inf, np.float32)
        for row, (cuts, _) in zip(edges, bins, strict=True):
            row[: len(cuts)] = cuts
        ranks = [*(r for _, r in bins), *(np.zeros(size) for size in self.sizes)]
        self.edges = torch.tensor(edges).to(sample.device)
        self.starts = torch.tensor(np.cumsum([0, *map(len, ranks)])[:-1]).to(sample.device)
        self.ranks = torch.tensor(np.concatenate([[], *ranks, [0]])).to(sample)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens, N × columns, and numbers, N × `shape`."""
        numbers = x.index_select(1, self.numeric)
        known = numbers.abs() < math.inf
        numbers = torch.where(known, numbers, 0).clamp(-1e30, 1e30)
        if torch.compiler.is_exporting():  # ONNX has no binary search
            bins = (numbers[:, :, None] > self.edges).long().sum(2)
        else:
            bins = torch.searchsorted(self.edges, numbers.T.contiguous()).T
        tokens = [torch.where(known, bins + 1, 0), x.index_select(1, self.categorical).long()]
        token = torch.cat(tokens, 1) + self.starts
        ranks = self.ranks[token[:, : len(self.numeric)]]
        return token, torch.cat([numbers.clamp(-4, 4), ranks, x[:, self.columns :]], 1)


class VectorBackbone(Backbone):
    """A perceptron beside a linear model, which alone is hard to beat on embeddings."""

    def __init__(self, features: Features, outputs: int) -> None:
        super().__init__()
        self.features = features
        self.first = nn.Linear(max(1, features.width), WIDTH + outputs)
        self.rest = nn.Sequential(
            nn.ReLU(), nn.Dropout(0.15), nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, outputs)
        )
        self.rate = Backbone.rate / max(1, features.width / 64) ** 0.5

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        return self._finish(self.first(self.features(x)))

    def _finish(self, first: Tensor) -> Tensor:
        return self.rest(first[:, :WIDTH]) + first[:, WIDTH:]


class TableBackbone(VectorBackbone):
    """The same, with a learned vector added for each token."""

    def __init__(self, spec: TableSpec, extra: int, outputs: int) -> None:
        super().__init__(Tokens(spec, extra), outputs)
        self.vectors = nn.Parameter(torch.zeros(1, WIDTH + outputs))

    def make_room(self) -> None:
        """Size the vectors, once the tokens are known."""
        tokens = len(self.features.get_buffer("ranks"))
        self.vectors = nn.Parameter(self.vectors.new_zeros(tokens, self.vectors.shape[1]))

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        tokens, numbers = self.features(x)
        first = self.first(numbers) if self.features.width else self.first.bias
        if not self.features.get_buffer("starts").numel():
            return self._finish(first)
        if torch.compiler.is_exporting():  # a bag would become a slow loop
            return self._finish(first + self.vectors[tokens].sum(1))
        return self._finish(first + functional.embedding_bag(tokens, self.vectors, mode="sum"))


class ImageBackbone(Backbone):
    """Five or more small convolutions, on images of even brightness and contrast.

    It learns from mirrored images too, and averages over both at release. Half of its outputs
    change sign with the mirror, so it can still learn a label such as left or right. Beyond 32 px
    it is broader and learns with a patch of each image blanked. It then looks only once at release,
    to stay under a millisecond.
    """

    epochs, batch_size, rate, convolutional = 24, 64, 2.5e-3, True

    def __init__(self, features: Features, outputs: int) -> None:
        super().__init__()
        self.features = features
        self.detailed = max(features.shape[1:]) > 32
        self.body, width = convolutions(features.shape, BROAD if self.detailed else NARROW)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(width, 2 * outputs))

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        x = self.features(x)
        if augment:
            mirror = x.new_empty(len(x)).uniform_(-1, 1).sign()
            x = jittered(x, mirror)
            even, odd = self._halves(_occluded(x) if self.detailed else x)
            return even + mirror[:, None] * odd
        even, odd = self._halves(x)
        if self.detailed:
            return even + odd
        mirrored_even, mirrored_odd = self._halves(x.flip(3))
        return (even + odd + mirrored_even - mirrored_odd) / 2

    def epochs_for(self, records: int) -> int:
        """A few images are soon learned by heart, and very many need few passes."""
        return self.epochs if records < 3000 else int(np.clip(520_000 // records, 12, 36))

    def _halves(self, x: Tensor) -> tuple[Tensor, ...]:
        x = x - x.mean((1, 2, 3), keepdim=True)
        x = x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.05)
        return self.head(self.body(x.contiguous(memory_format=torch.channels_last))).chunk(2, 1)


class SequenceBackbone(Backbone):
    """Convolutions along time, then their mean and maximum over it."""

    epochs, batch_size, rate, convolutional = 32, 64, 2.5e-3, True
    low_precision = False  # oneDNN's bfloat16 gradients are wrong for very short sequences

    def __init__(self, features: Features, outputs: int) -> None:
        super().__init__()
        self.features = features
        self.body = temporal_convolutions(features.shape[0])
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * WIDTH, outputs))

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        x = self.features(x)
        if augment:
            each = len(x), x.shape[1], 1
            x = x * (1 + 0.2 * x.new_empty(each).normal_()) + 0.2 * x.new_empty(each).normal_()
            # Losing whole channels keeps it from leaning on how one person wears a sensor.
            x = x * (x.new_empty(each).uniform_() >= min(0.3, (x.shape[1] - 1) / 24))
            x = x.roll(int(torch.randint(x.shape[2], ())), 2)
        return self.head(self.body(x))


class Supplied(nn.Module):
    """A copy of the user's module. It gets arrays as they are, and other records as features."""

    def __init__(self, module: nn.Module, features: Features) -> None:
        super().__init__()
        self.features = None if isinstance(features, Standardised) else features
        self.module = copy.deepcopy(module).cpu().eval()
        shape = features.shape
        if isinstance(features, Standardised) and features.channels_last:
            shape = (*shape[1:], shape[0])
        try:
            with torch.no_grad():
                self.width = self.module(torch.zeros(2, *shape))[0].numel()
        except RuntimeError as error:
            raise InputError(f"The backbone fails on records of shape {shape}: {error}") from error

    def forward(self, x: Tensor) -> Tensor:
        return self.module(self.features(x) if self.features else x.float()).flatten(1)


class SuppliedBackbone(Backbone):
    epochs, batch_size, rate, decay = 20, 128, 2e-3, 0.01

    def __init__(self, module: nn.Module, features: Features, outputs: int) -> None:
        super().__init__()
        self.body = Supplied(module, features)
        self.head = nn.Linear(self.body.width, outputs)

    def forward(self, x: Tensor, augment: bool = False) -> Tensor:
        return self.head(self.body(x))


class MeanAndMaximum(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean(2), x.amax(2)], 1)


def backbone_for(features: Features, outputs: int) -> Backbone:
    kinds: list[Callable[[Features, int], Backbone]]
    kinds = [VectorBackbone, SequenceBackbone, ImageBackbone]
    return kinds[len(features.shape) - 1](features, outputs)


def convolutions(shape: tuple[int, ...], widths: Sequence[int] = NARROW) -> tuple[nn.Module, int]:
    """Strided convolutions that bring C × H × W down to at most 4 × 4, and the flat width."""
    plan = list(zip(widths, (2, 2, 1, 2, 1), strict=True))
    plan += [(128, 2)] * max(0, math.ceil(math.log2(max(shape[1:]) / 32)))
    layers: list[nn.Module] = []
    channels, height, width = shape
    for outputs, wanted in plan:
        # On a tiny grid a stride gains nothing, and oneDNN's bfloat16 gradient for it is wrong.
        stride = wanted if min(height, width) > 2 else 1
        size = 4 if not layers and stride == 2 and height % 2 == width % 2 == 0 else 3
        layers += [nn.Conv2d(channels, outputs, size, stride, 1, bias=False)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        channels, height, width = outputs, -(-height // stride), -(-width // stride)
    body = nn.Sequential(*layers, nn.Flatten())
    return body.to(memory_format=torch.channels_last), channels * height * width  # type: ignore[call-overload]


def temporal_convolutions(channels: int) -> nn.Module:
    """N × channels × time to N × 2·WIDTH."""
    layers: list[nn.Module] = []
    for a, b in ((channels, 48), (48, 64), (64, WIDTH), (WIDTH, WIDTH)):
        layers += [nn.Conv1d(a, b, 5, 2, 2, bias=False), nn.BatchNorm1d(b), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, MeanAndMaximum())


def _bins(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A numeric column's bin edges, and each token's rank (a gap first) scaled to variance 1."""
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    total = max(1, counts.sum())
    few = len(distinct) <= min(MOST_BINS, total / 10)
    least = 5 if few else total / np.clip(total // 500, 1, 16)
    edges, filled, held = [], [], 0
    for i, count in enumerate(counts[:-1].tolist()):
        held += count
        if held >= least or (few and counts[i + 1] >= least):
            edges.append((distinct[i] + distinct[i + 1]) / 2)
            filled.append(held)
            held = 0
    sizes = np.array([*filled, total - sum(filled)])
    return np.array(edges), np.array([0, *((sizes.cumsum() - sizes / 2) / total - 0.5) * 12**0.5])


def jittered(x: Tensor, mirror: Tensor | None = None) -> Tensor:
    """Turned, zoomed, shifted and tinted at random; mirrored at random, or where `mirror` is -1."""
    with torch.autocast(x.device.type, enabled=False):
        turn, zoom, side, right, down = x.new_empty(5, len(x)).uniform_(-1, 1)
        mirror = side.sign() if mirror is None else mirror
        cos, sin = ((1 + 0.1 * zoom) * f(0.15 * turn) for f in (torch.cos, torch.sin))
        rows = [cos * mirror, -sin, 0.1 * right, sin * mirror, cos, 0.1 * down]
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(x.shape), False)
        x = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        return x + x.new_empty(*x.shape[:2], 1, 1).uniform_(-0.05, 0.05)


def _occluded(x: Tensor) -> Tensor:
    """With a random patch at the image's mean (DeVries and Taylor 2017)."""
    places = (torch.linspace(0, 1, side, device=x.device) for side in x.shape[2:])
    rows, columns = (
        (p - x.new_empty(len(x), 1, 1).uniform_()).abs() < OCCLUSION / 2 for p in places
    )
    return torch.where(rows[..., None] & columns[:, :, None], x.mean((1, 2, 3), keepdim=True), x)
