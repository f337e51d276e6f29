"""The privatizer of PPCO's Table IV, and its like for vectors and sequences."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from privatizer.errors import InputError

VECTOR_WIDTH = 64
CORNERS = (0, 0), (0, 1), (1, 0), (1, 1)


def lenet(shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The network for records of this shape, and the width of its output (400 at 32 px)."""
    if len(shape) != 3:
        layers = [nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.BatchNorm1d(128)]
        layers += [nn.Linear(128, VECTOR_WIDTH), nn.ReLU(), nn.BatchNorm1d(VECTOR_WIDTH)]
        return nn.Sequential(nn.Flatten(), *layers), VECTOR_WIDTH
    if min(shape[1:]) < 16:
        raise InputError("This method needs images of at least 16 × 16 pixels.")
    sides = [((side - 4) // 2 - 4) // 2 for side in shape[1:]]
    blocks = FirstBlock(shape[0], 6), SecondBlock(6, 16)
    return nn.Sequential(*blocks, nn.Flatten()), 16 * math.prod(sides)


class Block(nn.Module):
    """A 5 × 5 convolution, ReLU, batch norm and 2 × 2 max pooling.

    PyTorch's CPU kernels are slow on so few channels. In training on a CPU, the two subclasses
    compute the same function and gradient in an order that suits them. Under autocast, only the
    convolution is in low precision: a penalty may shrink the features far below their mean.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(inputs, outputs, 5), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.convolution(x))

    def finish(self, convolved: Tensor) -> Tensor:
        return functional.max_pool2d(self.norm(convolved.relu().to(self.norm.weight.dtype)), 2)


class FirstBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        even = x.shape[2] % 2 == x.shape[3] % 2 == 0
        if not (self.training and x.is_cpu and even) or x.requires_grad:
            return super().forward(x)
        return _PoolingFirst.apply(_lowered(x), self.norm, *self.parameters())


class SecondBlock(Block):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        return self.finish(_Convolution.apply(*map(_lowered, (x, *self.convolution.parameters()))))


class _PoolingFirst(torch.autograd.Function):
    """A whole block. One wide convolution gives the four values of each pooling window as channels.
    Batch norm is monotone, so it can follow the pooling and touch a quarter of the values."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Any, *parameters: Tensor) -> Tensor:
        kernel, bias, gain, shift = parameters
        wide = torch.cat([functional.pad(kernel, (j, 1 - j, i, 1 - i)) for i, j in CORNERS])
        convolved = functional.conv2d(x.contiguous(), wide, bias.repeat(4), stride=2)
        size, _, height, width = convolved.shape
        active = convolved.relu_().to(gain).view(size, 4, len(gain), -1)
        count = 4 * size * height * width
        mean = active.sum(3).sum((0, 1)) / count
        squares = torch.linalg.vector_norm(active, dim=3).square().sum((0, 1)) / count
        variance = (squares - mean.square()).clamp_(min=0)
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        # Where the gain is negative, the smallest value wins.
        signed = active * gain.sign()[:, None] if gain.min() < 0 else active
        # Seen as channels-last images of 4 × 1 pixels, windows pool with vector instructions.
        windows = signed.view(size, 4, 1, -1).permute(0, 3, 1, 2)
        pooled, chosen = functional.max_pool2d(windows, (4, 1), return_indices=True)
        pooled = pooled.view(size, -1, height, width).abs_()
        ctx.save_for_backward(x, active, pooled, chosen, gain, mean, variance)
        ctx.eps, ctx.count, ctx.wide = norm.eps, count, wide.shape
        return functional.batch_norm(pooled, mean, variance, gain, shift, eps=norm.eps)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        x, active, pooled, chosen, gain, mean, variance = ctx.saved_tensors
        by_pooled, by_gain, by_shift = torch.ops.aten.native_batch_norm_backward(
            outer[0], pooled, gain, mean, variance, None, None, False, ctx.eps, [True] * 3
        )
        # Through the batch's mean and variance, every value gets a gradient linear in itself.
        inverse = (variance + ctx.eps).rsqrt()
        factor = gain * inverse / -ctx.count
        slope = factor * inverse * by_gain
        line = torch.stack([factor * by_shift - slope * mean, slope])
        offsets, slopes = line[..., None].repeat(1, 1, active.shape[3])  # a broadcast is slower
        found, size = torch.addcmul(offsets, active, slopes), len(x)
        found.view(size, 4, -1).scatter_add_(
            1, chosen.view(size, 1, -1), by_pooled.reshape(size, 1, -1)
        )
        torch.ops.aten.threshold_backward.grad_input(found, active, 0, grad_input=found)
        by_convolved = found.view(size, -1, *pooled.shape[2:])
        if x.dtype != found.dtype:  # low precision is fast only with channels last
            by_convolved = by_convolved.to(x.dtype).contiguous(memory_format=torch.channels_last)
        by_wide = conv2d_weight(x, ctx.wide, by_convolved, stride=2).to(gain).chunk(4)
        by_kernel = torch.stack(
            [g[..., i : i + 5, j : j + 5] for g, (i, j) in zip(by_wide, CORNERS, strict=True)]
        )
        return None, None, by_kernel.sum(0), found.sum(3).sum((0, 1)), by_gain, by_shift


class _Convolution(torch.autograd.Function):
    """Channels last, except for the gradient of the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        ctx.save_for_backward(x, weight)
        return functional.conv2d(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        return (
            functional.conv_transpose2d(gradient.contiguous(), weight),
            conv2d_weight(x, weight.shape, gradient),
            gradient.sum((0, 2, 3)),
        )


def _lowered(x: Tensor) -> Tensor:
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x
