"""The parts of DISCO's privatizer (Singh et al. 2021): tiling, and a pruner of channels."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from privatizer.errors import InputError
from privatizer.networks import resnet
from privatizer.networks.blocks import Encoder
from privatizer.networks.features import Features

PRUNED_SHARE = 0.65


class Tiling(nn.Module):
    """Square images to N × grid² × half the side × half the side: one channel for each tile.

    Each tile is enlarged to the whole image, passed through ResNet's first convolution and averaged
    over its channels. All three are linear, so the enlarged tiles are never formed.
    """

    taps: Tensor
    """Kernel offset × output pixel × tile pixel: the enlargement as the convolution reads it."""

    def __init__(self, side: int, grid: int) -> None:
        super().__init__()
        if side % grid:
            raise InputError(
                f"DISCO cuts images into {grid} × {grid} tiles, which {side} pixels do not allow. "
                f"Give an --image-size that is a multiple of {grid}."
            )
        self.grid, self.tile = grid, side // grid
        self.kernels = resnet.first_convolution(grid**2).weight
        enlarge = functional.interpolate(torch.eye(self.tile)[None], side, mode="linear")[0]
        taps = functional.pad(enlarge, (3, 3)).unfold(1, 7, 2).permute(2, 1, 0)
        self.register_buffer("taps", taps.contiguous(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        grid, tile, half = self.grid, self.tile, self.taps.shape[1]
        rows = x.reshape(-1, 3, grid, tile, grid, tile).permute(0, 2, 4, 3, 1, 5).flatten(4)
        across = torch.einsum("cij,jxt->ctix", self.kernels.mean(0), self.taps)
        widened = (rows @ across.reshape(3 * tile, -1)).reshape(-1, grid**2, tile * 7, half)
        channels = self.taps.permute(1, 2, 0).flatten(1) @ widened
        return channels.contiguous(memory_format=torch.channels_last)


class Pruner(nn.Module):
    """From N × C × H × W, each record's mask N × C × 1 × 1: ones for its best-scored channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kept = max(1, round(channels * (1 - PRUNED_SHARE)))
        self.scores = nn.Sequential(
            resnet.Residual(channels, channels, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
            nn.Linear(channels, channels),
        )  # fmt: skip

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scores(features).float()
        mask = torch.zeros_like(scores).scatter(1, scores.topk(self.kept)[1], 1.0)
        if self.training:  # the values stay hard, and the gradient is a sigmoid's
            soft = scores.sigmoid()
            mask = mask + (soft - soft.detach())
        return mask[:, :, None, None].to(features.dtype)


class PrunedClient(Encoder):
    """Tiling, the first half of a ResNet, and the pruner's mask."""

    def __init__(self, pixels: Features, width: int) -> None:
        super().__init__()
        grid = 2 ** max(1, int(math.log2(width)) // 2)  # a power of two divides the usual sizes
        layers = resnet.client(Tiling(pixels.shape[1], grid), grid**2, width)
        self.client, self.pruner = nn.Sequential(pixels, *layers), Pruner(2 * width)

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The features and their mask. No gradient reaches the client through the mask."""
        features = self.client(x)
        return features, self.pruner(features.detach())

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return torch.mul(*self.parts(x))
