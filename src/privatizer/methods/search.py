"""The search for the number of codes and for λ: the most useful codebook that should certify."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from privatizer import progress
from privatizer.methods.base import Task
from privatizer.methods.quantiser import FEWEST_MEMBERS, Codebook, Quantiser

MOST_CODES = 256
STRONGEST, MODERATE, WEAKEST, STRIDE = 64.0, 4.0, 0.01, 4.0
REFINEMENTS = 4
DRAWS = 500
TOLERANCE = 0.002
"""Where the budget is out of reach, utility is not spent on a smaller gain than this."""
SAME_LOSS = 0.005
"""Nor is privacy spent on a smaller gain than this, which is a tenth of a point of accuracy."""


@dataclass(frozen=True)
class Candidate:
    size: int
    """The codes that were asked for. Those with too few members have been dropped."""
    book: Codebook
    codes: Tensor
    penalty: float
    loss: float
    leak: float
    """The largest leak that the certificates are expected to state."""


class Search:
    """The quantiser's last `len(task.validation)` records are the validation records."""

    def __init__(self, quantiser: Quantiser, task: Task) -> None:
        self.quantiser, self.task = quantiser, task
        self._tried: dict[tuple[int, float, float], Candidate] = {}

    def best(self, budget: float) -> Candidate:
        """If no codebook should certify, the one that comes closest without being useless."""
        sizes, found = self._sizes(budget), []
        with progress.bar("Choosing the codes", len(sizes)) as advance:
            for size in sizes:
                found += self._candidates(size, budget)
                advance(1)
        if self.task.settings.retain and all(c.leak > budget for c in found):
            found += self._candidates(max(2, sizes[0] // 2), budget)
        if all(c.leak > budget for c in found):
            closest = min(found, key=lambda candidate: (len(candidate.book) == 1, candidate.leak))
            budget = closest.leak + TOLERANCE
            found = [closest, *self._candidates(closest.size, budget)]
        found = [c for c in found if c.leak <= budget]
        enough = min(c.loss for c in found) + SAME_LOSS
        return min((c for c in found if c.loss <= enough), key=lambda c: (len(c.book), c.leak))

    def _sizes(self, budget: float) -> list[int]:
        """Sizes worth trying: no more codes than the held-out records could certify."""
        blueprint = self.task.blueprint
        most = min(MOST_CODES, len(self.quantiser.problem.weights) // (3 * FEWEST_MEMBERS))
        while most > 2 and self._leak_of_even_shares(most) > budget:
            most = int(most / 1.15)
        outcomes = math.prod(blueprint.kept_sizes)
        if not self.task.provable:  # every further code would be a risk that nobody can measure
            wanted = [outcomes * (4.0 if blueprint.settings.retain else 1.0)]
        elif blueprint.settings.retain:
            wanted = [most * share for share in (0.45, 0.65, 0.85)]
        else:
            wanted = [min(outcomes, most / 2), *(outcomes * f for f in (1, 1.5, 2, 4))]
        return sorted({max(2, min(int(size), most)) for size in wanted})

    def _candidates(self, size: int, budget: float) -> list[Candidate]:
        """Stride towards the λ at which the budget just holds, then bisect.

        A strong first λ would merge classes of the task. Content costs more, and needs one.
        """
        path = [self._try(size, STRONGEST if self.task.settings.retain else MODERATE, None)]
        within = path[0].leak <= budget
        while (path[-1].leak <= budget) == within:
            penalty = path[-1].penalty * (1 / STRIDE if within else STRIDE)
            if not WEAKEST <= penalty <= STRONGEST:
                return path
            path.append(self._try(size, penalty, path[-1].book))
        good, stride = path[-2 if within else -1], STRIDE
        for _ in range(REFINEMENTS):
            stride **= 0.5
            path.append(self._try(size, good.penalty / stride, good.book))
            good = path[-1] if path[-1].leak <= budget else good
        return path

    def _try(self, size: int, penalty: float, near: Codebook | None) -> Candidate:
        # Where no proof is possible, the forecast depends on the budget.
        key = size, penalty, 0 if self.task.provable else self.task.settings.max_leak
        if key not in self._tried:
            quantiser = self.quantiser
            book = quantiser.adjust(near, penalty) if near else quantiser.start(size, penalty)
            book, codes = quantiser.settle(book)
            loss, leak = quantiser.loss(codes, len(book)), self._leak(codes, len(book))
            self._tried[key] = Candidate(size, book, codes, penalty, loss, leak)
        return self._tried[key]

    def _leak_of_even_shares(self, size: int) -> float:
        return max(
            self.task.forecast(i, np.full((_draws(classes, size), classes, size), 1 / size))
            for i, classes in enumerate(self.task.blueprint.hidden_sizes)
        )

    def _leak(self, codes: Tensor, size: int) -> float:
        task = self.task
        blocks = self.quantiser.class_shares(codes, size).split(task.blueprint.hidden_sizes)
        seen = codes[-len(task.validation) :].numpy()
        return max(
            task.forecast(
                i,
                plausible_shares(
                    block.double().numpy(),
                    seen,
                    task.validation.hidden[:, i],
                    task.train.hidden[:, i],
                ),
            )
            for i, block in enumerate(blocks)
        )


def plausible_shares(
    estimated: np.ndarray, codes: np.ndarray, classes: np.ndarray, training_classes: np.ndarray
) -> np.ndarray:
    """Draws of the true classes × codes shares, given estimated ones and validation labels.

    The estimate is taken to be about as good as the training labels allow, unless the validation
    records disagree with it by more than chance; then it is trusted that much less.
    """
    count, size = estimated.shape
    table = np.zeros((count, size))
    np.add.at(table, (classes[classes >= 0], codes[classes >= 0]), 1)
    checked = table.sum(1, keepdims=True)
    trained = np.bincount(training_classes[training_classes >= 0], minlength=count)[:, None]
    usage = estimated.mean(0) + 1e-9
    residual = table / np.maximum(checked, 1) - estimated
    # A shift that all classes share reveals none of them.
    residual -= (checked * residual).sum(0) / max(checked.sum(), 1)
    freedom = max(1, ((checked > 0).sum() - 1) * (size - 1))
    surprise = (checked * residual**2 / usage).sum() - freedom - (2 * freedom) ** 0.5
    doubt = 1 / (trained + checked + 1) + max(0, surprise) / (freedom * max(checked.mean(), 1))
    trust = doubt * checked / (doubt * checked + 1)
    noise = np.random.default_rng(0).standard_normal((_draws(count, size), count, size))
    noise *= np.sqrt(doubt * (1 - trust) * usage)
    draws = estimated + trust * residual + noise - noise.sum(2, keepdims=True) * usage
    draws = draws.clip(1e-12)
    return draws / draws.sum(2, keepdims=True)


def _draws(classes: int, size: int) -> int:
    """Large tables vary little from draw to draw, so they need fewer."""
    return int(np.clip(30_000 // (classes * size), 20, DRAWS))
