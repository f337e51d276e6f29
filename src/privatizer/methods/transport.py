"""Fit the map that carries every hidden class onto one distribution.

A record counts towards each class by its routes, not by its label. So records without a label
count too, and the chance part of the labels, which no function of a record can use, stays out.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privatizer.methods.erasure import linear_erasure, principal_axes
from privatizer.methods.neighbours import neighbour_agreement
from privatizer.networks.transport import ClassMoves, LocalMoves, Transport, class_blocks
from privatizer.training.loop import Trainer
from privatizer.training.stages import Batch, Examples, Stage, Step

FEWEST_RECORDS = 10
"""A smaller class gets no move of its own: that would store the mean of a handful of records."""
CHUNK = 4096
LOCAL_BATCH, LOCAL_EPOCHS, LOCAL_JITTER, LOCAL_WEIGHT = 1536, 20, 0.15, 8.0


@dataclass(frozen=True)
class Cloud:
    """Records as the transport sees them."""

    features: Tensor
    """N × D."""
    routes: Tensor
    """N × sum(sizes)."""
    sizes: list[int]

    def subset(self, rows: slice) -> "Cloud":
        return Cloud(self.features[rows], self.routes[rows], self.sizes)


def fit_transport(cloud: Cloud, units: Tensor, axes: Tensor, trainer: Trainer) -> Transport:
    """Keep the orthonormal `axes` (D × K) of `features * units`, erase, and match what is left."""
    axes = axes.double()
    reading = units[:, None] * axes
    coordinates = cloud.features.double() @ reading
    erasure = linear_erasure(coordinates, cloud.routes)
    variances, left = principal_axes(erasure(coordinates) - erasure.mean)
    scale = variances.mean().sqrt()
    matrix = (left - erasure.reads @ erasure.removes @ left) / scale

    transport = Transport(len(variances), cloud.sizes)
    transport.reduce.set(reading @ matrix, -erasure.mean @ matrix)
    transport.frame = (scale * axes @ left).T.float().contiguous()
    z = _match_in_turn(transport.before, transport.reduce(cloud.features), cloud.routes)
    z = _match_locally(transport.local, z, cloud, trainer)
    _match_in_turn(transport.after, z, cloud.routes)
    return transport


def gaussian_moves(z: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """For each class, the shortest affine move to a common mean and covariance.

    `z` is N × K and `shares` N × S. Class s moves by `z @ matrices[s] + offsets[s]`: the optimal
    transport between Gaussians. The common covariance is the square of the classes' mean root,
    which is their Wasserstein barycentre where they commute.
    """
    z, shares = z.double(), shares.double()
    rank, counts = z.shape[1], shares.sum(0)
    weights, priors = shares / counts.clamp(min=1e-12), (counts / len(z))[:, None, None]
    means = weights.T @ z
    own = torch.stack([(z - m).T * w @ (z - m) for m, w in zip(means, weights.T, strict=True)])
    doubt = (rank / (rank + counts)).clamp(min=0.02)[:, None, None]
    covariances = torch.lerp(own, z.T.cov(correction=0).reshape(rank, rank), doubt)
    roots, inverse_roots = _power(covariances, 0.5), _power(covariances, -0.5)
    common = torch.linalg.matrix_power((priors * roots).sum(0), 2)
    maps = inverse_roots @ _power(roots @ common @ roots, 0.5) @ inverse_roots
    offsets = z.mean(0) - (means[:, None] @ maps)[:, 0]
    large = (counts >= FEWEST_RECORDS)[:, None]
    return (maps - torch.eye(rank)) * large[:, None], offsets * large


def _match_in_turn(layers: nn.ModuleList, z: Tensor, routes: Tensor) -> Tensor:
    """Soft routes close only part of the gap between the classes, so each layer fits the rest."""
    for layer in layers:
        assert isinstance(layer, ClassMoves)
        matrices, offsets = gaussian_moves(z, routes[:, layer.classes])
        layer.moves.set(matrices.transpose(0, 1).flatten(1), offsets.flatten())
        z = torch.cat([*map(layer, z.split(CHUNK), routes.split(CHUNK))])
    return z


def _match_locally(local: LocalMoves, z: Tensor, cloud: Cloud, trainer: Trainer) -> Tensor:
    """Move records a little, until their neighbours say no more of their secrets than others do.
    Jitter keeps the network from doing so by heart. Agreement below zero earns nothing: the network
    would otherwise pair records of opposite classes, which is a leak too."""
    routes, contrasts, jitter = (
        part.to(trainer.device)
        for part in (cloud.routes, _contrasts(cloud), LOCAL_JITTER * z.std(0))
    )

    def loss(batch: Batch) -> Tensor:
        start = batch.x + jitter * torch.randn_like(batch.x)
        end = local(start, routes[batch.rows])
        agreement = neighbour_agreement(end, contrasts[batch.rows]).clamp(min=0)
        return (end - start).square().mean() + LOCAL_WEIGHT * agreement

    step = Step(local.parameters(), loss, rate=3e-3, decay=0.01)
    name = f"Mixing the classes in {z.shape[1]} dimensions"
    stage = Stage(name, [local], [step], LOCAL_EPOCHS, LOCAL_BATCH, anneal=True)
    trainer.run(stage, Examples.of(z.numpy()))
    with torch.no_grad():
        return local.cpu()(z, cloud.routes)


def _contrasts(cloud: Cloud) -> Tensor:
    """Routes less their means, scaled so that each attribute, if certain, has mean square 1."""
    priors = cloud.routes.mean(0).clamp(min=FEWEST_RECORDS / len(cloud.routes))
    contrasts = (cloud.routes - cloud.routes.mean(0)) / priors.sqrt()
    blocks = zip(class_blocks(cloud.sizes), cloud.sizes, strict=True)
    return torch.cat([contrasts[:, block] / math.sqrt(size - 1) for block, size in blocks], 1)


def _power(matrices: Tensor, exponent: float) -> Tensor:
    """Of symmetric positive definite matrices."""
    values, vectors = torch.linalg.eigh(matrices)
    values = values.maximum(1e-15 * values[..., -1:])
    return vectors * values.unsqueeze(-2) ** exponent @ vectors.mT
