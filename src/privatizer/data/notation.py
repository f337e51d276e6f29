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

    def typed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with text columns as numbers or dates wherever every cell is one."""
        done, numeric = [], []
        for text in frame.iter_columns():
            if text.dtype != pl.String or text.null_count() == len(text):
                continue
            sample = without_gaps(text.gather_every(len(text) // _SAMPLE + 1)).drop_nulls()
            if sample.is_empty():
                sample = without_gaps(text).drop_nulls()
            if 2 * sample.str.contains(DATE_LIKE).sum() > len(sample):
                done.append(self._dates(text))
            elif 2 * sample.str.contains(_DIGITS).sum() > len(sample):
                if sample.str.contains(r"^0\d+$").any():  # a code such as 007 keeps its zeros
                    continue
                whole = text.cast(pl.Int64, strict=False)
                if whole.null_count() == text.null_count():
                    done.append(whole)
                else:
                    numeric.append((text, self._learn_mark(text)))
        done += [self._numbers(text, plain) for text, plain in numeric]
        return frame.with_columns(done)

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

    def _learn_mark(self, text: pl.Series) -> pl.Series | None:
        """Note the column's decimal mark. Return its values if they are plainly written."""
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            head = text.head(_SAMPLE)
            if (head.str.contains(r"\.\d") & ~head.str.contains(_WRITTEN_WITH[","])).any():
                self._marks.setdefault(text.name, ".")
            if self._marks.get(text.name) == ".":
                return plain
        point, comma = (without_gaps(text).str.contains(p) for p in _WRITTEN_WITH.values())
        only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if only_point or only_comma:
            self._marks.setdefault(text.name, "." if only_point >= only_comma else ",")
        return None

    def _numbers(self, text: pl.Series, plain: pl.Series | None) -> pl.Series:
        if plain is not None:
            return plain
        cells = without_gaps(text)
        mark = self._marks.get(text.name) or self._borrowed_mark(cells)
        fits = cells.str.contains(_WRITTEN_WITH[mark]).fill_null(False)
        rewritten = cells.str.replace_all(rf"[^\deE+\-{mark}]", "").str.replace(",", ".")
        if mark == "," and (foreign := ~fits & cells.str.contains(_WRITTEN_WITH["."])).any():
            raise InputError(
                f"{self._source}, column {text.name!r}: {cells.filter(foreign)[0]!r} has a decimal "
                "point where other cells have a decimal comma. Use one of the two throughout."
            )
        cells = rewritten.zip_with(fits, cells)
        for dtype in (pl.Int64, pl.Float64):
            values = cells.cast(dtype, strict=False)
            if values.null_count() == cells.null_count():
                rounded = dtype == pl.Float64 and cells.str.contains(r"^\d{16,}$").any()
                return cells if rounded else values
        return cells.zip_with(fits, text)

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
