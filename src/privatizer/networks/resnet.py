"""ResNet-18 (He et al. 2016), cut after its second stage. `width` is 64 in the original."""

import math

from torch import Tensor, nn

WIDTH = 64


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _normed(inputs, outputs, 3, stride), nn.ReLU(inplace=True), _normed(outputs, outputs, 3)
        )
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else _normed(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def first_convolution(outputs: int) -> nn.Conv2d:
    return nn.Conv2d(3, outputs, 7, 2, 3, bias=False)


def client(first: nn.Module, channels: int, width: int) -> nn.Sequential:
    """From pixels to a grid of `grid_shape`. `first` halves each side and gives `channels`."""
    stem = first, nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *_stage(channels, width, 1), *_stage(width, 2 * width, 2))


def grid_shape(size: tuple[int, ...], width: int) -> tuple[int, ...]:
    return 2 * width, *(math.ceil(side / 8) for side in size)


def server(channels: int, outputs: int) -> nn.Sequential:
    """The last two stages: from a grid with so many channels to logits."""
    stages = *_stage(channels, 2 * channels, 2), *_stage(2 * channels, 4 * channels, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * channels, outputs)
    return nn.Sequential(*stages, *head)


def _stage(inputs: int, outputs: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return Residual(inputs, outputs, stride), Residual(outputs, outputs)


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
