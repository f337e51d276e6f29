"""PPCO's five attackers (Algorithm 1, Table IV): library defaults, on unscaled features."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch.nn import functional

from privatizer.evidence.attackers import Attack, Attacker
from privatizer.networks.blocks import perceptron
from privatizer.training import hardware
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Examples, Stage, Step

EPOCHS = 50
"""The paper does not say how long its network trains."""


def _unscaled(release: np.ndarray) -> np.ndarray:
    return np.nan_to_num(release.reshape(len(release), -1).astype(np.float32), posinf=0, neginf=0)


def _learner(make: Callable[..., Any], **options: Any) -> Attacker:
    def run(attack: Attack) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            model = make(random_state=0, **options).fit(_unscaled(attack.known), attack.classes)
        return np.eye(attack.size)[model.predict(_unscaled(attack.target))]

    return run


def _network(attack: Attack) -> np.ndarray:
    known = _unscaled(attack.known)
    with hardware.seeded(0):
        model = perceptron(known.shape[1], 64, 64, attack.size)
    step = Step(model.parameters(), lambda b: functional.cross_entropy(model(b.x), b.kept[:, 0]))
    stage = Stage("Training the paper's attacker", [model], [step], EPOCHS)
    Trainer().run(stage, Examples.of(known, attack.classes))
    return evaluate(model, _unscaled(attack.target)).softmax(1).numpy()


PAPER_ATTACKERS: dict[str, Attacker] = {
    "paper: support vector machine": _learner(LinearSVC, dual=True),
    "paper: logistic regression": _learner(LogisticRegression),
    "paper: random forest": _learner(RandomForestClassifier),
    "paper: gradient boosting": _learner(GradientBoostingClassifier),
    "paper: neural network": _network,
}
