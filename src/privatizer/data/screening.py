"""Finds the columns that would mislead a model: ids, names, constants and copies of a secret."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from privatizer.data.cells import kind_of

MIN_ROWS = 10  # a text value seen in fewer training rows is never stored

Why = Literal["empty", "constant", "id", "identifiable", "copy"]

_ID_NAME = re.compile(r"\b(id|uuid|guid|ssn|phone|passport|mrn)\b")
_PERSONAL_NAME = re.compile(r"\b(e ?mail|surname|(first|last|full|given|family|user) ?name)\b")


@dataclass(frozen=True)
class LeftOut:
    """A column that is no input: `reason` is for people, `kind` for programs."""

    column: str
    reason: str
    kind: Why


def screen(
    name: str,
    codes: np.ndarray,
    secrets: Mapping[str, np.ndarray],
    *,
    text: bool = False,
    integers: np.ndarray | None = None,
) -> LeftOut | None:
    """Why a column must be left out, if it must.

    `codes` (N) numbers its distinct values, -1 for a gap. `integers` holds those distinct values,
    sorted, if they are whole numbers.
    """
    counts = np.bincount(codes[codes >= 0])
    if not len(counts):
        return LeftOut(name, "it is empty", "empty")
    if len(counts) == 1 and counts[0] == len(codes):
        return LeftOut(name, "it is constant", "constant")
    if not text and counts.sum() < min(MIN_ROWS, len(codes) / 2):  # its mean would be one record's
        return LeftOut(name, f"it has a value in under {MIN_ROWS} rows", "empty")
    for secret, classes in secrets.items():
        if _is_copy(codes, np.asarray(classes)):
            return LeftOut(name, f"it is a copy of the hidden attribute {secret!r}", "copy")
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    many = len(counts) > max(20, counts.sum() / 10)
    if (text or integers is not None) and many and _ID_NAME.search(words):
        return LeftOut(name, "it is an id", "id")
    if integers is not None and _is_counter(integers, counts.sum()):
        return LeftOut(name, "it is an id or a row counter", "id")
    if integers is not None and _is_account_number(integers, counts.sum()):
        return LeftOut(name, "it is an id, such as an account or telephone number", "id")
    if text and len(counts) > 20 and _PERSONAL_NAME.search(words):
        return LeftOut(name, "it holds names or addresses of people", "identifiable")
    if text and 5 * counts[counts >= MIN_ROWS].sum() < counts.sum():
        reason = f"most of its values are in under {MIN_ROWS} rows, as with names or free text"
        return LeftOut(name, reason, "identifiable")
    return None


def free_text_columns(frame: pl.DataFrame) -> list[str]:
    """The columns of sentences: mostly distinct, and longer than names are."""

    def is_prose(series: pl.Series) -> bool:
        cells = series.drop_nulls()
        # Chinese and Japanese have no spaces, so each of their characters counts as a word.
        words = cells.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\S*[\p{L}--\p{Han}]\S*")
        return words.sum() >= 4 * len(cells) and 5 * cells.n_unique() > len(cells)

    return [
        series.name
        for series in frame.iter_columns()
        if series.dtype == pl.String and kind_of(series) == "text" and is_prose(series)
    ]


def _is_counter(distinct: np.ndarray, rows: int) -> bool:
    """Whether whole numbers were handed out, not measured: they repeat far too rarely.

    Measurements spread evenly over a range repeat the least, and even they repeat this often.
    """
    span = distinct[-1] - distinct[0] + 1
    expected_repeats = rows + span * np.expm1(-rows / span)
    repeats = rows - len(distinct)
    return bool(expected_repeats >= 7 and repeats <= min(expected_repeats / 10, rows / 50))


def _is_account_number(distinct: np.ndarray, rows: int) -> bool:
    """Whether whole numbers are long, all of one length and all different, and not Unix times."""
    if distinct[0] < 1e8 or len(distinct) < max(20, 0.98 * rows):
        return False
    shortest, longest = (len(f"{value:.0f}") for value in distinct[[0, -1]])
    unix_time = longest in (10, 13, 16, 19) and distinct[-1] < 2.2 * 10.0 ** (longest - 1)
    return shortest == longest and not unix_time


def _is_copy(codes: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the values are the classes relabelled, but for a few errors in each class."""
    present = np.flatnonzero(np.bincount(classes[classes >= 0]))
    both = (codes >= 0) & (classes >= 0)
    values = codes.max() + 1
    if len(present) < 2 or both.sum() < 2 * MIN_ROWS or values > 2 * len(present) + 20:
        return False
    table = np.bincount(classes[both] * values + codes[both], minlength=(present[-1] + 1) * values)
    table = table.reshape(-1, values)[present]
    matched = table.max(axis=1)
    return bool(
        len(set(table.argmax(axis=1))) == len(present)
        and matched.sum() >= 0.97 * table.sum()
        and np.mean(matched / np.maximum(table.sum(axis=1), 1)) >= 0.9
    )
