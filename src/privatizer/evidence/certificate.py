"""The certificate: an upper limit on every attacker's balanced accuracy. See docs/proof.md."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, rel_entr

from privatizer.data.splits import rank_within
from privatizer.errors import InputError

FORECAST_SPREADS = 2.2
"""A forecast lies this many standard deviations above the mean."""


@dataclass(frozen=True)
class Counts:
    """How often each class got each code. Counts of disjoint shards add up.

    With groups, a group contributes its mean over its records, and no group may span two shards.
    """

    table: np.ndarray
    """Classes × codes. Each row sums to the class's number of independent records or groups."""
    averaged: bool = False

    @classmethod
    def of(
        cls,
        codes: np.ndarray,
        classes: np.ndarray,
        shape: tuple[int, int],
        weights: np.ndarray | None = None,
    ) -> "Counts":
        """Count records; `weights` are 1 / the size of each record's group."""
        cells = np.ravel_multi_index((classes, codes), shape)
        table = np.bincount(cells, weights, minlength=shape[0] * shape[1]).reshape(shape)
        return cls(table.astype(float), weights is not None and bool((weights < 1).any()))

    def __add__(self, other: "Counts") -> "Counts":
        if self.table.shape != other.table.shape:
            raise InputError("These counts are of different classes or codes.")
        return Counts(self.table + other.table, self.averaged or other.averaged)

    @property
    def sizes(self) -> np.ndarray:
        return self.table.sum(1).round().astype(int)

    @property
    def shares(self) -> np.ndarray:
        return self.table / np.maximum(self.sizes, 1)[:, None]

    def bound(self, risk: float = 0.05) -> float:
        """With probability 1 − risk, no attacker's balanced accuracy exceeds this."""
        return upper_limit(
            float(best_score(self.shares, self.sizes)), self.sizes, risk, self.averaged
        )


def best_score(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The best attacker's balanced accuracy on the sample, over the classes that are in it."""
    if not (present := sizes > 0).any():
        return np.ones(shares.shape[:-2])
    return shares[..., present, :].max(-2).sum(-1) / present.sum()


def upper_limit(score: float, sizes: np.ndarray, risk: float, averaged: bool) -> float:
    """The least of three limits. A class without records counts as fully exposed."""
    n = sizes[sizes > 0]
    if len(n) < 2:
        return 1.0
    log_odds, total = np.log(1 / risk), len(n) * n.min()
    limits = [1.0, score + np.sqrt(log_odds / 2 * (1 / n).sum()) / len(n)]  # Hoeffding

    def excess(limit: float) -> float:
        return total * (rel_entr(score, limit) + rel_entr(1 - score, 1 - limit)) - log_odds

    if score < 1 - 1e-9 and excess(1 - 1e-12) > 0:
        limits.append(brentq(excess, score, 1 - 1e-12) + 1e-11)  # Chernoff
        if n.min() == n.max() and not averaged:
            hits = round(score * total)
            exact = betaincinv(hits + 1, total - hits, 1 - risk)  # Clopper–Pearson
            limits.append(max(exact, (hits + 1) / total))
    return float((len(n) * min(limits) + len(sizes) - len(n)) / len(sizes))


def forecast(draws: np.ndarray, sizes: np.ndarray, risk: float, averaged: bool) -> float:
    """The leak that a certificate will rarely exceed, if the true shares are one of `draws`."""
    sample = np.random.default_rng(0).multinomial(sizes, draws) / np.maximum(sizes, 1)[:, None]
    scores = best_score(sample, sizes)
    score = min(1.0, float(scores.mean() + FORECAST_SPREADS * scores.std()))
    return upper_limit(score, sizes, risk, averaged) - 1 / len(sizes)


@lru_cache(maxsize=256)
def floor(sizes: tuple[int, ...], codes: int, risk: float, averaged: bool) -> float:
    """The leak that can be proved of a release with so many codes that in truth leaks nothing."""
    draws = np.full(
        (int(np.clip(40_000 // (len(sizes) * codes), 20, 400)), len(sizes), codes), 1 / codes
    )
    return forecast(draws, np.array(sizes), risk, averaged)


def sizes_to_use(sizes: np.ndarray, risk: float, averaged: bool) -> np.ndarray:
    """All records, or equally many of each class if that proves more. The codes play no part."""
    if averaged or not sizes.all():
        return sizes
    options = sizes, np.full_like(sizes, sizes.min())
    return min(options, key=lambda option: floor(tuple(option.tolist()), 3, risk, False))


def tally(
    codes: np.ndarray,
    classes: np.ndarray,
    shape: tuple[int, int],
    groups: np.ndarray,
    average: bool,
    risk: float,
) -> Counts:
    """The counts to certify, from records in random order whose classes are all known.

    A group's first record stands for it, unless `average` is set and the group has one class.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    members = np.bincount(group)
    mixed = np.bincount(group, classes != classes[first][group]) > 0
    whole = average & ~mixed & (members > 1)
    if whole.any():
        weights = np.where(whole[group], 1 / members[group], 0.0)
        weights[first[~whole]] = 1
        return Counts.of(codes, classes, shape, weights)
    first = np.random.default_rng(0).permutation(first)
    wanted = sizes_to_use(np.bincount(classes[first], minlength=shape[0]), risk, False)
    used = first[rank_within(classes[first]) < wanted[classes[first]]]
    return Counts.of(codes[used], classes[used], shape)
