"""How many records the proof needs, worked out from class counts before any training."""

from dataclasses import dataclass

import numpy as np

from privatizer.evidence.certificate import floor, forecast, sizes_to_use

LEAST_SHARE, MOST_SHARE = 0.1, 0.5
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

    @property
    def smallest_budget(self) -> float:
        return self.floor((self.counts * MOST_SHARE).astype(int))

    @property
    def feasible(self) -> bool:
        return self.smallest_budget <= self.budget

    @property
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

    def held_out(self, codes: int, share: float, stratified: bool) -> np.ndarray:
        """Records to hold out of each class: `share` of all at most, unless the proof needs more."""
        least = np.ceil(self.counts * LEAST_SHARE).astype(int)
        most = (self.counts * MOST_SHARE).astype(int)
        if stratified:
            levels = np.unique(np.geomspace(1, max(1, most.max()), 120).astype(int))
            ladder = [np.minimum(np.maximum(level, least), most) for level in levels]
        else:
            ladder = [(self.counts * s).astype(int) for s in np.arange(2, 11) * MOST_SHARE / 10]
        for sizes, following in zip(ladder, ladder[1:], strict=False):
            spent = following.sum() > share * self.counts.sum()
            if not (spent or self.floor(sizes, codes) <= COMFORTABLE * self.budget):
                continue
            if not self.feasible or self.floor(sizes) <= NECESSARY * self.budget:
                return sizes
            if (sizes == most)[self.counts.argmin()] and spent:
                return sizes
        return ladder[-1]

    def forecast(self, sizes: np.ndarray, draws: np.ndarray) -> float:
        """The leak that a search should hold within the budget.

        Where no proof is possible it is the true leak, so that the filter still does its best.
        """
        if self.feasible:
            used = sizes_to_use(sizes, self.risk, self.averaged)
            return forecast(draws, used, self.risk, self.averaged)
        return float(np.median(draws.max(1).sum(1) - 1) / len(sizes)) + self.budget / 2
