"""Lemma 1's search: the channel p(y|u,s) of greatest I(U;Y) with I(S;Y) ≤ k, for growing |Y|.

The problem is not convex, so this is a local search. Whatever it returns does meet its budget.
Joint distributions are held as (cell, try, output), over the table's non-empty cells only.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from privatizer.theory.checks import Floats
from privatizer.theory.information import stacked_information

_CLIMBING_STEPS = 150
_STEP_SIZE = 0.5
_REVIVAL = 1e-5  # added to every channel at each step, so that a dead entry can come back
_SETTLING_STEPS = 20
_LARGEST_CHANNEL = 2**17  # cells × outputs; the sequence ends before it grows beyond this
_RANDOM_ENTRIES = 2**11  # small channels get as many random starts as fit in this
_MOST_RANDOM_STARTS = 12
_TINY = 1e-30


class Channels(NamedTuple):
    """The best channel found for each budget, at one number of outputs."""

    probabilities: Floats
    """p(y|u,s) as (cell, budget, output); the cells are in the order of `table.nonzero()`."""
    kept: Floats
    """I(U;Y) as (budget,)."""


class _Cells:
    """The non-empty cells of P(U,S), and the sums over them."""

    def __init__(self, table: Floats) -> None:
        self.kept, self.hidden = table.nonzero()
        self.mass = table[self.kept, self.hidden][:, None, None]
        self.prior = table.sum(axis=0)[:, None, None]
        ones, cells = np.ones(len(self.mass)), np.arange(len(self.mass))
        self._by_kept = csr_array((ones, (self.kept, cells)))
        self._by_hidden = csr_array((ones, (self.hidden, cells)))

    def with_kept(self, joint: Floats) -> Floats:
        """p(u,y) as (U, try, output)."""
        return (self._by_kept @ joint.reshape(len(joint), -1)).reshape(-1, *joint.shape[1:])

    def with_hidden(self, joint: Floats) -> Floats:
        """p(s,y) as (S, try, output)."""
        return (self._by_hidden @ joint.reshape(len(joint), -1)).reshape(-1, *joint.shape[1:])


def restricted_cardinality_sequence(table: Floats, nats: Floats) -> Iterator[Channels]:
    """Search at |Y| = 2, 4, 8, … up to the number of cells plus one, beyond which nothing helps.

    `table` is P(U,S) with no empty row or column, and `nats` rises. Each size starts from the last
    one's channels, and a channel gives way only to a better one, so that I(U;Y) never falls as |Y|
    or the budget grows.
    """
    cells, rng = _Cells(table), np.random.default_rng(0)
    count = len(cells.mass)
    largest = max(2, min(count + 1, _LARGEST_CHANNEL // count))
    best = np.repeat(cells.mass, len(nats), axis=1)
    while best.shape[2] < largest:
        size = min(2 * best.shape[2], largest)
        starts = _starts(cells, best, size, rng)
        budgets = np.tile(nats, starts.shape[1] // len(nats))
        climbed = _within_budget(cells, _climb(cells, starts, budgets), budgets)
        last = np.pad(best, ((0, 0), (0, 0), (0, size - best.shape[2])))
        joints = np.concatenate([last, _coupling(cells, table, size), climbed], axis=1)
        budgets = np.concatenate([nats, [0], budgets])
        kept = stacked_information(cells.with_kept(joints))
        winners = np.where(budgets <= nats[:, None], kept, -np.inf).argmax(axis=1)
        best = joints[:, winners]
        yield Channels(best / cells.mass, kept[winners])


def _coupling(cells: _Cells, table: Floats, size: int) -> Floats:
    """A channel (cell, 1, size) that leaks nothing, built greedily: the climb is weak at k = 0.

    Each output names one kept class for each hidden class, and takes the same share of every
    hidden class. Outputs that name the same kept class throughout come first, and the last takes
    what is left. Given enough outputs, this is the optimum for a binary hidden attribute.
    """
    left, hidden = table / table.sum(axis=0), np.arange(table.shape[1])
    joint = np.zeros((len(cells.mass), 1, size))
    for output in range(size - 1):
        common = left.min(axis=1)
        named = np.full_like(hidden, common.argmax()) if common.any() else left.argmax(axis=0)
        share = left[named, hidden].min()
        left[named, hidden] -= share
        joint[cells.kept == named[cells.hidden], 0, output] = share
    joint[:, 0, -1] = left[cells.kept, cells.hidden]
    return joint * cells.prior[cells.hidden]


def _starts(cells: _Cells, last: Floats, size: int, rng: np.random.Generator) -> Floats:
    """For each budget: the last channel with outputs split, Y close to U, and random channels."""
    count, budgets, outputs = last.shape
    shape = (count, budgets, size)
    split = (last / cells.mass)[..., np.arange(size) % outputs]
    label = cells.kept[:, None, None] % size == np.arange(size)
    starts = [(near + 0.1 / size) * rng.exponential(size=shape) for near in (split, label)]
    extra = min(_MOST_RANDOM_STARTS, _RANDOM_ENTRIES // (count * size))
    starts.append(rng.exponential(size=(count, budgets * extra, size)) ** 2)
    channels = np.concatenate(starts, axis=1)
    return cells.mass * channels / channels.sum(axis=2, keepdims=True)


def _climb(cells: _Cells, joint: Floats, nats: Floats) -> Floats:
    """Mirror ascent on I(U;Y), each step followed by a KL projection towards the budget.

    The projection is one round of Sinkhorn scaling: temper p(s|y), then restore P(U,S). The
    second scaling carries over from step to step. The last steps only project.
    """
    scale = np.ones((*joint.shape[:2], 1))
    power = np.ones(len(nats))
    for step in range(_CLIMBING_STEPS + _SETTLING_STEPS):
        if step < _CLIMBING_STEPS:
            with_kept = cells.with_kept(joint)
            joint *= ((with_kept / with_kept.sum(axis=0)) ** _STEP_SIZE)[cells.kept]
            joint *= scale
            joint += cells.mass * (_REVIVAL / joint.shape[2])
        else:
            power = np.ones(len(nats))  # from above, so that none of the budget goes unused
        with_hidden = cells.with_hidden(joint)
        tempered, power = _temper(with_hidden, cells.prior, power, nats)
        joint *= (tempered / with_hidden)[cells.hidden]
        correction = cells.mass / joint.sum(axis=2, keepdims=True)
        joint *= correction
        scale *= correction
    return joint


def _temper(joint: Floats, prior: Floats, power: Floats, nats: Floats) -> tuple[Floats, Floats]:
    """Raise p(s|y)/p(s) to the power (try,) that brings I(S;Y) to the budget; return both."""
    logs = np.log(joint / prior)
    for _ in range(2):
        exponent = power[:, None]
        tilted = prior * np.exp(exponent * logs)
        total = tilted.sum(axis=0)
        outputs = total ** (1 / exponent)
        tempered = tilted * (outputs / outputs.sum(axis=1, keepdims=True) / total)
        leaked = np.maximum(stacked_information(tempered), _TINY)
        power = np.clip(power * np.sqrt(nats / leaked), 1e-4, 1)  # I(S;Y) grows about as power²
    return tempered, power


def _within_budget(cells: _Cells, joint: Floats, nats: Floats) -> Floats:
    """Blend each channel, as little as its budget allows, with a nearby one that leaks nothing."""
    leaky = cells.with_hidden(joint)
    given_hidden = leaky / cells.prior
    envelope = given_hidden.max(axis=0)
    topped_up = joint + cells.mass * (envelope - given_hidden)[cells.hidden]
    private = topped_up / envelope.sum(axis=1, keepdims=True)
    silent = cells.with_hidden(private)
    share = np.zeros((len(nats), 1))
    for halving in range(1, 25):
        more = share + 0.5**halving
        fits = stacked_information(silent + more * (leaky - silent)) <= nats
        share = np.where(fits[:, None], more, share)
    return private + share * (joint - private)
