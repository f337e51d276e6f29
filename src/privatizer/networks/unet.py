"""A U-Net with noise at its bottleneck (Ronneberger et al. 2015, as Bertran et al. use it)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_LEVELS = 4
SMALLEST_SIDE = 4
NOISE_CHANNELS = 8


class UNet(nn.Module):
    """N × channels × H × W and N × `noise_width` to N × outputs × H × W. It starts at zero.

    The width doubles at each halving of the grid. A sequence is a grid of height 1.
    """

    def __init__(self, shape: tuple[int, ...], outputs: int, width: int) -> None:
        super().__init__()
        channels, *grid = shape
        levels = min(MOST_LEVELS, int(math.log2(max(grid) / SMALLEST_SIDE)))
        widths = [width << level for level in range(levels + 1)]
        self.noise_grid = (NOISE_CHANNELS, *(math.ceil(side / 2**levels) for side in grid))
        self.noise_width = math.prod(self.noise_grid)
        kernel = (1, 5) if grid[0] == 1 else (3, 3)

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            padding = kernel[0] // 2, kernel[1] // 2
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
            instance_norm = nn.GroupNorm(outputs, outputs)
            return nn.Sequential(convolution, instance_norm, nn.LeakyReLU(0.1, inplace=True))

        self.first = block(channels, width)
        self.down = nn.ModuleList(block(w, 2 * w, 2) for w in widths[:-1])
        self.bottleneck = block(widths[-1] + NOISE_CHANNELS, widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(2 * w, w, 1) for w in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.last = nn.Conv2d(width, outputs, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        x, skips = self.first(_channels_last(x)), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        noise = _channels_last(noise.unflatten(1, self.noise_grid))
        x = self.bottleneck(torch.cat([x, noise], 1))
        for narrow, up, skip in zip(self.narrow, self.up, reversed(skips), strict=True):
            x = up(torch.cat([functional.interpolate(narrow(x), skip.shape[2:]), skip], 1))
        return self.last(x)


def _channels_last(x: Tensor) -> Tensor:
    """The layout in which a CPU convolves fastest. ONNX has no layouts."""
    return x if torch.compiler.is_exporting() else x.contiguous(memory_format=torch.channels_last)
