"""The search of `wide` for a number of directions, or for noise.

What the transport leaves of a secret is mostly the error of its own estimates, which grows with
the number of directions kept. So the search gives up directions, or else adds noise, until fresh
attackers on validation records are within the budget.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional

from privatizer import progress
from privatizer.errors import InputError
from privatizer.methods.base import Task
from privatizer.methods.erasure import principal_axes
from privatizer.methods.neighbours import neighbours_kept
from privatizer.methods.transport import Cloud, fit_transport
from privatizer.networks.features import Features, Standardised
from privatizer.networks.transport import Transport, WideEncoder
from privatizer.settings import CONFIDENCE, LEARNING_SHARE
from privatizer.training.loop import evaluate
from privatizer.training.stages import Examples

T = TypeVar("T")

RANK_STEP = 0.87
NOISES = [0.15 * 1.3**i for i in range(18)]
"""Spreads, relative to the release's own."""
PROBES = 3
MARGIN_PRICE = 0.15
"""The share of the kept neighbours that the search gives up to leave the audit its margin."""


@dataclass(frozen=True)
class Trial:
    """One setting, and what it gave on the validation records."""

    rank: int
    noise: float
    leak: float
    neighbours: float


class Search:
    """Finds the rank or the noise that meets the budget and keeps the most neighbours."""

    def __init__(
        self, encoder: WideEncoder, task: Task, train: Examples, validation: Examples
    ) -> None:
        self.encoder, self.task, self.secrets = encoder, task, validation.hidden
        x, sizes = np.concatenate([train.x[:], validation.x[:]]), task.blueprint.hidden_sizes
        self.everyone = Cloud(torch.from_numpy(x), evaluate(encoder.router, x), sizes)
        self.train = self.everyone.subset(slice(len(train)))
        self.validation = self.everyone.subset(slice(len(train), None))
        self.centre, self.spread, self.units = _geometry(encoder.features)
        self.records = self.validation.features * self.units
        self.axes = _axes(self.train.features * self.units, train.kept, task.blueprint.kept_sizes)
        self.erased = sum(sizes) - len(sizes)
        if self.axes.shape[1] <= self.erased:
            raise InputError(
                f"The records vary in {self.axes.shape[1]} directions, and erasing the hidden "
                f"classes takes {self.erased}, so --method wide has nothing left to release. "
                "Merge classes, add columns, or use --method code."
            )
        self.transported = cache(self._transported)
        self.trials: dict[tuple[int, float], Trial] = {}

    def best(self, budget: float, margin: float) -> Trial:
        """Within the budget; and within it by the audit's margin of error, if that costs little.

        Near the attackers' own error, their findings hardly fall however much is destroyed.
        """
        within = self._most_useful(budget, 0.0)
        if within is None:
            return min(self.trials.values(), key=lambda trial: trial.leak)
        return self._most_useful(budget - margin, (1 - MARGIN_PRICE) * within.neighbours) or within

    def _most_useful(self, aim: float, least: float) -> Trial | None:
        """Among the trials with a leak within `aim` that keep at `least` so many neighbours."""

        def leader() -> Trial | None:
            good = [t for t in self.trials.values() if t.leak <= aim and t.neighbours >= least]
            return max(good, key=lambda trial: trial.neighbours, default=None)

        def far_enough(setting: tuple[int, float]) -> bool:
            trial, best = self._trial(*setting), leader()
            return trial.leak <= aim or trial.neighbours < (best.neighbours if best else least)

        # A class's covariance takes about rank² records to estimate.
        limits = self.axes.shape[1] - self.erased, math.isqrt(len(self.train.features))
        top = min(*limits, self.task.settings.width or limits[0])
        if not far_enough((top, 0.0)):
            ranks = sorted({int(top * RANK_STEP**i) for i in range(1, 50)} - {0}, reverse=True)
            first_that(far_enough, [(top, noise) for noise in NOISES])
            first_that(far_enough, [(rank, 0.0) for rank in ranks])
        return leader()

    def install(self, trial: Trial) -> None:
        """Fit the chosen setting again, now on the validation records too."""
        transport = self.encoder.transport = self._fit(self.everyone, trial.rank)
        rank = len(transport.frame)
        self.encoder.noise_spread = torch.full((rank if trial.noise else 0,), trial.noise)
        if width := self.task.settings.width:
            rotation = torch.linalg.qr(torch.randn(width, rank)).Q.T
            self.encoder.expand.set(rotation, torch.zeros(width))
        else:
            self.encoder.expand.set(transport.frame * self.spread / self.units, self.centre)

    def _fit(self, cloud: Cloud, rank: int) -> Transport:
        axes = self.axes[:, : rank + self.erased]
        return fit_transport(cloud, self.units, axes, self.task.trainer)

    def _transported(self, rank: int) -> tuple[Tensor, Tensor]:
        transport = self._fit(self.train, rank).requires_grad_(False)
        return transport(self.validation.features, self.validation.routes), transport.frame

    def _trial(self, rank: int, noise: float) -> Trial:
        if (rank, noise) in self.trials:
            return self.trials[rank, noise]
        z, frame = self.transported(rank)
        draws = torch.randn(z.shape, generator=torch.Generator().manual_seed(rank))
        release = (z + noise * draws) @ frame
        leak = max(self._leak(release.numpy(), classes) for classes in self.secrets.T)
        trial = Trial(rank, noise, leak, neighbours_kept(self.records, release))
        self.trials[rank, noise] = trial
        progress.say(
            f"{rank} directions, noise {noise:.2f}: leak {leak:.3f}, "
            f"{trial.neighbours:.0%} of the neighbours kept."
        )
        return trial

    def _leak(self, release: np.ndarray, classes: np.ndarray) -> float:
        """The mean over several orders of the records, each of which the attackers split anew."""
        orders = (np.random.default_rng(i).permutation(len(classes)) for i in range(PROBES))
        return float(np.mean([self.task.probe(release[rows], classes[rows]) for rows in orders]))


def first_that(holds: Callable[[T], bool], settings: Sequence[T]) -> T | None:
    """The first setting that `holds`, given that all later ones do. Few are tried, and mostly
    early ones: it strides, then bisects."""
    low, high = 0, 1
    while high < len(settings) and not holds(settings[high]):
        low, high = high + 1, 2 * high + 1
    found = bisect_left(settings, True, low, min(high, len(settings)), key=holds)
    return settings[found] if found < len(settings) else None


def audit_margin(task: Task, held_out: float) -> float:
    """How far the audit's upper confidence limit will lie above a score near guessing."""
    hidden = np.concatenate([task.train.hidden, task.validation.hidden])
    scored, errors = (1 - LEARNING_SHARE) * held_out / (1 - held_out), []
    for classes, size in zip(hidden.T, task.blueprint.hidden_sizes, strict=True):
        counts = np.bincount(classes[classes >= 0], minlength=size) * scored
        errors.append(math.sqrt((size - 1) * (1 / counts.clip(min=1)).sum()) / size**2)
    return float(ndtri(1 - (1 - CONFIDENCE) / len(errors)) * max(errors))


def _geometry(features: Features) -> tuple[Tensor, Tensor, Tensor]:
    """For each feature: its centre and spread in the release, and its unit in distances.

    An array keeps its own units, and with them its neighbours, except that no feature weighs more
    than three times the usual one, or less than a third. A table's columns weigh the same.
    """
    if not isinstance(features, Standardised):
        return torch.zeros(features.width), torch.ones(features.width), torch.ones(features.width)
    centre, spread = (
        part.expand(features.shape).flatten().cpu() for part in (features.mean, features.spread)
    )
    return centre, spread, (spread / spread.median()).clamp(1 / 3, 3)


def _axes(x: Tensor, kept: np.ndarray, sizes: Sequence[int]) -> Tensor:
    """Orthonormal directions in the order in which they are worth keeping, D × R: those along
    which ridge regression reads the kept attributes, and then the principal ones."""
    centred = x - x.mean(0)
    variances, axes = principal_axes(centred)
    if not sizes or not len(variances):
        return axes
    columns = zip(torch.tensor(kept).long().T, sizes, strict=True)
    indicators = [functional.one_hot(c + 1, size + 1)[:, 1:].float() for c, size in columns]
    targets = torch.cat(
        [t - t.sum(1, True) * t.sum(0) / t.sum().clamp(min=1) for t in indicators], 1
    )
    coordinates = centred @ axes
    slopes = targets.T @ coordinates / (variances + 0.1 * variances.mean())
    first = principal_axes(slopes)[1]
    rest = principal_axes(coordinates - coordinates @ first @ first.T)[1]
    return axes @ torch.cat([first, rest[:, : len(variances) - first.shape[1]]], 1)
