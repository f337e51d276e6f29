"""From preprocessed records to well-scaled numbers. Every encoder starts with one of these."""

import math

import torch
from torch import Tensor, nn

from privatizer.data.columns import TableSpec
from privatizer.data.inputs import ImageSpec, Spec

LIMIT = 30.0
"""Standardised values are cut off here, so that one wild value cannot swamp a network."""


class Features(nn.Module):
    """Gives N × `shape`, channels first, without gaps."""

    shape: tuple[int, ...]

    def adapt(self, sample: Tensor) -> None:
        """Take means and spreads from a sample of training records."""

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Pixels(Features):
    """Bytes, N × H × W × 3, to [-1, 1]."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.shape = (3, *size)

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2) / 127.5 - 1

    def inverse(self, features: Tensor) -> Tensor:
        return ((features + 1) * 127.5).permute(0, 2, 3, 1).round().clamp(0, 255).to(torch.uint8)


class Standardised(Features):
    """An array with each feature, or each channel, at mean 0 and spread 1. Gaps become 0."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.channels_last = has_channels_last(shape)
        self.shape = (shape[2], *shape[:2]) if self.channels_last else shape
        each = (self.shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("mean", torch.zeros(each))
        self.register_buffer("spread", torch.ones(each))

    def _ordered(self, x: Tensor) -> Tensor:
        return (x.permute(0, 3, 1, 2) if self.channels_last else x).float()

    def adapt(self, sample: Tensor) -> None:
        values = self._ordered(sample).transpose(0, 1).flatten(1).double()
        values = values.where(values.isfinite(), torch.nan)
        mean = values.nanmean(1, keepdim=True).nan_to_num()
        spread = (values - mean).square().nanmean(1).sqrt().nan_to_num().float()
        self.mean.copy_(mean.view_as(self.mean))
        self.spread.copy_(spread.where(spread > 0, 1).view_as(self.spread))

    def forward(self, x: Tensor) -> Tensor:
        return _tamed((self._ordered(x) - self.mean) / self.spread)

    def inverse(self, features: Tensor) -> Tensor:
        x = features * self.spread + self.mean
        return x.permute(0, 2, 3, 1) if self.channels_last else x


class OneHot(Features):
    """A table's rows with each category spread over indicators. Column c has `sizes[c]` values."""

    source: Tensor
    value: Tensor

    def __init__(self, spec: TableSpec, extra: int = 0) -> None:
        super().__init__()
        self.sizes = [len(c.categories) + 2 if c.kind == "category" else 1 for c in spec.columns]
        self.sizes += [1] * extra
        self.shape = (sum(self.sizes),)
        values = [v for size in self.sizes for v in (range(size) if size > 1 else [-1])]
        source = torch.repeat_interleave(torch.tensor(self.sizes))
        self.register_buffer("source", source, persistent=False)
        self.register_buffer("value", torch.tensor(values).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        cells = x.index_select(1, self.source)
        return torch.where(self.value < 0, _tamed(cells), (cells == self.value).float())

    def inverse(self, features: Tensor) -> Tensor:
        """Each category's likeliest named value."""
        columns = [
            part[:, 2:].argmax(1).float() + 2 if part.shape[1] > 2 else part[:, 0]
            for part in features.split(self.sizes, 1)
        ]
        return torch.stack(columns, 1)


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether a record is H × W × C. Two equal axes are the sides; else channels are fewer."""
    if len(shape) != 3 or shape[1] == shape[2]:
        return False
    return shape[0] == shape[1] or shape[2] < shape[0]


def features_for(spec: Spec, extra: int = 0) -> Pixels | Standardised | OneHot:
    """`extra` counts the numbers that follow a table's own columns: an embedded text."""
    if isinstance(spec, TableSpec):
        return OneHot(spec, extra)
    return Pixels(spec.size) if isinstance(spec, ImageSpec) else Standardised(spec.shape)


def _tamed(x: Tensor) -> Tensor:
    return torch.where(x.abs() < math.inf, x, 0).clamp(-LIMIT, LIMIT)
