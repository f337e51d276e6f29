"""Where records come from: a table, image files or an array, on disk or in memory."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from privatizer.data import cells
from privatizer.data.alignment import (
    check_index,
    check_shared_columns,
    images_for,
    names_images,
    pandas_index,
)
from privatizer.data.images import IMAGE_SUFFIXES, list_images, resolve_paths
from privatizer.data.limits import MAX_WIDTH
from privatizer.data.tables import TABLE_SUFFIXES, as_frame, read_table, stream_table
from privatizer.errors import InputError

Records = pl.DataFrame | np.ndarray | list[Path]
"""Rows of a table, an array whose first axis counts records, or image files."""

BATCH_BYTES = 1 << 25
IMAGES_PER_BATCH = 2048


@dataclass(frozen=True)
class Source:
    """Records, and the named columns that came with them (one row a record)."""

    records: Records
    labels: pl.DataFrame
    beside: Sequence[str] = ()
    """What a manifest or an archive holds besides the records."""
    index: Any = None
    """The pandas index of the records, if they had one."""
    implied: bool = False
    """Whether the labels came from a Dataset's tuples, which gives them their roles."""

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: np.ndarray | slice) -> "Source":
        labels = self.labels[rows] if self.labels.width else self.labels
        if isinstance(rows, slice):
            return Source(self.records[rows], labels)
        if isinstance(self.records, list):
            return Source([self.records[row] for row in rows], labels)
        return Source(self.records[rows], labels)


def open_source(data: Any, labels: Any = None, names: Sequence[str] | None = None) -> Source:
    """Open DATA (a path or an object in memory) with its optional table of labels."""
    if isinstance(data, Source):
        return data
    source = _open_path(Path(data), labels, names) if _is_path(data) else _open_object(data)
    if not len(source):
        raise InputError("The data hold no records.")
    source = replace(source, index=pandas_index(data))
    if labels is None:
        return source
    check_index(source.index, labels)
    labelled = with_labels(source, table := _read_labels(labels, len(source)))
    check_shared_columns(source.labels, table)
    return labelled


def stream_source(
    data: Any, labels: Any = None, names: Sequence[str] | None = None
) -> Iterator[Source]:
    """The same records as `open_source`, a batch at a time and in constant memory."""
    if _is_path(data) and Path(data).suffix.lower() in TABLE_SUFFIXES and labels is None:
        _must_exist(Path(data))
        empty = True
        for frame in stream_table(Path(data), names=names):
            empty &= frame.is_empty()
            yield from _batches(_from_frame(frame, Path(data).parent))
        if empty:
            raise InputError(f"{data} holds no records.")
    else:
        yield from _batches(open_source(data, labels, names))


def with_labels(source: Source, labels: pl.DataFrame) -> Source:
    """Add columns of labels; they take the place of the source's own of the same name."""
    if len(labels) != len(source):
        raise InputError(
            f"There are {len(source):,} records but {len(labels):,} rows of labels. "
            "Give one row of labels for each record, in the same order."
        )
    own = [c for c in source.labels if cells.find_column(labels.columns, c.name) is None]
    return replace(source, labels=labels.with_columns(own))


def _batches(source: Source) -> Iterator[Source]:
    if isinstance(source.records, np.ndarray):
        size = max(1, BATCH_BYTES // (4 * source.records[0].size))
    else:
        size = IMAGES_PER_BATCH if isinstance(source.records, list) else 200_000
    for start in range(0, len(source), size):
        batch = source.take(slice(start, start + size))
        if isinstance(whole := source.records, np.memmap) and _is_whole_file(whole):
            # A fresh map for each batch lets the system drop the pages that were read.
            mapped = np.load(str(whole.filename), mmap_mode="r")
            batch = Source(np.array(mapped[start : start + size]), batch.labels)
        yield batch


def _is_whole_file(array: np.memmap) -> bool:
    named = str(array.filename).lower().endswith(".npy")
    return named and array.mode == "r" and not isinstance(array.base, np.ndarray)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | Path)


def _must_exist(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist.")


def _read_labels(labels: Any, records: int | None = None) -> pl.DataFrame:
    if not _is_path(labels):
        return as_frame(labels, "label")
    _must_exist(Path(labels))
    return read_table(Path(labels), records=records)


def _open_path(path: Path, labels: Any, names: Sequence[str] | None) -> Source:
    _must_exist(path)
    if path.is_dir():
        images = list_images(path) if labels is None else images_for(path, _read_labels(labels))
        return Source(images, pl.DataFrame())
    if path.suffix.lower() in (".npy", ".npz"):
        return _open_arrays(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Source([path], pl.DataFrame())
    return _from_frame(read_table(path, names=names), path.parent)


def _open_arrays(path: Path) -> Source:
    """A .npy is mapped. In a .npz the widest array holds the records, and 1-D ones are labels."""
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return _from_array(stored)
        arrays = dict(stored)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable NumPy file of numbers: {error}") from error
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    if len(wide) != 1:
        raise InputError(
            f"{path} must hold one array of records; it holds {', '.join(wide) or 'none'}."
        )
    records = _from_array(arrays[wide[0]]).records
    labels = {name: a for name, a in arrays.items() if a.shape == (len(records),)}
    return Source(records, pl.DataFrame(labels), beside=list(labels))


def _open_object(data: Any) -> Source:
    if hasattr(data, "toarray"):
        raise InputError("Sparse data is not supported. Convert it with .toarray().")
    if hasattr(data, "columns") or isinstance(data, dict | pl.Series):
        return _from_frame(as_frame(data), Path())
    if hasattr(data, "detach"):
        tensor = data.detach().cpu()
        return _from_array((tensor.float() if tensor.dtype.is_floating_point else tensor).numpy())
    if any(base.__name__ == "Dataset" for base in type(data).__mro__):
        return _from_dataset(data)
    if isinstance(data, list | tuple) and data and all(isinstance(p, Path) for p in data):
        return Source(list(data), pl.DataFrame())
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"The records differ in shape: {error}") from error
    if array.dtype.kind in "OUS" and array.ndim in (1, 2):
        return _from_frame(as_frame(array), Path())
    return _from_array(array)


def _from_dataset(dataset: Any) -> Source:
    """A PyTorch Dataset of records, or of tuples (record, kept, hidden, group)."""
    from torch.utils.data import DataLoader

    batches = [b if isinstance(b, list) else [b] for b in DataLoader(dataset, batch_size=256)]
    if not batches:
        raise InputError("The data hold no records.")
    records, *rest = (np.concatenate(field) for field in zip(*batches, strict=True))
    labels = dict(zip(("y", "sensitive_feature", "group"), rest, strict=False))
    return Source(_from_array(records).records, pl.DataFrame(labels), implied=True)


def _from_frame(frame: pl.DataFrame, base: Path) -> Source:
    """A table is a manifest of images if its `path` column names image files."""
    name = cells.find_column(frame.columns, "path")
    if name is not None and names_images(frame[name]):
        return Source(resolve_paths(frame[name], base), frame, beside=frame.drop(name).columns)
    return Source(frame, frame)


def _from_array(array: np.ndarray) -> Source:
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Give real and imaginary parts as columns.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"An array must hold numbers, not {array.dtype}.")
    if not 2 <= array.ndim <= 4:
        raise InputError(
            f"The array has shape {array.shape}. Reshape your data to records × features, "
            "records × channels × time, or records × height × width × channels."
        )
    width = int(np.prod(array.shape[1:]))
    if not 0 < width <= MAX_WIDTH:
        raise InputError(
            f"Found {width:,} feature(s) (shape={array.shape}) while a minimum of 1 is required, "
            f"and at most {MAX_WIDTH:,} are allowed."
        )
    return Source(array, pl.DataFrame())
