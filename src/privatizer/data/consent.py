"""Consent: the listed people may be recognised, and everyone else may not."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from privatizer.data import cells
from privatizer.errors import InputError

SOMEONE_ELSE = "someone else"


def kept_name(hidden: str) -> str:
    return f"consenting {hidden}"


def split_identity(column: pl.Series, consent: Sequence[str | int]) -> tuple[pl.Series, pl.Series]:
    """A column of people as one to keep and one to hide.

    The first names a listed person, or says that it is someone else. The second is the column
    itself, with gaps in place of the listed: their identity is no secret, and no evidence.
    """
    people, names = cells.categories(column)
    place = {cells.key(name): i for i, name in enumerate(names)}
    listed = np.zeros(len(names) + 1, bool)  # the last stands for a gap
    for person in map(str, consent):
        if cells.key(person) not in place:
            raise InputError(
                f"--consent names '{person}', who is not in '{column.name}', the first hidden "
                f"column. It has {', '.join(names[:10])}{', …' if len(names) > 10 else ''}."
            )
        listed[place[cells.key(person)]] = True
    if len(names) - listed.sum() < 2:
        raise InputError(
            f"--consent leaves fewer than two people of '{column.name}' to hide among each other. "
            "List fewer, or add records of others."
        )
    shown = [name if listed[i] else SOMEONE_ELSE for i, name in enumerate(names)]
    kept = pl.Series(kept_name(column.name), [*shown, None]).gather(people)
    return kept, column.clone().scatter(np.flatnonzero(listed[people]), None)
