"""A network that rebuilds images from releases, and the measure of its success."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

WINDOW, WINDOW_SPREAD = 11, 1.5
FIRST_SIDE = 4


class Decoder(nn.Module):
    """Releases of `shape` to images in [-1, 1], N × 3 × `size`.

    A release with three axes is a grid, channels first. Any other is spread over a small grid.
    """

    def __init__(self, shape: tuple[int, ...], size: tuple[int, ...], width: int) -> None:
        super().__init__()
        side = shape[1] if len(shape) == 3 else FIRST_SIDE
        doublings = max(0, math.ceil(math.log2(size[0] / side)))
        channels = width << min(2, max(0, doublings - 1))
        layers: list[nn.Module] = [nn.Conv2d(shape[0], channels, 3, padding=1)]
        if len(shape) != 3:
            spread = nn.Linear(math.prod(shape), channels * side**2)
            layers = [nn.Flatten(), spread, nn.Unflatten(1, (channels, side, side))]
        for left in reversed(range(1, doublings)):
            narrower = width << min(2, left - 1)
            layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
            layers.append(nn.ConvTranspose2d(channels, narrower, 4, 2, 1))
            channels = narrower
        last = 2 if doublings else 1
        layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(channels, 3 * last**2, 3, padding=1), nn.PixelShuffle(last)]
        self.layers, self.size = nn.Sequential(*layers), size
        self.background = nn.Parameter(torch.zeros(3, *size))

    def forward(self, release: Tensor) -> Tensor:
        images = self.layers(release).float()
        if images.shape[2:] != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear")
        return (images.contiguous() + self.background).tanh()


def structural_similarity(a: Tensor, b: Tensor) -> Tensor:
    """Wang et al. 2004, for each of N pairs of images in [-1, 1]. It is 1 for equal images."""
    with torch.autocast(a.device.type, enabled=False):
        rows, columns = (_windows(side, a.device) for side in a.shape[2:])

        def local(x: Tensor) -> Tensor:
            return (x @ columns).mT.contiguous() @ rows

        # In sums and differences, four local means do the work of five.
        a, b = a.contiguous(), b.contiguous()
        total, gap = a + b, a - b
        mean_total, mean_gap = local(total), local(gap).square()
        light = (mean_total + 2).square() + 2 * (2 * 0.01) ** 2
        alike = local(total.square()) - mean_total.square() + 2 * (2 * 0.03) ** 2
        unlike = local(gap.square()) - mean_gap
        ratio = (light - mean_gap) * (alike - unlike) / ((light + mean_gap) * (alike + unlike))
        return ratio.mean((1, 2, 3))


def _windows(side: int, device: torch.device) -> Tensor:
    """Pixels × positions: a Gaussian window at each position where it fits."""
    length = min(WINDOW, side)
    pixels = torch.arange(side, device=device)
    offsets = pixels[:, None] - pixels[: side - length + 1] - (length - 1) / 2
    weights = (-offsets.square() / (2 * WINDOW_SPREAD**2)).exp() * (offsets.abs() < length / 2)
    return weights / weights.sum(0)
