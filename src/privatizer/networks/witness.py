"""PPCO's estimator network f_EST."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

SLOPE = 0.01
FIRST_ITERATIONS = 15


class Witness(nn.Module):
    """A perceptron with leaky ReLUs and spectral norm (Miyato et al. 2018): about 1-Lipschitz.

    `values` holds each layer's weight W and then its bias, so that an optimizer sees one tensor.
    A layer applies W / σ, where σ = uᵀWv estimates the largest singular value.
    """

    vectors: Tensor
    """Each layer's v. In training, every use refines it by one step of power iteration."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.inputs = list(widths[:-1])
        self.sizes = [size for a, b in pairwise(widths) for size in (a * b, b)]
        fresh = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.values = nn.Parameter(nn.utils.parameters_to_vector(fresh.parameters()).detach())
        self.register_buffer("vectors", torch.randn(sum(self.inputs)))
        for _ in range(FIRST_ITERATIONS):
            self(torch.zeros(1, widths[0]))

    def layers(self, values: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each weight and bias, as views of a tensor like `values`."""
        parts = values.split_with_sizes(self.sizes)
        return [(parts[2 * i].view(-1, n), parts[2 * i + 1]) for i, n in enumerate(self.inputs)]

    def forward(self, x: Tensor) -> Tensor:
        """N × inputs to N × outputs."""
        vectors = self.vectors.split_with_sizes(self.inputs)
        for i, (weight, bias) in enumerate(self.layers(self.values)):
            with torch.autocast(x.device.type, enabled=False):
                left = weight.detach().mv(vectors[i])
                right = (left / torch.linalg.vector_norm(left)) @ weight
                largest = torch.linalg.vector_norm(right)
            if self.training:
                torch.div(right.detach(), largest.detach(), out=vectors[i])
            x = functional.linear(
                functional.leaky_relu(x, SLOPE) if i else x, weight / largest, bias
            )
        return x

    def differentiator(self, x: Tensor, coefficients: Tensor) -> Callable[[], None]:
        """A function that does what `(self(x) * coefficients).sum().backward()` does in training.

        The network is so small that autograd's bookkeeping costs more than its arithmetic.
        """
        x, whole = x.detach().to(self.values), torch.empty_like(self.values)
        layers, gradients = self.layers(self.values.detach()), self.layers(whole)
        vectors = self.vectors.split_with_sizes(self.inputs)
        flat = [(w.view(-1), g.view(-1)) for (w, _), (g, _) in zip(layers, gradients, strict=True)]
        turned = [weight.T for weight, _ in layers]

        @torch.inference_mode()
        def differentiate() -> None:
            inputs, spectra = [x], []
            for i, (weight, bias) in enumerate(layers):
                left = weight.mv(vectors[i])
                right = turned[i].mv(left)
                length = math.sqrt(left.dot(left).item())
                largest = math.sqrt(right.dot(right).item()) / length
                torch.div(right, largest * length, out=vectors[i])
                spectra.append((left, length, largest))
                if i + 1 < len(layers):
                    output = torch.addmm(bias, inputs[i], turned[i], alpha=1 / largest)
                    inputs.append(functional.leaky_relu_(output, SLOPE))
            outer = coefficients
            for i, (left, length, largest) in reversed(list(enumerate(spectra))):
                by_weight, by_bias = gradients[i]
                torch.sum(outer, 0, out=by_bias)
                # A gradient G for W / σ is G / σ - ⟨G / σ, W⟩ uvᵀ / σ for W.
                by_weight.addmm_(outer.t(), inputs[i], beta=0, alpha=1 / largest)
                along = torch.dot(*flat[i]).item() / (largest * length)
                by_weight.addcmul_(left.unsqueeze(1), vectors[i], value=-along)
                if i:
                    inner = torch.addmm(inputs[i], outer, layers[i][0], beta=0, alpha=1 / largest)
                    outer = torch.ops.aten.leaky_relu_backward.default(
                        inner, inputs[i], SLOPE, True
                    )
            self.values.grad = whole

        return differentiate
