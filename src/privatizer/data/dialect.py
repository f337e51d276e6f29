"""Finds a table's separator and header from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from privatizer.data.cells import NUMBER, is_gap, key
from privatizer.data.dates import DATE_LIKE
from privatizer.data.limits import MAX_COLUMNS
from privatizer.errors import InputError

SAMPLE_ROWS = 200
FORMULA = r"'*\s*[=+\-@]"  # the writer puts an apostrophe before text that starts like this

_SEPARATORS = "\t;|,"  # the comma loses a tie, because it is also a decimal mark
_IS_VALUE = re.compile(rf"{NUMBER}|[+-]?\d[\d.,]*|{DATE_LIKE}").fullmatch
_IS_DECIMAL = re.compile(r"-?\d*(,\d+)?").fullmatch


@dataclass(frozen=True)
class Header:
    """The column names (empty where there is none), and how many rows precede the records."""

    names: list[str]
    skip: int


def find_separator(lines: Sequence[str]) -> str:
    """The separator that splits the most rows into the same number of cells."""

    def agreement(separator: str) -> float:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = [len(row) for row in rows if _filled(row)]
        split = Counter(width for width in widths if width > 1)
        if not split:
            return 0
        share = max(split.values()) / len(widths)
        return share if widths[0] > 1 or share >= 0.5 else 0

    below = [line.strip() for line in lines[1:]]
    if any(below[:1]) and not set(lines[0]) & set(_SEPARATORS) and all(map(_IS_DECIMAL, below)):
        return ";"  # one column, with decimal commas
    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str] | None, source: str) -> Header:
    """The header among a table's first rows, below any title; or `names` for a table with none."""
    rows = [[re.sub(f"^'({FORMULA})", r"\1", cell.strip()) for cell in row] for row in rows]
    if not any(map(_filled, rows)):
        raise InputError(f"{source} is empty. Export the table again.")
    width = Counter(len(row) for row in rows if _filled(row)).most_common(1)[0][0]
    check_width(width, source)
    if names is not None:
        return _given_header(rows, [name.strip() for name in names], width, source)
    fullest = max(_filled(row) for row in rows if len(row) == width)
    first = next(i for i, row in enumerate(rows) if not _is_title(row, fullest))
    header, body = rows[first], [row for row in rows[first + 1 :] if _filled(row)]
    if _is_record(header, body):
        raise InputError(
            f"{source} seems to have no header: its row {first + 1} ({', '.join(header)[:60]!r}) "
            f"looks like a record. Name the {width} columns in order with --columns a,b,c, "
            "or add a header row."
        )
    if _is_units(body):
        raise InputError(
            f"{source}: the row below the header ({', '.join(body[0])[:60]!r}) has no numbers "
            "where the other rows do. If it holds units or more names, remove it."
        )
    check_distinct(header, source)
    return Header(list(header), first + 1)


def check_width(width: int, source: str) -> None:
    """Refuse a table with too many columns."""
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Save wide numeric records as an array (.npy)."
        )


def check_distinct(names: Sequence[str], source: str) -> None:
    """Refuse a header that uses a name twice."""
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}. Rename or remove one.")


def _given_header(
    rows: Sequence[Sequence[str]], names: list[str], width: int, source: str
) -> Header:
    check_distinct(names, "--columns")
    first = next(i for i, row in enumerate(rows) if 2 * len(row) > width)
    if len(names) != width and any(any(row[len(names) :]) or len(names) > width for row in rows):
        raise InputError(f"--columns gives {len(names)} names, but {source} has {width} columns.")
    if sorted(key(cell) for cell in rows[first] if cell) == sorted(map(key, filter(None, names))):
        return Header(list(rows[first]), first + 1)  # the file has this very header
    return Header(names + [""] * (width - len(names)), first if width > 1 else 0)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_title(row: Sequence[str], fullest: int) -> bool:
    if fullest == len(row) == 2 and row[1]:  # pandas leaves its index column unnamed
        return False
    return 2 * _filled(row) <= fullest


def _is_record(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row resembles the rows below it more than it does a list of names."""
    others = [row for row in body if len(row) == len(first) and (row != first or len(row) == 1)]
    if not others:
        return all(_IS_VALUE(cell) for cell in first if cell)
    over_values, recur_in_values, recur_in_text = [], [], []
    for name, cells in zip(first, zip(*others, strict=True), strict=True):
        if is_gap(key(name)):
            continue
        if _are_values(cells):
            over_values.append(name)
            recur_in_values.append(name in cells)
        else:
            recur_in_text.append(name in cells)
    if not over_values:
        return 2 * sum(recur_in_text) >= len(recur_in_text)
    if _count_up(over_values):
        return any(recur_in_text) or all(recur_in_values)
    return all(map(_IS_VALUE, over_values))


def _is_units(body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has text, found nowhere below, in every column of numbers."""
    others = [row for row in body[1:] if len(row) == len(body[0])]
    if len(others) < 5:
        return False
    odd = [
        not (_IS_VALUE(cell) or is_gap(key(cell)) or cell in cells)
        for cell, cells in zip(body[0], zip(*others, strict=True), strict=True)
        if cell and _are_values(cells)
    ]
    return len(odd) > 1 and all(odd)


def _are_values(cells: Sequence[str]) -> bool:
    """Whether a column holds mostly numbers or dates."""
    filled = list(islice((cell for cell in cells if not is_gap(cell.lower())), 20))
    return 2 * sum(bool(_IS_VALUE(cell)) for cell in filled) > len(filled)


def _count_up(names: Sequence[str]) -> bool:
    """Whether these are names such as 0, 1, 2 (a data frame's defaults) or 2021, 2022, 2023."""
    if not names[0].isdecimal() or (len(names) < 3 and names[0] != "0"):
        return False
    return list(names) == [str(int(names[0]) + i) for i in range(len(names))]
