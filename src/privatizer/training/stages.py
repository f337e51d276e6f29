"""What a method hands to the loop: stages, their steps, and the examples to train on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from privatizer.data.rows import Rows

T = TypeVar("T")


@dataclass(frozen=True)
class Examples:
    """Encoded records with their labels. A class of -1 is unknown."""

    x: Rows
    kept: np.ndarray
    """N × kept attributes."""
    hidden: np.ndarray
    """N × hidden attributes."""
    weights: np.ndarray
    """N, mean 1: restores the population's class shares, which holding records out changes."""

    @classmethod
    def of(cls, x: np.ndarray, kept: Any = None, hidden: Any = None) -> "Examples":
        """Equally weighted examples from arrays in memory."""
        kept, hidden = (
            np.empty((len(x), 0), np.int64) if a is None else np.asarray(a).reshape(len(x), -1)
            for a in (kept, hidden)
        )
        return cls(Rows.all(x), kept, hidden, np.ones(len(x), np.float32))

    def __len__(self) -> int:
        return len(self.x)

    def subset(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.x.subset(rows), self.kept[rows], self.hidden[rows], self.weights[rows])


@dataclass
class Batch:
    """Some of the examples, on the device. `rows` are their places among them."""

    x: Tensor
    kept: Tensor
    hidden: Tensor
    weights: Tensor
    rows: Tensor
    _results: dict[Callable, Any] = field(default_factory=dict)

    def once(self, compute: Callable[["Batch"], T]) -> T:
        """`compute(batch)`, evaluated once however many steps ask for it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]


@dataclass
class Step:
    """Lower `loss` by moving `parameters`, and only those, `repeats` times on each batch."""

    parameters: Iterable[Tensor]
    loss: Callable[[Batch], Tensor]
    repeats: int = 1
    rate: float = 1e-3
    decay: float = 0.0
    orthogonal: bool = False
    shortcut: Callable[[Batch], Callable[[], None]] | None = None
    """Gives a function that sets the loss's gradients in closed form. Only a lone process on a CPU
    uses it, since it reads values and so would wait for a GPU."""


@dataclass
class Stage:
    """Steps taken in order on every batch, for some epochs."""

    name: str
    modules: Sequence[nn.Module]
    """All that the steps change. They are put in training mode, and checkpointed."""
    steps: Sequence[Step]
    epochs: int
    batch_size: int = 128
    anneal: bool = False
    """Warm the rates up, then lower them to zero."""
    half: bool = False
    """Compute in bfloat16 where the hardware has it. Pays off for wide layers only."""
    validate: Callable[[], float] | None = None
    """A loss on other records, taken after each epoch. The best epoch's weights are kept."""
    patience: int | None = None
    """Stop after so many epochs without a better validation loss."""
    after_epoch: Callable[[], None] | None = None
    """Called with the modules in evaluation mode, before the checkpoint."""
