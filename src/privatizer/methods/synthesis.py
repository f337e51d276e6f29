"""One synthetic record for each code, so that a service that takes records needs no change."""

import numpy as np
import torch
from torch import Tensor

from privatizer.data.columns import TableSpec
from privatizer.data.images import resize_pixels
from privatizer.data.inputs import ImageSpec
from privatizer.methods.base import Task
from privatizer.methods.quantiser import FEWEST_MEMBERS, Quantiser
from privatizer.methods.search import Candidate
from privatizer.networks.coder import Coder
from privatizer.training.loop import as_tensor, evaluate

MOST_MEMBERS = 400
CLEAR = 0.8
"""Another service will only agree with a code's decision if its record shows it this clearly."""


def synthetic_records(
    coder: Coder, quantiser: Quantiser, chosen: Candidate, scores: Tensor, task: Task
) -> Tensor:
    """For each code, blend its members if that shows its decision, and else clearer records."""
    spec, sizes = task.blueprint.inputs, task.blueprint.kept_sizes
    cached = len(chosen.codes) - len(task.validation)
    estimates = quantiser.problem.kept[:, :cached]
    starts = np.cumsum([0, *sizes[:-1]])
    records = []
    for code, row in enumerate(scores):
        blocks = row.split(sizes) if sizes else ()
        decided = [
            int(start + block.argmax()) for start, block in zip(starts, blocks, strict=False)
        ]
        pools = _pools(chosen.codes[:cached] == code, estimates[decided].prod(0), task)
        blends = np.stack([_blend(task.originals(pool), task) for pool in pools])
        seen = resize_pixels(blends, spec.size) if isinstance(spec, ImageSpec) else blends
        clarity = evaluate(coder.estimator, seen)[:, decided].prod(1)
        needed = min(CLEAR ** len(decided), float(clarity.max()))
        records.append(blends[int((clarity >= needed).int().argmax())])
    table = np.stack(records)
    return as_tensor(_unlike_any_record(table, task) if isinstance(spec, TableSpec) else table)


def _pools(is_member: Tensor, agreement: Tensor, task: Task) -> list[np.ndarray]:
    """Sets of training rows to blend, from the most faithful to the clearest. No group is in a
    set twice, so that no blend is one person's."""

    def best_first(merit: Tensor) -> np.ndarray:
        order = merit.argsort(descending=True, stable=True).numpy()
        return order[np.sort(np.unique(task.groups[order], return_index=True)[1])]

    ranked = best_first(agreement + is_member)
    members = max(int(is_member[ranked].sum()), FEWEST_MEMBERS)
    pools = [ranked[: max(members // part, FEWEST_MEMBERS)] for part in (1, 2, 5)]
    surest = best_first(agreement)
    pools.append(surest[: max(int((agreement[surest] > 0.5).sum()) // 4, FEWEST_MEMBERS)])
    pools = [np.sort(pool)[:MOST_MEMBERS] for pool in pools]  # rows are in random order
    # Oscillations cancel in a blend unless they are in phase, as those of near neighbours are.
    flat = np.nan_to_num(task.train.x[pools[-1]].reshape(len(pools[-1]), -1).astype(np.float32))
    distances = torch.cdist(torch.from_numpy(flat), torch.from_numpy(flat))
    neighbours = distances.argsort(1)[:, :FEWEST_MEMBERS].numpy()
    return [*pools, *(pools[-1][near] for near in neighbours[:4])]


def _blend(records: np.ndarray, task: Task) -> np.ndarray:
    spec = task.blueprint.inputs
    if isinstance(spec, ImageSpec):
        return records.mean(0).round().astype(np.uint8)
    if not isinstance(spec, TableSpec):
        return np.ma.masked_invalid(records).mean(0, dtype=np.float64).filled(0).astype(np.float32)
    cells = []
    for column, values in zip(spec.columns, records.T, strict=False):
        if column.kind == "category":
            counts = np.bincount(values.astype(int), minlength=len(column.categories) + 2)
            cells.append(2 + counts[2:].argmax() if column.categories else 1)
        else:
            known = np.sort(values[np.isfinite(values)])
            cells.append(known[len(known) // 2] if len(known) else 0)
    # Through the table and back, so that whole numbers and dates are stored as they are released.
    return spec.encode(spec.decode(np.array([cells], np.float32)))[0]


def _unlike_any_record(table: np.ndarray, task: Task) -> np.ndarray:
    """Move a row off any training row that only a few people share."""
    spec = task.blueprint.inputs
    assert isinstance(spec, TableSpec)
    known = np.concatenate([task.train.x[:], task.validation.x[:]])
    # The column with the most values changes the row least.
    order = np.argsort([-len(np.unique(column[:5000])) for column in known.T], kind="stable")
    for row in table:
        trials = [row.copy()]
        for c in order[:8]:
            column = spec.columns[c]
            if column.kind == "category":
                values = 2.0 + np.arange(len(column.categories))
            else:
                unit = 1 / column.scale if column.whole or column.kind == "date" else 0.01
                values = row[c] + unit * np.array([1, -1, 2, -2, 3, -3])
                values = values[
                    (values >= np.nanmin(known[:, c])) & (values <= np.nanmax(known[:, c]))
                ]
            trials += [np.where(np.arange(len(row)) == c, value, row) for value in values[:6]]
        options = spec.encode(spec.decode(np.array(trials, np.float32)))
        row[:] = _first_unshared(options, known)
    return table


def _first_unshared(options: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The first row that no record equals or, where every row is taken, the most common one."""
    matches = []
    for option in options:
        matches.append(int((np.abs(known - option) < 1e-6).all(1).sum()))
        if matches[-1] == 0:
            return option
    common = [i for i, count in enumerate(matches) if count >= FEWEST_MEMBERS]
    return options[common[0] if common else int(np.argmax(matches))]
