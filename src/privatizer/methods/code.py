"""The default method: class overlap on a finite alphabet, where it can be counted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from privatizer.data.attributes import Attribute
from privatizer.data.columns import TableSpec
from privatizer.data.consent import SOMEONE_ELSE, kept_name
from privatizer.methods.base import Blueprint, Figure, Method, Networks, Task
from privatizer.methods.estimation import build_estimator, train_estimator
from privatizer.methods.penalties import class_counts
from privatizer.methods.quantiser import Problem, Quantiser
from privatizer.methods.search import Candidate, Search
from privatizer.methods.synthesis import synthetic_records
from privatizer.networks.coder import Coder, Content, Gate, NearestRow
from privatizer.networks.features import OneHot
from privatizer.training import hardware
from privatizer.training.loop import evaluate

CACHED_RECORDS = 30_000
"""The codes are chosen on at most so many training records."""
COMPONENTS = 48
MOST_EVENING = 4.0
MANY_IMAGES = 5000
CONTENT_VARIANCE = 10.0
"""What the whole content is worth, in nats, at `--retain 1`."""
PRIOR_RECORDS = 100
"""The estimates count as so many labelled validation records when a code's scores are set."""


class Code(Method):
    options = frozenset({"retain", "same_space", "epochs", "backbone"})

    def image_side(self, records: int) -> int:
        """Finer detail pays only when there are enough records to learn it from."""
        return 48 if records >= MANY_IMAGES else 32

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        sizes = blueprint.kept_sizes + blueprint.hidden_sizes
        content = Content(blueprint.features()) if blueprint.settings.retain else None
        coder = Coder(build_estimator(blueprint, sizes, module), content, _gate(blueprint))
        return Networks(coder, NearestRow(), table=torch.zeros(1))

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        coder, service = networks.encoder, networks.service
        assert isinstance(coder, Coder) and isinstance(service, NearestRow)
        if "search" not in task.cache:
            evened = _evened(task)
            train_estimator(coder.to(task.trainer.device).estimator, evened)
            if coder.content:
                _fit_content(coder.content, task)
            task.cache["search"] = Search(Quantiser(_problem(coder, evened)), task)
        search: Search = task.cache["search"]
        search.task = task
        with hardware.one_blas_thread():
            chosen = search.best(task.settings.max_leak)
        coder.weight, coder.bias, coder.waves = (
            part.to(task.trainer.device)
            for part in (*search.quantiser.head(chosen.book), chosen.book.waves)
        )
        scores = _scores(search.quantiser, chosen, task)
        if task.settings.same_space:
            networks.table = synthetic_records(coder, search.quantiser, chosen, scores, task)
        else:
            networks.table = torch.cat([scores, _described(search.quantiser, chosen, task)], 1)
        service.store(networks.table, scores.log())
        return [
            Figure(name="Codes", value=len(chosen.book)),
            Figure(name="Weight λ that the search chose", value=chosen.penalty),
        ]

    def unfiltered(self, networks: Networks) -> nn.Module:
        return networks.get_submodule("encoder.estimator")


def _gate(blueprint: Blueprint) -> Gate | None:
    """Under consent, only the records of someone else have a hidden identity to balance."""
    people = blueprint.hidden[0].name
    classes = [(a.name, name) for a in blueprint.kept for name in a.classes]
    if (others := (kept_name(people), SOMEONE_ELSE)) not in classes:
        return None
    gated = [people in a.columns for a in blueprint.hidden for _ in a.classes]
    return Gate(classes.index(others), [False] * len(classes) + gated)


def _evened(task: Task) -> Task:
    """Small hidden classes weigh more, or they would be the ones to pay for the privacy.

    Weighing by one secret would distort the code shares of another, so several get no weights.
    """
    if len(task.blueprint.hidden) > 1:
        return task
    classes, size = task.train.hidden[:, 0], task.blueprint.hidden_sizes[0]
    mass = np.bincount(classes[classes >= 0], task.train.weights[classes >= 0], size) + 1e-9
    factors = np.minimum(np.sqrt(mass.max() / mass), MOST_EVENING)
    factors = np.append(factors / np.average(factors, weights=mass), 1).astype(np.float32)
    train, validation = (
        replace(part, weights=part.weights * factors[part.hidden[:, 0]])
        for part in (task.train, task.validation)
    )
    return replace(task, train=train, validation=validation)


def _fit_content(content: Content, task: Task) -> None:
    """Principal components; in a table, with a category counting as much as a number."""
    task.adapt(content)
    features = content.tamed(task.sample())
    content.mean = features.mean(0)
    features, scale = features - content.mean, torch.ones_like(content.mean)
    if isinstance(content.features, OneHot):
        columns = features.var(0).split(content.features.sizes)
        variances = [v.sum().clamp(min=0.5 if len(v) > 1 else 1).expand(len(v)) for v in columns]
        scale = torch.cat(variances).rsqrt()
    rank = min(COMPONENTS, *features.shape)
    _, spreads, axes = torch.svd_lowrank(features * scale, rank, niter=4)
    total = spreads.square().sum().clamp(min=1e-12) / len(features)
    content.axes = scale[:, None] * axes * (task.settings.retain * CONTENT_VARIANCE / total).sqrt()


def _problem(coder: Coder, task: Task) -> Problem:
    """Training records are augmented, so that their estimates are as unsure as fresh ones."""
    train, blueprint = task.train.subset(slice(CACHED_RECORDS)), task.blueprint
    parts = [
        evaluate(lambda x: coder.estimates(x, augment=True), train.x),
        evaluate(coder.estimates, task.validation.x),
    ]
    estimates = torch.cat(parts).T.contiguous()
    ends = np.cumsum([sum(blueprint.kept_sizes), sum(blueprint.hidden_sizes)]).tolist()
    weights = torch.tensor(np.concatenate([train.weights, task.validation.weights])).float()
    counts = [
        class_counts(classes, size)
        for classes, size in zip(torch.tensor(train.hidden).T, blueprint.hidden_sizes, strict=True)
    ]
    # A class with few training records has a poor estimate, not worth paying much to balance.
    importance = torch.cat([(count + 1) / (count + 100) / len(count) for count in counts])
    noise = float(np.mean([3 / count.float().quantile(0.25).clamp(min=30) for count in counts])) / 2
    costs = [_decision_costs(attribute) for attribute in blueprint.kept]
    kept, hidden, content = estimates.tensor_split(ends)
    groups = np.arange(len(weights))
    if task.settings.retain or task.settings.same_space:  # then a code describes its members
        groups = np.concatenate([task.groups[: len(train)], task.groups[len(task.train) :]])
    weights /= weights.sum()
    sizes = blueprint.hidden_sizes
    return Problem(
        kept, hidden, sizes, content, weights, costs, importance, noise, torch.tensor(groups)
    )


def _decision_costs(attribute: Attribute) -> Tensor:
    """1 for a wrong class; for a number, a squared error of about the same size."""
    if attribute.centres is None:
        return 1 - torch.eye(len(attribute.classes))
    centres = torch.tensor(attribute.centres, dtype=torch.float64)
    return ((centres[:, None] - centres).square() / (2 * centres.var(correction=0))).float()


def _scores(quantiser: Quantiser, chosen: Candidate, task: Task) -> Tensor:
    """K × kept classes: each code's mean estimate, corrected by the validation labels."""
    size, sizes = len(chosen.book), task.blueprint.kept_sizes
    weights = np.concatenate([task.train.weights[:CACHED_RECORDS], task.validation.weights])
    members = quantiser.indicators(chosen.codes, size) * torch.tensor(weights).float()
    estimated = members @ quantiser.problem.kept.T / members.sum(1, keepdim=True)
    members = members[:, -len(task.validation) :]
    blocks = []
    for i, block in enumerate(estimated.split(sizes, 1) if sizes else ()):
        labels = quantiser.indicators(torch.tensor(task.validation.kept[:, i]), sizes[i])
        counts = PRIOR_RECORDS * block + members @ labels.T + 1e-3
        blocks.append(counts / counts.sum(1, keepdim=True))
    return torch.cat(blocks, 1) if blocks else estimated


def _described(quantiser: Quantiser, chosen: Candidate, task: Task) -> Tensor:
    """What the release says of the content. For a table: mean numbers and shares of categories."""
    size, spec = len(chosen.book), task.blueprint.inputs
    if not (task.settings.retain and isinstance(spec, TableSpec)):
        return quantiser.means(chosen.codes, size).content
    features, cached = task.blueprint.features(), len(chosen.codes) - len(task.validation)
    assert isinstance(features, OneHot)
    members = quantiser.indicators(chosen.codes[:cached], size)
    values = evaluate(features, task.train.x.subset(slice(cached)), torch.device("cpu"))
    means = (members @ values / members.sum(1, keepdim=True).clamp(min=1)).split(features.sizes, 1)
    columns = [
        mean[:, 2:] if column.kind == "category" else column.center + column.scale * mean
        for column, mean in zip(spec.columns, means, strict=False)
    ]
    return torch.cat([*columns, *means[len(columns) :]], 1)
