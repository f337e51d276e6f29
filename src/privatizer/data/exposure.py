"""Everything that a release shows, as numbers for attackers. Nothing is screened out or tidied."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from privatizer.data import cells
from privatizer.data.images import typical_size
from privatizer.data.inputs import ImageSpec
from privatizer.data.sources import Records

LARGEST_SIDE = 128
COMMON_VALUES, HASHED_WORDS, NAME_PARTS = 64, 256, 8


def as_numbers(records: Records) -> np.ndarray:
    if isinstance(records, list):
        height, width = (min(side, LARGEST_SIDE) for side in typical_size(records))
        return ImageSpec(size=(height, width)).encode(records)
    if isinstance(records, pl.DataFrame):
        return np.column_stack([_column_as_numbers(column) for column in records])
    return np.asarray(records)


def wrapping(paths: list[Path]) -> np.ndarray:
    """What image files show beside their pixels: size, metadata, folder and parts of the name."""
    rows = []
    for path in paths:
        with Image.open(path) as image:
            metadata = f"{image.format} {image.mode} {dict(image.getexif())} {image.info}"
            rows.append((*image.size, path.stat().st_size, metadata[:2000], path.parent.name))
    parts = pl.Series([path.stem for path in paths]).str.extract_all(r"[^\W_]+")
    names = {f"part{i}": parts.list.get(i, null_on_oob=True) for i in range(NAME_PARTS)}
    return as_numbers(pl.DataFrame(rows, orient="row").with_columns(**names))


def contents(paths: list[Path]) -> np.ndarray:
    """N × 32 bytes that are equal only for files that are equal to the last bit."""
    digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return np.frombuffer(digests, np.uint8).reshape(len(paths), -1)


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
