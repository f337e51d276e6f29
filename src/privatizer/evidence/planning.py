"""How many records the proof needs, worked out from class counts before any training."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privatizer.evidence.certificate import floor, forecast, sizes_to_use

LEAST_SHARE, MOST_SHARE, UNPROVABLE_SHARE = 0.1, 0.5, 0.2
DOUBTFUL_RECORDS = 100
COMFORTABLE, NECESSARY = 0.42, 0.7
"""The parts of the budget that sampling error should take, and may take at the most."""


@dataclass(frozen=True)
class Proof:
    """What is known of one hidden attribute's proof in advance."""

    counts: np.ndarray
    """Independent records, or groups, in each class of all the data."""
    budget: float
    risk: float
    averaged: bool

    def floor(self, sizes: np.ndarray, codes: int = 2) -> float:
        used = sizes_to_use(sizes, self.risk, self.averaged)
        return floor(tuple(used.tolist()), codes, self.risk, self.averaged)

    @cached_property
    def smallest_budget(self) -> float:
        return self.floor((self.counts * MOST_SHARE).astype(int))

    @property
    def feasible(self) -> bool:
        return self.smallest_budget <= self.budget

    @cached_property
    def records_needed(self) -> int:
        """About how many records of every class would prove the budget."""
        size = 20
        while self.floor(np.full(len(self.counts), size)) > NECESSARY * self.budget and size < 1e9:
            size = int(size * 1.3)
        return int(float(f"{size / MOST_SHARE:.2g}"))

    @property
    def limiting(self) -> list[int]:
        """The classes that hold the proof back, smallest first."""
        order = np.argsort(self.counts, kind="stable")
        small = order[self.counts[order] < self.records_needed]
        return (order[:1] if self.feasible or not len(small) else small).tolist()

    def held_out(self, needed: int, wanted: int, share: float, stratified: bool) -> np.ndarray:
        """Records to hold out of each class: `share` of all at most, unless the proof needs more.

        The task has `needed` outcomes, each of which takes a code, and could use `wanted` codes.
        """
        if not self.feasible:  # no use starving the training
            return np.minimum(np.ceil(self.counts * UNPROVABLE_SHARE).astype(int), self.counts // 2)
        least = np.ceil(self.counts * LEAST_SHARE).astype(int)
        most = (self.counts * MOST_SHARE).astype(int)
        if stratified:
            levels = np.unique(np.geomspace(1, max(1, most.max()), 120).astype(int))
            ladder = [np.minimum(np.maximum(level, least), most) for level in levels]
        else:
            ladder = [(self.counts * s).astype(int) for s in np.arange(2, 11) * MOST_SHARE / 10]
        spare = [sizes for sizes in ladder if sizes.sum() <= share * self.counts.sum()] or ladder[
            :1
        ]
        comfortable = self._first_to_reach(spare, wanted, COMFORTABLE)
        return np.maximum(comfortable, self._first_to_reach(ladder, needed, NECESSARY))

    def _first_to_reach(self, ladder: list[np.ndarray], codes: int, part: float) -> np.ndarray:
        """The fewest records that take only this part of the budget, or about the least."""
        goal = max(part * self.budget, 1.08 * self.floor(ladder[-1], codes))
        step = bisect_left(ladder, True, key=lambda sizes: self.floor(sizes, codes) <= goal)
        return ladder[min(step, len(ladder) - 1)]

    def forecast(self, sizes: np.ndarray, draws: np.ndarray) -> float:
        """The leak that a search should hold within the budget.

        Where no proof is possible it is the likely true leak plus half the budget, so that the
        filter still does its best. What small classes seem to show is then mostly chance, and
        correcting for it would only hurt them.
        """
        if self.feasible:
            used = sizes_to_use(sizes, self.risk, self.averaged)
            return forecast(draws, used, self.risk, self.averaged)
        shares, trust = draws.mean(0), self.counts / (self.counts + DOUBTFUL_RECORDS)
        deviations = trust[:, None] * (shares - np.average(shares, 0, trust))
        return float(deviations.max(0).sum()) / len(sizes) + self.budget / 2
