"""`wide`: a continuous release in which the hidden classes are transported onto each other.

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
from scipy.stats import norm
from torch import Tensor, nn
from torch.nn import functional

from privatizer import progress
from privatizer.data.inputs import ImageSpec
from privatizer.errors import InputError
from privatizer.methods.base import Blueprint, Figure, Method, Networks, Task
from privatizer.methods.erasure import principal_axes
from privatizer.methods.neighbours import neighbours_kept
from privatizer.methods.transport import Cloud, fit_transport
from privatizer.networks.blocks import cross_entropies, perceptron
from privatizer.networks.features import Features, Standardised
from privatizer.networks.transport import JITTERS, Router, Transport, WideEncoder
from privatizer.settings import CONFIDENCE
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

T = TypeVar("T")

WIDEST = 8192
MOST_TRAINING, MOST_VALIDATION = 60_000, 8_000
RANK_STEP = 0.87
NOISES = [0.15 * 1.3**i for i in range(18)]
"""Spreads, relative to the release's own."""
PROBES = 3
MARGIN_PRICE = 0.15
"""The share of the kept neighbours that the search gives up to leave the audit its margin."""
SCORED_SHARE = 0.4
"""The share of the held-out records on which the audit scores its attackers."""


class Wide(Method):
    """Estimate the secrets, erase their linear part, and transport what is left."""

    options = frozenset({"width"})
    needs_kept = False
    validation = 0.25

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        features = blueprint.features()
        if isinstance(blueprint.inputs, ImageSpec) or features.width > WIDEST:
            raise InputError(
                f"--method wide takes tables and embeddings of up to {WIDEST} numbers a record, "
                "not pixels. Embed the records first (--backbone), or use --method code."
            )
        width, kept = blueprint.settings.width or features.width, sum(blueprint.kept_sizes)
        service: nn.Module = nn.Identity()
        if kept:
            service = nn.Sequential(nn.BatchNorm1d(width, eps=1e-12), perceptron(width, 128, kept))
        return Networks(WideEncoder(features, blueprint.hidden_sizes), service)

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        encoder = networks.encoder
        assert isinstance(encoder, WideEncoder)
        task.adapt(networks.eval())
        train, validation = (
            _as_features(encoder.features, examples.subset(slice(most)))
            for examples, most in ((task.train, MOST_TRAINING), (task.validation, MOST_VALIDATION))
        )
        if task.cache.get("router") is not encoder.router:
            train_router(encoder.router, train, validation, task.trainer)
            task.cache["router"] = encoder.router
        search = Search(encoder, task, train, validation)
        chosen = search.best(task.settings.max_leak, audit_margin(task, self.held_out))
        search.install(chosen)
        networks.to(task.trainer.device).eval()
        if task.blueprint.kept:
            _train_service(networks, task)
        return [
            Figure(name="Directions kept", value=len(encoder.transport.frame)),
            Figure(name="Noise, relative to the release's spread", value=chosen.noise),
            Figure(name="Ten nearest neighbours kept, in validation", value=chosen.neighbours),
            Figure(name="Leak in validation", value=chosen.leak),
        ]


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
        top = min(*limits, self.task.settings.width or WIDEST)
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
    scored, errors = SCORED_SHARE * held_out / (1 - held_out), []
    for classes, size in zip(hidden.T, task.blueprint.hidden_sizes, strict=True):
        counts = np.bincount(classes[classes >= 0], minlength=size) * scored
        errors.append(math.sqrt((size - 1) * (1 / counts.clip(min=1)).sum()) / size**2)
    return float(norm.ppf(1 - (1 - CONFIDENCE) / len(errors)) * max(errors))


def train_router(router: Router, train: Examples, validation: Examples, trainer: Trainer) -> None:
    """Train each member under its jitter. Then blend them, which also calibrates them."""
    secrets = torch.tensor(validation.hidden).long()

    def train_member(member: nn.Module, jitter: float) -> None:
        def loss(batch: Batch) -> Tensor:
            logits = member(batch.x + jitter * torch.randn_like(batch.x))
            return cross_entropies(logits, batch.hidden, router.sizes)

        def validate() -> float:
            return cross_entropies(evaluate(member, validation.x), secrets, router.sizes).item()

        step = Step(member.parameters(), loss, rate=3e-3, decay=0.1)
        name, epochs = "Estimating the hidden attributes", _epochs(len(labelled))
        stage = Stage(name, [member], [step], epochs, 256, anneal=True, validate=validate)
        trainer.run(stage, labelled)

    def blend_loss(batch: Batch) -> Tensor:
        return cross_entropies(batch.x @ router.blend, batch.hidden, router.sizes)

    labelled = train.subset(np.flatnonzero((train.hidden >= 0).any(1)))
    for member, jitter in zip(router.members, JITTERS, strict=True):
        train_member(member, jitter)
    opinions = evaluate(router.opinions, validation.x).numpy()
    step = Step([router.blend], blend_loss, rate=0.03)
    stage = Stage("Blending the estimates", [router], [step], 40, MOST_VALIDATION, anneal=True)
    trainer.run(stage, Examples.of(opinions, hidden=validation.hidden))


def _train_service(networks: Networks, task: Task) -> None:
    encoder, sizes = networks.encoder, task.blueprint.kept_sizes

    def loss(batch: Batch) -> Tensor:
        shape = encoder.noise_shape
        with torch.no_grad():
            noise = torch.randn(len(batch.x), *shape, device=batch.x.device) if shape else None
            release = encoder(batch.x, noise)
        return cross_entropies(networks.service(release), batch.kept, sizes, batch.weights)

    step = Step(networks.service.parameters(), loss, rate=3e-3, decay=0.1)
    epochs = math.ceil(_epochs(len(task.train)) / 2)
    stage = Stage("Training the service", [networks.service], [step], epochs, 256, anneal=True)
    task.trainer.run(stage, task.train)


def _epochs(records: int) -> int:
    return int(np.clip(200_000 // records, 1, 60))


def _as_features(features: Features, examples: Examples) -> Examples:
    x = evaluate(features, examples.x).flatten(1).numpy()
    return Examples.of(x, examples.kept, examples.hidden)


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
