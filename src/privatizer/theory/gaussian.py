"""Section VII of Lin et al. (2023): the best errors after a linear map of a Gaussian mixture."""

from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import orth

from privatizer.errors import InputError
from privatizer.theory.checks import Floats, finite, shares
from privatizer.theory.quadrature import least_error
from privatizer.theory.subspaces import best_subspace

_TIE = 1e-5  # the accuracy of the errors: closer losses cannot be told apart


class GaussianMixture:
    """Equation 11 with one covariance: a Gaussian for each pair of binary kept and hidden labels.

    `means` is (kept, hidden, m), `covariance` (m, m) and `weights` (kept, hidden). They default to
    the identity and to equal weights. The labels need not be independent, nor the mean zero.
    """

    def __init__(
        self,
        means: ArrayLike,
        covariance: ArrayLike | None = None,
        weights: ArrayLike = ((1, 1), (1, 1)),
    ) -> None:
        self.means = finite(means, "the means")
        if self.means.ndim != 3 or self.means.shape[:2] != (2, 2) or not self.means.size:
            raise InputError(f"The means have shape {self.means.shape}. Give (2, 2, m).")
        self.dimension = size = self.means.shape[2]
        self.weights = shares(weights, "the weights")
        if self.weights.shape != (2, 2):
            raise InputError(f"The weights have shape {self.weights.shape}. Give (2, 2).")
        spread = np.eye(size) if covariance is None else finite(covariance, "the covariance")
        if spread.shape != (size, size) or not np.allclose(spread, spread.T):
            raise InputError(f"Give the covariance as a symmetric {size} × {size} matrix.")
        try:
            self._root = np.linalg.cholesky(spread)
        except np.linalg.LinAlgError as error:
            raise InputError(
                "The covariance is not positive definite. Drop the dimensions that have no noise."
            ) from error
        self.covariance = spread
        self._white_means = self.means @ np.linalg.inv(self._root).T
        for array in (self.means, self.weights, self.covariance):
            array.flags.writeable = False

    def sample(
        self, n: int, rng: np.random.Generator
    ) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
        """Draw records (n, m) with their kept (n,) and hidden (n,) labels."""
        if n < 0:
            raise InputError(f"Cannot draw {n} records. Give a count of zero or more.")
        kept, hidden = np.divmod(rng.choice(4, size=n, p=self.weights.ravel()), 2)
        noise = rng.standard_normal((n, self.dimension)) @ self._root.T
        return self.means[kept, hidden] + noise, kept, hidden


PAPER_MIXTURE = GaussianMixture([[[2, 2], [-2, -2]], [[-2, 2], [2, -2]]])
"""Section VII-E: the sign of x₂ tells the hidden label, and the sign of x₁·x₂ the kept one."""


class Errors(NamedTuple):
    """The error rates of the best service (Equation 22) and the best attacker (Equation 23)."""

    utility: float
    privacy: float

    def loss(self, weight: float) -> float:
        """The objective of section VII-E, with λ = `weight`."""
        return (1 - weight) * self.utility - weight * self.privacy


def errors(mixture: GaussianMixture, matrix: ArrayLike) -> Errors:
    """Equations 22 and 23, within 1e-5, for the release `matrix @ x`; (d, m), of any rank."""
    rows = np.atleast_2d(finite(matrix, "the map"))
    if rows.ndim != 2 or rows.shape[1] != mixture.dimension:
        raise InputError(f"The map has shape {rows.shape}. Give (d, {mixture.dimension}).")
    rows = rows[rows.any(axis=1)] @ mixture._root
    rows /= np.abs(rows).max(axis=1, keepdims=True)  # a faint row reveals as much as a strong one
    basis = orth(rows.T) if len(rows) else rows.T
    return _white_errors(mixture._white_means @ basis, mixture.weights)


def best_map(mixture: GaussianMixture, weight: float, width: int = 1) -> Floats:
    """The map (width, m) of least `Errors.loss(weight)`, by a search from many starts.

    Every rank up to `width` competes, and a tie goes to the higher. Rows have unit length and
    their largest entry positive; those beyond the best rank are zero.
    """
    if not 0 <= weight <= 1:
        raise InputError(f"The weight is {weight}. Give a value from 0 to 1.")
    if width < 1:
        raise InputError(f"The width is {width}. Give 1 or more.")
    means = mixture._white_means
    differences = np.array([a - b for a, b in combinations(means.reshape(4, -1), 2)])
    signal = int(np.linalg.matrix_rank(differences))
    axes = np.linalg.svd(differences)[2]

    def loss(rows: Floats, within: Floats, coarseness: float) -> float:
        return _white_errors(means @ (rows @ within).T, mixture.weights, coarseness).loss(weight)

    best = np.zeros((width, mixture.dimension))
    for rank in range(1, min(width, signal) + 1):
        within = axes[: signal + rank]  # each row may also blend in a direction of pure noise
        rough, fine = (partial(loss, within=within, coarseness=c) for c in (16, 4))
        white = best_subspace(rough, fine, rank, differences @ within.T) @ within
        rows = np.linalg.solve(mixture._root.T, white.T).T
        if errors(mixture, rows).loss(weight) <= errors(mixture, best).loss(weight) + _TIE:
            rows /= rows[np.arange(rank), np.abs(rows).argmax(axis=1), None]
            best[:rank] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return best


def _white_errors(means: Floats, weights: Floats, coarseness: float = 1) -> Errors:
    return Errors(
        utility=least_error(means, weights, coarseness),
        privacy=least_error(means.transpose(1, 0, 2), weights.T, coarseness),
    )
