"""Information in nats between the record X, the kept attribute U and the hidden attribute S."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeFloat
from scipy.special import entr

from privatizer.errors import InputError
from privatizer.theory.checks import Floats, finite, shares

_LEAST_PROBABILITY = 1e-6  # so that one confident mistake costs 14 nats, not infinitely many
_COUPLING_ROUNDS = 50


def entropy(counts: ArrayLike) -> float:
    """The entropy of counts or probabilities of any shape."""
    return float(entr(shares(finite(counts, "the counts").reshape(1, -1), "the counts")).sum())


def mutual_information(table: ArrayLike) -> float:
    """The information between the rows and the columns of a table of counts or probabilities."""
    joint = shares(table)
    return max(0.0, float(stacked_information(joint)))


def stacked_information(joints: Floats) -> Floats:
    """The information (...) in each of a stack of joint distributions (a, ..., b), unchecked."""
    rows, columns = entr(joints.sum(axis=-1)).sum(axis=0), entr(joints.sum(axis=0)).sum(axis=-1)
    return rows + columns - entr(joints).sum(axis=(0, -1))


def contingency_table(rows: ArrayLike, columns: ArrayLike) -> Floats:
    """Count the pairs of two label arrays (n,). Classes are in sorted order."""
    first, second = np.asarray(rows), np.asarray(columns)
    if first.ndim != 1 or first.shape != second.shape or not first.size:
        raise InputError(
            f"The labels have shapes {first.shape} and {second.shape}. Give one of each a record."
        )
    row, column = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))
    table = np.zeros((row.max() + 1, column.max() + 1))
    np.add.at(table, (row, column), 1)
    return table


class Information(BaseModel):
    """The four quantities that the lemmas need, and where they come from."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kept: NonNegativeFloat
    """I(U;X)"""
    hidden: NonNegativeFloat
    """I(S;X)"""
    shared: NonNegativeFloat
    """I(U;S)"""
    shared_given_record: NonNegativeFloat
    """I(U;S|X)"""
    source: Literal["exact", "assumed", "estimated"] = "exact"

    @classmethod
    def from_table(cls, table: ArrayLike) -> Self:
        """From a table (kept, hidden) alone, assuming that the record determines both labels."""
        joint = shares(table)
        return cls(
            kept=entropy(joint.sum(axis=1)),
            hidden=entropy(joint.sum(axis=0)),
            shared=mutual_information(joint),
            shared_given_record=0,
            source="assumed",
        )

    @classmethod
    def estimate(
        cls,
        kept: ArrayLike,
        hidden: ArrayLike,
        *,
        joint: ArrayLike | None = None,
        kept_posterior: ArrayLike | None = None,
        hidden_posterior: ArrayLike | None = None,
    ) -> Self:
        """From class indices (n,) and the posteriors of a model that never saw these records.

        Give `joint`, p(u,s|x) as (n, U, S), or both p(u|x) as (n, U) and p(s|x) as (n, S).
        I(U;X) and I(S;X) are entropy less log loss, so a weak model underestimates them.
        """
        table = contingency_table(kept, hidden)
        count = int(table.sum())
        if joint is not None and kept_posterior is None and hidden_posterior is None:
            both = _posterior(joint, "joint", count, 3)
            of_kept, of_hidden = both.sum(axis=2), both.sum(axis=1)
        elif joint is None and kept_posterior is not None and hidden_posterior is not None:
            both = None
            of_kept = _posterior(kept_posterior, "kept_posterior", count, 2)
            of_hidden = _posterior(hidden_posterior, "hidden_posterior", count, 2)
        else:
            raise InputError("Give either joint, or both kept_posterior and hidden_posterior.")
        u, s = _indices(kept, "kept", of_kept), _indices(hidden, "hidden", of_hidden)
        records = np.arange(count)
        pairs = _coupled(of_kept, of_hidden, u, s) if both is None else both[records, u, s]
        kept_loss, hidden_loss, pair_loss = (
            float(-np.log(p).mean()) for p in (of_kept[records, u], of_hidden[records, s], pairs)
        )
        ceiling = cls.from_table(table)
        about_kept = max(0.0, ceiling.kept - kept_loss)
        about_hidden = max(0.0, ceiling.hidden - hidden_loss)
        # In every distribution, I(U;S) − I(U;S|X) is at most I(U;X) and at most I(S;X).
        at_least = max(0.0, ceiling.shared - min(about_kept, about_hidden))
        return cls(
            kept=about_kept,
            hidden=about_hidden,
            shared=ceiling.shared,
            shared_given_record=max(at_least, kept_loss + hidden_loss - pair_loss),
            source="estimated",
        )


def _posterior(values: ArrayLike, name: str, count: int, dimensions: int) -> Floats:
    array = finite(values, name)
    if array.ndim != dimensions or len(array) != count:
        raise InputError(
            f"{name} has shape {array.shape}. Give {dimensions} axes, the first for the "
            f"{count} records."
        )
    flat = array.reshape(count, -1)
    wrong = np.flatnonzero((flat < 0).any(axis=1) | (np.abs(flat.sum(axis=1) - 1) > 1e-3))
    if wrong.size:
        raise InputError(f"Row {wrong[0]} of {name} is no distribution. Give probabilities.")
    flat = np.maximum(flat, _LEAST_PROBABILITY)
    return (flat / flat.sum(axis=1, keepdims=True)).reshape(array.shape)


def _indices(labels: ArrayLike, name: str, posterior: Floats) -> NDArray[np.intp]:
    array, classes = np.asarray(labels), posterior.shape[1]
    if array.dtype.kind not in "biu" or array.min() < 0 or array.max() >= classes:
        raise InputError(f"Give the {name} labels as class indices from 0 to {classes - 1}.")
    return array.astype(np.intp)


def _coupled(kept: Floats, hidden: Floats, u: NDArray[np.intp], s: NDArray[np.intp]) -> Floats:
    """p(u,s|x) of each record's own labels (n,), from the two posteriors (n, U) and (n, S).

    Their product would take I(U;S|X) for zero and overstate Lemma 2. So proportional fitting
    finds one table of odds, common to all records, that keeps each record's two posteriors and
    reproduces the counts of the label pairs.
    """
    observed = np.zeros((kept.shape[1], hidden.shape[1]))
    np.add.at(observed, (u, s), 1)
    odds, right = np.ones_like(observed), hidden
    for _ in range(_COUPLING_ROUNDS):
        left = kept / (right @ odds.T)
        right = hidden / (left @ odds)
        odds *= (observed + 0.5) / (odds * (left.T @ right) + 0.5)
    records = np.arange(len(u))
    return left[records, u] * odds[u, s] * right[records, s] / (left @ odds * right).sum(axis=1)
