"""`wide`: a continuous release in which the hidden classes are transported onto each other."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from privatizer.data.inputs import ImageSpec
from privatizer.errors import InputError
from privatizer.methods.base import Blueprint, Figure, Method, Networks, Task
from privatizer.methods.wide_search import Search, audit_margin
from privatizer.networks.blocks import cross_entropies, perceptron
from privatizer.networks.features import Features
from privatizer.networks.transport import JITTERS, Router, WideEncoder
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

WIDEST = 8192
MOST_TRAINING, MOST_VALIDATION = 60_000, 8_000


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
