"""Which records are held out for the evidence, and what can be proved with them."""

import numpy as np

from privatizer.data import splits
from privatizer.data.attributes import Attribute
from privatizer.evidence.judge import risk_of_each
from privatizer.evidence.planning import Proof
from privatizer.evidence.verdict import listed, rounded_up
from privatizer.methods.base import Method
from privatizer.settings import Settings

MOST_PLANNED_CODES = 16
RETAINING_SHARE = 1 / 3
"""More held-out records certify more codes."""


def independent_counts(
    hidden: list[Attribute], classes: np.ndarray, groups: np.ndarray
) -> list[np.ndarray]:
    """For each hidden attribute, the groups in each class. `classes` is N × attributes."""
    pairs = zip(classes.T, hidden, strict=True)
    return [splits.group_counts(groups, column, len(a.classes)) for column, a in pairs]


def proofs_for(
    hidden: list[Attribute], classes: np.ndarray, groups: np.ndarray, budget: float, grouped: bool
) -> list[Proof]:
    risk = risk_of_each(len(hidden))
    return [Proof(n, budget, risk, grouped) for n in independent_counts(hidden, classes, groups)]


def hold_out(
    groups: np.ndarray,
    classes: np.ndarray,
    hidden: list[Attribute],
    proofs: list[Proof],
    outcomes: int,
    settings: Settings,
    method: Method,
) -> tuple[np.ndarray, np.ndarray]:
    """Which records are held out, and the strata that they were drawn within.

    Only a single secret with fixed classes is stratified. Drawing by one secret would bias the
    sample of another, and a number's bins are not known until the training records are.
    """
    stratified = len(hidden) == 1 and hidden[0].edges is None and proofs[0].counts.min() >= 2
    needed = min(outcomes, MOST_PLANNED_CODES) if settings.method == "code" else 2
    wanted = 2 * needed if settings.method == "code" and not settings.retain else 64
    allowed = RETAINING_SHARE if settings.retain else method.held_out
    plans = [proof.held_out(needed, wanted, allowed, stratified) for proof in proofs]
    group, strata = splits.group_classes(
        groups, classes[:, 0] if stratified else classes.max(1).clip(max=0)
    )
    amount = plans[0]
    if not stratified:
        share = max(
            plan.sum() / max(1, p.counts.sum()) for plan, p in zip(plans, proofs, strict=True)
        )
        amount = np.array([max(1, round(max(share, 0.1) * (strata == 0).sum()))])
    return splits.choose(groups, strata[group], amount), strata[group]


def outlook(attribute: Attribute, proof: Proof) -> str:
    """What the user is told before training."""
    unit = "groups" if proof.averaged else "records"
    small = listed(
        [f"'{attribute.classes[s]}' ({proof.counts[s]:,} {unit})" for s in proof.limiting]
    )
    text = (
        f"For '{attribute.name}', the smallest budget that these data can prove is about "
        f"{rounded_up(proof.smallest_budget):.3f}, limited by {small}."
    )
    if proof.feasible:
        return text
    return (
        f"{text} A budget of {proof.budget:g} needs about {proof.records_needed:,} {unit} of every "
        "class. Add some, merge small classes (--merge), or raise --max-leak."
    )
