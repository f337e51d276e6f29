"""What a record shares with its neighbours: their identity, to keep, and their secret, to hide."""

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBOURS = 10
REACH, FALLOFF = 32, 1.5
"""The 32nd neighbour of a record weighs exp(−1.5) of its nearest."""
GAUGES = 128
"""So many records set the kernel's width."""


def neighbours_kept(records: Tensor, release: Tensor) -> float:
    """The share of each record's ten nearest neighbours, by centred cosine, that stay so."""
    before, after = _nearest(records), _nearest(release)
    return (before[:, :, None] == after[:, None, :]).any(2).float().mean().item()


def neighbour_agreement(z: Tensor, contrasts: Tensor) -> Tensor:
    """The mean product of a record's `contrasts` (N × C, centred) with its neighbours' in `z`.

    It is zero in expectation where the classes overlap. The kernel narrows with the distances, so
    shrinking `z` does not lower it. No two rows of `z` may be equal.
    """
    z = z / z.var(0).sum().sqrt()
    with torch.no_grad():
        nearest = _closeness(z[:GAUGES], z).topk(min(REACH, len(z) - 1)).values
        gap = (nearest[:, 0] - nearest[:, -1]).median()
    z = z * (FALLOFF / gap).sqrt()
    return (contrasts * (_closeness(z, z).softmax(1) @ contrasts)).sum(1).mean()


def _nearest(x: Tensor) -> Tensor:
    unit = functional.normalize(x - x.mean(0), dim=1)
    cosines = (unit @ unit.T).fill_diagonal_(-torch.inf)
    return cosines.topk(min(NEIGHBOURS, len(x) - 1)).indices


def _closeness(first: Tensor, z: Tensor) -> Tensor:
    """Minus half the squared distances from the `first` rows of z, up to a constant in each row."""
    closeness = torch.addmm(-z.square().sum(1) / 2, first, z.T)
    with torch.no_grad():  # a record is not its own neighbour; its weight and gradient are then 0
        closeness.diagonal().fill_(-torch.inf)
    return closeness
