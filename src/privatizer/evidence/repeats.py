"""What an attacker has after several noisy releases of each record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

TIMES = (4, 16)


class Repeats(NamedTuple):
    """The mean cancels the noise. The spread tells too, if the noise depends on the record."""

    mean: np.ndarray
    spread: np.ndarray


def repeated(first: np.ndarray, again: Callable[[], np.ndarray]) -> dict[int, Repeats]:
    """By the number of releases. `again` releases the same records with new noise."""
    first = first.astype(np.float32)
    found, total, squares = {}, np.zeros_like(first), np.zeros_like(first)
    for times in range(2, max(TIMES) + 1):
        step = again() - first
        total += step
        squares += step**2
        if times in TIMES:
            shift = total / times
            found[times] = Repeats(first + shift, np.sqrt((squares / times - shift**2).clip(0)))
    return found
