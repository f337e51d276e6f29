"""Releases and predictions written to files, a batch at a time."""

import os
import random
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from privatizer import progress
from privatizer.data.alignment import key_path
from privatizer.data.columns import TableSpec
from privatizer.data.files import check_free, published
from privatizer.data.inputs import ImageSpec
from privatizer.data.sources import Source, stream_source
from privatizer.data.writers import write_array, write_table
from privatizer.errors import InputError
from privatizer.evidence.breach import Watch
from privatizer.model.fitted import Model

TABLE_OUTPUTS = (".csv", ".tsv", ".parquet")


def outputs(
    model: Model, batches: Iterable[Source], budget: float, ordered: bool = True
) -> Iterator[np.ndarray]:
    """The encoder's output for each batch. It ends by refusing a breach, so exhaust it first."""
    watch = Watch(model.blueprint.hidden, model.manifest.aliases)
    with progress.bar("Releasing", None):
        for batch in batches:
            output = model.run(model.manifest.encode(batch.records, watch.seen))
            watch.add(output, batch.labels)
            yield output
    watch.refuse_breach(budget, ordered)


def write_release(model: Model, batches: Iterable[Source], path: Path, budget: float) -> None:
    suffix, released = path.suffix.lower(), outputs(model, batches, budget)
    if suffix not in (*TABLE_OUTPUTS, ".npy"):
        raise InputError(f"Cannot write {path}: name a .csv, .tsv, .parquet or .npy file.")
    if suffix == ".npy" and model.same_space and isinstance(model.blueprint.inputs, TableSpec):
        raise InputError("This model releases a table. Name a .csv, .tsv or .parquet file.")
    with published(path) as draft:
        if suffix == ".npy":
            write_array(_in_pieces(model, released), draft)
        else:
            write_table(map(model.frame, released), draft)


def is_image_folder(model: Model, path: Path) -> bool:
    images = model.same_space and isinstance(model.blueprint.inputs, ImageSpec)
    return images and path.suffix.lower() not in (*TABLE_OUTPUTS, ".npy")


def write_shuffled(model: Model, files: list[Path], path: Path, budget: float) -> None:
    """A folder sorts its files by name, which can spell the secret, so its rows leave shuffled."""
    shuffled = random.SystemRandom().sample(files, len(files))
    key = pl.DataFrame({"row": np.arange(1, len(files) + 1), "source": list(map(str, shuffled))})
    with published(key_path(path)) as key_draft:
        write_table([key], key_draft)
        write_release(model, stream_source(shuffled), path, budget)


def write_images(model: Model, source: Source, folder: Path, budget: float) -> None:
    """Random names, written in random order, with equal times. The key goes beside the folder."""
    check_free(folder)
    order = np.array(random.SystemRandom().sample(range(len(source)), len(source)))
    names = [f"{secrets.token_hex(12)}.png" for _ in order]
    key = pl.DataFrame({"record": np.arange(1, len(names) + 1), "path": names})
    if isinstance(source.records, list):
        key = key.with_columns(source=pl.Series(map(str, source.records)))
    released = outputs(model, stream_source(source.take(order)), budget, ordered=False)
    with published(key_path(folder)) as key_draft, published(folder, folder=True) as draft:
        images = (image for piece in _in_pieces(model, released) for image in piece)
        for image, row in zip(images, order, strict=True):
            Image.fromarray(image).save(draft / names[row], compress_level=1)
            os.utime(draft / names[row], (0, 0))
        write_table([key], key_draft)


def predictions(model: Model, release: np.ndarray) -> pl.DataFrame:
    """For each kept attribute, its label or number, and then each class's probability."""
    if not model.blueprint.kept:
        raise InputError("This model keeps no named attribute, so there is nothing to predict.")
    columns = []
    for attribute, found in zip(model.blueprint.kept, model.serve(release), strict=True):
        columns.append(pl.Series(attribute.name, attribute.labels(found).tolist()))
        if attribute.centres is None:
            pairs = zip(attribute.classes, found.T, strict=True)
            columns += [pl.Series(f"{attribute.name}={name}", p) for name, p in pairs]
    return pl.DataFrame(columns)


def write_predictions(model: Model, batches: Iterable[Source], path: Path) -> None:
    def frames() -> Iterator[pl.DataFrame]:
        start = 0
        for batch in batches:
            frame = predictions(model, model.read_release(batch.records, start))
            if isinstance(batch.records, list):
                frame = frame.insert_column(0, pl.Series("path", [p.name for p in batch.records]))
            start += len(batch)
            yield frame

    if path.suffix.lower() not in TABLE_OUTPUTS:
        raise InputError(f"Cannot write {path}: name a .csv, .tsv or .parquet file.")
    with published(path) as draft:
        write_table(frames(), draft)


def _in_pieces(model: Model, released: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A code is small and its release may be a whole image."""
    size = max(1, (1 << 23) // int(np.prod(model.release_shape)))
    for output in released:
        for start in range(0, len(output), size):
            yield model.release(output[start : start + size])
