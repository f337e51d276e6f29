"""Confidence limits for an attacker's or a service's score."""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from privatizer.evidence.results import Interval

RESAMPLES = 400
FEWEST_GROUPS = 5


def mean_of_strata(
    hits: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    risk: float,
    picked_among: int = 1,
    weights: np.ndarray | None = None,
) -> Interval:
    """The mean over strata of the weighted share of hits, with Clopper–Pearson limits.

    The limits use an effective number of records, which falls when strata or weights are uneven and
    when resampling whole groups shows that records are not independent. The lower limit allows for
    the score being the best of `picked_among`; the largest of upper limits needs no allowance.
    """
    weights = np.ones(len(hits)) if weights is None else weights
    strata = np.unique(strata, return_inverse=True)[1]
    totals = np.bincount(strata, weights)
    mass = weights / totals[strata] / len(totals)
    value = float(np.clip(mass @ hits, 0, 1))
    size = 1 / (mass @ mass)
    group = np.unique(groups, return_inverse=True)[1]
    if group.max() + 1 < len(hits):
        size = min(size, _size_by_groups(hits * mass, mass, strata, group, value, risk))
    won, lost = value * size, (1 - value) * size
    low = betaincinv(won, lost + 1, risk / picked_among) if won > 0 else 0.0
    high = betaincinv(won + 1, lost, 1 - risk) if lost > 0 else 1.0
    return Interval(value=value, low=low, high=high)


def best_of(scores: list[Interval]) -> Interval:
    return Interval(
        value=max(score.value for score in scores),
        low=max(score.low for score in scores),
        high=max(score.high for score in scores),
    )


def _size_by_groups(
    won: np.ndarray,
    mass: np.ndarray,
    strata: np.ndarray,
    group: np.ndarray,
    value: float,
    risk: float,
) -> float:
    """The number of independent records that would vary as much as resampled groups do."""
    count = group.max() + 1
    of_groups = 1 / (np.bincount(group, mass) ** 2).sum()
    fewest = np.bincount(np.unique(np.column_stack([strata, group]), axis=0)[:, 0]).min()
    if fewest < FEWEST_GROUPS or value in (0, 1):
        return of_groups
    # Each group's pull on the score, given that every stratum is renormalised in a resample.
    means = np.bincount(strata, won) / np.bincount(strata, mass)
    pull = np.bincount(group, won - mass * means[strata])
    rng = np.random.default_rng(0)
    variance = np.var([pull[rng.integers(count, size=count)].sum() for _ in range(RESAMPLES)])
    variance *= fewest / (fewest - 1) * (stdtrit(fewest - 1, risk) / ndtri(risk)) ** 2
    return max(of_groups, value * (1 - value) / max(variance, 1e-12))
