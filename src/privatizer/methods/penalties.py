"""Penalties on what features reveal of a hidden attribute.

A penalty has parameters of its own, which lower `own_loss`; the privatizer lowers `forward`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from privatizer.errors import InputError
from privatizer.networks.blocks import perceptron
from privatizer.networks.witness import Witness


class Penalty(nn.Module):
    """Takes features (N × …) and classes (N, with -1 for unknown); gives a scalar."""

    repeats = 1
    """Its own steps for each step of the privatizer."""

    def own_loss(self, features: Tensor, classes: Tensor) -> Tensor:
        return -self(features.detach(), classes)


class ClassOverlap(Penalty):
    """PPCO's estimate of how far apart the classes' feature distributions lie.

    Its maximum over this module's parameters estimates Equation 3: the mean Wasserstein distance
    between each class and the even mixture of the others. Spectral norm bounds the S classes'
    functions jointly, so the estimate lies between that distance over √S and the distance. It
    shrinks with the features' scale, so fix that scale or audit the result.

    `counts` holds the number of training records in each class.
    """

    repeats = 7
    signs: Tensor

    def __init__(
        self, width: int, counts: Sequence[int] | Tensor, hidden: Sequence[int] = (64, 32)
    ) -> None:
        super().__init__()
        self.witness = Witness([width, *hidden, len(counts)])
        self.register_buffer("signs", _class_signs(torch.as_tensor(counts)))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        """Equation 8."""
        return (self.witness(features.flatten(1)) * self._coefficients(classes)).sum()

    def own_gradient(self, features: Tensor, classes: Tensor) -> Callable[[], None]:
        """A function that does, faster, what `own_loss(features, classes).backward()` does."""
        return self.witness.differentiator(features.flatten(1), -self._coefficients(classes))

    def _coefficients(self, classes: Tensor) -> Tensor:
        return self.signs[classes] / (classes >= 0).sum().clamp(min=1)


class Adversary(Penalty):
    """The usual penalty: minus the cross-entropy of a classifier that learns the secret.

    With `counts`, each class weighs the same however rare it is (PPCO, section VI-A).
    """

    class_weights: Tensor | None

    def __init__(self, network: nn.Module, counts: Sequence[int] | Tensor | None = None) -> None:
        super().__init__()
        self.network = network
        weights = None if counts is None else _inverse_shares(torch.as_tensor(counts))
        self.register_buffer("class_weights", weights)

    @classmethod
    def of_table_iv(cls, width: int, counts: Tensor, weighted: bool = True) -> "Adversary":
        network = nn.Sequential(nn.Flatten(), perceptron(width, 64, 64, len(counts)))
        return cls(network, counts if weighted else None)

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        logits = self.network(features).float()
        total = functional.cross_entropy(
            logits, classes, self.class_weights, ignore_index=-1, reduction="sum"
        )
        return -total / (classes >= 0).sum().clamp(min=1)


def class_counts(classes: Tensor, size: int) -> Tensor:
    return torch.bincount(classes[classes >= 0], minlength=size)


def _inverse_shares(counts: Tensor) -> Tensor:
    """1 / (S π_s), and 0 for a class without records."""
    return torch.where(counts > 0, counts.sum() / ((counts > 0).sum() * counts), 0).float()


def _class_signs(counts: Tensor) -> Tensor:
    """Row s is γ_s / (S π_s), from Equations 7 and 8. A last row of zeros serves class -1."""
    present = (counts > 0).float()
    if (size := present.sum()) < 2:
        raise InputError("Class overlap needs training records of at least two classes.")
    gamma = (size * torch.eye(len(counts)) - 1) / (size - 1) * present
    return functional.pad(gamma * _inverse_shares(counts)[:, None], (0, 0, 0, 1))
