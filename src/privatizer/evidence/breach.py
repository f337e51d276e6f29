"""The check at release time: do these very rows, or their order, give a secret away?"""

import numpy as np
import polars as pl

from privatizer.data import cells
from privatizer.data.attributes import Attribute
from privatizer.errors import RefusedError
from privatizer.evidence import attackers
from privatizer.evidence.intervals import best_of
from privatizer.evidence.leakage import Scorer
from privatizer.evidence.results import Interval
from privatizer.evidence.trial import Labelled

SAMPLE, SAMPLE_VALUES = 20_000, 1 << 24
FEWEST_ROWS = 30
RISK = 0.001
"""Only a clear breach stops a release."""


class Watch:
    """Keeps an even sample of the batches that pass, in constant memory."""

    def __init__(self, hidden: list[Attribute], aliases: list[str]) -> None:
        """`aliases` are the columns that were copies of a secret when the model was fitted."""
        self.hidden = hidden + [Attribute(name=alias, classes=[]) for alias in aliases]
        self.seen = 0
        self._respelled: dict[str, int] = {}
        self._rng = np.random.default_rng(0)
        self._sample: list[np.ndarray] = []

    def add(self, output: np.ndarray, labels: pl.DataFrame) -> None:
        """`output` is the batch's releases, or their codes."""
        start, self.seen = self.seen, self.seen + len(output)
        watched = [self._is_in(attribute, labels) for attribute in self.hidden]
        if not any(watched):
            return
        room = int(np.clip(SAMPLE_VALUES // output[0].size, 500, SAMPLE))
        lots = self._rng.random(len(output))
        full = self._sample and len(self._sample[0]) == room
        rows = np.flatnonzero(lots < (self._sample[0][-1] if full else 1))
        if not len(rows):
            return
        classes = [
            self._classes(attribute, labels[rows]) if here else np.full(len(rows), -1)
            for attribute, here in zip(self.hidden, watched, strict=True)
        ]
        new = [lots[rows], start + rows, output[rows], np.column_stack(classes)]
        both = [np.concatenate(pair) for pair in zip(self._sample, new, strict=False)] or new
        lowest = np.argsort(both[0])[:room]
        self._sample = [field[lowest] for field in both]

    @staticmethod
    def _is_in(attribute: Attribute, labels: pl.DataFrame) -> bool:
        return all(cells.find_column(labels.columns, name) for name in attribute.columns)

    def _classes(self, attribute: Attribute, labels: pl.DataFrame) -> np.ndarray:
        """The fitted classes or, if the column is now spelled another way, its own values."""
        classes = attribute.indices(labels)
        if (classes >= 0).any() or attribute.parts:
            return classes
        found, names = cells.categories(cells.column(labels, attribute.name))
        numbers = [self._respelled.setdefault(cells.key(n), len(self._respelled)) for n in names]
        return np.array([*(len(attribute.classes) + number for number in numbers), -1])[found]

    def refuse_breach(self, budget: float, ordered: bool) -> None:
        """With `ordered`, the release shows the records' order."""
        if not self._sample:
            return
        _, places, output, classes = self._sample
        for attribute, column in zip(self.hidden, classes.T, strict=True):
            present, renumbered = np.unique(column[column >= 0], return_inverse=True)
            if len(renumbered) < FEWEST_ROWS or len(present) < 2:
                continue
            among = Attribute(name=attribute.name, classes=[str(s) for s in present])
            scorer = Scorer(
                labelled := Labelled(among, renumbered), np.arange(len(renumbered)), RISK
            )
            # Fewer classes make guessing easier, and make the same overlap count for more.
            allowed = (1 + budget * max(len(attribute.classes), len(present))) / len(present)
            found = best_of(list(_attack_release(scorer, output[column >= 0]).values()))
            if found.low > allowed:
                raise RefusedError(
                    f"Refused: from the release of these very rows an attacker reads "
                    f"{attribute.name} with {found.value:.1%} balanced accuracy, where "
                    f"{allowed:.1%} is allowed. They differ from the records that the evidence "
                    "rests on, or the model trained on them. Fit on other records like them."
                )
            if ordered and (found := order_attack(labelled, places[column >= 0])).low > allowed:
                raise RefusedError(
                    f"Refused: the order of these rows gives {attribute.name} away "
                    f"({found.value:.1%} balanced accuracy). Shuffle the rows first."
                )


def _attack_release(scorer: Scorer, output: np.ndarray) -> dict[str, Interval]:
    if output.ndim > 1:
        return scorer.attack(output, control=True)
    return scorer.scores(scorer.division.guesses(output[:, None], {"": attackers.counting}))


def order_attack(hidden: Labelled, places: np.ndarray) -> Interval:
    """Sorted rows, runs of one class, and classes that take turns."""
    scorer = Scorer(hidden, np.arange(len(places)), RISK)
    ranks = places.argsort().argsort()
    views = [
        ranks * 16 // len(ranks),
        ranks * min(8 * scorer.size, 1 + len(ranks) // 8) // len(ranks),
    ]
    views += [ranks // 8, *(places % period for period in {12, scorer.size})]
    guesses = {
        str(i): scorer.division.guesses(view[:, None], {"": attackers.counting})[""]
        for i, view in enumerate(views)
    }
    return best_of(list(scorer.scores(guesses).values()))
