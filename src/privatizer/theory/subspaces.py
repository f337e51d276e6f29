"""A search over all subspaces of one dimension, for a cost with kinks and several minima."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize

from privatizer.theory.checks import Floats

Cost = Callable[[Floats], float]

_STARTS = 300
_BASINS = 6
_APART = 0.25  # distance between the projectors of two starts that count as different


def best_subspace(rough: Cost, fine: Cost, rank: int, differences: Floats) -> Floats:
    """Orthonormal rows (rank, n) of least cost. `rough` is a quick approximation of `fine`.

    The narrowest minima lie at right angles to some of `differences` (count, n), where two
    components of a mixture coincide, so many of the starts are placed there.
    """
    size = differences.shape[1]
    if rank == size:
        return np.eye(size)
    rng = np.random.default_rng(0)
    starts = []
    for _ in range(_STARTS):
        avoided = rng.permutation(differences)[: rng.integers(size - rank + 1)]
        allowed = null_space(np.vstack([avoided, np.zeros(size)]))
        starts.append(_orthonormal(rng.normal(size=(rank, allowed.shape[1])) @ allowed.T))
    basins: list[Floats] = []
    for start in sorted(starts, key=rough):
        if all(np.linalg.norm(start.T @ start - other.T @ other) > _APART for other in basins):
            basins.append(start)
    best = min((_descend(rough, start, 0.1, 1e-3) for start in basins[:_BASINS]), key=fine)
    return _descend(fine, best, 0.02, 1e-5)


def _descend(cost: Cost, start: Floats, stride: float, tolerance: float) -> Floats:
    """Nelder–Mead over the tilts of `start` towards its complement."""
    outside = null_space(start).T
    count = len(start) * len(outside)

    def tilted(tilt: Floats) -> Floats:
        return _orthonormal(start + tilt.reshape(len(start), -1) @ outside)

    simplex = np.vstack([np.zeros(count), stride * np.eye(count)])
    options = {"initial_simplex": simplex, "xatol": tolerance, "maxfev": 60 * count}
    found = minimize(lambda t: cost(tilted(t)), simplex[0], method="Nelder-Mead", options=options)
    return tilted(found.x)


def _orthonormal(rows: Floats) -> Floats:
    return np.linalg.qr(rows.T)[0].T
