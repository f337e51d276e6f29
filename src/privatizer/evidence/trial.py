"""What an audit looks at, and how it divides the records between learning and scoring."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from privatizer.data import cells
from privatizer.data.attributes import Attribute
from privatizer.data.splits import choose
from privatizer.evidence.attackers import Attack, Attacker
from privatizer.evidence.repeats import Repeats
from privatizer.settings import LEARNING_SHARE
from privatizer.training import hardware

CONTROL_RECORDS, CONTROL_COMPONENTS = 20_000, 128
"""The control only has to show that the attackers work, so it may cost less than the audit."""


@dataclass(frozen=True)
class Labelled:
    """One attribute of the trial's records."""

    attribute: Attribute
    classes: np.ndarray
    """-1 where unknown."""
    values: np.ndarray | None = None
    """The numbers, if the classes are their bins."""
    served: np.ndarray | None = None
    """The service's probabilities, N × classes, from the release."""
    unfiltered: np.ndarray | None = None
    """A trained network's probabilities from the raw records."""

    @classmethod
    def of(
        cls,
        attribute: Attribute,
        labels: pl.DataFrame,
        served: np.ndarray | None = None,
        unfiltered: np.ndarray | None = None,
    ) -> "Labelled":
        values = cells.numbers(labels[attribute.name]) if attribute.edges else None
        return cls(attribute, attribute.indices(labels), values, served, unfiltered)


@dataclass(frozen=True)
class Trial:
    """Released records, in random order."""

    release: np.ndarray
    hidden: list[Labelled]
    kept: list[Labelled]
    groups: np.ndarray
    grouped: bool = False
    """Whether groups are people or recordings, and not just copies of an image."""
    unseen: bool = False
    """Whether the privatizer never saw these records and treats each alone."""
    weights: np.ndarray | None = None
    """Restores the population's class shares."""
    raw: np.ndarray | None = None
    codes: np.ndarray | None = None
    """Numbers the distinct releases, where the array alone does not tell them apart."""
    finite: bool = False
    """Whether the release is known to come from a table."""
    wrapping: np.ndarray | None = None
    """What files show beside their content: names, sizes and metadata."""
    repeats: dict[int, Repeats] = field(default_factory=dict)
    """By the number of noisy releases of each record."""
    columns: list[Labelled] = field(default_factory=list)
    """Input columns whose survival is of interest."""


@dataclass(frozen=True)
class Division:
    """The rows that learners train on and those they are scored on. No group is in both."""

    known: np.ndarray
    scored: np.ndarray
    classes: np.ndarray
    size: int

    @classmethod
    def of(cls, labelled: Labelled, groups: np.ndarray) -> "Division":
        rows = np.flatnonzero(labelled.classes >= 0)
        learn = choose(groups[rows], labelled.classes[rows], LEARNING_SHARE, seed=1)
        return cls(rows[learn], rows[~learn], labelled.classes, len(labelled.attribute.classes))

    def guesses(
        self,
        release: np.ndarray,
        attackers: dict[str, Attacker],
        weights: np.ndarray | None = None,
        control: bool = False,
    ) -> dict[str, np.ndarray]:
        """Each learner's probabilities for the scored rows. Without `weights`, classes are even."""
        known = self.known[:CONTROL_RECORDS] if control else self.known
        present, classes = np.unique(self.classes[known], return_inverse=True)
        found = {name: np.zeros((len(self.scored), self.size)) for name in attackers}
        if len(present) < 2 or not len(self.scored):
            for probabilities in found.values():
                probabilities[:, present] = 1
            return found
        mass = 1 / np.bincount(classes)[classes] if weights is None else weights[known]
        components = CONTROL_COMPONENTS if control else None
        attack = Attack(
            release[known], classes, mass / mass.mean(), release[self.scored], components
        )
        with hardware.one_blas_thread():
            for name, attacker in attackers.items():
                found[name][:, present] = attacker(attack)
        return found
