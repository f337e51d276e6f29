"""PPCO's Table V: DISCO and DISCO-PPCO keep gender and hide race on FairFace."""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from privatizer.data import cells
from privatizer.data.images import resolve_paths
from privatizer.data.inputs import ImageSpec
from privatizer.data.sources import Source
from privatizer.data.tables import read_table
from privatizer.errors import InputError
from privatizer.papers import comparison
from privatizer.papers.comparison import Contender, Protocol, Splits
from privatizer.papers.runner import Experiment
from privatizer.report.tradeoff_plot import plot_tradeoff

LISTS = "fairface_label_train.csv", "fairface_label_val.csv"


def plan(full: bool, folder: Path) -> Experiment:
    side, size = (64, {"epochs": 30}) if full else (32, {"epochs": 12, "width": 16})
    splits = split(*read(folder), side, *((None, 20_000) if full else (10_000, 5_000)))
    contenders = [
        Contender.of("disco", None, weight=1, image_size=side, class_weights=False, **size),
        Contender.of("disco-ppco", None, weight=1, image_size=side, **size),
        Contender.of("code", epochs=None if full else 8),
    ]

    def plots(summary: pl.DataFrame) -> dict[str, Figure]:
        alongside = [
            one._replace(label=f"{one.label}, its own adversary (plain accuracy)")
            for one in comparison.series(summary, "alongside")
        ]
        figure = plot_tradeoff(
            [*comparison.series(summary), *alongside], hidden="race", kept="gender",
            guess=1 / splits.train.labels["race"].n_unique(),
            title=f"FairFace, {'full' if full else 'reduced'} protocol",
        )  # fmt: skip
        return {"table-v.png": figure}

    protocol = Protocol.of(splits, full, 5 if full else 3, contenders)
    return Experiment(protocol, comparison.runs(splits, protocol), comparison.summarise, plots)


def read(folder: Path) -> tuple[Source, Source]:
    """Table III's training and validation faces, from FairFace's two lists or one `labels.csv`."""
    if all((folder / name).is_file() for name in LISTS):
        train, validation = (_faces(read_table(folder / name), "file", folder) for name in LISTS)
        return train, validation
    if not (folder / "labels.csv").is_file():
        raise InputError(
            f"{folder} has neither {' and '.join(LISTS)} nor a labels.csv. "
            "Put FairFace's lists beside its train and val folders."
        )
    table = read_table(folder / "labels.csv")
    paths = cells.column(table, "path").cast(pl.String)
    parts = [table.filter(paths.str.starts_with(part)) for part in ("train/", "val/")]
    if any(part.is_empty() for part in parts):
        raise InputError(f"{folder / 'labels.csv'} must list paths under both train/ and val/.")
    return _faces(parts[0], "path", folder), _faces(parts[1], "path", folder)


def _faces(table: pl.DataFrame, column: str, folder: Path) -> Source:
    labels = pl.DataFrame({name: cells.column(table, name) for name in ("gender", "race")})
    if any(labels.null_count().row(0)):
        raise InputError(f"A face listed in {folder} lacks its gender or race. Remove that row.")
    return Source(resolve_paths(cells.column(table, column), folder), labels)


def split(
    train: Source, validation: Source, side: int, training: int | None, adversary: int
) -> Splits:
    """The privatizer takes training faces from one end and the adversary from the other.

    With all of them for the privatizer, the adversary's are among those, as in the paper.
    """
    order, spec = np.random.default_rng(0).permutation(len(train)), ImageSpec(size=(side, side))
    own, known = train.take(order[:training]), train.take(order[-adversary:])
    unseen = Source(
        spec.encode([*known.records, *validation.records]),
        pl.concat([known.labels, validation.labels]),
    )
    return Splits(
        "gender", "race", Source(spec.encode(own.records), own.labels), unseen, len(known)
    )
