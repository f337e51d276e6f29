"""Turns columns of text into numbers and dates, in the notation that their table uses."""

import polars as pl

from privatizer.data.cells import without_gaps
from privatizer.data.dates import DATE_LIKE, ORDERS, Order, fitting_orders, parse_dates
from privatizer.errors import InputError

_SAMPLE = 200
_DIGITS = r"^[+-]?[\d.,' ’]*\d[.,]?(?:[eE][+-]?\d+)?$"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return rf"^[+-]?(?:{grouped}|\d*)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?$"


_WRITTEN_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _plain(text: pl.Series) -> pl.Series | None:
    """The column as Int64 or Float64, if each cell is a gap or a number that needs no rewriting."""
    whole = not text.drop_nulls().head(1).str.contains(".", literal=True).any()
    for dtype in (pl.Int64, pl.Float64) if whole else (pl.Float64,):
        values = text.cast(dtype, strict=False)
        unread = values.null_count() > text.null_count()
        if unread and without_gaps(text.filter(values.is_null()).unique()).count():
            continue
        long_ids = whole and dtype == pl.Float64 and text.str.contains(r"^\d{16,}$").any()
        return None if long_ids else values
    return None


class Notation:
    """One table's decimal mark and order of day and month, remembered from batch to batch.

    A column settles its own decimal mark if it can (`12,5`), or else follows the other columns.
    With neither, `1,234` is refused, and so is `1.234` in a file separated by semicolons.
    """

    def __init__(self, source: str, *, semicolons: bool = False) -> None:
        self._source = source
        self._semicolons = semicolons
        self._marks: dict[str, str] = {}
        self._orders: dict[str, list[Order]] = {}
        self._whole: set[str] = set()

    def typed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with text columns as numbers or dates wherever every cell is one."""
        done, numeric = [], []
        for text in frame.iter_columns():
            if text.dtype != pl.String or text.null_count() == len(text):
                continue
            if (plain := self._as_before(text)) is not None:
                done.append(plain)
                continue
            sample = without_gaps(text.gather_every(len(text) // _SAMPLE + 1)).drop_nulls()
            if sample.is_empty():
                sample = without_gaps(text).drop_nulls()
            if not sample.str.contains(r"\d").any():
                continue
            if 2 * sample.str.contains(DATE_LIKE).sum() > len(sample):
                done.append(self._dates(text))
            elif 2 * sample.str.contains(_DIGITS).sum() > len(sample):
                if sample.str.contains(r"^0\d+$").any():  # a code such as 007 keeps its zeros
                    continue
                plain = _plain(text)
                if plain is None or plain.dtype != pl.Int64:
                    self._learn_mark(text.name, sample)
                else:
                    self._whole.add(text.name)
                if plain is not None and (
                    plain.dtype == pl.Int64 or self._marks.get(text.name) == "."
                ):
                    done.append(plain)
                else:
                    numeric.append(text)
        for text in numeric:
            self._learn_mark(text.name, without_gaps(text).drop_nulls())
        return frame.with_columns(*done, *map(self._numbers, numeric))

    def _as_before(self, text: pl.Series) -> pl.Series | None:
        """The column's numbers, if they are as plain as in an earlier batch."""
        point = self._marks.get(text.name) == "."
        plain = _plain(text) if point or text.name in self._whole else None
        return plain if plain is not None and (point or plain.dtype == pl.Int64) else None

    def _dates(self, text: pl.Series) -> pl.Series:
        cells = without_gaps(text)
        orders = fitting_orders(cells, self._orders.get(text.name, ORDERS))
        try:
            parsed = parse_dates(cells, orders)
        except InputError:  # refused when the column is used, which it may never be
            return text
        if parsed.null_count() > cells.null_count():
            if len(self._orders.get(text.name, ORDERS)) == 1 and fitting_orders(cells) != orders:
                raise InputError(
                    f"{self._source}, column {text.name!r}: some dates have the day first and "
                    "others the month. Write dates as 2024-01-31."
                )
            return text
        self._orders[text.name] = orders
        return parsed.dt.date() if (parsed.dt.truncate("1d") == parsed).all() else parsed

    def _learn_mark(self, name: str, cells: pl.Series) -> None:
        """Note a column's decimal mark, if its cells are numbers and show one."""
        point, comma = (cells.str.contains(pattern) for pattern in _WRITTEN_WITH.values())
        only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if (only_point or only_comma) and 10 * (point | comma).sum() >= 9 * len(cells):
            self._marks.setdefault(name, "." if only_point >= only_comma else ",")

    def _numbers(self, text: pl.Series) -> pl.Series:
        cells = without_gaps(text)
        mark = self._marks.get(text.name) or self._borrowed_mark(cells)
        fits = cells.str.contains(_WRITTEN_WITH[mark]).fill_null(False)
        rewritten = cells.str.replace_all(rf"[^\deE+\-{mark}]", "").str.replace(",", ".")
        if mark == "," and (foreign := ~fits & cells.str.contains(_WRITTEN_WITH["."])).any():
            raise InputError(
                f"{self._source}, column {text.name!r}: {cells.filter(foreign)[0]!r} has a decimal "
                "point where other cells have a decimal comma. Use one of the two throughout."
            )
        values = _plain(rewritten.zip_with(fits, cells))
        return rewritten.zip_with(fits, text) if values is None else values

    def _borrowed_mark(self, cells: pl.Series) -> str:
        marks = set(self._marks.values())
        if len(marks) == 1:
            return marks.pop()
        open_marks = ".," if self._semicolons else ","
        doubtful = cells.filter(cells.str.contains(rf"^[+-]?\d{{1,3}}[{open_marks}]\d{{3}}$"))
        if len(doubtful):
            raise InputError(
                f"{self._source}, column {cells.name!r}: the mark in {doubtful[0]!r} could set off "
                "thousands or decimals, and no other cell settles it. Save the table with no "
                "thousands separators, decimal points, and commas between the columns."
            )
        return "."
