"""Cutting records into parts, with no group on two sides."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def rank_within(classes: np.ndarray) -> np.ndarray:
    """How many earlier entries have each entry's class."""
    order = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), int)
    ranks[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return ranks


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups that result when records that share either kind of group are joined."""
    a, b = (np.unique(groups, return_inverse=True)[1] for groups in (first, second))
    size = a.max() + b.max() + 2
    links = coo_array((np.ones(len(a)), (a, a.max() + 1 + b)), shape=(size, size))
    return connected_components(links, directed=False)[1][a]


def group_classes(groups: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's group, numbered from 0, and each group's first known class (else -1)."""
    group = np.unique(groups, return_inverse=True)[1]
    known = np.flatnonzero(classes >= 0)
    labelled, first = np.unique(group[known], return_index=True)
    found = np.full(group.max(initial=-1) + 1, -1)
    found[labelled] = classes[known[first]]
    return group, found


def choose(
    groups: np.ndarray, classes: np.ndarray, amount: np.ndarray | float, seed: int = 0
) -> np.ndarray:
    """A mask of whole groups, drawn at random within each class.

    `amount` is the number of groups to draw from each class, or the share of them. Groups of
    unknown class are drawn only by share.
    """
    group, kinds = group_classes(groups, classes)
    if not isinstance(amount, np.ndarray):
        sizes = np.bincount(kinds + 1)
        # Rounding the running total keeps the overall share when classes are tiny.
        wanted = np.diff(np.round(sizes.cumsum() * amount), prepend=0)
    else:
        wanted = np.concatenate([[0], amount])
    order = np.random.default_rng(seed).permutation(len(kinds))
    chosen = np.empty(len(kinds), bool)
    chosen[order] = rank_within(kinds[order]) < wanted[kinds[order] + 1]
    return chosen[group]


def group_counts(groups: np.ndarray, classes: np.ndarray, size: int) -> np.ndarray:
    """How many groups each of `size` classes has."""
    kinds = group_classes(groups, classes)[1]
    return np.bincount(kinds[kinds >= 0], minlength=size)
