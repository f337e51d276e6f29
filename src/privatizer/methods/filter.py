"""`filter`: the stochastic same-space filter of Bertran et al. (ICML 2019).

It lowers I(U;X|Y) subject to I(S;Y) ≤ k. The training adversary underrates I(S;Y), so after each
round a fresh classifier measures it on validation records, and the penalty's target moves by the
miss. What excess remains at the end is removed by erasing a share of the records (Lemma 3).
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from privatizer import progress
from privatizer.methods.base import Blueprint, Figure, Method, Networks, Task
from privatizer.methods.estimation import train_estimator
from privatizer.methods.filter_game import Game
from privatizer.methods.filter_scores import FilterNetworks, Panel, Score
from privatizer.methods.readings import Nats
from privatizer.methods.service import Service, open_service
from privatizer.training.stages import Examples

MOST_ROUNDS = 3
STEPS_A_ROUND = {True: 300, False: 1000}
"""By whether the classifiers are convolutional."""
FEWEST_EPOCHS, MOST_EPOCHS = 3, 100
TOLERANCE = 0.1
"""A round that misses k by no more than this part of it, or than a standard error, is the last."""


@dataclass(frozen=True)
class _Round:
    """A round's filter, as the validation records see it."""

    weights: dict[str, Tensor]
    passed: float
    """The share of the records that can pass unerased within the budget."""
    kept: float
    """I(U;Y) after that erasure."""


class StochasticFilter(Method):
    options = frozenset({"nats", "weight", "epochs", "width", "service"})
    same_space = True
    validation = 0.2

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        return FilterNetworks(blueprint)

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        """With the `task.cache` of a fit at another budget, go on from that fit's weights."""
        assert isinstance(networks, FilterNetworks)
        settings = task.settings
        # By Pinsker's inequality, this holds two equally common classes within the largest leak.
        nats = 2 * settings.max_leak**2 if settings.nats is None else settings.nats
        if "service" not in task.cache:
            task.adapt(networks.eval())
            networks.encoder.adapt(task.sample())
            task.cache["service"] = open_service(task, networks.encoder)
            _train_on_raw_records(networks, task)
        networks.encoder.erased.zero_()
        best = max(_rounds(networks, task, task.cache["service"], nats), key=lambda r: r.kept)
        networks.load_state_dict(best.weights)
        networks.encoder.erased.fill_(1 - best.passed)
        return [
            Figure(name="Budget k on I(S;Y), nats", value=nats),
            Figure(name="Share of records erased to meet k", value=1 - best.passed),
        ]

    def unfiltered(self, networks: Networks) -> nn.Module | None:
        assert isinstance(networks, FilterNetworks)
        return networks.fixed()

    def measure(self, networks: Networks, task: Task, held_out: Examples) -> Sequence[Figure]:
        assert isinstance(networks, FilterNetworks)
        kept, hidden = held_out_scores(networks, task, held_out)
        figures: dict[str, float] = {}
        for score in hidden:
            name = score.attribute.name
            figures |= _accuracies(score, "adversarial")
            figures[f"{name}: I(S;Y) on held-out records, nats"] = score.nats.value
            figures[f"{name}: standard error of I(S;Y)"] = score.nats.error
        for score, raw in zip(kept, raw_scores(networks, task, held_out)[0], strict=True):
            figures |= _accuracies(score, "retrained")
            figures[f"{score.attribute.name}: I(U;X|Y) on held-out records, nats"] = lost(
                raw, score
            )
        return [Figure(name=name, value=value) for name, value in figures.items()]


def held_out_scores(
    networks: FilterNetworks, task: Task, held_out: Examples
) -> tuple[list[Score], list[Score]]:
    """Of the kept and the hidden attributes, with a classifier that had no part in the training.

    Erasure leaves a classifier few whole records to learn from, so that I(S;Y) would read too low.
    It is therefore measured without erasure, and scaled by the share that passes (Lemma 3).
    """
    kept, hidden = Panel(networks, task, task.cache["service"]).scores(held_out)
    if not (erased := float(networks.encoder.erased)):
        return kept, hidden
    whole = copy.deepcopy(networks)
    whole.encoder.erased.zero_()
    unerased = Panel(whole, task, task.cache["service"]).scores(held_out)[1]
    scaled = (Nats((1 - erased) * s.nats.value, (1 - erased) * s.nats.error) for s in unerased)
    return kept, [replace(score, nats=nats) for score, nats in zip(hidden, scaled, strict=True)]


def raw_scores(
    networks: FilterNetworks, task: Task, held_out: Examples
) -> tuple[list[Score], list[Score]]:
    """The same without a filter: the slides' k = ∞."""
    if "raw panel" not in task.cache:
        task.cache["raw panel"] = Panel(networks, task, task.cache["service"], raw=True)
    return task.cache["raw panel"].scores(held_out)


def lost(raw: Score, filtered: Score) -> float:
    """I(U;X|Y) = I(U;X) − I(U;Y), since Y depends on U only through X."""
    return max(0.0, raw.nats.value - filtered.nats.value)


def _train_on_raw_records(networks: FilterNetworks, task: Task) -> None:
    for fixed, adapted, unused in (
        (networks.fixed_task, networks.service, "hidden"),
        (networks.fixed_secret, networks.adversary, "kept"),
    ):
        train, validation = (
            replace(part, **{unused: getattr(part, unused)[:, :0]})
            for part in (task.train, task.validation)
        )
        train_estimator(fixed, replace(task, train=train, validation=validation))
        adapted.load_state_dict(fixed.backbone.state_dict())
    networks.encoder.follow(networks.fixed_task)


def _rounds(
    networks: FilterNetworks, task: Task, existing: Service | None, nats: float
) -> list[_Round]:
    game, rounds = Game(networks, task, existing, nats), []
    like = networks.service
    enough = STEPS_A_ROUND[like.convolutional] / math.ceil(len(task.train) / like.batch_size)
    epochs = task.settings.epochs or min(MOST_EPOCHS, max(FEWEST_EPOCHS, round(enough)))
    if game.surrogate:
        task.trainer.run(game.distillation(epochs), task.train)
    for number in range(1, MOST_ROUNDS + 1):
        task.trainer.run(game.round(epochs), task.train)
        kept, hidden = Panel(networks, task, existing).scores()
        worst = max((score.nats for score in hidden), key=lambda found: found.value)
        leaked = worst.value
        progress.say(f"Round {number}: I(S;Y) is {leaked:.3f} nats on validation records.")
        passed = 1.0 if leaked <= nats else nats / leaked
        useful = passed * sum(score.nats.value for score in kept)
        rounds.append(_Round(copy.deepcopy(networks.state_dict()), passed, useful))
        if abs(leaked - nats) <= max(TOLERANCE * nats, worst.error):
            break
        for budget, score in zip(game.budgets, hidden, strict=True):
            budget.correct(score.nats.value - nats)
    return rounds


def _accuracies(score: Score, adapted: str) -> dict[str, float]:
    start = f"{score.attribute.name}: {f'top-{score.top} ' if score.top > 1 else ''}accuracy of the"
    return {
        f"{start} fixed classifier": score.fixed,
        f"{start} {adapted} classifier": score.adapted,
    }
