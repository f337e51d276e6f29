"""Linear erasure in closed form: LEACE (Belrose et al. 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

NEGLIGIBLE = 1e-8
"""A variance below this share of the largest one is rounding error."""


@dataclass(frozen=True)
class Erasure:
    """An oblique projection about `mean` (D): it measures a record along the columns of `reads`
    and takes that much of the rows of `removes` away. They are D × R and R × D."""

    mean: Tensor
    reads: Tensor
    removes: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x - (x - self.mean) @ self.reads @ self.removes


def linear_erasure(x: Tensor, concept: Tensor) -> Erasure:
    """The affine map that moves the records least and leaves them uncorrelated with the concept.

    `x` is N × D. `concept` is N × C: class indicators, class probabilities or any numbers. With
    indicators, all classes get the same mean, so no linear attacker beats guessing on these
    records. A nonlinear one usually does.
    """
    mean = x.double().mean(0)
    centred = x.double() - mean
    spread = centred.std(0, correction=0)
    spread = spread.where(spread > 0, 1)  # so that a column's unit does not make it negligible
    variances, axes = principal_axes(centred / spread)
    whiten = axes / variances.sqrt() / spread[:, None]
    white = centred @ whiten
    targets = concept.double() - concept.double().mean(0)
    directions, strengths, _ = torch.linalg.svd(white.T @ targets, full_matrices=False)
    directions = directions[:, strengths.square() > NEGLIGIBLE * len(x) * targets.square().sum()]
    colour = (axes * variances.sqrt() * spread[:, None]).T
    return Erasure(*(part.to(x) for part in (mean, whiten @ directions, directions.T @ colour)))


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (R, largest first) and axes (D × R) of N × D records, less negligible ones."""
    variances, axes = torch.linalg.eigh(centred.double().T @ centred.double() / len(centred))
    real = variances > NEGLIGIBLE * variances[-1].clamp(min=0)
    return variances[real].flip(0).to(centred), axes[:, real].flip(1).to(centred)
