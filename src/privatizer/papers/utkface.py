"""PPCO's Figures 5 and 6: keep gender and hide race on UTKFace."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from privatizer.data.images import copy_groups, list_images
from privatizer.data.inputs import ImageSpec
from privatizer.data.sources import Source
from privatizer.data.splits import rank_within
from privatizer.errors import InputError
from privatizer.papers import comparison
from privatizer.papers.comparison import Contender, Protocol, Splits
from privatizer.papers.runner import Experiment
from privatizer.report.tradeoff_plot import plot_tradeoff

GENDERS, RACES = ("male", "female"), ("White", "Black", "Asian", "Indian", "Others")
NAME = re.compile(r"\d+_([01])_([0-4])_\d+")
SIDE = 32

# Table II. Its validation set is not drawn, since nothing is tuned here.
BALANCED, IMBALANCED = (500,) * 5, (5000, 100, 100, 10, 10)
ADVERSARY, TEST = 500, 300

FULL_WEIGHTS, REDUCED_WEIGHTS = (0.1, 0.3, 1, 3, 10, 50), (0.1, 1, 10)


def balanced(full: bool, folder: Path) -> Experiment:
    weights = FULL_WEIGHTS if full else REDUCED_WEIGHTS
    lenet = {"epochs": 300 if full else 60}
    resnet = {"epochs": 300} if full else {"epochs": 20, "width": 16}
    contenders = [
        *(
            Contender.of(m, None, weight=w, **lenet)
            for m in ("adv-ce", "adv-ppco")
            for w in weights
        ),
        *(
            Contender.of(method, None, weight=w, **resnet)
            for method in ("deepobfuscator", "deepobfuscator-ppco")
            for w in weights
        ),
        Contender.of("dnn", None, **lenet),
        Contender.of("deepobfuscator", "dnn-resnet", weight=0, **resnet),
        Contender.of("code"),
    ]
    return experiment(split(read(folder), BALANCED), full, contenders, "figure-5.png", "balanced")


def imbalanced(full: bool, folder: Path) -> Experiment:
    weights, epochs = (FULL_WEIGHTS, 300) if full else (REDUCED_WEIGHTS, 30)
    contenders = [
        *(Contender.of("adv-ce", weight=w, epochs=epochs) for w in weights),
        *(Contender.of("adv-ppco", weight=w, epochs=epochs) for w in weights),
        *(
            Contender.of(
                "adv-ce", "adv-ce-unweighted", weight=w, epochs=epochs, class_weights=False
            )
            for w in weights
        ),
        Contender.of("dnn", epochs=epochs),
        Contender.of("code", epochs=None if full else 12),
    ]
    splits = split(read(folder), IMBALANCED)
    return experiment(splits, full, contenders, "figure-6.png", "imbalanced")


def experiment(
    splits: Splits, full: bool, contenders: list[Contender], file: str, setting: str
) -> Experiment:
    def plots(summary: pl.DataFrame) -> dict[str, Figure]:
        figure = plot_tradeoff(
            comparison.series(summary), hidden="race", kept="gender", guess=1 / len(RACES),
            title=f"UTKFace, {setting} training set, {'full' if full else 'reduced'} protocol",
        )  # fmt: skip
        return {file: figure}

    protocol = Protocol.of(splits, full, 5 if full else 2, contenders)
    return Experiment(protocol, comparison.runs(splits, protocol), comparison.summarise, plots)


def read(folder: Path) -> Source:
    """The faces whose names give both labels, in random order, and only one of any copies."""
    named = [(path, found) for path in list_images(folder) if (found := NAME.match(path.name))]
    if not named:
        raise InputError(
            f"No image in {folder} is named like UTKFace's, age_gender_race_date.jpg. "
            "Give --data the folder of its aligned and cropped faces."
        )
    named.sort(key=lambda pair: pair[0].name)
    pixels = ImageSpec(size=(SIDE, SIDE)).encode([path for path, _ in named])
    labels = [(GENDERS[int(found[1])], RACES[int(found[2])]) for _, found in named]
    source = Source(pixels, pl.DataFrame(labels, ["gender", "race"], orient="row"))
    single = np.unique(copy_groups(pixels), return_index=True)[1]
    return source.take(np.random.default_rng(0).permutation(single))


def split(
    faces: Source, training: Sequence[int], adversary: int = ADVERSARY, test: int = TEST
) -> Splits:
    """So many of each race. The adversary's set and the test set are the same in both settings."""
    race = np.array([RACES.index(name) for name in faces.labels["race"]])
    needed = np.array(training) + adversary + test
    for name, have, need in zip(RACES, np.bincount(race, minlength=5), needed, strict=True):
        if have < need:
            raise InputError(
                f"Table II needs {need:,} distinct faces labelled '{name}', and there are "
                f"{have:,}. Give --data the whole of UTKFace."
            )
    part = np.searchsorted([test, test + adversary], rank := rank_within(race), side="right")
    rng = np.random.default_rng(0)
    tested, known, train = (
        rng.permutation(np.flatnonzero((part == i) & (rank < needed[race]))) for i in range(3)
    )
    unseen = faces.take(np.concatenate([known, tested]))
    return Splits("gender", "race", faces.take(train), unseen, len(known))
