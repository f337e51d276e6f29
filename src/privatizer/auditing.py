"""`audit`: judge any tool's release."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from privatizer import progress
from privatizer.data import cells, splits
from privatizer.data.files import check_free
from privatizer.data.images import copy_groups, typical_size
from privatizer.data.inputs import ImageSpec, is_pixels
from privatizer.data.roles import Bins, Roles, assign
from privatizer.data.sources import Records, Source, open_source
from privatizer.errors import InputError
from privatizer.evidence.judge import digest, judge
from privatizer.evidence.reconstruction import reconstruct_part
from privatizer.evidence.results import Evidence
from privatizer.evidence.trial import Labelled, Trial
from privatizer.model import storage
from privatizer.report.page import render
from privatizer.report.sheet import plot_reconstructions
from privatizer.settings import Settings

LARGEST_SIDE = 128
COMMON_VALUES, HASHED_WORDS = 64, 256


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
        source, roles = assign(open_source(release, labels), roles, y, sensitive_features, groups)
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
    order = np.random.default_rng(0).permutation(len(source))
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
    return Trial(
        as_numbers(source.records)[order],
        hidden,
        kept,
        groups[order],
        grouped=roles.group is not None,
        unseen=unseen,
        raw=None if before is None else before[order],
    )


def as_numbers(records: Records) -> np.ndarray:
    """Records as an array, with nothing screened out or tidied up: any detail may be the leak."""
    if isinstance(records, list):
        height, width = (min(side, LARGEST_SIDE) for side in typical_size(records))
        return ImageSpec(size=(height, width)).encode(records)
    if isinstance(records, pl.DataFrame):
        return np.column_stack([_column_as_numbers(column) for column in records])
    return np.asarray(records)


def _column_as_numbers(column: pl.Series) -> np.ndarray:
    if column.dtype.is_float():
        return column.to_numpy().astype(np.float64)
    if (kind := cells.kind_of(column)) != "text":
        return cells.numbers(column) if kind != "empty" else np.zeros(len(column))
    text = column.cast(pl.String).fill_null("")
    ranks = text.rank("dense").to_numpy().astype(int) - 1
    counts = np.bincount(ranks)
    parts = [ranks, ranks[:, None] == np.argsort(-counts, kind="stable")[:COMMON_VALUES]]
    if len(counts) > COMMON_VALUES:
        from sklearn.feature_extraction.text import HashingVectorizer

        words = HashingVectorizer(n_features=HASHED_WORDS, token_pattern=r"\w+", lowercase=False)
        parts += [text.str.len_chars().to_numpy(), words.transform(text).toarray()]
    return np.column_stack(parts)
