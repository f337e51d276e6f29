"""Training a backbone to give calibrated estimates of attributes."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from privatizer.data.columns import TableSpec
from privatizer.methods.base import Blueprint, Task
from privatizer.networks.backbones import SuppliedBackbone, TableBackbone, backbone_for
from privatizer.networks.blocks import cross_entropies
from privatizer.networks.coder import Estimator
from privatizer.training.loop import evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

FEWEST_STEPS = 400
MOST_EPOCHS = 100


def build_estimator(
    blueprint: Blueprint, sizes: list[int], module: nn.Module | None = None
) -> Estimator:
    """An estimator of attributes with so many classes each, on the backbone that suits the data."""
    outputs = sum(sizes)
    if module is not None:
        return Estimator(SuppliedBackbone(module, blueprint.features(), outputs), sizes)
    if isinstance(blueprint.inputs, TableSpec):
        return Estimator(TableBackbone(blueprint.inputs, blueprint.embedded, outputs), sizes)
    return Estimator(backbone_for(blueprint.features(), outputs), sizes)


def train_estimator(estimator: Estimator, task: Task) -> None:
    """Learn the task's kept attributes, then its hidden ones, as the estimator's blocks."""
    backbone, sizes = estimator.backbone, estimator.sizes
    task.adapt(estimator)
    if isinstance(backbone, TableBackbone):
        backbone.make_room()
    train, validation = (_all_labels_kept(part) for part in (task.train, task.validation))
    classes, weights = torch.tensor(validation.kept), torch.tensor(validation.weights)

    def loss(batch: Batch) -> Tensor:
        return cross_entropies(backbone(batch.x, True), batch.kept, sizes, batch.weights)

    def validation_loss() -> float:
        return cross_entropies(evaluate(backbone, validation.x), classes, sizes, weights).item()

    enough = math.ceil(FEWEST_STEPS / math.ceil(len(train) / backbone.batch_size))
    deep = backbone.convolutional  # augmentation, and not early stopping, restrains these
    step = Step(backbone.parameters(), loss, 1, backbone.rate, backbone.decay, orthogonal=deep)
    epochs = task.settings.epochs or max(backbone.epochs_for(len(train)), min(enough, MOST_EPOCHS))
    batch_size = backbone.batch_size * (2 if len(train) > 100 * backbone.batch_size else 1)
    stage = Stage("Learning the attributes", [backbone], [step], epochs, batch_size)
    stage = replace(
        stage,
        anneal=True,
        half=deep and backbone.low_precision,
        validate=None if deep else validation_loss,
    )
    task.trainer.run(stage, train)
    blocks = evaluate(backbone, validation.x).split(sizes, 1)
    sharpness = [_sharpness(block, classes[:, i], weights) for i, block in enumerate(blocks)]
    estimator.sharpness.copy_(torch.tensor(np.repeat(sharpness, sizes)))


def _all_labels_kept(examples: Examples) -> Examples:
    return replace(examples, kept=np.hstack([examples.kept, examples.hidden]))


def _sharpness(logits: Tensor, classes: Tensor, weights: Tensor) -> float:
    """Temperature scaling, pulled towards no change when validation labels are few."""

    def loss(factor: float) -> float:
        mean = cross_entropies(factor * logits, classes[:, None], [logits.shape[1]], weights)
        return float(mean * (classes >= 0).sum()) + 2 * math.log(factor) ** 2

    return min(np.geomspace(0.25, 2, 28).tolist(), key=loss)
