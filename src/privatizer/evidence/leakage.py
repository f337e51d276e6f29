"""What a release reveals of one hidden attribute: attackers, controls and the certificate."""

import numpy as np

from privatizer.data.splits import group_counts
from privatizer.evidence import attackers
from privatizer.evidence.attackers import Attacker
from privatizer.evidence.certificate import Counts, tally
from privatizer.evidence.intervals import best_of, mean_of_strata
from privatizer.evidence.results import (
    OWN_ESTIMATOR,
    ClassExposure,
    HiddenEvidence,
    Interval,
    RevealingCode,
)
from privatizer.evidence.trial import Division, Labelled, Trial

SCORE_BINS = 10


class Scorer:
    """Scores attackers of one attribute, all on the same records."""

    def __init__(self, hidden: Labelled, groups: np.ndarray, risk: float) -> None:
        self.division, self.risk = Division.of(hidden, groups), risk
        self.truth, self.groups = hidden.classes[self.division.scored], groups[self.division.scored]
        self.size = self.division.size

    def score(
        self, guessed: np.ndarray, among: int = 1, rows: np.ndarray | None = None
    ) -> Interval:
        """Balanced accuracy. Classes that are not among the scored records may be fully exposed."""
        truth, groups = (a if rows is None else a[rows] for a in (self.truth, self.groups))
        if not len(truth):
            return Interval(value=1 / self.size, low=0, high=1)
        found = mean_of_strata(guessed == truth, truth, groups, self.risk, 2 * among)
        present = len(np.unique(truth)) / self.size
        if present < 1:
            unseen = 1 - present
            value = found.value * present + unseen / self.size
            return Interval(
                value=value, low=found.low * present, high=found.high * present + unseen
            )
        # An attacker who is reliably wrong gains by naming any other class at random.
        wrong = mean_of_strata(guessed != truth, truth, groups, self.risk, 2 * among)
        turned = Interval(**{limit: value / (self.size - 1) for limit, value in wrong})
        return best_of([found, turned])

    def scores(self, guesses: dict[str, np.ndarray]) -> dict[str, Interval]:
        return {name: self.score(p.argmax(1), len(guesses)) for name, p in guesses.items()}

    def attack(self, release: np.ndarray, control: bool = False) -> dict[str, Interval]:
        """Every suitable attacker's score."""
        chosen = attackers.attackers_for(release, attackers.distinct(release).max() + 1)
        return self.scores(self.division.guesses(release, chosen, control=control))

    def exposure(self, guesses: dict[str, np.ndarray], s: int) -> Interval | None:
        """Class s against an even mixture of the others."""
        inside = self.truth == s
        if inside.all() or not inside.any():
            return None
        weights = 1 / np.bincount(self.truth)[self.truth]
        hits = [(p[:, s] > 1 / self.size) == inside for p in guesses.values()]
        best = max(
            hits, key=lambda h: sum(weights[m] @ h[m] / weights[m].sum() for m in (inside, ~inside))
        )
        among = self.size * len(guesses)
        return mean_of_strata(best, inside, self.groups, self.risk, among, weights)

    def pooled(self, guesses: dict[str, np.ndarray]) -> Interval:
        """Each attacker adds up its evidence over the records that share a group and a class."""
        pairs = np.column_stack([self.groups, self.truth])
        _, first, pool = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        scores = []
        for probabilities in guesses.values():
            totals = np.zeros((len(first), self.size))
            np.add.at(totals, pool.ravel(), np.log(probabilities + 1e-3))
            scores.append(self.score(totals.argmax(1), len(guesses), first))
        return best_of(scores)


def measure_hidden(
    trial: Trial, hidden: Labelled, codes: np.ndarray, risk: float, extra: dict[str, Attacker]
) -> HiddenEvidence:
    """`codes` numbers the distinct releases. The verdict is left to `verdict.decide`."""
    scorer, names = Scorer(hidden, trial.groups, risk), hidden.attribute.classes
    known, values = hidden.classes >= 0, len(np.unique(codes))
    chosen = attackers.attackers_for(trial.release, values) | extra
    guesses = scorer.division.guesses(trial.release, chosen)
    if trial.wrapping is not None:
        outside: dict[str, Attacker] = {"file names, sizes and metadata": attackers.trees}
        guesses |= scorer.division.guesses(trial.wrapping, outside)
    scores = scorer.scores(guesses)
    best = best_of(list(scores.values()))
    countable = trial.finite or attackers.is_countable(values, len(codes))
    shape = len(names), int(codes.max()) + 1 if countable else 1
    counted = codes[known] if countable else np.zeros(known.sum(), int)
    counts = tally(counted, hidden.classes[known], shape, trial.groups[known], trial.grouped, risk)
    records = np.bincount(hidden.classes[known], minlength=len(names))
    found = HiddenEvidence(
        guess=1 / len(names),
        attack=best.value,
        low=best.low,
        high=best.high,
        certified=counts.bound(risk) if countable and trial.unseen else None,
        countable=countable,
        independent=group_counts(trial.groups, hidden.classes, len(names)).tolist(),
        unknown=int((~known).sum()),
        attackers=scores,
        classes=[
            ClassExposure(name=name, records=records[s], exposure=scorer.exposure(guesses, s))
            for s, name in enumerate(names)
        ],
    )
    if countable:
        everyone = Counts.of(counted, hidden.classes[known], shape)
        found.overlap = everyone.shares.round(5).tolist()
        for group, counted_exposure in zip(found.classes, _exposures(everyone), strict=True):
            group.counted = counted_exposure
        found.most_revealing = _most_revealing(everyone, names)
    elif len(scorer.truth):
        found.overlap = _score_overlap(guesses[max(scores, key=lambda n: scores[n].value)], scorer)
    if trial.grouped and len(scorer.truth):
        found.pooled = scorer.pooled(guesses)
    _add_controls(found, trial, hidden, scorer)
    return found


def _add_controls(found: HiddenEvidence, trial: Trial, hidden: Labelled, scorer: Scorer) -> None:
    if trial.raw is not None:
        found.raw_attackers = scorer.attack(trial.raw, control=True)
        if hidden.unfiltered is not None:
            even = hidden.unfiltered / (hidden.unfiltered.mean(0) + 1e-12)
            guessed = even[scorer.division.scored].argmax(1)
            found.raw_attackers[OWN_ESTIMATOR] = scorer.score(guessed)
        found.raw = best_of(list(found.raw_attackers.values()))
    if trial.kept:
        labels = np.column_stack([_sent_label(kept) for kept in trial.kept])
        guesses = scorer.division.guesses(labels, {"counting": attackers.counting})
        found.label_only = scorer.scores(guesses)["counting"]
    best = best_of(list(found.attackers.values()))  # an attacker can ignore the further releases
    for times, (mean, spread) in sorted(trial.repeats.items()):
        scores = [*scorer.attack(mean).values(), *scorer.attack(spread, control=True).values()]
        found.repeated[times] = best = best_of([best, *scores])


def _sent_label(kept: Labelled) -> np.ndarray:
    """The label predicted from the raw record or, lacking a predictor, the true one."""
    return kept.classes if kept.unfiltered is None else kept.unfiltered.argmax(1)


def _exposures(counts: Counts) -> list[float | None]:
    """The best that any attacker does on these records at telling each class from the rest."""
    shares, present = counts.shares, counts.sizes > 0
    rest = (shares.sum(0) - shares) / max(1, present.sum() - 1)
    scores = np.maximum(shares, rest).sum(1) / 2
    return [float(score) if here else None for score, here in zip(scores, present, strict=True)]


def _most_revealing(counts: Counts, names: list[str]) -> RevealingCode:
    """Smoothed by a few records' worth of doubt, so that a code seen once does not win."""
    usage = counts.table.sum(0) / max(1, counts.table.sum())
    shares = (counts.table + 2 + 1e-9) / (counts.sizes[:, None] + 2 / (usage + 1e-9))
    belief = shares / shares.sum(0)
    s, code = np.unravel_index(belief.argmax(), belief.shape)
    return RevealingCode(code=code, share=usage[code], favours=names[s], belief=belief[s, code])


def _score_overlap(probabilities: np.ndarray, scorer: Scorer) -> list[list[float]]:
    """Each class's histogram along the direction in which the attacker's beliefs vary most."""
    beliefs = probabilities - probabilities.mean(0)
    score = beliefs @ np.linalg.eigh(beliefs.T @ beliefs)[1][:, -1]
    bins = np.searchsorted(np.quantile(score, np.arange(1, SCORE_BINS) / SCORE_BINS), score)
    return Counts.of(bins, scorer.truth, (scorer.size, SCORE_BINS)).shares.round(5).tolist()
