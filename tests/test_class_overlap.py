"""PPCO's Equations 3, 6 and 8, and the estimate against exact Wasserstein distances."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance

from privatizer import ClassOverlap
from privatizer.errors import InputError
from privatizer.methods.penalties import Adversary

COUNTS = [[200, 200, 200], [500, 80, 20]]


def labelled(counts):
    return torch.repeat_interleave(torch.tensor(counts))


@pytest.mark.parametrize("counts", COUNTS)
def test_equations_3_6_and_8_agree_for_any_witness(counts):
    torch.manual_seed(0)
    classes, size = labelled(counts), len(counts)
    x = torch.randn(len(classes), 4) + 5 * torch.randn(size, 4)[classes]
    overlap = ClassOverlap(4, counts).eval()
    f = overlap.witness(x).detach().numpy()
    means = np.array([f[classes == j].mean(0) for j in range(size)])  # class × function
    equation_3 = np.mean([means[i, i] - np.delete(means[:, i], i).mean() for i in range(size)])
    gamma, shares = np.where(np.eye(size), 1, -1 / (size - 1)), np.array(counts) / sum(counts)
    equation_6 = sum(shares[s] * gamma[s] @ means[s] / (size * shares[s]) for s in range(size))
    assert abs(equation_3) > 0.01
    assert equation_6 == pytest.approx(equation_3, abs=1e-6)
    assert overlap(x, classes).item() == pytest.approx(equation_3, abs=1e-5)


def estimate(x, classes, counts):
    torch.manual_seed(0)
    overlap = ClassOverlap(x.shape[1], counts)
    optimizer = torch.optim.Adam(overlap.parameters(), 1e-2, fused=True)
    differentiate = overlap.own_gradient(x, classes)
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 400)
        differentiate()
        optimizer.step()
    return overlap(x, classes).item()


def equation_3(values, classes):
    """Exactly, for one feature."""
    even = 1 / np.bincount(classes)[classes]
    distances = [
        wasserstein_distance(values[classes == s], values[classes != s], None, even[classes != s])
        for s in np.unique(classes)
    ]
    return np.mean(distances)


@pytest.mark.parametrize("counts", [[300, 300], [550, 50], *COUNTS])
def test_the_estimate_is_the_exact_distance_over_the_root_of_the_class_count(counts):
    """Spectral norm bounds the S functions jointly, so along one feature they share one slope."""
    classes = labelled(counts)
    values = 0.3 * np.random.default_rng(0).normal(size=len(classes)) + 2.0 * classes.numpy()
    exact = equation_3(values, classes.numpy())
    found = estimate(torch.tensor(values[:, None]).float(), classes, counts)
    assert found * len(counts) ** 0.5 == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("counts", COUNTS)
def test_classes_with_one_distribution_are_no_distance_apart(counts):
    x = torch.randn(20, 3, generator=torch.Generator().manual_seed(0)).repeat(30, 1)
    assert estimate(x, labelled(counts), counts) == pytest.approx(0, abs=1e-4)


def test_records_of_unknown_class_do_not_count():
    torch.manual_seed(0)
    overlap, x, classes = ClassOverlap(3, [2, 3]).eval(), torch.randn(7, 3), labelled([2, 3])
    padded = torch.cat([classes, torch.tensor([-1, -1])])
    torch.testing.assert_close(overlap(x, padded), overlap(x[:5], classes))


def test_one_class_is_refused():
    with pytest.raises(InputError, match="at least two classes"):
        ClassOverlap(3, [10, 0])


def test_class_weights_make_every_class_count_the_same():
    torch.manual_seed(0)
    classes, logits = labelled([50, 5, 2]), torch.randn(57, 3)
    each = torch.nn.functional.cross_entropy(logits, classes, reduction="none")
    even = torch.stack([each[classes == s].mean() for s in range(3)]).mean()
    torch.testing.assert_close(Adversary(torch.nn.Identity(), [50, 5, 2])(logits, classes), -even)
    torch.testing.assert_close(Adversary(torch.nn.Identity())(logits, classes), -each.mean())


def test_the_documented_loop_removes_the_secret_and_keeps_the_task():
    page = (Path(__file__).parents[1] / "docs" / "ppco.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    torch.manual_seed(0)
    kept, secret = torch.randint(2, (2, 512))
    x = torch.randn(512, 2) + 4 * torch.stack([kept, secret], 1) - 2
    encoder = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.BatchNorm1d(1, affine=False))
    encoder[0].weight.data.fill_(0.3)
    service = torch.nn.Linear(1, 2)

    def gap(classes):
        return (encoder(x)[classes == 1].mean() - encoder(x)[classes == 0].mean()).abs()

    assert gap(secret) > 1
    given = {"encoder": encoder, "service": service, "width": 1, "secrets": secret, "torch": torch}
    given |= {"optimizer": torch.optim.Adam([*encoder.parameters(), *service.parameters()], 3e-3)}
    given |= {"batches": [(x, kept, secret)] * 200, "weight": 1.0}
    exec(example, given | {"cross_entropy": torch.nn.functional.cross_entropy})
    assert gap(secret) < 0.3
    assert gap(kept) > 1.6
