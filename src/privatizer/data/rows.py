"""Some rows of an array that may be larger than memory."""

import tempfile
from dataclasses import dataclass

import numpy as np

IN_MEMORY_BYTES = 1 << 29


@dataclass(frozen=True)
class Rows:
    """A selection of records that copies nothing until it is indexed."""

    array: np.ndarray
    index: np.ndarray

    @classmethod
    def all(cls, array: np.ndarray) -> "Rows":
        return cls(array, np.arange(len(array)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.array[self.index[rows]])

    def subset(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.array, self.index[rows])

    @property
    def nbytes(self) -> int:
        return len(self) * self.array[0].nbytes


def allocate(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An empty array: in memory if it is small, else mapped onto a file that has no name."""
    if np.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
