"""The three experiments of Bertran et al. (2019): a table over k, and a plot with the bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from privatizer import fitting
from privatizer.bounding import estimated_bounds
from privatizer.data import cells
from privatizer.data.consent import SOMEONE_ELSE
from privatizer.data.sources import Source, open_source
from privatizer.estimator import Privatizer
from privatizer.methods.filter import held_out_scores, lost, raw_scores
from privatizer.methods.filter_scores import FilterNetworks, Score
from privatizer.papers.runner import Experiment, Workspace
from privatizer.preparation import Prepared
from privatizer.report.bounds_plot import plot_bounds
from privatizer.theory import Bounds, Information, MeasuredPoint, tradeoff_bounds
from privatizer.training import hardware
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Examples

CONSENTING = 16
"""So many of the most photographed people consent."""


class Protocol(BaseModel):
    nats: list[float]
    """The budgets k, falling. Each starts from the weights of the one before."""
    image_size: int
    width: int
    epochs: int | None
    data: str


class Row(BaseModel):
    """Held-out figures. An accuracy is top-5 where the classes are people."""

    k: str
    leaked: float | None = None
    error: float | None = None
    lost: float | None = None
    erased: float | None = None
    secret_fixed: float
    secret_adversarial: float
    secret_fresh: float
    task_fixed: float
    task_retrained: float
    consenting_top5: float | None = None
    others_top5: float | None = None


def emotion(full: bool, data: Path) -> Experiment:
    nats = [0.5, 0.4, 0.3, 0.2, 0.1, 0.05] if full else [0.2, 0.1, 0.05]
    return _experiment(open_source(data / "smile.csv"), "gender", "smile", nats, full, "subject")


def identity(full: bool, data: Path) -> Experiment:
    nats = [0.5, 0.4, 0.3, 0.2, 0.1, 0.05] if full else [0.1, 0.05]
    return _experiment(open_source(data / "identity.csv"), "subject", "gender", nats, full)


def consent(full: bool, data: Path) -> Experiment:
    source = open_source(data / "identity.csv")
    people, names = cells.categories(cells.column(source.labels, "subject"))
    most = np.argsort(-np.bincount(people[people >= 0]), kind="stable")[:CONSENTING]
    nats = [3, 1, 0.5, 0.2] if full else [1, 0.5]
    return _experiment(source, None, "subject", nats, full, listed=[names[i] for i in most])


def _experiment(
    source: Source,
    keep: str | None,
    hide: str,
    nats: list[float],
    full: bool,
    group: str | None = None,
    listed: Sequence[str] = (),
) -> Experiment:
    side, width, epochs = (64, 16, 100) if full else (16, 8, None)
    estimator = Privatizer("filter", image_size=side, width=width, epochs=epochs, consent=listed)
    prepared = estimator.prepare(source, keep, hide, group)
    protocol = Protocol(
        nats=nats, image_size=side, width=width, epochs=epochs, data=prepared.sha256
    )
    return Experiment(
        protocol,
        {"descent": Descent(prepared, nats, bool(listed))},
        lambda rows: rows.select(c for c in rows.drop("cpu_seconds") if c.count()),
        lambda summary: {},
    )


@dataclass(frozen=True)
class Descent:
    """One filter, trained on as k steps down."""

    prepared: Prepared
    nats: list[float]
    consent: bool

    def __call__(self, workspace: Workspace) -> list[Row]:
        held_out, rows, points = self.prepared.held_out, list[Row](), []
        task = fitting.make_task(self.prepared, Trainer(checkpoints=workspace.checkpoints))
        for k in self.nats:
            settings = task.settings.model_copy(update={"nats": k})
            task.blueprint = task.blueprint.model_copy(update={"settings": settings})
            networks = fitting.train(self.prepared, task).model.networks
            assert isinstance(networks, FilterNetworks)
            with hardware.seeded(0):
                (raw,), (exposed,) = raw_scores(networks, task, held_out)
                (kept,), (hidden,) = held_out_scores(networks, task, held_out)
                release = networks.released(held_out)
            rows = rows or [self._row("inf", raw, exposed, raw, networks, held_out)]
            rows.append(self._row(f"{k:g}", kept, hidden, raw, networks, release))
            rows[-1].erased = float(networks.encoder.erased)
            points.append(MeasuredPoint("Filter", lost(raw, kept), hidden.nats.value))
        bounds = (
            _unrelated(raw, exposed, task.train)
            if self.consent
            else estimated_bounds(self.prepared)
        )
        title = f"Keep {raw.attribute.name}, hide {exposed.attribute.name}"
        workspace.save("bounds.png", plot_bounds(bounds, points, title))
        np.save(workspace.folder / "release.npy", release.x[:])
        self.prepared.source.labels[held_out.x.index].write_csv(workspace.folder / "labels.csv")
        return [*rows, _guessing(raw, exposed)]

    def _row(
        self,
        k: str,
        kept: Score,
        hidden: Score,
        raw: Score,
        networks: FilterNetworks,
        seen: Examples,
    ) -> Row:
        row = Row(
            k=k, leaked=hidden.nats.value, error=hidden.nats.error, lost=lost(raw, kept),
            secret_fixed=hidden.fixed, secret_adversarial=hidden.adapted, secret_fresh=hidden.fresh,
            task_fixed=kept.fixed, task_retrained=kept.adapted,
        )  # fmt: skip
        if self.consent:
            other = kept.attribute.classes.index(SOMEONE_ELSE)
            row.consenting_top5, row.others_top5 = _recognised(networks, seen, other)
        return row


def _recognised(networks: FilterNetworks, seen: Examples, other: int) -> tuple[float, float]:
    """Top-5 accuracy among all people, for the consenting and the rest, by the fixed classifiers.

    `other` is the kept class of those who do not consent. The hidden classes divide it.
    """
    kept, hidden = (evaluate(n, seen.x) for n in (networks.fixed_task, networks.fixed_secret))
    everyone = torch.cat([kept, kept[:, [other]] * hidden], 1).numpy()
    everyone[:, other] = -1
    consents = seen.kept[:, 0] != other
    truth = np.where(consents, seen.kept[:, 0], kept.shape[1] + seen.hidden[:, 0])
    hits = (np.argsort(-everyone, 1)[:, :5] == truth[:, None]).any(1)
    first, second = (
        np.average(hits[part], weights=seen.weights[part]) for part in (consents, ~consents)
    )
    return float(first), float(second)


def _unrelated(kept: Score, hidden: Score, train: Examples) -> Bounds:
    """Under consent I(U;S) = 0, because U is the same wherever there is a secret."""
    information = Information(
        kept=kept.nats.value, hidden=hidden.nats.value, shared=0, shared_given_record=0,
        source="estimated",
    )  # fmt: skip
    counts = (np.bincount(labels[labels >= 0]) for labels in (train.kept, train.hidden))
    return tradeoff_bounds(np.outer(*counts), information)


def _guessing(kept: Score, hidden: Score) -> Row:
    return Row(
        k="guessing", secret_fixed=hidden.guess, secret_adversarial=hidden.guess,
        secret_fresh=hidden.guess, task_fixed=kept.guess, task_retrained=kept.guess,
    )  # fmt: skip
