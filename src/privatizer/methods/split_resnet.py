"""What DeepObfuscator and DISCO share: a ResNet-18 cut in two, its rate, and its adversary."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from privatizer.methods.adversarial import PenaltyMaker, options_of
from privatizer.methods.base import Blueprint, Method, Networks, Task
from privatizer.methods.penalties import Adversary
from privatizer.networks import resnet
from privatizer.networks.blocks import Encoder, cross_entropies
from privatizer.training.stages import Batch, Stage, Step

RATE = 3e-4
EPOCHS = 30
WIDE = 32
"""From this width up, bfloat16 is faster."""


def resnet_adversary(shape: tuple[int, ...], counts: Tensor, weighted: bool) -> Adversary:
    """An adversary built like the service."""
    return Adversary(resnet.server(shape[0], len(counts)), counts if weighted else None)


class SplitResNet(Method):
    images_only = True
    resists_reconstruction = True

    def __init__(self, penalty: PenaltyMaker) -> None:
        self.penalty = penalty
        self.options = options_of(penalty) | {"width"}  # type: ignore[misc]


def width_of(blueprint: Blueprint) -> int:
    return blueprint.settings.width or resnet.WIDTH


def release_shape(blueprint: Blueprint) -> tuple[int, ...]:
    return resnet.grid_shape(blueprint.features().shape[1:], width_of(blueprint))


def with_service(encoder: Encoder, blueprint: Blueprint) -> Networks:
    service = resnet.server(release_shape(blueprint)[0], sum(blueprint.kept_sizes))
    return Networks(encoder, service)


def task_loss(networks: Networks, task: Task, features: Tensor, batch: Batch) -> Tensor:
    return cross_entropies(networks.service(features), batch.kept, task.blueprint.kept_sizes)


def service_step(networks: Networks, task: Task, release: Callable[[Batch], Tensor]) -> Step:
    def loss(batch: Batch) -> Tensor:
        return task_loss(networks, task, batch.once(release).detach(), batch)

    return Step(networks.service.parameters(), loss, rate=RATE)


def stage(
    name: str, task: Task, modules: Sequence[nn.Module], steps: Sequence[Step], epochs: int
) -> Stage:
    # The service strides twice, and oneDNN's bfloat16 gradient for a stride over 1 × 1 is wrong.
    half = width_of(task.blueprint) >= WIDE and min(release_shape(task.blueprint)[1:]) > 2
    return Stage(name, modules, steps, epochs, half=half)
