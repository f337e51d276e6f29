"""DISCO (Singh et al. 2021), and PPCO's variant of it (section IV-D)."""

from collections.abc import Sequence

from torch import Tensor, nn

from privatizer.methods import split_resnet as split
from privatizer.methods.adversarial import (
    PenaltyMaker,
    penalties_for,
    penalty_steps,
    spread_of,
    total_penalty,
    weight_of,
)
from privatizer.methods.base import Blueprint, Figure, Networks, Task
from privatizer.methods.penalties import Adversary
from privatizer.networks.pruning import PrunedClient
from privatizer.training.loop import evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

ALONGSIDE = "Plain accuracy of the adversary trained alongside, for {}"


class Disco(split.SplitResNet):
    """A pruner learns which channels to drop. With `whole`, the penalty reaches the client too."""

    def __init__(self, penalty: PenaltyMaker, whole: bool) -> None:
        super().__init__(penalty)
        self.whole = whole

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        encoder = PrunedClient(blueprint.features(), split.width_of(blueprint))
        return split.with_service(encoder, blueprint)

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        task.trainer.run(self.pruning(networks, task), task.train)
        return [spread_of(networks, task)]

    def pruning(self, networks: Networks, task: Task) -> Stage:
        encoder, shape = networks.encoder, split.release_shape(task.blueprint)
        assert isinstance(encoder, PrunedClient)
        penalties = penalties_for(task, shape, self.penalty)
        # Table V needs an adversary even where the penalty is none. It only looks on.
        adversarial = isinstance(penalties[0], Adversary)
        onlookers = [] if adversarial else penalties_for(task, shape, split.resnet_adversary)
        task.cache["adversaries"] = onlookers or penalties

        def parts(batch: Batch) -> tuple[Tensor, Tensor]:
            return encoder.parts(batch.x)

        def release(batch: Batch) -> Tensor:
            features, mask = batch.once(parts)
            return features * mask

        def objective(batch: Batch) -> Tensor:
            features, mask = batch.once(parts)
            penalised = mask * (features if self.whole else features.detach())
            lost = split.task_loss(networks, task, batch.once(release), batch)
            return lost + weight_of(task) * total_penalty(penalties, penalised, batch)

        steps = [
            split.service_step(networks, task, release),
            *penalty_steps(penalties, release, split.RATE),
            *penalty_steps(onlookers, release, split.RATE),
            Step(encoder.parameters(), objective, rate=split.RATE),
        ]
        epochs = task.settings.epochs or split.EPOCHS
        return split.stage("Training", task, [networks, *penalties, *onlookers], steps, epochs)

    def measure(self, networks: Networks, task: Task, held_out: Examples) -> Sequence[Figure]:
        """Table V's figure. It is no evidence: the privatizer may have been trained to fool it."""
        figures = []
        for attribute, adversary, classes in zip(
            task.blueprint.hidden, task.cache["adversaries"], held_out.hidden.T, strict=True
        ):
            logits = evaluate(nn.Sequential(networks.encoder, adversary.network), held_out.x)
            right, weights = logits.argmax(1).numpy() == classes, held_out.weights * (classes >= 0)
            if weights.any():
                share = weights @ right / weights.sum()
                figures.append(Figure(name=ALONGSIDE.format(attribute.name), value=share))
        return figures
