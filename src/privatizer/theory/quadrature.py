"""The least error in telling apart two classes, each a mixture of two unit Gaussians.

The error is the integral of the smaller of the two class densities. The four means span at most
three dimensions. Along the axis at right angles to both within-class differences each class is a
single Gaussian, so that axis has a closed form. The other one or two use the trapezoid rule.

The rule's error comes from the kinks where the densities cross: at most step² / 12 times the sum
of the jumps in slope, which is below 0.49. That is 6.4e-6 in the plane and 4e-8 on a line.
"""

import numpy as np
from scipy.linalg import qr
from scipy.special import ndtr

from privatizer.theory.checks import Floats

_LINE_STEP = 0.001
_PLANE_STEP = 0.0125
_REACH = 5.5  # standard deviations; 4e-8 of a Gaussian lies further out
_TINY = 1e-150


def least_error(means: Floats, weights: Floats, coarseness: float = 1) -> float:
    """The error of the best rule, with means (class, component, d) and weights (class, component).

    `coarseness` multiplies the step, for searches that can trade accuracy for speed.
    """
    width = means.shape[-1]
    if width == 0:
        return float(weights.sum(axis=1).min())
    if width == 1:
        masses = _masses(means[..., 0] - means.mean(), _LINE_STEP * coarseness)
        return float(np.einsum("cj,cjn->cn", weights, masses).min(axis=0).sum())

    edges = [means[0, 1] - means[0, 0], means[1, 1] - means[1, 0], means[1, 0] - means[0, 0]]
    within_first, within_second, between = qr(np.transpose(edges), mode="economic")[1].T
    turned = np.array([[0 * between, within_first], [between, between + within_second]])
    rows, columns = (_masses(turned[..., axis], _PLANE_STEP * coarseness) for axis in (0, 1))
    first, second = (weights[..., None] * rows).transpose(0, 2, 1) @ columns
    gap = abs(between[2]) if width > 2 else 0.0
    if gap < 1e-9:
        return float(np.minimum(first, second).sum())
    threshold = gap / 2 + np.log((first + _TINY) / (second + _TINY)) / gap
    return float((first * ndtr(-threshold) + second * ndtr(threshold - gap)).sum())


def _masses(centres: Floats, step: float) -> Floats:
    """Density times step (class, component, n), on the lattice points that both classes reach."""
    span = np.arange(-round(_REACH / step), round(_REACH / step) + 1)
    first, second = (
        np.concatenate([low + span, (high + span)[high + span > low + span[-1]]])
        for low, high in np.sort(np.rint(centres / step))
    )
    points = step * np.intersect1d(first, second, assume_unique=True)
    return np.exp(-0.5 * (points - centres[..., None]) ** 2) * (step / np.sqrt(2 * np.pi))
