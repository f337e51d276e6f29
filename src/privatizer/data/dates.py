"""Dates written as text."""

from collections.abc import Sequence

import polars as pl

from privatizer.errors import InputError

_NAMED_MONTH = r"\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d{1,2},? \d{4}"
_NUMERIC = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
DATE_LIKE = rf"^(?:{_NUMERIC}|{_NAMED_MONTH})(?:[ T]\d\d?:\d\d.*)?$"

# A two-digit year is tried first, because %Y would read 24 as the year 24.
DAY_FIRST = ("%d-%m-%y", "%d-%m-%Y")
MONTH_FIRST = ("%m-%d-%y", "%m-%d-%Y")
ORDERS = (DAY_FIRST, MONTH_FIRST)
_YEAR_FIRST = ("%Y-%m-%d",)
_WITH_NAMES = ("%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y")
_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %I:%M:%S %p", " %I:%M %p")

Order = tuple[str, ...]


def fitting_orders(text: pl.Series, orders: Sequence[Order] = ORDERS) -> list[Order]:
    """Those orders of day and month under which the most cells are dates."""
    distinct = text.unique()
    failures = [_parse(distinct, order).null_count() for order in orders]
    return [order for order, n in zip(orders, failures, strict=True) if n == min(failures)]


def parse_dates(text: pl.Series, orders: Sequence[Order] = ORDERS) -> pl.Series:
    """Datetimes in UTC, null where a cell is no date. An open order of day and month is refused."""
    first, *others = (_parse(text, order) for order in fitting_orders(text, orders))
    for other in others:
        if (differs := first.ne_missing(other)).any():
            raise InputError(
                f"Column {text.name!r}: the date {text.filter(differs)[0]!r} could have the day or "
                "the month first, and the other rows do not settle it. Write dates as 2024-01-31."
            )
    return first


def _parse(text: pl.Series, order: Order) -> pl.Series:
    distinct = text.filter(text.str.contains(DATE_LIKE)).unique()
    uniform = distinct.str.replace(
        r"^(\w+)[-/. ](\w+),?[-/. ](\d+)(?:T|( )|$)", "${1}-${2}-${3} "
    ).str.strip_chars()
    year_first = uniform.str.contains(r"^\d{4}")
    parsed = pl.Series([None] * len(distinct), dtype=pl.Datetime("us"))
    for time in _TIMES:
        for day in (*_YEAR_FIRST, *order, *_WITH_NAMES):
            open_cells = parsed.is_null() & (year_first == (day in _YEAR_FIRST))
            if open_cells.any():
                attempt = uniform.str.to_datetime(day + time, time_unit="us", strict=False)
                parsed = attempt.dt.replace_time_zone(None).zip_with(open_cells, parsed)
    return text.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype).cast(
        parsed.dtype
    )
