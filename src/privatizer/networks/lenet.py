"""The privatizer of PPCO's Table IV, and its like for vectors and sequences."""

import math

from torch import nn

from privatizer.errors import InputError

VECTOR_WIDTH = 64


def lenet(shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The network for records of this shape, and the width of its output (400 at 32 px)."""
    if len(shape) != 3:
        layers = [nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.BatchNorm1d(128)]
        layers += [nn.Linear(128, VECTOR_WIDTH), nn.ReLU(), nn.BatchNorm1d(VECTOR_WIDTH)]
        return nn.Sequential(nn.Flatten(), *layers), VECTOR_WIDTH
    if min(shape[1:]) < 16:
        raise InputError("This method needs images of at least 16 × 16 pixels.")
    layers = []
    for a, b in ((shape[0], 6), (6, 16)):
        layers += [nn.Conv2d(a, b, 5), nn.ReLU(), nn.BatchNorm2d(b), nn.MaxPool2d(2)]
    sides = [((side - 4) // 2 - 4) // 2 for side in shape[1:]]
    return nn.Sequential(*layers, nn.Flatten()), 16 * math.prod(sides)
