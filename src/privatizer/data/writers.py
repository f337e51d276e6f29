"""Writes tables and arrays batch by batch, and keeps users' text from acting as code."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from privatizer.data.cells import NUMBER
from privatizer.data.dialect import FORMULA
from privatizer.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Write frames with the same columns as one .csv, .tsv or .parquet file."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        _write_parquet(frames, path)
    elif suffix in _SEPARATORS:
        with path.open("wb") as file:
            for i, frame in enumerate(frames):
                _neutralised(frame).write_csv(
                    file,
                    include_header=i == 0,
                    separator=_SEPARATORS[suffix],
                    null_value="NA" if frame.width == 1 else "",  # readers skip an empty line
                )
    else:
        raise InputError(f"Cannot write a table as {suffix!r}. Use .csv, .tsv or .parquet.")


def write_array(batches: Iterable[np.ndarray], path: Path) -> None:
    """Write (n, ...) batches of one dtype and record shape as one .npy file."""
    with path.open("wb") as file:
        rows, first = 0, None

        def write_header(like: np.ndarray) -> None:
            # NumPy pads the header, so that the first axis can grow without moving the data.
            header = np.lib.format.header_data_from_array_1_0(like)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *like.shape[1:])})

        for batch in map(np.ascontiguousarray, batches):
            if first is None:
                first = batch
                write_header(first)
            if (batch.dtype, batch.shape[1:]) != (first.dtype, first.shape[1:]):
                raise ValueError("The batches of an array differ in dtype or in shape.")
            file.write(batch.data)
            rows += len(batch)
        if first is None:
            raise InputError("There are no records to write.")
        file.seek(0)
        write_header(first)


def plain(text: str) -> str:
    """The text with every control character but the newline spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    # Polars cannot append to a Parquet file, so the batches wait on the same disk.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        parts: list[Path] = []
        try:
            for frame in frames:
                parts.append(Path(folder) / f"{len(parts)}.parquet")
                frame.write_parquet(parts[-1], compression="lz4", statistics=False)
            if not parts:
                raise InputError("There are no records to write.")
            pl.scan_parquet(parts, glob=False).sink_parquet(path)
        except pl.exceptions.ComputeError as error:
            if "os error" not in str(error):  # Polars wraps a failed write, such as a full disk
                raise
            raise OSError(str(error)) from error


def _neutralised(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe before each name and cell that a spreadsheet would run as a formula."""
    columns = []
    names = _quoted(pl.Series(frame.columns, dtype=pl.String))
    for name, series in zip(names, frame.iter_columns(), strict=True):
        if series.dtype in (pl.String, pl.Categorical, pl.Enum):
            distinct = series.unique().cast(pl.String)
            if not _quoted(distinct).equals(distinct):
                series = _quoted(series.cast(pl.String))
        columns.append(series.alias(name))
    return pl.DataFrame(columns)


def _quoted(text: pl.Series) -> pl.Series:
    formula = text.str.contains(f"^{FORMULA}") & ~text.str.contains(f"^{NUMBER}$")
    return ("'" + text).zip_with(formula.fill_null(False), text).alias(text.name)
