"""The three lemmas of Bertran et al. (2019): what a release Y must lose for I(S;Y) ≤ k.

What is lost is I(U;X|Y), what is leaked is I(S;Y), and both are in nats.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from privatizer.errors import InputError
from privatizer.theory.channels import restricted_cardinality_sequence
from privatizer.theory.checks import Floats, finite, shares
from privatizer.theory.information import Information

ERASED = -1
_NEGLIGIBLE = 5e-4  # nats; prints as 0.000


class MeasuredPoint(NamedTuple):
    """Where one privatizer landed: I(U;X|Y) lost and I(S;Y) leaked."""

    label: str
    lost: float
    leaked: float


class Curve(BaseModel):
    """I(U;X|Y) at each budget of `Bounds.nats`."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["limit", "estimate"]
    lost: list[float]


class Bounds(BaseModel):
    """The trade-off between one kept and one hidden attribute."""

    model_config = ConfigDict(frozen=True)

    information: Information
    nats: list[float]
    """The budgets k, rising."""
    sequence: dict[int, Curve]
    """Lemma 1, by |Y|. Each curve lies at or above the floor that it approximates."""
    floor: Curve
    """Lemma 2: no privatizer loses less."""
    achievable: Curve
    """Lemma 3: the best privatizer loses no more."""
    guess: float
    """The balanced accuracy of guessing the hidden attribute."""
    label_attack: float
    """The balanced accuracy with which the true kept label alone reads the hidden attribute."""

    def advice(self, keep_name: str, hide_name: str, max_leak: float = 0.05) -> list[str]:
        """What the figures mean, in plain sentences."""
        information = self.information
        reading = (
            f"{keep_name} alone reads {hide_name} with {self.label_attack:.1%} balanced accuracy, "
            f"where guessing gets {self.guess:.1%}"
        )
        if self.label_attack - self.guess > max_leak:
            sentences = [
                f"What you keep gives the secret away: {reading}.",
                f"No release can keep {keep_name} exactly and hold the leak within {max_leak:g}.",
            ]
        else:
            sentences = [
                f"What you keep says little about the secret: {reading}, "
                f"a leak within {max_leak:g}."
            ]
        return [*sentences, *self._cost(keep_name, hide_name), _CAVEATS[information.source]]

    def _cost(self, keep_name: str, hide_name: str) -> list[str]:
        information = self.information
        if information.kept < _NEGLIGIBLE:
            return [f"The records say next to nothing about {keep_name}: there is little to keep."]
        if information.hidden < _NEGLIGIBLE:
            return [f"The records were found to say next to nothing about {hide_name}."]

        def amount(lost: float) -> str:
            return (
                f"{lost:.3f} of the {information.kept:.3f} nats ({lost / information.kept:.1%}) "
                f"that the records hold about {keep_name}"
            )

        least = float(least_loss(information, 0))
        if least < _NEGLIGIBLE:
            sentences = [f"Lemma 2 forces no loss of {keep_name} when {hide_name} is hidden."]
        else:
            sentences = [f"Hiding {hide_name} completely loses at least {amount(least)}."]
        outputs = max(self.sequence)
        found = self.sequence[outputs].lost[0]
        if found >= least + _NEGLIGIBLE:
            leak = f"a leak within {self.nats[0]:.3g} nats" if self.nats[0] else "no leak"
            sentences.append(
                f"Even knowing both true labels, the best channel found with {outputs} outputs "
                f"and {leak} loses {amount(found)}. "
                "That is an estimate: a better channel may exist."
            )
        return sentences


_CAVEATS = {
    "exact": "The figures hold for the distribution given.",
    "assumed": "The figures in nats assume that a record determines both labels.",
    "estimated": "The figures in nats are estimates from a fitted model, not proofs.",
}


def least_loss(information: Information, nats: ArrayLike) -> Floats:
    """Lemma 2: every release that leaks at most `nats` loses at least this."""
    return np.maximum(0, information.shared - information.shared_given_record - _budgets(nats))


def erasure_loss(information: Information, nats: ArrayLike) -> Floats:
    """Lemma 3: what `erasure_channel` loses while it leaks at most `nats`."""
    return (1 - _passing_share(information, nats)) * information.kept


def erasure_channel(
    records: ArrayLike, information: Information, nats: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Simulate Lemma 3 on discrete records (n,): pass each with chance k / I(S;X), or `ERASED`."""
    values = np.asarray(records)
    if values.ndim != 1 or values.dtype.kind not in "iu" or (values < 0).any():
        raise InputError("Give each record as one whole number, zero or more.")
    passed = rng.random(len(values)) < _passing_share(information, nats)
    return np.where(passed, values.astype(np.int64), ERASED)


def tradeoff_bounds(
    table: ArrayLike, information: Information | None = None, nats: ArrayLike | None = None
) -> Bounds:
    """All three lemmas, from counts or probabilities (kept, hidden). Empty classes are dropped.

    Without `information`, the record is assumed to determine both labels. Without `nats`, the
    budgets run from 0 to I(S;X), most of them below I(U;S), where the floors are.
    """
    joint = shares(table)
    joint = joint[joint.any(axis=1)][:, joint.any(axis=0)]
    if min(joint.shape) < 2:
        raise InputError(
            f"The table has records in {joint.shape[0]} kept and {joint.shape[1]} hidden classes. "
            "Give at least two of each."
        )
    if information is None:
        information = Information.from_table(joint)
    if nats is None:
        steps = np.linspace(0, min(information.shared, information.hidden), 9)
        corners = [float(least_loss(information, 0)), information.hidden]
        nats = np.round([*steps, *corners], 12)
    budgets = np.unique(_budgets(nats))
    kind: Literal["limit", "estimate"] = (
        "estimate" if information.source == "estimated" else "limit"
    )
    return Bounds(
        information=information,
        nats=budgets.tolist(),
        sequence=_sequence(joint, information, budgets),
        floor=Curve(kind=kind, lost=least_loss(information, budgets).tolist()),
        achievable=Curve(kind=kind, lost=erasure_loss(information, budgets).tolist()),
        guess=1 / joint.shape[1],
        label_attack=(joint / joint.sum(axis=0)).max(axis=1).sum() / joint.shape[1],
    )


def _sequence(joint: Floats, information: Information, nats: Floats) -> dict[int, Curve]:
    """Lemma 1, with its constraint I(U;Y) ≤ I(U;X).

    Blending a channel with a constant one lowers I(U;Y) continuously and never raises I(S;Y), so
    the constrained optimum is exactly the smaller of the free optimum and I(U;X).
    """
    return {
        found.probabilities.shape[2]: Curve(
            kind="estimate",
            lost=(information.kept - found.kept.clip(0, information.kept)).tolist(),
        )
        for found in restricted_cardinality_sequence(joint, nats)
    }


def _passing_share(information: Information, nats: ArrayLike) -> Floats:
    budgets = _budgets(nats)
    if information.hidden == 0:
        return np.ones_like(budgets)
    return np.minimum(1, budgets / information.hidden)


def _budgets(nats: ArrayLike) -> Floats:
    budgets = finite(nats, "the budgets")
    if not budgets.size or (budgets < 0).any():
        raise InputError("Give at least one budget in nats, and none below zero.")
    return budgets
