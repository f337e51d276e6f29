"""`frontier`: the trade-off over budgets and methods, on one split and with one backbone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel

from privatizer import fitting, progress
from privatizer.data.files import check_free, published
from privatizer.data.sources import open_source
from privatizer.data.writers import write_table
from privatizer.errors import InputError
from privatizer.estimator import Privatizer
from privatizer.evidence.judge import judge
from privatizer.evidence.results import Evidence
from privatizer.evidence.trial import Labelled, Trial
from privatizer.methods import method_named
from privatizer.methods.erasure import linear_erasure
from privatizer.preparation import Prepared, check_settings
from privatizer.settings import Settings
from privatizer.training.loop import Trainer, evaluate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BUDGETS = (0.02, 0.03, 0.04, 0.05, 0.065, 0.08, 0.1, 0.15)
OWN_KNOBS = {"nats": (0.3, 0.1, 0.03), "weight": (0.1, 1.0, 10.0)}
"""What varies for a method that takes no budget."""
ERASED_RECORDS, ERASED_WIDTH = 10_000, 256


class FrontierPoint(BaseModel):
    """One release, for one kept and one hidden attribute."""

    method: str
    setting: str = ""
    verdict: str | None = None
    kept: str
    hidden: str
    accuracy: float
    attack: float
    certified: float | None = None


@dataclass(frozen=True)
class Frontier:
    """A guide to choosing a budget. A certificate covers one fit, not the best of many."""

    points: list[FrontierPoint]
    guess: float

    def table(self) -> pl.DataFrame:
        return pl.DataFrame([dict(point) for point in self.points], infer_schema_length=None)

    def plot(self) -> "Figure":
        """The first kept attribute against the first hidden one."""
        from privatizer.report.tradeoff_plot import Point, Series, plot_tradeoff

        first, lines = self.points[0], dict[str, list[Point]]()
        for p in self.points:
            if (p.kept, p.hidden) == (first.kept, first.hidden):
                label = p.method if p.certified is None else f"{p.method} (any attacker, proved)"
                note = p.setting.partition("=")[2]
                point = Point(p.certified or p.attack, p.accuracy, note=note)
                lines.setdefault(label, []).append(point)
        series = [Series(label, points) for label, points in lines.items()]
        return plot_tradeoff(series, hidden=first.hidden, kept=first.kept, guess=self.guess)

    def save(self, folder: str | Path) -> None:
        with published(Path(folder), folder=True) as draft:
            write_table([self.table()], draft / "frontier.csv")
            self.plot().savefig(draft / "frontier.png", dpi=130)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def frontier(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    groups: Any = None,
    labels: Any = None,
    methods: Sequence[str] = ("code",),
    budgets: Sequence[float] = BUDGETS,
    output: str | Path | None = None,
    **parameters: Any,
) -> Frontier:
    """Fit each method at several settings, beside raw records, labels and linear erasure.

    `parameters` are those of `Privatizer`. All points are measured on the same held-out records.
    """
    if output is not None:
        check_free(Path(output))
    if y is None or not len(budgets) or not len(methods):
        raise InputError("A frontier needs an attribute to keep, a method and a budget.")
    ordered = sorted(Settings.checked(max_leak=budget).max_leak for budget in budgets)
    estimator = Privatizer(max_leak=ordered[(len(ordered) - 1) // 2], **parameters)
    with progress.shown(estimator.verbose):
        prepared = estimator.prepare(open_source(X, labels), y, sensitive_features, groups)
        plans = {name: _settings(prepared, name, ordered) for name in methods}
        points, evidences = list[FrontierPoint](), list[Evidence]()
        for name, plan in plans.items():
            for setting, evidence in _fits(prepared, plan, estimator, control=not evidences):
                points += _points(evidence, name, setting)
                evidences.append(evidence)
        points += _baselines(evidences[0]) + _points(_erased(prepared), "linear erasure", "")
    found = Frontier(points, next(iter(evidences[0].hide.values())).guess)
    if output is not None:
        found.save(output)
    return found


def _settings(prepared: Prepared, name: str, budgets: list[float]) -> dict[str, Settings]:
    method, given = method_named(name), prepared.manifest.blueprint.settings
    shared = {key: value for key, value in given if key in {*method.options, "seed", "max_leak"}}
    knob = next((knob for knob in OWN_KNOBS if knob in method.options), "max_leak")
    plan = {
        f"{knob}={value:g}": Settings(**shared | {"method": name, knob: value})
        for value in OWN_KNOBS.get(knob, budgets)
    }
    if name == "dnn":  # it has nothing to trade
        plan = {"": Settings(**shared, method=name)}
    pretrained = prepared.manifest.pretrained
    check_settings(prepared.source, next(iter(plan.values())), pretrained and pretrained.name)
    return plan


def _fits(
    prepared: Prepared, plan: dict[str, Settings], estimator: Privatizer, control: bool
) -> Iterator[tuple[str, Evidence]]:
    """Fits that differ only in their budget share what they have learned."""
    cache: dict[str, Any] = {}
    for setting, settings in plan.items():
        progress.say(f"{settings.method} {setting}")
        blueprint = prepared.manifest.blueprint.model_copy(update={"settings": settings})
        proofs = [replace(proof, budget=settings.max_leak) for proof in prepared.proofs]
        task = fitting.make_task(replace(prepared, proofs=proofs), Trainer(settings.seed))
        task.blueprint = blueprint
        if settings.method == "code":
            task.cache = cache
        with progress.hushed():
            trained = fitting.train(prepared, task, estimator.module)
            evidence = fitting.gather_evidence(prepared, trained, control=control)
        yield setting, evidence
        control = False


def _points(evidence: Evidence, method: str, setting: str) -> list[FrontierPoint]:
    return [
        FrontierPoint(
            method=method, setting=setting, verdict=evidence.verdict, kept=kept_name,
            hidden=hidden_name, accuracy=kept.accuracy, attack=hidden.attack,
            certified=hidden.certified,
        )
        for kept_name, kept in evidence.keep.items()
        for hidden_name, hidden in evidence.hide.items()
    ]  # fmt: skip


def _baselines(evidence: Evidence) -> list[FrontierPoint]:
    """Raw records and the predicted label serve the task equally well."""
    return [
        FrontierPoint(method=method, kept=k, hidden=h, accuracy=kept.raw, attack=attack.value)
        for k, kept in evidence.keep.items()
        for h, hidden in evidence.hide.items()
        for method, attack in (("raw records", hidden.raw), ("label only", hidden.label_only))
        if attack and kept.raw is not None
    ]


def _erased(prepared: Prepared) -> Evidence:
    """LEACE on the features or, if they are wide, on their leading principal components."""
    blueprint, train = prepared.manifest.blueprint, prepared.train.subset(slice(ERASED_RECORDS))
    task = fitting.make_task(prepared, Trainer())
    task.adapt(features := blueprint.features())
    known, held_out = (evaluate(features, part.x).flatten(1) for part in (train, prepared.held_out))
    if known.shape[1] > 4 * ERASED_WIDTH:
        axes = torch.pca_lowrank(known, min(ERASED_WIDTH, len(known)))[2]
        known, held_out = known @ axes, held_out @ axes
    columns = zip(train.hidden.T, blueprint.hidden_sizes, strict=True)
    concept = np.hstack([classes[:, None] == np.arange(size) for classes, size in columns])
    release = linear_erasure(known, torch.tensor(concept))(held_out).numpy()
    rows = prepared.held_out.x.index
    labels = prepared.source.labels[rows]
    hidden, kept = (
        [Labelled.of(a, labels) for a in part] for part in (blueprint.hidden, blueprint.kept)
    )
    trial = Trial(
        release,
        hidden,
        kept,
        prepared.groups[rows],
        prepared.grouped,
        weights=prepared.held_out.weights,
    )
    with progress.hushed():
        return judge(trial, blueprint.settings.max_leak)
