"""The encoding of a table as a matrix, fitted on training rows and stored with the model."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from privatizer.data import cells
from privatizer.data.limits import MAX_CLASSES
from privatizer.data.screening import MIN_ROWS, LeftOut, free_text_columns, screen
from privatizer.errors import InputError

__all__ = ["Column", "LeftOut", "TableSpec", "fit_table", "free_text_columns"]

RARE, GAP, FIRST_CATEGORY = 0, 1, 2

_LARGE_BATCH = 50  # this many values, none of them known, cannot be the fitted column
FARTHEST = 1e9  # in units of `scale`; keeps float32 arithmetic on an absurd value finite


class Column(BaseModel):
    """How one column becomes one number a row."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str
    kind: Literal["number", "date", "category"]
    center: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    whole: bool = False
    categories: list[str] = []
    gaps: bool = True
    """Whether the model has met a gap in this column."""

    def encode(self, series: pl.Series, start: int = 0) -> np.ndarray:
        """(N) standardised values with NaN for gaps, or category indices."""
        category = self.kind == "category"
        values = (self._indices if category else self._standardised)(series, start)
        judged = not self.gaps and start == 0 and len(values) >= _LARGE_BATCH
        if judged and (values < FIRST_CATEGORY if category else np.isnan(values)).all():
            raise InputError(
                f"Column {series.name!r} has no known value in its first {len(values):,} rows. It "
                "had no gaps in the fit: export it with its values, or fit without it."
            )
        return values

    def _standardised(self, series: pl.Series, start: int) -> np.ndarray:
        if (
            self.kind == "number"
            and not series.dtype.is_numeric()
            and cells.kind_of(series) == "date"
        ):
            raise InputError(
                f"Column {series.name!r} holds dates, but it held numbers when the model was "
                "fitted. Save it as it was then."
            )
        if self.kind == "date" and series.dtype.is_numeric() and cells.kind_of(series) == "number":
            raise InputError(
                f"Column {series.name!r} holds numbers such as {series.drop_nulls()[0]}, but it "
                "held dates when the model was fitted. A spreadsheet's day numbers can count from "
                "1900 or 1904: format the cells as dates and save it again."
            )
        values = (cells.days if self.kind == "date" else cells.numbers)(series, start)
        return np.clip((values - self.center) / self.scale, -FARTHEST, FARTHEST)

    def decode(self, encoded: np.ndarray) -> pl.Series:
        """The column that `encode` would turn into these (N) values."""
        if self.kind == "category":
            names = [cells.key(n) == "true" for n in self.categories] if self._boolean else None
            lookup = pl.Series(self.name, [None, None, *(names or self.categories)])
            return lookup.gather(np.rint(encoded).astype(np.int64))
        values = encoded.astype(np.float64) * self.scale + self.center
        series = pl.Series(self.name, np.round(values, self.digits) + 0.0, nan_to_null=True)
        if self.kind == "number":
            return series.cast(pl.Int64) if self.whole else series
        if self.whole:
            return series.cast(pl.Int32).cast(pl.Date)
        seconds = (series * 86_400).round().cast(pl.Int64)
        return (seconds * 1_000_000).cast(pl.Datetime("us"))

    @property
    def digits(self) -> int:
        """The decimals that `decode` keeps. Further ones are the rounding error of float32."""
        return 0 if self.whole else 5 - math.floor(math.log10(self.scale))

    @property
    def _boolean(self) -> bool:
        return {cells.key(name) for name in self.categories} <= {"true", "false"}

    def _indices(self, series: pl.Series, start: int) -> np.ndarray:
        known = {cells.key(name): FIRST_CATEGORY + i for i, name in enumerate(self.categories)}
        if self._boolean:
            known |= {"1": known.get("true", RARE), "0": known.get("false", RARE)}
        rows, spelled = cells.spellings(series)
        keys = map(cells.key, spelled)
        lookup = [GAP if cells.is_gap(key) else known.get(key, RARE) for key in keys]
        indices = np.array([*lookup, GAP], dtype=np.float32)[rows]
        # In a sorted file a later batch can rightly hold nothing but a new category.
        none_known = start == 0 and max(lookup, default=GAP) < FIRST_CATEGORY
        if none_known and (indices == RARE).sum() >= _LARGE_BATCH:
            raise InputError(
                f"Column {series.name!r} has values such as {spelled[lookup.index(RARE)][:60]!r}, "
                f"and none that the model knows, such as {self.categories[:3]}. "
                "Code the column as it was when the model was fitted."
            )
        return indices


class TableSpec(BaseModel):
    """The input columns of a model, in order."""

    model_config = ConfigDict(extra="forbid")

    kind: Literal["table"] = "table"
    columns: list[Column]

    def encode(self, frame: pl.DataFrame, start: int = 0) -> np.ndarray:
        """The frame as a float32 (N, C) matrix. Columns are found by name.

        `start` is the number of rows before this batch, for the row that an error names.
        """
        matrix = np.empty((len(self.columns), frame.height), dtype=np.float32)
        exact = {series.name: series for series in frame.iter_columns()}
        fitted = {column.name for column in self.columns}
        others = frame.drop(fitted, strict=False)  # `A` never stands in for a fitted `a` beside it
        for row, column in zip(matrix, self.columns, strict=True):
            if column.name not in exact and cells.find_column(others.columns, column.name) is None:
                raise InputError(
                    f"The data has no column {column.name!r}, one of the {len(fitted)} that the "
                    f"model was fitted on. It has {frame.width}, starting {frame.columns[:8]}."
                )
            series = (
                exact[column.name] if column.name in exact else cells.column(others, column.name)
            )
            row[:] = column.encode(series, start)
        return np.ascontiguousarray(matrix.T)

    def decode(self, matrix: np.ndarray) -> pl.DataFrame:
        """An (N, C) matrix as a table with the original names and types."""
        pairs = zip(self.columns, matrix.T, strict=True)
        return pl.DataFrame([column.decode(values) for column, values in pairs])


def fit_table(
    frame: pl.DataFrame,
    secrets: Mapping[str, np.ndarray],
    training: np.ndarray | slice = slice(None),
) -> tuple[TableSpec, list[LeftOut]]:
    """Fit the encoding on the N `training` rows, and list the columns that it leaves out.

    `secrets` maps each hidden attribute to their (N) class indices, -1 where unknown.
    """
    fitted = [_fit_column(series, secrets, training) for series in frame.iter_columns()]
    columns = [column for column in fitted if isinstance(column, Column)]
    return TableSpec(columns=columns), [left for left in fitted if isinstance(left, LeftOut)]


def _fit_column(
    column: pl.Series, secrets: Mapping[str, np.ndarray], training: np.ndarray | slice
) -> Column | LeftOut:
    series = column[training]
    name, kind = series.name, cells.kind_of(series)
    if kind == "text" or kind == "empty":
        codes, names = cells.categories(series)
        if left_out := screen(name, codes, secrets, text=True):
            return left_out
        counts = np.bincount(codes[codes >= 0])
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_CLASSES])
        frequent = [names[i] for i in commonest if counts[i] >= MIN_ROWS]
        return Column(name=name, kind="category", categories=frequent, gaps=(codes < 0).any())
    values = cells.numbers(column)[training]  # read whole, so that an error names the right row
    known = ~np.isnan(values)
    codes = np.full(len(values), -1)
    distinct, codes[known] = np.unique(values[known], return_inverse=True)
    whole = bool(np.all((distinct == np.rint(distinct)) & (np.abs(distinct) < 2**62)))
    integers = distinct if whole and kind == "number" else None
    if left_out := screen(name, codes, secrets, integers=integers):
        return left_out
    center, scale = _rounded_statistics(values[known])
    return Column(
        name=name, kind=kind, center=center, scale=scale, whole=whole, gaps=not known.all()
    )


def _rounded_statistics(values: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, both to the deviation's second digit."""
    largest = float(np.abs(values).max()) or 1.0  # dividing by it keeps the squares finite
    scaled = values / largest
    deviation = float(scaled.std()) * largest or largest
    digits = 1 - math.floor(math.log10(deviation))
    return round(float(scaled.mean()) * largest, digits) + 0.0, round(deviation, digits)
