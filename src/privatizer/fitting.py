"""Train a method on prepared records, then judge it on those that were held out."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import nn

from privatizer.data.attributes import Attribute
from privatizer.data.columns import TableSpec
from privatizer.data.roles import Roles
from privatizer.errors import InputError
from privatizer.evidence.judge import digest, judge, probe
from privatizer.evidence.reconstruction import reconstruct_part
from privatizer.evidence.repeats import repeated
from privatizer.evidence.results import Evidence
from privatizer.evidence.trial import Labelled, Trial
from privatizer.methods import method_named
from privatizer.methods.base import Figure, Task
from privatizer.model.fitted import Model
from privatizer.model.storage import Stored
from privatizer.preparation import Prepared
from privatizer.training import hardware
from privatizer.training.checkpoints import Checkpoints
from privatizer.training.loop import Trainer, evaluate

MOST_SURVEYED_COLUMNS = 60
CONSTANT_SPREAD = 1e-6


@dataclass(frozen=True)
class Trained:
    stored: Stored
    model: Model
    """As reloaded from `stored`."""
    task: Task
    figures: list[Figure]


def make_task(prepared: Prepared, trainer: Trainer, service: Any = None) -> Task:
    def forecast(position: int, draws: np.ndarray) -> float:
        return prepared.proofs[position].forecast(prepared.held_out_sizes[position], draws)

    def fresh_leak(release: np.ndarray, classes: np.ndarray) -> float:
        names = [str(s) for s in range(classes.max() + 1)]
        return probe(release, Labelled(Attribute(name="", classes=names), classes))

    blueprint, parts = prepared.manifest.blueprint, (prepared.train, prepared.validation)
    task = Task(blueprint, *parts, trainer, forecast, fresh_leak, prepared.originals, service)
    task.groups = prepared.groups[np.concatenate([part.x.index for part in parts])]
    task.provable = all(proof.feasible for proof in prepared.proofs)
    return task


def checkpoints_for(prepared: Prepared, folder: Path) -> Checkpoints:
    """Only a fit of the same records with the same settings resumes from these."""
    described = np.frombuffer(prepared.manifest.model_dump_json().encode(), np.uint8)
    return Checkpoints(
        folder,
        digest(
            described, np.frombuffer(prepared.sha256.encode(), np.uint8), prepared.train.x.index
        ),
    )


def train(prepared: Prepared, task: Task, module: nn.Module | None = None) -> Trained:
    """With a `task.cache` from an earlier fit, its networks are reused as well."""
    method = method_named(task.settings.method)
    with hardware.seeded(task.settings.seed):
        networks = task.cache.get("networks") or method.build(task.blueprint, module)
        figures = list(method.train(networks, task))
    task.cache["networks"] = networks
    stored = Stored.of(prepared.manifest.model_copy(update={"blueprint": task.blueprint}), networks)
    return Trained(stored, stored.open(module), task, figures)


def gather_evidence(
    prepared: Prepared, trained: Trained, paper_attackers: bool = False, control: bool = True
) -> Evidence:
    model, held_out = trained.model, prepared.held_out
    settings = model.blueprint.settings
    method = method_named(settings.method)
    with hardware.seeded(settings.seed):
        trial = _trial(prepared, model, control)
    evidence = judge(trial, settings.max_leak, paper_attackers)
    with hardware.seeded(settings.seed):
        figures = [*trained.figures, *method.measure(model.networks, trained.task, held_out)]
    if method.resists_reconstruction:
        evidence.reconstruction = reconstruct_part(trial.release, held_out.x[:], trial.groups).score
    evidence.method = settings.method
    evidence.figures = {figure.name: figure.value for figure in figures}
    evidence.hashes = {"data": prepared.sha256, **trained.stored.hashes}
    evidence.notes = [*prepared.notes, *evidence.notes]
    if evidence.distinct_releases == 1 or has_collapsed(trial.release):
        evidence.useful = False
        evidence.notes.append("The release has collapsed to a constant: it carries nothing at all.")
    others = prepared.train, prepared.validation
    for position, found in enumerate(evidence.hide.values()):
        found.unknown += sum(int((part.hidden[:, position] < 0).sum()) for part in others)
    return evidence


def has_collapsed(release: np.ndarray) -> bool:
    return bool(np.ptp(release, axis=0).max() < CONSTANT_SPREAD)


def _trial(prepared: Prepared, model: Model, control: bool) -> Trial:
    """Its releases are never sent, so their noise is seeded: one seed gives one verdict."""
    blueprint, held_out = model.blueprint, prepared.held_out
    rows, sizes = held_out.x.index, blueprint.kept_sizes + blueprint.hidden_sizes
    output = model.run(held_out.x, torch.randn)
    release = model.release(output)
    unfiltered: list[Any] = [None] * len(sizes)
    if estimator := method_named(blueprint.settings.method).unfiltered(model.networks):
        unfiltered = [block.numpy() for block in evaluate(estimator, held_out.x).split(sizes, 1)]
    labels = prepared.source.labels[rows]
    kept = [
        Labelled.of(attribute, labels, served, raw)
        for attribute, served, raw in zip(
            blueprint.kept, model.serve(release), unfiltered, strict=False
        )
    ]
    hidden = [
        Labelled.of(attribute, labels, unfiltered=raw)
        for attribute, raw in zip(blueprint.hidden, unfiltered[len(kept) :], strict=True)
    ]

    def as_attacked(x: np.ndarray) -> np.ndarray:
        """A table's categories are attacked as indicators, not as their arbitrary numbers."""
        if isinstance(blueprint.inputs, TableSpec):
            return evaluate(blueprint.features().to(hardware.device()), x).numpy()
        return x

    seen = as_attacked if model.same_space else np.asarray
    repeats = {}
    if control and model.networks.encoder.noise_shape is not None:
        repeats = repeated(seen(release), lambda: seen(model.run(held_out.x, torch.randn)))
    return Trial(
        seen(release),
        hidden,
        kept,
        prepared.groups[rows],
        prepared.grouped,
        unseen=True,
        weights=held_out.weights,
        raw=as_attacked(held_out.x[:]) if control else None,
        codes=None if model.table is None else output,
        finite=model.table is not None,
        repeats=repeats,
        columns=_columns(prepared, model) if control else [],
    )


def _columns(prepared: Prepared, model: Model) -> list[Labelled]:
    """The input columns of a table, if the release is meant to keep them."""
    spec, settings = model.blueprint.inputs, model.blueprint.settings
    meant = settings.retain or model.same_space or not method_named(settings.method).needs_kept
    if not (meant and isinstance(spec, TableSpec)):
        return []
    encoded, surveyed = prepared.held_out.x[:], []
    for column, values in list(zip(spec.columns, encoded.T, strict=False))[:MOST_SURVEYED_COLUMNS]:
        frame = pl.DataFrame([pl.Series(column.name, values, nan_to_null=True)])
        roles = Roles(
            hide=[column.name], bins={column.name: "classes"} if column.categories else {}
        )
        with suppress(InputError):  # a column can be constant among the held-out records
            surveyed.append(Labelled.of(roles.attribute(column.name, frame, slice(None)), frame))
    return surveyed
