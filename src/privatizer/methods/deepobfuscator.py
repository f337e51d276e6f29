"""DeepObfuscator (Li et al. 2021), and PPCO's variant of it (section IV-D)."""

from collections.abc import Sequence

from torch import Tensor, nn

from privatizer.methods import split_resnet as split
from privatizer.methods.adversarial import (
    penalties_for,
    penalty_steps,
    spread_of,
    total_penalty,
    weight_of,
)
from privatizer.methods.base import Blueprint, Figure, Networks, Task
from privatizer.networks import resnet
from privatizer.networks.blocks import Chain
from privatizer.networks.decoder import Decoder, structural_similarity
from privatizer.training.stages import Batch, Stage, Step

PRETRAINING_SHARE = 0.25


class DeepObfuscator(split.SplitResNet):
    """The task alone, then the task against a decoder and a penalty.

    At weight 0 only the first stage is left, which is the DNN baseline of PPCO's section VI-A.
    """

    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        width = split.width_of(blueprint)
        client = resnet.client(resnet.first_convolution(width), width, width)
        return split.with_service(Chain(blueprint.features(), client), blueprint)

    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        epochs = task.settings.epochs or split.EPOCHS
        first = int(PRETRAINING_SHARE * (epochs + 2)) if weight_of(task) else epochs
        task.trainer.run(pretraining(networks, task, first), task.train)
        if epochs > first:
            task.trainer.run(self.obfuscation(networks, task, epochs - first), task.train)
        return [spread_of(networks, task)]

    def obfuscation(self, networks: Networks, task: Task, epochs: int) -> Stage:
        pixels, shape = task.blueprint.features(), split.release_shape(task.blueprint)
        decoder = Decoder(shape, pixels.shape[1:], max(8, shape[0] // 4))
        penalties = penalties_for(task, shape, self.penalty)

        def release(batch: Batch) -> Tensor:
            return networks.encoder(batch.x)

        def similarity(features: Tensor, batch: Batch) -> Tensor:
            return structural_similarity(decoder(features), pixels(batch.x)).mean()

        def decoder_loss(batch: Batch) -> Tensor:
            return 1 - similarity(batch.once(release).detach(), batch)

        def objective(batch: Batch) -> Tensor:
            features = batch.once(release)
            revealed = similarity(features, batch) + total_penalty(penalties, features, batch)
            lost = split.task_loss(networks, task, features, batch)
            return (lost + weight_of(task) * revealed) / 2

        steps = [
            split.service_step(networks, task, release),
            Step(decoder.parameters(), decoder_loss, rate=split.RATE),
            *penalty_steps(penalties, release, split.RATE),
            Step(networks.encoder.parameters(), objective, rate=split.RATE),
        ]
        return split.stage("Obfuscating", task, [networks, decoder, *penalties], steps, epochs)


def pretraining(networks: Networks, task: Task, epochs: int) -> Stage:
    def loss(batch: Batch) -> Tensor:
        return split.task_loss(networks, task, networks.encoder(batch.x), batch)

    step = Step(networks.parameters(), loss, rate=split.RATE)
    return split.stage("Learning the task", task, [networks], [step], epochs)
