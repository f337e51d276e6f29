"""Small pieces that several networks use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Encoder(nn.Module):
    """Maps preprocessed records, and noise of `noise_shape` a record if any, to their release."""

    noise_shape: tuple[int, ...] | None = None

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        raise NotImplementedError


class Chain(Encoder):
    """An encoder without noise: the given modules, one after another."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.layers(x)


def perceptron(*widths: int) -> nn.Sequential:
    """Linear layers with ReLU and batch norm between them (PPCO, Table IV)."""
    layers: list[nn.Module] = []
    for a, b in pairwise(widths):
        layers += [nn.Linear(a, b), nn.ReLU(), nn.BatchNorm1d(b)]
    return nn.Sequential(*layers[:-2])


def cross_entropies(
    logits: Tensor, classes: Tensor, sizes: Sequence[int], weights: Tensor | None = None
) -> Tensor:
    """The summed cross-entropy of several attributes, skipping labels that are unknown (-1).

    `logits` is N × sum(sizes), `classes` N × len(sizes), and `weights` N or N × len(sizes).
    """
    if not sizes:
        return logits.sum()
    each = [
        functional.cross_entropy(part, classes[:, i], ignore_index=-1, reduction="none")
        for i, part in enumerate(logits.float().split(list(sizes), 1))
    ]
    losses = torch.stack(each, 1)
    if weights is not None:
        losses = losses * weights.reshape(len(losses), -1)
    return (losses.sum(0) / (classes >= 0).sum(0).clamp(min=1)).sum()


def probabilities(logits: Tensor, sizes: Sequence[int]) -> Tensor:
    """Softmax within each attribute's block of N × sum(sizes) logits."""
    if not sizes:
        return logits
    # With records along the last axis, a softmax over a few classes is vectorised.
    return torch.cat([part.softmax(0) for part in logits.T.contiguous().split(list(sizes))]).T
