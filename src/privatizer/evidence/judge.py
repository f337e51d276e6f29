"""The audit: from a trial to its evidence."""

import hashlib
from importlib.metadata import version

import numpy as np

from privatizer import progress
from privatizer.evidence.attackers import Attacker, distinct
from privatizer.evidence.intervals import best_of
from privatizer.evidence.leakage import Scorer, measure_hidden
from privatizer.evidence.results import Evidence
from privatizer.evidence.trial import Labelled, Trial
from privatizer.evidence.utility import measure_column, measure_kept
from privatizer.evidence.verdict import decide, worst
from privatizer.settings import CONFIDENCE

PROBE_RISK = 0.5


def risk_of_each(hidden_attributes: int) -> float:
    """The chance of a wrong verdict is shared among the hidden attributes."""
    return (1 - CONFIDENCE) / hidden_attributes


def judge(trial: Trial, max_leak: float, paper_attackers: bool = False) -> Evidence:
    extra: dict[str, Attacker] = {}
    if paper_attackers:
        from privatizer.evidence.paper_attackers import PAPER_ATTACKERS

        extra = PAPER_ATTACKERS
    codes = distinct(trial.release) if trial.codes is None else trial.codes
    unit, risk = "groups" if trial.grouped else "records", risk_of_each(len(trial.hidden))
    hide, notes = {}, []
    for hidden in trial.hidden:
        name = hidden.attribute.name
        progress.say(f"Attacking {name}.")
        hide[name] = found = measure_hidden(trial, hidden, codes, risk, extra)
        found.verdict, found.reason = decide(name, found, max_leak, unit)
        allowed = found.guess + max_leak
        if found.pooled and found.pooled.low > allowed:
            notes.append(
                f"An attacker who pools one group's records reads {name} with "
                f"{found.pooled.value:.1%} balanced accuracy. The verdict is about single records."
            )
        notes += [
            f"An attacker who compares {times} releases of one record reads {name} with "
            f"{score.value:.1%} balanced accuracy. Release each record once."
            for times, score in found.repeated.items()
            if score.low > max(allowed, found.attack)
        ][-1:]
    risk = 1 - CONFIDENCE
    keep = {k.attribute.name: e for k in trial.kept if (e := measure_kept(trial, k, risk))}
    retained = {
        c.attribute.name: e for c in trial.columns if (e := measure_column(trial, c, codes, risk))
    }
    values = len(np.unique(codes))
    return Evidence(
        verdict=worst([found.verdict for found in hide.values()]),
        max_leak=max_leak,
        hide=hide,
        keep=keep,
        retained=retained,
        useful=values > 1 and (not keep or any(kept.useful for kept in keep.values())),
        records=len(codes),
        groups=len(np.unique(trial.groups)) if trial.grouped else None,
        distinct_releases=values,
        notes=notes,
        versions={name: version(name) for name in ("privatizer", "torch", "lightgbm", "numpy")},
    )


def probe(release: np.ndarray, hidden: Labelled) -> float:
    """The leak that the audit's attackers find, for a method's own search."""
    scorer = Scorer(hidden, np.arange(len(release)), PROBE_RISK)
    return best_of(list(scorer.attack(release).values())).value - 1 / scorer.size


def digest(*arrays: np.ndarray) -> str:
    """SHA-256 of the arrays' contents, read a piece at a time."""
    running = hashlib.sha256()
    for array in arrays:
        step = max(1, (1 << 24) // max(1, array[:1].nbytes))
        for start in range(0, len(array), step):
            running.update(array[start : start + step].tobytes())
    return running.hexdigest()
