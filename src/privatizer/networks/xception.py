"""A narrow Xception (Chollet 2017): depthwise separable convolutions with residual links."""

import math

import torch
from torch import Tensor, nn

LARGEST_LAST_SIDE = 6


class Xception(nn.Module):
    """N × channels × H × W to N × outputs logits."""

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        channels, *grid = shape
        halvings = max(1, math.ceil(math.log2(max(grid) / LARGEST_LAST_SIDE)))
        widths = [min(32 * (level + 1), 128) for level in range(halvings)]
        self.layers = nn.Sequential(
            nn.Conv2d(channels, widths[0], 3, 2, 1, bias=False),
            nn.BatchNorm2d(widths[0]),
            *map(_Block, widths[:-1], widths[1:]),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(widths[-1] * math.prod(math.ceil(s / 2**halvings) for s in grid), outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.contiguous(memory_format=torch.channels_last))


class _Block(nn.Module):
    """Halves the grid."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_separable(inputs, outputs, 2), *_separable(outputs, outputs, 1))
        self.link = nn.Conv2d(inputs, outputs, 1, 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.link(x)


def _separable(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False)
    pointwise = nn.Conv2d(inputs, outputs, 1, bias=False)
    return [nn.ReLU(), depthwise, pointwise, nn.BatchNorm2d(outputs)]
