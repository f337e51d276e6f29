"""What a release keeps of one attribute."""

import numpy as np
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score

from privatizer.evidence import attackers
from privatizer.evidence.intervals import mean_of_strata
from privatizer.evidence.results import KeptEvidence
from privatizer.evidence.trial import Division, Labelled, Trial

MOST_RANKED_CLASSES = 30


def measure_kept(trial: Trial, kept: Labelled, risk: float) -> KeptEvidence | None:
    """Score the service if there is one, and else the best of the learners. None without labels."""
    weights = np.ones(len(kept.classes)) if trial.weights is None else trial.weights
    division = Division.of(kept, trial.groups)
    learned = kept.served is None or (trial.raw is not None and kept.unfiltered is None)
    rows = division.scored if kept.served is None else np.flatnonzero(kept.classes >= 0)
    if not len(rows) or (learned and not len(division.scored)):
        return None
    if kept.served is None:
        probabilities = _best_learner(trial.release, division, weights, control=False)
    else:
        probabilities = kept.served[rows]
    truth, mass = kept.classes[rows], weights[rows]
    hits = probabilities.argmax(1) == truth
    score = mean_of_strata(hits, np.zeros(len(rows)), trial.groups[rows], risk, weights=mass)
    guess = np.bincount(truth, mass).max() / mass.sum()
    auc, auc_error = _auc(probabilities, truth, mass)
    found = KeptEvidence(
        guess=guess,
        accuracy=score.value,
        low=score.low,
        high=score.high,
        auc=auc,
        useful=score.low > guess or (auc is not None and auc + ndtri(risk / 5) * auc_error > 0.5),
        by_class={h.attribute.name: _by_class(hits, h, rows) for h in trial.hidden},
    )
    if kept.values is not None and kept.attribute.centres is not None:
        values = kept.values[rows]
        error = np.average((probabilities @ kept.attribute.centres - values) ** 2, weights=mass)
        variance = np.average((values - np.average(values, weights=mass)) ** 2, weights=mass)
        found.explained = float(1 - error / variance) if variance > 0 else None
    if kept.unfiltered is not None:
        _add_raw(found, kept.unfiltered[rows], truth, mass)
    elif trial.raw is not None:
        raw = _best_learner(trial.raw, division, weights, control=True)
        _add_raw(found, raw, kept.classes[division.scored], weights[division.scored])
    return found


def measure_column(
    trial: Trial, column: Labelled, codes: np.ndarray, risk: float
) -> KeptEvidence | None:
    """How much of an input column survives. One cheap learner, since columns are many."""
    division = Division.of(column, trial.groups)
    countable = attackers.is_countable(len(np.unique(codes)), len(codes))
    release, learner = (
        (codes, attackers.counting) if countable else (trial.release, attackers.discriminant)
    )
    weights = np.ones(len(codes)) if trial.weights is None else trial.weights
    served = np.zeros((len(codes), division.size))
    served[division.scored] = division.guesses(release, {"": learner}, weights)[""]
    classes = np.full(len(codes), -1)
    classes[division.scored] = column.classes[division.scored]
    alone = Trial(trial.release, [], [], trial.groups, weights=weights)
    return measure_kept(alone, Labelled(column.attribute, classes, column.values, served), risk)


def _best_learner(
    release: np.ndarray, division: Division, weights: np.ndarray, control: bool
) -> np.ndarray:
    chosen = attackers.attackers_for(release, attackers.distinct(release).max() + 1)
    truth, mass = division.classes[division.scored], weights[division.scored]
    guesses = division.guesses(release, chosen, weights, control).values()
    return max(guesses, key=lambda probabilities: mass @ (probabilities.argmax(1) == truth))


def _add_raw(found: KeptEvidence, raw: np.ndarray, truth: np.ndarray, mass: np.ndarray) -> None:
    found.raw = float(np.average(raw.argmax(1) == truth, weights=mass))
    found.raw_auc = _auc(raw, truth, mass)[0]
    found.label_only_auc = _auc(np.eye(raw.shape[1])[raw.argmax(1)], truth, mass)[0]


def _auc(
    probabilities: np.ndarray, truth: np.ndarray, mass: np.ndarray
) -> tuple[float | None, float]:
    """The mean one-against-rest AUC of the largest classes, and its error under guessing."""
    counts = np.bincount(truth)
    ranked = [c for c in np.argsort(-counts)[:MOST_RANKED_CLASSES] if 0 < counts[c] < len(truth)]
    if not ranked:
        return None, 0.0
    ranked = ranked[:1] if len(ranked) == 2 == probabilities.shape[1] else ranked
    areas = [roc_auc_score(truth == c, probabilities[:, c], sample_weight=mass) for c in ranked]
    variances = len(truth) / (12 * counts[ranked] * (len(truth) - counts[ranked]))
    inflation = len(mass) * (mass @ mass) / mass.sum() ** 2
    return float(np.mean(areas)), float(np.sqrt(1.5 * inflation * variances.sum()) / len(ranked))


def _by_class(hits: np.ndarray, hidden: Labelled, rows: np.ndarray) -> dict[str, float]:
    classes = hidden.classes[rows]
    return {
        name: float(hits[classes == s].mean())
        for s, name in enumerate(hidden.attribute.classes)
        if (classes == s).any()
    }
