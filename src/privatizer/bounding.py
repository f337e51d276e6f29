"""`bounds`: the information limits of a trade-off, from data or from a contingency table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from sklearn.utils.validation import check_is_fitted

from privatizer import fitting, progress
from privatizer.data import cells
from privatizer.data.attributes import Attribute
from privatizer.data.files import check_free, published
from privatizer.data.inputs import ArraySpec, Spec
from privatizer.data.rows import Rows
from privatizer.data.sources import open_source
from privatizer.errors import InputError
from privatizer.estimator import Privatizer
from privatizer.methods.readings import fresh_estimator
from privatizer.model.fitted import Model
from privatizer.preparation import Prepared
from privatizer.theory import Bounds, Information, MeasuredPoint, tradeoff_bounds
from privatizer.training import hardware
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Examples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CELLS = 2000


class Limits(BaseModel):
    """The three lemmas for one kept and one hidden attribute, as `bounds.json` holds them."""

    kept: str
    hidden: str
    advice: list[str]
    bounds: Bounds
    points: list[MeasuredPoint] = []

    def plot(self) -> "Figure":
        from privatizer.report.bounds_plot import plot_bounds

        return plot_bounds(self.bounds, self.points, f"Keep {self.kept}, hide {self.hidden}")

    def save(self, folder: str | Path) -> None:
        with published(Path(folder), folder=True) as draft:
            (draft / "bounds.json").write_bytes(self.model_dump_json(indent=1).encode())
            self.plot().savefig(draft / "bounds.png", dpi=110)

    def __str__(self) -> str:
        found, largest = self.bounds, self.bounds.sequence[max(self.bounds.sequence)]
        kind = {"limit": "a true limit", "estimate": "an estimate"}[found.floor.kind]
        lines = [
            *self.advice,
            "",
            f"Nats of {self.kept} lost, I(U;X|Y), at each budget k on I(S;Y):",
            f"  Lemma 2  no privatizer loses less ({kind})",
            "  Lemma 1  the best channel found that knows both labels (an estimate)",
            f"  Lemma 3  erasing records loses no more ({kind})",
            "",
            "      k  Lemma 2  Lemma 1  Lemma 3",
        ]
        rows = zip(found.nats, found.floor.lost, largest.lost, found.achievable.lost, strict=True)
        lines += ["  ".join(f"{value:7.3f}" for value in row) for row in rows]
        lines += [""] * bool(self.points) + [
            f"{p.label} leaks {p.leaked:.3f} nats and loses {p.lost:.3f} (measured)."
            for p in self.points
        ]
        return "\n".join(lines)


def bounds(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    groups: Any = None,
    labels: Any = None,
    table: bool = False,
    models: Sequence[str | Path | Privatizer] = (),
    output: str | Path | None = None,
    **parameters: Any,
) -> Limits:
    """What any release must lose of `y` in order to hide `sensitive_features`.

    With `table`, `X` holds counts, a row for each kept class and a column for each hidden one,
    after a first column of names unless it is an array; `y` and `sensitive_features` are then just
    names. Each of `models` is measured on the same records, which it should not have trained on.
    `parameters` are those of `Privatizer`.
    """
    if output is not None:
        check_free(Path(output))
    estimator = Privatizer("filter", **parameters)
    if table and (models or groups is not None or labels is not None):
        raise InputError("A contingency table has no records: leave out models, groups and labels.")
    with progress.shown(estimator.verbose):
        if table:
            kept_name, hidden_name = (" & ".join(np.atleast_1d(n)) for n in (y, sensitive_features))
            names, found, points = (kept_name, hidden_name), tradeoff_bounds(_counts(X)), []
        else:
            opened = [_opened(model, number) for number, model in enumerate(models, start=1)]
            prepared = estimator.prepare(open_source(X, labels), y, sensitive_features, groups)
            kept, hidden = _attributes(prepared)
            names, found = (kept.name, hidden.name), estimated_bounds(prepared)
            points = [_point(*pair, prepared, found.information) for pair in opened]
    advice = found.advice(*names, estimator.max_leak)
    limits = Limits(kept=names[0], hidden=names[1], advice=advice, bounds=found, points=points)
    if output is not None:
        limits.save(output)
    return limits


def estimated_bounds(prepared: Prepared) -> Bounds:
    """The lemmas, from all the labels and from an estimate of p(u,s|x) on the held-out records."""
    return tradeoff_bounds(
        _table(prepared), _information(prepared, prepared.manifest.blueprint.inputs)
    )


def _attributes(prepared: Prepared) -> tuple[Attribute, Attribute]:
    blueprint = prepared.manifest.blueprint
    if len(blueprint.kept) != 1 or len(blueprint.hidden) != 1:
        raise InputError("The bounds are for one kept and one hidden attribute. Name one of each.")
    kept, hidden = blueprint.kept[0], blueprint.hidden[0]
    if (count := len(kept.classes) * len(hidden.classes)) > MOST_CELLS:
        raise InputError(
            f"'{kept.name}' and '{hidden.name}' make {count:,} pairs of classes; the limit is "
            f"{MOST_CELLS:,}. Merge some classes (--merge), or use fewer bins."
        )
    return kept, hidden


def _table(prepared: Prepared) -> np.ndarray:
    kept, hidden = _attributes(prepared)
    u, s = (attribute.indices(prepared.source.labels) for attribute in (kept, hidden))
    table, known = np.zeros((len(kept.classes), len(hidden.classes))), (u >= 0) & (s >= 0)
    np.add.at(table, (u[known], s[known]), 1)
    return table


def _information(prepared: Prepared, inputs: Spec) -> Information:
    """Learn the pair (u, s) as one attribute, whose classes are the pairs that occur."""
    table = _table(prepared)
    occurring = np.flatnonzero(table)
    pairs = Attribute(name="pair", classes=list(map(str, occurring)))

    def paired(examples: Examples) -> Examples:
        part = examples.subset(np.flatnonzero((examples.kept >= 0) & (examples.hidden >= 0)))
        if not len(part):
            raise InputError("Too few records have both labels. Add some that do.")
        classes = np.searchsorted(occurring, part.kept * table.shape[1] + part.hidden)
        return replace(part, kept=classes, hidden=classes[:, :0])

    seed = prepared.manifest.blueprint.settings.seed
    task = fitting.make_task(prepared, Trainer(seed))
    task.blueprint = task.blueprint.model_copy(
        update={"inputs": inputs, "kept": [pairs], "hidden": []}
    )
    task.train, task.validation = paired(task.train), paired(task.validation)
    held_out = paired(prepared.held_out)
    joint = np.zeros((len(held_out), table.size))
    with hardware.seeded(seed):
        joint[:, occurring] = evaluate(fresh_estimator(task), held_out.x)
    # Rare classes are held out more often. Repeating each record by its weight undoes that.
    repeats = np.diff(np.round(2 * held_out.weights.cumsum(dtype=float)), prepend=0).astype(int)
    rows = np.repeat(np.arange(len(held_out)), repeats)
    u, s = np.divmod(occurring[held_out.kept[rows, 0]], table.shape[1])
    return Information.estimate(u, s, joint=joint[rows].reshape(-1, *table.shape))


def _opened(model: str | Path | Privatizer, number: int) -> tuple[str, Model]:
    if isinstance(model, Privatizer):
        check_is_fitted(model)
        return f"Model {number}", model.model_
    return str(model), Privatizer.load(model).model_


def _point(label: str, model: Model, prepared: Prepared, raw: Information) -> MeasuredPoint:
    """The same estimate, from the model's release in place of the records."""
    progress.say(f"Measuring {label}.")
    with hardware.seeded(0):
        release = model.run(model.manifest.encode(prepared.source.records), torch.randn)
    inputs = model.blueprint.inputs
    if model.table is not None:  # a release says no more and no less than its code
        release = np.eye(len(model.table), dtype=np.float32)[release]
    if model.table is not None or not model.same_space:
        inputs = ArraySpec(shape=release.shape[1:])
    parts: dict[str, Any] = {
        name: replace(part := getattr(prepared, name), x=Rows(release, part.x.index))
        for name in ("train", "validation", "held_out")
    }
    found = _information(replace(prepared, **parts), inputs)
    return MeasuredPoint(label, max(0.0, raw.kept - found.kept), found.hidden)


def _counts(given: Any) -> np.ndarray:
    records = open_source(np.array(given) if isinstance(given, list) else given).records
    if not isinstance(records, pl.DataFrame):
        return np.asarray(records)
    if records.width < 3:
        raise InputError(
            "A contingency table has a first column that names the kept classes, and then a "
            "column of counts for each hidden class."
        )
    return np.column_stack([cells.numbers(column) for column in records.get_columns()[1:]])
