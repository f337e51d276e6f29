"""Finds the row of totals that spreadsheets put below a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from privatizer.data.cells import GAPS
from privatizer.errors import InputError

_CAPTION = r"(?i)^(?:(?:grand )?totals?|sum|average|mean|gesamt|summe|合[计計]):?$"
_ROUNDING = 1e-3  # a sheet may show fewer digits than it adds up


def refusing_totals(blocks: Iterable[pl.DataFrame], source: str) -> Iterator[pl.DataFrame]:
    """The typed blocks as they are, and then an error if their last row sums up the others."""
    tally = _Tally()
    for block in blocks:
        if block.height:
            tally.add(block)
        yield block
    if tally.ends_with_caption() or tally.ends_with_sums():
        shown = ", ".join("" if cell is None else str(cell) for cell in tally.last.values())
        raise InputError(
            f"{source}: the last row ({shown[:60]!r}) looks like a row of totals. "
            "Remove it or, if it is a record, move it up."
        )


class _Tally:
    """What is needed of all rows so far to judge the last one."""

    def __init__(self) -> None:
        self.last: dict[str, Any] = {}
        self._rows = 0
        self._captions: Counter[str] = Counter()
        self._sums: dict[str, float] = defaultdict(float)
        self._squares: dict[str, float] = defaultdict(float)

    def add(self, block: pl.DataFrame) -> None:
        self.last = block.row(-1, named=True)
        self._rows += block.height
        if (first := block.to_series()).dtype == pl.String:
            self._captions.update(first.filter(first.str.contains(_CAPTION)))
        for series in block.iter_columns():
            if series.dtype.is_numeric():
                values = series.cast(pl.Float64)
                self._sums[series.name] += float(values.sum())
                self._squares[series.name] += values.dot(values) or 0

    def ends_with_caption(self) -> bool:
        """Whether the row has a word such as Total, which no other row has, and only numbers."""
        if self._rows < 5:
            return False
        caption, *others = self.last.values()
        return (
            self._captions[caption] == 1
            and bool(self._numbers())
            and all(cell.lower() in GAPS for cell in others if isinstance(cell, str))
        )

    def ends_with_sums(self) -> bool:
        """Whether most of its numbers are their columns' sums, and one dwarfs those above it.

        The second condition spares sparse tables, where a lone 1 is the sum of another lone 1.
        """
        numbers = self._numbers()
        sums = {
            name: value
            for name, value in numbers.items()
            if math.isclose(2 * value, self._sums[name], rel_tol=_ROUNDING)
        }
        return 2 * len(sums) > len(numbers) and any(
            value * value > 0.8 * self._squares[name] for name, value in sums.items()
        )

    def _numbers(self) -> dict[str, float]:
        return {
            name: cell for name, cell in self.last.items() if type(cell) in (int, float) and cell
        }
