"""Kept and hidden attributes: from a column of labels to class indices."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from privatizer.data import cells
from privatizer.data.limits import MAX_CLASSES
from privatizer.errors import InputError

UNKNOWN = -1
MOST_NUMERIC_CLASSES = 20
_PEOPLE = "subject|user|person|speaker|patient|participant|customer|client|student|employee"
_IDENTIFIER = re.compile(rf"\b(id|zip|zipcode|code|({_PEOPLE})(id)?)\b")


class Attribute(BaseModel):
    """How a column, or a combination of hidden columns, maps to classes."""

    name: str
    classes: list[str]
    edges: list[float] | None = None
    """For a number: class i holds the values in (edges[i-1], edges[i]]."""
    centres: list[float] | None = None
    """For a number: the mean of each class's training values."""
    merged: dict[str, str] = {}
    """The class that a merged value belongs to."""
    parts: list["Attribute"] = []
    """For a combination: the attributes that it joins."""
    written_as: Literal["text", "integer", "real", "boolean"] = "text"

    def indices(self, labels: pl.DataFrame) -> np.ndarray:
        """The class of each row; `UNKNOWN` for a gap or a class that this attribute lacks."""
        if self.parts:
            found, names = _combined(self.parts, labels)
            place = {name: i for i, name in enumerate(self.classes)}
            return np.array([place.get(name, UNKNOWN) for name in names])[found]
        column = cells.column(labels, self.name)
        if self.edges is not None:
            values = cells.numbers(column)
            return np.where(np.isnan(values), UNKNOWN, np.searchsorted(self.edges, values))
        found, names = _classes(column, "NA" in [*self.classes, *self.merged])
        place = {cells.key(name): i for i, name in enumerate(self.classes)}
        place |= {cells.key(value): place[cells.key(to)] for value, to in self.merged.items()}
        return np.array([*(place.get(cells.key(name), UNKNOWN) for name in names), UNKNOWN])[found]

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class of each row, in the type it was given in; for a number, its mean."""
        if self.centres is not None:
            return probabilities @ self.centres
        names = np.array(self.classes, dtype=object)
        if self.written_as == "boolean":
            names = np.array([cells.key(name) == "true" for name in self.classes])
        elif self.written_as != "text":
            names = names.astype(float).astype(int if self.written_as == "integer" else float)
        return names[probabilities.argmax(1)]

    @property
    def columns(self) -> list[str]:
        return [part.name for part in self.parts] or [self.name]


def names_people(name: str) -> bool:
    """Whether a column's name says that it identifies, as `subject` and `userId` do."""
    return bool(_IDENTIFIER.search(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_numeric(column: pl.Series) -> bool:
    """Whether a label measures something, as opposed to numbering classes."""
    if isinstance(column.dtype, pl.Categorical | pl.Enum) or cells.kind_of(column) != "number":
        return False
    values = cells.numbers(column)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= MOST_NUMERIC_CLASSES:
        return False
    if (distinct != distinct.round()).any():
        return True
    # People numbered 1 to 24 are classes. Ages are not: their counts tail off.
    numbered = len(distinct) <= 50 and np.ptp(distinct) < len(distinct)
    even = counts.max() <= 3 * counts.min()
    return not (names_people(column.name) or (numbered and even))


def of_classes(column: pl.Series, merges: Sequence[Sequence[str]] = ()) -> Attribute:
    """An attribute with the column's values as classes; each of `merges` becomes one class."""
    names = cells.categories(column)[1]
    # Among codes such as EU and APAC, NA is one more. As a gap, it would go unprotected.
    codes = all(re.fullmatch("[A-Z]{2,5}", name) for name in names) and 2 in map(len, names)
    names = _classes(column, codes and names != ["NO", "YES"])[1]
    spelled = {cells.key(name): name for name in names}
    merged: dict[str, str] = {}
    for merge in merges:
        for value in merge:
            if cells.key(value) not in spelled:
                raise InputError(
                    f"Cannot merge '{value}': '{column.name}' has {', '.join(names[:20])}."
                )
        members = [spelled[cells.key(value)] for value in merge]
        if twice := set(members) & set(merged):
            raise InputError(f"'{min(twice)}' of '{column.name}' is in two merges.")
        merged |= dict.fromkeys(members, "+".join(members))
    classes = list(dict.fromkeys(merged.get(name, name) for name in names))
    attribute = Attribute(name=column.name, classes=classes, merged=merged)
    if not merged and column.dtype == pl.Boolean:
        attribute.written_as = "boolean"
    elif not merged and column.dtype.is_numeric():
        attribute.written_as = "integer" if column.dtype.is_integer() else "real"
    return _checked(attribute)


def of_numbers(column: pl.Series, bins: int | Sequence[float]) -> Attribute:
    """An attribute in bins: so many of about equal size, or cut at the given edges."""
    values = cells.numbers(column)
    values = values[~np.isnan(values)]
    edges = (
        sorted(set(map(float, bins))) if isinstance(bins, Iterable) else _even_edges(values, bins)
    )
    if not edges:
        raise InputError(f"'{column.name}' makes fewer than two bins: its values barely differ.")
    index, size = np.searchsorted(edges, values), len(edges) + 1
    counts = np.bincount(index, minlength=size)
    if not counts.all():
        raise InputError(f"One of the bins of '{column.name}' is empty. Choose other edges.")
    inner = [f"{low:.10g} to {high:.10g}" for low, high in pairwise(edges)]
    classes = [f"up to {edges[0]:.10g}", *inner, f"over {edges[-1]:.10g}"]
    centres = (np.bincount(index, values, size) / counts).tolist()
    return _checked(Attribute(name=column.name, classes=classes, edges=edges, centres=centres))


def combination(parts: Sequence[Attribute], labels: pl.DataFrame) -> Attribute:
    """The attribute whose classes are the combinations of the parts' classes that occur."""
    classes = [name for name in _combined(parts, labels)[1] if name]
    name = " & ".join(part.name for part in parts)
    return _checked(Attribute(name=name, classes=classes, parts=list(parts)))


def _classes(column: pl.Series, with_na: bool) -> tuple[np.ndarray, list[str]]:
    found, names = cells.categories(column)
    if not with_na:
        return found, names
    is_na = (column.cast(pl.String).str.strip_chars() == "NA").fill_null(False).to_numpy()
    return (np.where(is_na, len(names), found), [*names, "NA"]) if is_na.any() else (found, names)


def _combined(parts: Sequence[Attribute], labels: pl.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Each row's combination, and their names; the name is empty where a part is unknown."""
    each = np.column_stack([part.indices(labels) for part in parts])
    distinct, found = np.unique(each, axis=0, return_inverse=True)
    names = [
        " & ".join(p.classes[i] for p, i in zip(parts, row, strict=True)) if min(row) >= 0 else ""
        for row in distinct
    ]
    return found.ravel(), names


def _even_edges(values: np.ndarray, bins: int) -> list[float]:
    """Quantile edges, where a value that fills a bin by itself gets a bin of its own."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or bins < 2:
        return []
    tied = counts >= len(values) / bins
    cuts = {int(i) for at in np.flatnonzero(tied) for i in (at - 1, at)}
    rest = np.where(tied, 0, counts).cumsum()
    left = min(bins - tied.sum(), max(1, round(2 * bins * rest[-1] / len(values))))
    cuts |= {int(np.searchsorted(rest, rest[-1] * q / left)) for q in range(1, left)}
    return [_round_between(*distinct[i : i + 2]) for i in sorted(cuts) if 0 <= i < len(counts) - 1]


def _round_between(low: float, high: float) -> float:
    """The number in [low, high) with the fewest digits, so that edges read well."""
    for digits in range(1, 17):
        for near in (low, (low + high) / 2):
            if low <= (edge := float(f"{near:.{digits}g}")) < high:
                return edge
    return float(low)


def _checked(attribute: Attribute) -> Attribute:
    name, count = attribute.name, len(attribute.classes)
    if count < 2:
        held = f"only one class, '{attribute.classes[0]}'" if count else "no values"
        raise InputError(f"'{name}' has {held}. It needs at least two classes.")
    if count > MAX_CLASSES:
        raise InputError(f"'{name}' has {count:,} classes; the limit is {MAX_CLASSES:,}.")
    return attribute
