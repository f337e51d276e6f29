"""PPCO's Algorithm 2 with the networks of its Table IV: `adv-ppco`, `adv-ce` and `dnn`."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from privatizer.methods.base import Blueprint, Figure, Method, Networks, Task
from privatizer.methods.penalties import Adversary, ClassOverlap, Penalty, class_counts
from privatizer.networks.backbones import Supplied
from privatizer.networks.blocks import Chain, cross_entropies, perceptron
from privatizer.networks.lenet import Block, lenet
from privatizer.training import hardware
from privatizer.training.loop import evaluate
from privatizer.training.stages import Batch, Stage, Step

PenaltyMaker = Callable[[tuple[int, ...], Tensor, bool], Penalty]
"""From the shape of one release, the class counts and whether to weigh classes."""

PAPER_EPOCHS, PAPER_RECORDS = 300, 2500


def class_overlap(shape: tuple[int, ...], counts: Tensor, weighted: bool) -> Penalty:
    return ClassOverlap(math.prod(shape), counts)


def cross_entropy(shape: tuple[int, ...], counts: Tensor, weighted: bool) -> Penalty:
    return Adversary.of_table_iv(math.prod(shape), counts, weighted)


def options_of(penalty: PenaltyMaker | None) -> frozenset[str]:
    """Class overlap always weighs classes evenly."""
    own = ["weight"] if penalty is class_overlap else ["weight", "class_weights"]
    return frozenset({"epochs", *(own if penalty else [])})


class Adversarial(Method):
    """Privatizer and service lower Equation 10, against a penalty that learns in between."""

    def __init__(self, penalty: PenaltyMaker | None) -> None:
        self.penalty = penalty
        self.options = options_of(penalty) | {"backbone"}  # type: ignore[misc]

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        if module is None:
            features = blueprint.features()
            body, width = lenet(features.shape)
            encoder = Chain(features, body)
        else:
            supplied = Supplied(module, blueprint.features())
            encoder, width = Chain(supplied), supplied.width
        return Networks(encoder, perceptron(width, 120, 84, sum(blueprint.kept_sizes)))

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        task.adapt(networks.eval())
        shape = evaluate(networks.encoder, task.train.x[:1]).shape[1:]
        penalties = penalties_for(task, shape, self.penalty) if self.penalty else []
        stage = algorithm_2(
            networks, penalties, task.blueprint.kept_sizes, weight_of(task), default_epochs(task)
        )
        task.trainer.run(stage, task.train)
        return [spread_of(networks, task)]


def algorithm_2(
    networks: Networks,
    penalties: Sequence[Penalty],
    kept_sizes: Sequence[int],
    weight: float,
    epochs: int,
    task_weight: float = 1.0,
    half: bool = True,
) -> Stage:
    """One penalty for each hidden attribute. The release is computed once for all steps.

    With `half`, LeNet's convolutions run in bfloat16 where the hardware has it.
    """
    half = half and any(isinstance(part, Block) for part in networks.encoder.modules())

    def release(batch: Batch) -> Tensor:
        with hardware.mixed_precision(batch.x.device, half):
            return networks.encoder(batch.x)

    def objective(batch: Batch) -> Tensor:
        """Lines 8 and 11. The service is not in the penalty, so one gradient serves both."""
        features = batch.once(release)
        loss = task_weight * cross_entropies(networks.service(features), batch.kept, kept_sizes)
        return loss + weight * total_penalty(penalties, features, batch)

    steps = [*penalty_steps(penalties, release), Step(networks.parameters(), objective)]
    return Stage("Training", [networks, *penalties], steps, epochs)


def penalties_for(task: Task, shape: tuple[int, ...], make: PenaltyMaker) -> list[Penalty]:
    """The class counts are those of all training records, not of a batch or a process."""
    return [
        make(shape, class_counts(classes, size), task.settings.class_weights)
        for classes, size in zip(
            torch.tensor(task.train.hidden).T, task.blueprint.hidden_sizes, strict=True
        )
    ]


def penalty_steps(
    penalties: Sequence[Penalty], release: Callable[[Batch], Tensor], rate: float = 1e-3
) -> list[Step]:
    """Lines 3 to 7: each penalty learns from the batch's release."""

    def step(position: int, penalty: Penalty) -> Step:
        def loss(batch: Batch) -> Tensor:
            return penalty.own_loss(batch.once(release), batch.hidden[:, position])

        step = Step(penalty.parameters(), loss, penalty.repeats, rate)
        if isinstance(penalty, ClassOverlap):
            step.shortcut = lambda b: penalty.own_gradient(b.once(release), b.hidden[:, position])
        return step

    return [step(*pair) for pair in enumerate(penalties)]


def total_penalty(penalties: Sequence[Penalty], features: Tensor, batch: Batch) -> Tensor | int:
    return sum(penalty(features, batch.hidden[:, i]) for i, penalty in enumerate(penalties))


def weight_of(task: Task) -> float:
    return 1.0 if task.settings.weight is None else task.settings.weight


def spread_of(networks: Networks, task: Task) -> Figure:
    """A Wasserstein penalty can be met by shrinking the features, which this shows."""
    spread = evaluate(networks.encoder, task.validation.x).std(0, correction=0).mean()
    return Figure(name="Mean spread of the released features", value=spread.item())


def default_epochs(task: Task) -> int:
    """The paper's 300 epochs of 2,500 records; on more records, about as many steps."""
    same_steps = PAPER_EPOCHS * PAPER_RECORDS // len(task.train)
    return task.settings.epochs or min(PAPER_EPOCHS, max(10, same_steps))
