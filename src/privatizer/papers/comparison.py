"""What PPCO's experiments share: one set for training, one for the attackers, one for the test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import BaseModel

from privatizer import fitting
from privatizer.auditing import audit
from privatizer.data.roles import Roles
from privatizer.data.rows import Rows
from privatizer.data.sources import Source
from privatizer.evidence.attackers import Attacker, attackers_for, distinct
from privatizer.evidence.judge import digest
from privatizer.evidence.paper_attackers import PAPER_ATTACKERS
from privatizer.evidence.reconstruction import reconstruct
from privatizer.evidence.trial import Division
from privatizer.methods import method_named
from privatizer.papers.runner import Run, Workspace
from privatizer.preparation import Prepared, prepare
from privatizer.report.sheet import plot_reconstructions
from privatizer.report.tradeoff_plot import Point, Series
from privatizer.settings import Settings
from privatizer.training.loop import Trainer
from privatizer.training.stages import Examples


@dataclass(frozen=True)
class Splits:
    """Records in memory, in random order. `unseen` is the adversary's set and then the test set."""

    kept: str
    hidden: str
    train: Source
    unseen: Source
    adversary: int
    """How many of the unseen records are the adversary's."""

    @property
    def known(self) -> np.ndarray:
        return np.arange(self.adversary)

    @property
    def test(self) -> np.ndarray:
        return np.arange(self.adversary, len(self.unseen))

    @property
    def sha256(self) -> str:
        parts = self.train, self.unseen
        labels = (np.frombuffer(part.labels.write_csv().encode(), np.uint8) for part in parts)
        return digest(*(np.asarray(part.records) for part in parts), *labels)


class Contender(BaseModel):
    label: str
    settings: Settings

    @classmethod
    def of(cls, method: str, label: str | None = None, **settings: object) -> "Contender":
        return cls(label=label or method, settings=Settings.checked(method=method, **settings))


class Protocol(BaseModel):
    full: bool
    """The full protocol adds the paper's five attackers to ours."""
    repeats: int
    records: tuple[int, int, int]
    """For training, for the adversary and for the test."""
    data_sha256: str
    contenders: list[Contender]

    @classmethod
    def of(
        cls, splits: Splits, full: bool, repeats: int, contenders: list[Contender]
    ) -> "Protocol":
        records = len(splits.train), splits.adversary, len(splits.test)
        return cls(
            full=full, repeats=repeats, records=records, data_sha256=splits.sha256,
            contenders=contenders,
        )  # fmt: skip


class Outcome(BaseModel):
    """A row of `results.csv`. All is measured on the test set."""

    method: str
    weight: float | None
    repeat: int
    accuracy: float
    """The service's."""
    attack: float
    """The best fresh attacker's balanced accuracy."""
    attacker: str
    spread: float
    collapsed: bool
    paper_attack: float | None = None
    """The best of the paper's five attackers."""
    alongside: float | None = None
    """The plain accuracy of the adversary that was trained with the privatizer."""
    certified: float | None = None
    similarity: float | None = None
    """Of a fresh decoder's images to the originals."""
    mean_image_similarity: float | None = None


def runs(splits: Splits, protocol: Protocol) -> dict[str, Run]:
    """Every contender's first repeat, then every one's second."""
    found: dict[str, Run] = {}
    for repeat in range(protocol.repeats):
        for contender in protocol.contenders:
            weight = contender.settings.weight
            name = f"{contender.label}-{weight:g}" if weight else contender.label
            found[f"{name}-repeat-{repeat}"] = partial(
                _run, name, splits, contender, repeat, protocol.full
            )
    return found


def _run(
    name: str, splits: Splits, contender: Contender, repeat: int, full: bool, workspace: Workspace
) -> list[Outcome]:
    settings = contender.settings.model_copy(update={"seed": repeat})
    method = method_named(settings.method)
    prepared = prepare(splits.train, Roles(keep=[splits.kept], hide=[splits.hidden]), settings)
    if settings.method != "code":  # it alone needs records of its own to validate on
        prepared = replace(prepared, train=_every_record(prepared))
    task = fitting.make_task(prepared, Trainer(repeat, workspace.checkpoints))
    trained = fitting.train(prepared, task)
    model, attributes = trained.model, (*task.blueprint.kept, *task.blueprint.hidden)
    kept, hidden = (attribute.indices(splits.unseen.labels) for attribute in attributes)
    x, test = model.manifest.encode(splits.unseen.records), splits.test
    release = model.release(model.run(x))
    accuracy = (model.serve(release[test])[0].argmax(1) == kept[test]).mean()
    outcome = attacked(splits, release, hidden, full)(
        method=contender.label, weight=settings.weight or None, repeat=repeat, accuracy=accuracy
    )
    for figure in method.measure(model.networks, task, Examples.of(x, kept, hidden).subset(test)):
        outcome.alongside = figure.value
    if model.table is not None:
        evidence = audit(release, sensitive_features=hidden.astype(str), unseen=True)
        (outcome.certified,) = (found.certified for found in evidence.hide.values())
    if method.resists_reconstruction and repeat == 0:
        rebuilt = reconstruct(release, x, splits.known, test)
        outcome.similarity = rebuilt.score.similarity
        outcome.mean_image_similarity = rebuilt.score.baseline
        workspace.save(f"runs/{name}/reconstructions.png", plot_reconstructions(rebuilt))
    return [outcome]


def _every_record(prepared: Prepared) -> Examples:
    parts = prepared.train, prepared.validation, prepared.held_out
    columns = zip(*((part.x.index, part.kept, part.hidden) for part in parts), strict=True)
    rows, kept, hidden = map(np.concatenate, columns)
    return Examples(Rows(prepared.train.x.array, rows), kept, hidden, np.ones(len(rows), "f"))


def attacked(
    splits: Splits, release: np.ndarray, hidden: np.ndarray, full: bool
) -> partial[Outcome]:
    """Algorithm 1 on the unseen records' release: an outcome that lacks the service's figures."""
    division = Division(splits.known, splits.test, hidden, hidden.max() + 1)
    truth = hidden[splits.test]
    weights = 1 / np.bincount(truth)[truth]

    def scores(attackers: dict[str, Attacker]) -> dict[str, float]:
        guesses = division.guesses(release, attackers).items()
        return {name: np.average(p.argmax(1) == truth, weights=weights) for name, p in guesses}

    theirs = scores(PAPER_ATTACKERS) if full else {}
    every = scores(attackers_for(release, distinct(release).max() + 1)) | theirs
    best = max(every, key=every.__getitem__)
    return partial(
        Outcome, attack=every[best], attacker=best, spread=release.std(0).mean(),
        collapsed=fitting.has_collapsed(release), paper_attack=max(theirs.values(), default=None),
    )  # fmt: skip


def summarise(results: pl.DataFrame) -> pl.DataFrame:
    """Means over the repeats, and standard deviations of the accuracies."""
    measured = [c.name for c in results if c.dtype.is_float() and c.name != "weight"]
    columns = []
    for name in measured:
        columns.append(pl.col(name).mean())
        if name in ("accuracy", "attack", "alongside"):
            columns.append(pl.col(name).std().alias(f"{name}_sd"))
    grouped = results.group_by("method", "weight", maintain_order=True)
    return grouped.agg(pl.len().alias("repeats"), pl.col("collapsed").sum(), *columns)


def series(summary: pl.DataFrame, attack: str = "attack") -> Sequence[Series]:
    """One for each method, with λ beside each point and standard deviations as error bars."""

    def points(rows: pl.DataFrame) -> list[Point]:
        figures = rows.select(attack, "accuracy", f"{attack}_sd", "accuracy_sd").fill_null(0)
        notes = [f"λ = {weight:g}" if len(rows) > 1 else "" for weight in rows["weight"]]
        return [Point(*row) for row in figures.with_columns(note=pl.Series(notes)).rows()]

    methods = summary.drop_nulls(attack).partition_by("method")
    return [Series(rows["method"][0], points(rows)) for rows in methods]
