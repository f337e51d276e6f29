"""How much classifiers read of an attribute, in nats, on records that they did not train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from privatizer.methods.base import Task
from privatizer.methods.estimation import build_estimator, train_estimator
from privatizer.networks.coder import Estimator
from privatizer.training.loop import evaluate
from privatizer.training.stages import Examples

Reader = Callable[[Tensor], Tensor]
"""Records to class probabilities, one block for each attribute."""

LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Nats:
    value: float
    error: float
    """The standard error, with records taken as independent."""


@dataclass(frozen=True)
class Reading:
    """What several classifiers say of one attribute, on the records whose class is known."""

    prior: np.ndarray
    """log p(s), classes."""
    evidence: np.ndarray
    """log p(s|y) − log p(s), classifiers × N × classes."""
    classes: np.ndarray
    weights: np.ndarray
    """N, with sum 1."""

    def calibration(self) -> np.ndarray:
        """The weight of each classifier's evidence that gives the least log loss here."""

        def loss(trust: np.ndarray) -> tuple[float, np.ndarray]:
            posterior = self._posterior(trust)
            expected = (self.evidence * np.exp(posterior)).sum(2)
            slope = (expected - self._of_truth(self.evidence)) @ self.weights
            return -self._of_truth(
                posterior
            ) @ self.weights + 1e-4 * trust @ trust, slope + 2e-4 * trust

        count = len(self.evidence)
        return minimize(loss, np.full(count, 1 / count), jac=True, bounds=[(0, 2)] * count).x

    def information(self, trust: np.ndarray) -> Nats:
        """Entropy less log loss. Up to sampling error, the true information is at least this."""
        gains = self._of_truth(self._posterior(trust) - self.prior)
        mean = float(gains @ self.weights)
        return Nats(max(0.0, mean), float(np.linalg.norm((gains - mean) * self.weights)))

    def accuracy(self, classifier: int, top: int) -> float:
        """How often the true class is among one classifier's `top` likeliest."""
        scores = self.evidence[classifier] + self.prior
        return float(((scores >= self._of_truth(scores)[:, None]).sum(1) <= top) @ self.weights)

    def guess(self, top: int) -> float:
        """The accuracy of always naming the `top` classes that are largest in training."""
        return float(np.isin(self.classes, np.argsort(-self.prior)[:top]) @ self.weights)

    def _posterior(self, trust: np.ndarray) -> np.ndarray:
        return log_softmax(self.prior + np.tensordot(trust, self.evidence, 1), axis=1)

    def _of_truth(self, scores: np.ndarray) -> np.ndarray:
        return scores[..., np.arange(len(self.classes)), self.classes]


def log_priors(task: Task) -> list[np.ndarray]:
    """The log class shares of the kept and then the hidden attributes."""
    counts = [
        np.bincount(classes + 1, task.train.weights, size + 1)[1:] + 0.5
        for classes, size in zip(_labels(task.train), _sizes(task), strict=True)
    ]
    return [np.log(each / each.sum()) for each in counts]


def read(readers: Sequence[Reader], task: Task, examples: Examples) -> list[Reading]:
    """A reading of each kept and then each hidden attribute. Readers give blocks in that order."""
    said = np.stack([evaluate(reader, examples.x).numpy() for reader in readers])
    blocks = np.split(said, np.cumsum(_sizes(task))[:-1], axis=2)
    return [
        reading(block, prior, classes, examples.weights)
        for block, prior, classes in zip(blocks, log_priors(task), _labels(examples), strict=True)
    ]


def reading(
    said: np.ndarray, prior: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> Reading:
    """From probabilities, classifiers × N × classes."""
    known = classes >= 0
    evidence = np.log(said[:, known].clip(LEAST_PROBABILITY)) - prior
    return Reading(prior, evidence, classes[known], weights[known] / weights[known].sum())


def fresh_estimator(task: Task) -> Estimator:
    """An estimator of all the task's attributes, trained from scratch and for its usual length."""
    settings = task.settings.model_copy(update={"epochs": None})
    task = replace(task, blueprint=task.blueprint.model_copy(update={"settings": settings}))
    estimator = build_estimator(task.blueprint, _sizes(task))
    train_estimator(estimator, task)
    return estimator


def _sizes(task: Task) -> list[int]:
    return task.blueprint.kept_sizes + task.blueprint.hidden_sizes


def _labels(examples: Examples) -> np.ndarray:
    return np.hstack([examples.kept, examples.hidden]).T
