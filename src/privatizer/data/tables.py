"""Tables from files and from Python objects, as Polars frames with numbers and dates typed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from privatizer.data.delimited import DelimitedFile
from privatizer.data.dialect import check_distinct, check_width
from privatizer.data.notation import Notation
from privatizer.data.totals import refusing_totals
from privatizer.data.workbook import read_workbook
from privatizer.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".test", ".parquet", ".xlsx")

_NARROW = 3  # up to this many columns, a row of empty cells is a record with unknown labels


def read_table(
    path: Path, *, names: Sequence[str] | None = None, records: int | None = None
) -> pl.DataFrame:
    """A whole table. `names` are the columns of a file that has no header.

    `records` is the number of rows expected of a file of labels. It settles whether empty rows
    are spacing or records with unknown labels; the caller still checks the count.
    """
    path = Path(path)
    with _reading(path):
        blocks, notation = _open(path, names, records)
        frames = list(blocks)
        if not any(frame.height for frame in frames):
            raise _no_records(path)
        (frame,) = _typed([pl.concat(frames, how="diagonal")], notation, path)
        return frame


def stream_table(
    path: Path, *, names: Sequence[str] | None = None, rows: int = 200_000
) -> Iterator[pl.DataFrame]:
    """The table in batches of at most `rows` rows, in constant memory (a workbook is read whole).

    A column's dtype can differ between batches. What `cells` makes of its values does not.
    """
    path = Path(path)
    with _reading(path):
        blocks, notation = _open(path, names, None)
        empty = True
        for block in _typed(blocks, notation, path):
            for batch in block.iter_slices(rows):
                empty = False
                yield batch
        if empty:
            raise _no_records(path)


def as_frame(obj: Any, name: str = "x") -> pl.DataFrame:
    """A frame from a pandas or Polars frame or series, a dict, a list or an array.

    A nameless column is called `name`; several are called `name0`, `name1` and so on.
    """
    if isinstance(obj, pl.LazyFrame):
        obj = obj.collect()
    pairs = _named_columns(obj, name)
    check_width(len(pairs), name)
    check_distinct([label for label, _ in pairs], name)
    columns = [_series(label, values) for label, values in pairs]
    if len({len(series) for series in columns}) > 1:
        lengths = {series.name: len(series) for series in columns}
        raise InputError(f"The columns of {name} differ in length: {lengths}.")
    return Notation(name).typed(pl.DataFrame(columns))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. It may be UTF-16 or Windows-1252, as Excel's 'Unicode "
            "Text' and plain 'CSV' are. Save it as 'CSV UTF-8' or as .xlsx."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is damaged or not a table ({error}). Export it again.") from error


def _no_records(path: Path) -> InputError:
    return InputError(f"{path} has a header but no records. Export the table again.")


def _open(
    path: Path, names: Sequence[str] | None, records: int | None
) -> tuple[Iterator[pl.DataFrame], Notation]:
    suffix, semicolons = path.suffix.lower(), False
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"{path} is not a table. Use one of {', '.join(TABLE_SUFFIXES)}.")
    if suffix == ".parquet":
        return _parquet_blocks(path), Notation(str(path))
    blocks: Iterable[pl.DataFrame]
    if suffix == ".xlsx":
        cells, header = read_workbook(path, names)
        blocks = [cells] if cells.height else []
    else:
        file = DelimitedFile(path, names)
        blocks, header, semicolons = file.blocks(), file.names, file.separator == ";"
    named = (_named(block, header) for block in blocks)
    narrow = sum(map(bool, header)) <= _NARROW
    kept = _without_spacing(named, narrow) if records is None else _counted(named, records)
    return kept, Notation(str(path), semicolons=semicolons)


def _typed(
    blocks: Iterable[pl.DataFrame], notation: Notation, path: Path
) -> Iterator[pl.DataFrame]:
    typed = map(notation.typed, blocks)
    return typed if path.suffix.lower() == ".parquet" else refusing_totals(typed, str(path))


def _parquet_blocks(path: Path, cells: int = 8_000_000) -> Iterator[pl.DataFrame]:
    with path.open("rb") as file:
        width = len(pl.read_parquet_schema(file))
    check_width(width, str(path))
    scan = pl.scan_parquet(path, glob=False)
    rows = cells // max(width, 1)
    for start in range(0, scan.select(pl.len()).collect().item(), rows):
        yield scan.slice(start, rows).collect()


def _named(block: pl.DataFrame, header: Sequence[str]) -> pl.DataFrame:
    """The block under its header. A nameless column is dropped if it is empty."""
    columns = [
        cells.alias(name or f"unnamed {i + 1}")
        for i, (name, cells) in enumerate(zip(header, block.iter_columns(), strict=True))
        if name or cells.null_count() < len(cells)
    ]
    return pl.DataFrame(columns)


def _is_filled(block: pl.DataFrame) -> pl.Series:
    return block.select(pl.any_horizontal(pl.all().is_not_null())).to_series()


def _without_spacing(blocks: Iterable[pl.DataFrame], narrow: bool) -> Iterator[pl.DataFrame]:
    """Drop empty rows: all of them from a wide table, and those at the end from a narrow one."""
    held = 0
    for block in blocks:
        filled = _is_filled(block)
        if not narrow:
            yield block if filled.all() else block.filter(filled)
        elif filled.any():
            end = filled.arg_true()[-1] + 1
            yield pl.concat([block.clear(held), block.head(end)])
            held = block.height - end
        else:
            held += block.height


def _counted(blocks: Iterable[pl.DataFrame], records: int) -> Iterator[pl.DataFrame]:
    """Keep empty rows if that gives the expected number of records."""
    if frames := list(blocks):
        frame = pl.concat(frames, how="diagonal")
        filled = _is_filled(frame)
        fits = frame.height >= records and not filled.slice(records).any()
        yield frame.head(records) if fits else frame.filter(filled)


def _named_columns(obj: Any, name: str) -> list[tuple[str, Any]]:
    if isinstance(obj, pl.DataFrame):
        return [(series.name, series) for series in obj.iter_columns()]
    if isinstance(obj, Mapping) or hasattr(obj, "columns"):
        return [(str(label), values) for label, values in obj.items()]
    if hasattr(obj, "name") and hasattr(obj, "dtype"):
        return [(name if obj.name in (None, "") else str(obj.name), obj)]
    if hasattr(obj, "categories"):
        return [(name, obj)]
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], Mapping):
        labels = dict.fromkeys(label for row in obj for label in row)
        return [(str(label), [row.get(label) for row in obj]) for label in labels]
    array = np.asarray(obj, dtype=object if isinstance(obj, list | tuple) else None)
    if array.dtype.names:
        return [(label, array[label]) for label in array.dtype.names]
    if array.ndim == 1:
        return [(name, array)]
    if array.ndim == 2:
        return [(f"{name}{i}", array[:, i]) for i in range(array.shape[1])]
    raise InputError(f"{name} must be a table or a column, but its shape is {array.shape}.")


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "isna"):  # pandas, which Polars itself converts only through pyarrow
        if str(values.dtype) == "category":
            coded = getattr(values, "cat", values)
            labels = _series(name, coded.categories).cast(pl.String).extend_constant(None, 1)
            return labels.gather(np.asarray(coded.codes, dtype=np.int64)).cast(pl.Categorical)
        if getattr(values.dtype, "tz", None):
            values = np.asarray(values, dtype="datetime64[us]")
        elif not isinstance(values.dtype, np.dtype) or values.dtype == object:
            values = values.to_numpy(dtype=object, na_value=None, copy=True)
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise InputError(f"Column {name!r} must have one value a row, not shape {array.shape}.")
    if array.dtype.kind == "O":
        return _from_objects(name, array.tolist())
    if array.dtype.kind == "c":
        raise InputError(f"Column {name!r} is complex. Give its two parts as two columns.")
    exchange = {"M": "datetime64[us]", "m": "timedelta64[us]", "S": "U"}
    if array.dtype.kind == "f" and array.dtype != np.float32:
        return pl.Series(name, array.astype(np.float64))
    native = array.dtype.newbyteorder("=")
    return pl.Series(name, array.astype(exchange.get(array.dtype.kind, native), copy=False))


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    """Python objects of one plain type keep it. A mixture is read as if it came from a file."""
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in types):
        raise InputError(
            f"Column {name!r} has several values in a cell, or the rows differ in length. "
            "Give one value a cell."
        )
    if types in ({str}, {float}, {bool}):
        return pl.Series(name, values)
    texts = [None if value is None else str(value) for value in values]
    return pl.Series(name, texts, dtype=pl.String)
