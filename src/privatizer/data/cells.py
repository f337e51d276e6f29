"""What the cells of a column mean: numbers, dates, classes or gaps, however they are spelled."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import numpy as np
import polars as pl

from privatizer.data.dates import DATE_LIKE, parse_dates
from privatizer.errors import InputError

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
MICROSECONDS_A_DAY = 86_400_000_000

_SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
GAPS = frozenset(("", "?", "na", "n/a", "nan", "null", "<na>", "nat", "\\n", *_SHEET_ERRORS))
# Among words these can be answers (religion: none). Among numbers and dates they are gaps.
_GAPS_AMONG_NUMBERS = GAPS | {"none", "-", "--", "–", "—", ".", "missing", "unknown"}
_AMOUNT = r"^[-+(]?[$€£¥]? ?-?\d[\d.,' ]*[%$€£¥)-]?$"  # $1,200 or 12% or ($5)
_NEGATIVE = r"^(?:\((\d[\d.,' ’]*)\)|(\d[\d.,' ’]*)-)$"  # (5.0) or 5.0-, as in accounts
_FEW_VALUES = 20
_IS_NUMBER = re.compile(NUMBER).fullmatch


def key(text: str) -> str:
    """The canonical form of a value: equal for `1.0` and `1`, or `Male` and `male `."""
    folded = _fold(text).replace("−", "-")
    folded = folded.removesuffix(".") or folded
    if not _IS_NUMBER(folded):
        return folded
    digits = format(Decimal(folded), "f")  # exact, so that long ids stay apart
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def kind_of(series: pl.Series) -> Literal["number", "date", "text", "empty"]:
    """What a column holds. Booleans and categoricals are text, so they count as classes.

    A column of measurements with a stray word is still a number column, so that `numbers`
    names the word; read as categories, its values would be lost without a sound.
    """
    if series.null_count() == len(series):
        return "empty"
    if series.dtype in (pl.Date, pl.Datetime):
        return "date"
    if _is_quantity(series):
        return "empty" if np.isnan(numbers(series)).all() else "number"
    if series.dtype != pl.String:
        return "text" if categories(series)[1] else "empty"
    distinct = series.unique(maintain_order=True)
    cells = without_gaps(distinct)
    counts = series.unique_counts().filter(cells.is_not_null())
    cells, rows = cells.drop_nulls(), int(counts.sum())
    if not rows:
        return "text" if categories(distinct)[1] else "empty"
    is_number = cells.cast(pl.Float64, strict=False).is_not_null()
    if is_number.all():
        return "number"
    strays = min(max(2, rows // 100), rows // 10)
    if counts.filter(~cells.str.contains(DATE_LIKE)).sum() <= strays:
        return "date"
    is_amount = is_number | cells.str.contains(_AMOUNT)
    measured = counts.filter(~is_amount).sum() <= strays and is_amount.sum() > _FEW_VALUES
    return "number" if measured else "text"


def numbers(series: pl.Series, start: int = 0) -> np.ndarray:
    """The column as float64, NaN for gaps and infinities. Dates give days since 1970.

    `start` is the number of rows before this batch, for the row that an error names.
    """
    if series.dtype in (pl.Date, pl.Datetime):
        return days(series, start)
    if _is_quantity(series) or series.dtype == pl.Boolean:
        parsed = _in_seconds(series).cast(pl.Float64)
    else:
        cells = without_gaps(_as_text(series))
        parsed = cells.cast(pl.Float64, strict=False)
        if parsed.null_count() > cells.null_count() and kind_of(series) == "date":
            return days(series, start)
        _refuse_unread(cells, parsed, start, "a plain number such as -1234.5")
    values = parsed.to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def days(series: pl.Series, start: int = 0) -> np.ndarray:
    """A column of dates as float64 days since 1970, NaN for gaps."""
    if series.dtype not in (pl.Date, pl.Datetime):
        cells = without_gaps(_as_text(series))
        series = parse_dates(cells)
        _refuse_unread(cells, series, start, "a date such as 2024-01-31")
    return series.dt.epoch("us").cast(pl.Float64).to_numpy() / MICROSECONDS_A_DAY


def categories(series: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's class (int64, -1 for a gap), and each class's commonest spelling.

    Classes are ordered by key, numbers first and by value, whatever the order of the rows.
    """
    rows, spelled = spellings(series)
    counts = np.bincount(rows + 1, minlength=len(spelled) + 1)[1:].tolist()
    keys = [key(text) for text in spelled]
    names: dict[str, str] = {}
    for i in sorted(range(len(spelled)), key=lambda i: (-counts[i], spelled[i])):
        if not is_gap(keys[i]):
            names.setdefault(keys[i], keys[i] if series.dtype.is_float() else spelled[i].strip())
    ordered = sorted(names, key=lambda k: (0, Decimal(k)) if _IS_NUMBER(k) else (1, k))
    position = {k: i for i, k in enumerate(ordered)}
    lookup = np.array([*(position.get(k, -1) for k in keys), -1], dtype=np.int64)
    return lookup[rows], [names[k] for k in ordered]


def spellings(series: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's index (-1 for a null) into the column's distinct values, which come as text."""
    if series.dtype.is_float():
        series = series.set(series.is_infinite().fill_null(False), None)
    text = _as_text(series)
    distinct = text.unique().drop_nulls()
    rows = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
    return rows.to_numpy(), distinct.to_list()


def is_gap(value_key: str) -> bool:
    """Whether the value with this `key` stands for a missing one."""
    return value_key in GAPS


def without_gaps(text: pl.Series) -> pl.Series:
    """Text that should be numbers or dates: trimmed, with one minus sign and with gaps null."""
    cells = text.str.normalize("NFKC").str.strip_chars().str.replace("−", "-", literal=True)
    cells = cells.str.replace(_NEGATIVE, "-${1}${2}")
    gaps = cells.str.to_lowercase().is_in(list(_GAPS_AMONG_NUMBERS))
    return cells.set(gaps.fill_null(False), None)


def find_column(columns: Iterable[str], name: str) -> str | None:
    """The column called `name`: exactly, or else ignoring letter case and spaces."""
    columns = list(columns)
    if name in columns:
        return name
    wanted = _fold(name).replace(" ", "")
    matches = [other for other in columns if _fold(other).replace(" ", "") == wanted]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of the columns {matches}. Give the exact name.")
    return matches[0] if matches else None


def column(frame: pl.DataFrame, name: str) -> pl.Series:
    """The column called `name`, or an error that lists the closest names."""
    columns = frame.columns
    found = find_column(columns, name)
    if found is not None:
        return frame.get_column(found)
    if close := difflib.get_close_matches(name, columns):
        raise InputError(f"There is no column {name!r}. Close names: {_listed(close)}.")
    raise InputError(f"There is no column {name!r}. The columns are {_listed(columns)}.")


def _listed(names: list[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").casefold().split())


def _is_quantity(series: pl.Series) -> bool:
    return series.dtype.is_numeric() or series.dtype in (pl.Duration, pl.Time)


def _as_text(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"Column {series.name!r} holds {series.dtype} values, and a cell must be one number, "
            "date or text. Spread it over several columns, or leave it out with --ignore."
        )
    return _in_seconds(series).cast(pl.String)


def _in_seconds(series: pl.Series) -> pl.Series:
    """Durations and times of day as seconds; any other column as it is."""
    if series.dtype in (pl.Duration, pl.Time):
        return series.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return series


def _refuse_unread(cells: pl.Series, parsed: pl.Series, start: int, expected: str) -> None:
    unread = (parsed.is_null() & cells.is_not_null()).arg_true()
    if len(unread):
        raise InputError(
            f"Column {cells.name!r}, data row {start + unread[0] + 1}: {cells[unread[0]][:60]!r} "
            f"is not {expected}. Correct the cell, or empty it if the value is unknown."
        )
