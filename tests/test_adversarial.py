"""`adv-ppco` against Algorithm 2 written down plainly."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import spectral_norm

from privatizer.methods.adversarial import algorithm_2
from privatizer.methods.base import Networks
from privatizer.methods.penalties import ClassOverlap
from privatizer.networks.blocks import Chain, perceptron
from privatizer.networks.lenet import lenet
from privatizer.training.hardware import mixed_precision
from privatizer.training.loop import Trainer
from privatizer.training.stages import Examples

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these are the CPU's fast paths")


def plain_privatizer(blocks):
    layers = []
    for block in copy.deepcopy(blocks)[:2]:
        layers += [block.convolution, nn.ReLU(), block.norm, nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten())


def plain_estimator(witness):
    layers, vectors = [], witness.vectors.split(witness.inputs)
    for (weight, bias), right in zip(witness.layers(witness.values.data), vectors, strict=True):
        layer = nn.Linear(*weight.shape[::-1])
        layer.load_state_dict({"weight": weight, "bias": bias})
        spectral_norm(layer).parametrizations.weight[0]._v.copy_(right)
        layers += [layer, nn.LeakyReLU()]
    return nn.Sequential(*layers[:-1])


def plain_step(privatizer, service, estimator, x, kept, hidden, weight):
    descend = torch.optim.Adam([*privatizer.parameters(), *service.parameters()], 1e-3)
    ascend = torch.optim.Adam(estimator.parameters(), 1e-3, maximize=True)
    shares = torch.bincount(hidden) / len(hidden)
    gamma = torch.where(torch.eye(5, dtype=torch.bool), 1, -1 / 4)

    def equation_8(features):
        return ((gamma[hidden] * estimator(features)).sum(1) / shares[hidden]).mean() / 5

    for _ in range(7):
        ascend.zero_grad()
        equation_8(privatizer(x).detach()).backward()
        ascend.step()
    features = privatizer(x)
    (cross_entropy(service(features), kept) + weight * equation_8(features)).backward()
    descend.step()


def moved_alike(start, ours, theirs):
    """Adam's first step is ±rate however small the gradient, so rounding may flip a few signs."""
    assert (theirs - start).abs().median() > 5e-4
    assert ((ours - theirs).abs() < 2e-5).float().mean() > 0.995


def test_a_step_equals_the_plain_algorithms():
    torch.manual_seed(0)
    x, kept = torch.rand(128, 3, 32, 32) * 2 - 1, torch.randint(2, (128,))
    hidden = torch.repeat_interleave(torch.tensor([70, 30, 20, 5, 3]))
    blocks, service = lenet((3, 32, 32))[0], perceptron(400, 120, 84, 2)
    overlap = ClassOverlap(400, torch.bincount(hidden))
    plain = plain_privatizer(blocks), copy.deepcopy(service), plain_estimator(overlap.witness)

    def flat(module):
        return nn.utils.parameters_to_vector(module.parameters()).detach()

    def flat_estimator():
        layers = list(plain[2])[::2]
        parts = [t for one in layers for t in (one.parametrizations.weight.original, one.bias)]
        return nn.utils.parameters_to_vector(parts).detach()

    starts = flat(blocks), flat(service), flat(overlap)
    stage = algorithm_2(Networks(Chain(blocks), service), [overlap], [2], 3.0, epochs=1, half=False)
    Trainer().run(stage, Examples.of(x.numpy(), kept.numpy(), hidden.numpy()))
    plain_step(*plain, x, kept, hidden, 3.0)
    moved_alike(starts[0], flat(blocks), flat(plain[0]))
    moved_alike(starts[1], flat(service), flat(plain[1]))
    moved_alike(starts[2], flat(overlap), flat_estimator())


@pytest.mark.parametrize("side", [16, 21, 32])
@pytest.mark.parametrize("gains", [[1, 2, 0.5, 1, 1, 3], [1, -2, 0.5, -1, 1, 3]])
def test_the_fast_blocks_have_the_plain_values_gradients_and_statistics(side, gains):
    torch.manual_seed(0)
    blocks, width = lenet((3, side, side))
    blocks.double()[0].norm.weight.data = torch.tensor(gains).double()
    plain = plain_privatizer(blocks)
    x, outer = torch.randn(9, 3, side, side).double(), torch.randn(9, width).double()
    x[:3, :, :10] = 1  # a flat region, whose pooling windows are ties
    found = []
    for network in (blocks, plain):
        output = network(x)
        gradients = torch.autograd.grad(output, list(network.parameters()), outer)
        statistics = [b for b in network.buffers() if b.is_floating_point()]
        found.append([output, *gradients, *statistics, network.eval()(x)])
    torch.testing.assert_close(*found)


def test_the_estimators_closed_form_gradient_is_autograds():
    torch.manual_seed(0)
    fast = ClassOverlap(12, [20, 0, 7, 3], hidden=(9, 8, 5)).double()
    slow = copy.deepcopy(fast)
    x, classes = torch.randn(30, 3, 4).double(), torch.tensor([0, 0, 2, 3, -1] * 6)
    differentiate = fast.own_gradient(x, classes)
    for _ in range(3):
        differentiate()
        slow.own_loss(x, classes).backward()
        torch.testing.assert_close(fast.witness.values.grad, slow.witness.values.grad)
        for overlap in (fast, slow):
            overlap.witness.values.data -= 0.1 * overlap.witness.values.grad
            overlap.zero_grad()


@pytest.mark.parametrize("side", [16, 18, 21, 32])
def test_bfloat16_convolutions_give_nearly_the_same_features_and_gradients(side):
    torch.manual_seed(0)
    blocks, width = lenet((3, side, side))
    x, outer = torch.randn(64, 3, side, side), torch.randn(64, width)
    found = []
    for half in (True, False):
        with mixed_precision(x.device, half):
            output = blocks(x)
        gradients = torch.autograd.grad(output, list(blocks.parameters()), outer)
        found.append([output, *(gradient for gradient in gradients if gradient.ndim == 4)])
    assert found[0][0].dtype == torch.float32
    for low, full in zip(*found, strict=True):
        assert (low - full).norm() < 0.2 * full.norm()
