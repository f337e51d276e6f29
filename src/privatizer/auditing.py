"""`audit`: judge any tool's release."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from privatizer import progress
from privatizer.data import cells, splits
from privatizer.data.exposure import LARGEST_SIDE, as_numbers, contents, wrapping
from privatizer.data.files import check_free
from privatizer.data.images import copy_groups
from privatizer.data.inputs import is_pixels
from privatizer.data.roles import Bins, Roles, assign
from privatizer.data.sources import Source, open_source
from privatizer.errors import InputError
from privatizer.evidence.attackers import distinct
from privatizer.evidence.breach import order_attack
from privatizer.evidence.judge import digest, judge
from privatizer.evidence.reconstruction import reconstruct_part
from privatizer.evidence.results import Evidence
from privatizer.evidence.trial import Labelled, Trial
from privatizer.model import storage
from privatizer.report.page import render
from privatizer.report.sheet import plot_reconstructions
from privatizer.settings import Settings


def audit(
    release: Any,
    y: Any = None,
    *,
    sensitive_features: Any,
    groups: Any = None,
    labels: Any = None,
    max_leak: float = 0.05,
    unseen: bool = False,
    raw: Any = None,
    bins: Mapping[str, Bins] | int | None = None,
    merge: Mapping[str, Sequence[Sequence[str]]] | None = None,
    combine: bool = False,
    paper_attackers: bool = False,
    output: str | Path | None = None,
    verbose: bool = False,
) -> Evidence:
    """Train fresh attackers on part of a release and score them on the rest.

    `y`, `sensitive_features` and `groups` are values, or names of columns in `labels`. Every column
    of the release is attacked. `unseen` is your word that the tool never saw these records and
    treats each alone; only then can a release be certified. `raw`, the records before the tool,
    adds the control and, for images, a decoder's attack. `output` names a folder for
    `evidence.json`, `report.html` and that attack's `reconstructions.png`, which shows raw records.
    """
    Settings.checked(max_leak=max_leak)
    if output is not None:
        check_free(Path(output))
    with progress.shown(verbose):
        roles = Roles(bins={} if bins is None else bins, merge=merge or {}, combine=combine)
        source = open_source(release, labels)
        if labels is not None and not _same_file(release, labels):
            _refuse_passengers(source)
        source, roles = assign(source, roles, y, sensitive_features, groups)
        evident, notes = roles.with_evident_group(source.labels), []
        if evident.group != roles.group:
            notes.append(f"Records are grouped by '{evident.group}', which fixes the secret.")
        trial = _trial(source, evident, unseen, None if raw is None else open_source(raw))
        evidence, sheet = judge(trial, max_leak, paper_attackers), BytesIO()
        if trial.raw is not None and is_pixels(trial.raw) and len(np.unique(trial.groups)) > 2:
            rebuilt = reconstruct_part(trial.release, trial.raw, trial.groups)
            evidence.reconstruction = rebuilt.score
            plot_reconstructions(rebuilt).savefig(sheet, format="png")
    evidence.notes[:0] = notes + [
        f"'{h.attribute.name}' is judged in bins: {', '.join(h.attribute.classes)}."
        for h in trial.hidden
        if h.attribute.edges
    ]
    evidence.notes += _unjudged(source, trial, max_leak)
    evidence.hashes = {
        "release": digest(trial.release),
        "labels": digest(*(labelled.classes for labelled in trial.hidden + trial.kept)),
    }
    if output is not None:
        storage.save(Path(output), evidence, render(evidence), sheet=sheet.getvalue())
    return evidence


def _trial(source: Source, roles: Roles, unseen: bool, raw: Source | None) -> Trial:
    if raw is not None and len(raw) != len(source):
        raise InputError(f"There are {len(source):,} releases but {len(raw):,} raw records.")
    order = _order(source)
    labels, everyone = source.labels[order], slice(None)
    hidden = [Labelled.of(attribute, labels) for attribute in roles.hidden(labels, everyone)]
    kept = [Labelled.of(roles.attribute(name, labels, everyone), labels) for name in roles.keep]
    groups, before = roles.groups(source.labels), None
    if raw is not None:
        records = raw.records
        if isinstance(records, pl.DataFrame):
            named = (cells.find_column(records.columns, name) for name in roles.columns)
            records = records.drop(filter(None, named))
        before = as_numbers(records)
        if is_pixels(records) and before.shape[3] == 3:
            groups = splits.joined(groups, copy_groups(before))
    files = source.records if isinstance(source.records, list) else None
    return Trial(
        as_numbers(source.records)[order],
        hidden,
        kept,
        groups[order],
        grouped=roles.group is not None,
        unseen=unseen,
        raw=None if before is None else before[order],
        codes=distinct(contents(files))[order] if files else None,
        wrapping=wrapping(files)[order] if files else None,
    )


def _order(source: Source) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(source))


def _same_file(release: Any, labels: Any) -> bool:
    paths = [Path(p).resolve() for p in (release, labels) if isinstance(p, str | Path)]
    return len(paths) == 2 and paths[0] == paths[1]


def _refuse_passengers(source: Source) -> None:
    if source.beside:
        raise InputError(
            f"Beside its records, the release holds {', '.join(map(repr, source.beside))}, which "
            "would be sent too and cannot be attacked with them. Remove that from the release."
        )


def _unjudged(source: Source, trial: Trial, max_leak: float) -> list[str]:
    """Notes on what the verdict leaves out."""
    notes = [
        f"The order of these rows gives {hidden.attribute.name} away ({found.value:.1%} balanced "
        "accuracy). The verdict is about single records, so shuffle them before sending."
        for hidden in trial.hidden
        if (found := order_attack(hidden, _order(source))).low
        > 1 / len(hidden.attribute.classes) + max_leak
    ]
    if isinstance(source.records, list) and LARGEST_SIDE in trial.release.shape[1:3]:
        notes.append(f"The attackers saw these images at {LARGEST_SIDE} pixels a side at most.")
    return notes
