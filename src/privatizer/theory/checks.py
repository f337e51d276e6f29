"""The input checks that the theory's functions share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privatizer.errors import InputError

Floats = NDArray[np.float64]


def finite(values: ArrayLike, name: str) -> Floats:
    """A copy of `values` as an array of finite floats."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Give {name} as a rectangular array of numbers ({error}).") from error
    if not np.isfinite(array).all():
        raise InputError(f"There is a missing or infinite value in {name}. Give finite numbers.")
    return array


def shares(table: ArrayLike, name: str = "the table") -> Floats:
    """A two-way table of counts or probabilities, scaled to add up to 1."""
    array = finite(table, name)
    if array.ndim != 2:
        raise InputError(f"The shape of {name} is {array.shape}. Give rows and columns.")
    if (array < 0).any() or not array.any():
        raise InputError(f"Give {name} as counts or probabilities: none negative, not all zero.")
    return array / array.sum()
