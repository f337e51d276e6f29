"""The optimizer of every step.

It calls PyTorch's fused Adam directly: `torch.optim.Optimizer` imports the compiler, which takes
seconds, and its bookkeeping costs more than a small network's update.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from privatizer.training.hardware import has_bfloat16

KERNEL_RATE = 12.0
"""An orthogonal update has a smaller norm than Adam's, so it takes this multiple of the rate."""


class Optimizer(nn.Module):
    """AdamW; with `orthogonal`, convolution kernels take Muon's update (Jordan et al. 2024)."""

    def __init__(self, parameters: Sequence[Tensor], decay: float, orthogonal: bool) -> None:
        super().__init__()
        self.decay = decay
        self.kernels = [p for p in parameters if orthogonal and p.ndim > 2]
        self.others = [p for p in parameters if not (orthogonal and p.ndim > 2)]
        self.momenta = self._state("momentum", [torch.zeros_like(p) for p in self.kernels])
        self.means = self._state("mean", [torch.zeros_like(p) for p in self.others])
        self.squares = self._state("square", [torch.zeros_like(p) for p in self.others])
        self.counts = self._state("count", [p.new_zeros(()) for p in self.others])

    def _state(self, name: str, tensors: list[Tensor]) -> list[Tensor]:
        for i, tensor in enumerate(tensors):
            self.register_buffer(f"{name}{i}", tensor)
        return tensors

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move each parameter against its gradient, and clear the gradient."""
        adam(
            self.others, [_take_gradient(p) for p in self.others], self.means, self.squares, [],
            self.counts, fused=True, decoupled_weight_decay=True, amsgrad=False, beta1=0.9,
            beta2=0.999, lr=rate, weight_decay=self.decay, eps=1e-8, maximize=False,
        )  # fmt: skip
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            gradient = _take_gradient(kernel)
            update = _orthogonalise(gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9).flatten(1))
            kernel.mul_(1 - KERNEL_RATE * rate * self.decay)
            kernel.sub_(update.view(kernel.shape), alpha=KERNEL_RATE * rate)


def _take_gradient(parameter: Tensor) -> Tensor:
    gradient, parameter.grad = parameter.grad, None
    return torch.zeros_like(parameter) if gradient is None else gradient


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 with three Newton–Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-7)
    matrix = matrix.bfloat16() if has_bfloat16(matrix.device) else matrix
    for _ in range(3):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
