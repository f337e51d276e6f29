"""The encoder of `wide`. Throughout, `routes` is N × (all hidden classes): for each hidden
attribute, the estimated probability of each of its classes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from privatizer.networks.blocks import Encoder, probabilities
from privatizer.networks.features import Features

HIDDEN = 256
JITTERS = 0.1, 0.5, 1.0
SWEEPS_BEFORE, SWEEPS_AFTER = 3, 3


class Router(nn.Module):
    """Estimates the hidden attributes, as a blend of networks trained under different jitter."""

    def __init__(self, width: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.members = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, HIDDEN), nn.GELU(), nn.Dropout(0.3), nn.Linear(HIDDEN, sum(sizes))
            )
            for _ in JITTERS
        )
        self.blend = nn.Parameter(torch.full((len(JITTERS),), 1 / len(JITTERS)))

    def opinions(self, features: Tensor) -> Tensor:
        """Each member's logits: N × classes × members."""
        return torch.stack([member(features) for member in self.members], 2)

    def forward(self, features: Tensor) -> Tensor:
        return probabilities(self.opinions(features) @ self.blend, self.sizes)


class Affine(nn.Module):
    """x @ matrix + offset, set in closed form."""

    matrix: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.empty(0, 0))
        self.register_buffer("offset", torch.empty(0))

    def set(self, matrix: Tensor, offset: Tensor) -> None:
        self.matrix, self.offset = matrix.float().contiguous(), offset.float().contiguous()

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix + self.offset


class ClassMoves(nn.Module):
    """One affine move for each class of one attribute. A record takes their expected value."""

    def __init__(self, classes: slice) -> None:
        super().__init__()
        self.classes = classes
        self.moves = Affine()

    def forward(self, z: Tensor, routes: Tensor) -> Tensor:
        shares = routes[:, self.classes]
        moves = self.moves(z).unflatten(1, (shares.shape[1], z.shape[1]))
        return z + (moves * shares.unsqueeze(2)).sum(1)


class LocalMoves(nn.Module):
    """A small move that depends on where a record lies and on its routes. It starts at zero."""

    def __init__(self, rank: int, classes: int) -> None:
        super().__init__()
        self.place, self.gate = nn.Linear(rank + classes, HIDDEN), nn.Linear(classes, HIDDEN)
        self.move = nn.Linear(HIDDEN, rank)
        nn.init.normal_(self.gate.weight)
        nn.init.zeros_(self.move.weight)
        nn.init.zeros_(self.move.bias)

    def forward(self, z: Tensor, routes: Tensor) -> Tensor:
        place = functional.gelu(self.place(torch.cat([z, routes], 1)))
        return z + self.move(place * self.gate(routes))


class Transport(nn.Module):
    """Features to `rank` numbers of mean square 1, distributed alike in every hidden class.
    The rows of `frame` (rank × features) are the directions that those numbers stand for."""

    frame: Tensor

    def __init__(self, rank: int, sizes: Sequence[int]) -> None:
        super().__init__()
        blocks = class_blocks(sizes)
        self.reduce = Affine()
        self.before = nn.ModuleList(ClassMoves(block) for block in blocks * SWEEPS_BEFORE)
        self.local = LocalMoves(rank, sum(sizes))
        self.after = nn.ModuleList(ClassMoves(block) for block in blocks * SWEEPS_AFTER)
        self.register_buffer("frame", torch.empty(0, 0))

    def forward(self, features: Tensor, routes: Tensor) -> Tensor:
        z = self.reduce(features)
        for layer in (*self.before, self.local, *self.after):
            z = layer(z, routes)
        return z


class WideEncoder(Encoder):
    """Route, transport, add noise if any was chosen, and spread over the release's columns."""

    noise_spread: Tensor
    """One for each of the transport's numbers, or empty."""

    def __init__(self, features: Features, sizes: Sequence[int]) -> None:
        super().__init__()
        self.features, self.router = features, Router(features.width, sizes)
        self.transport, self.expand = Transport(1, sizes), Affine()
        self.register_buffer("noise_spread", torch.empty(0))

    @property
    def noise_shape(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return tuple(self.noise_spread.shape) if len(self.noise_spread) else None

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        features = self.features(x).flatten(1)
        z = self.transport(features, self.router(features))
        if self.noise_shape is not None:
            if noise is None:
                raise TypeError(f"This encoder needs noise of shape {self.noise_shape} a record.")
            z = z + noise * self.noise_spread
        return self.expand(z)


def class_blocks(sizes: Sequence[int]) -> list[slice]:
    """Each attribute's columns of `routes`."""
    return [slice(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(sizes))]
