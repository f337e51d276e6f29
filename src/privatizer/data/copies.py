"""Groups copies of one image, so that no copy of a training image counts as evidence."""

import hashlib
from collections.abc import Iterator

import numpy as np

_SIDE = 16
_CORRELATIONS = (0.99, 0.999, 0.9999)  # tightened for as long as a group is implausibly large
_LARGEST_GROUP = 50  # distinct images; more are look-alikes, such as frames of a fixed camera
_DETAIL_CORRELATION = 0.9
_FAINTEST_DETAIL = 1.0  # root mean square, in grey levels
_TREES, _LEAF = 6, 128


def copy_groups(pixels: np.ndarray) -> np.ndarray:
    """An int64 (N) group index for uint8 (N, H, W, 3) images, shared by exact and near copies.

    Near copies have 16×16 grey thumbnails that correlate above 0.99, and that still agree once
    smooth shading is removed: any two skies correlate well. Candidates come from random
    projection trees, so the cost is N log N.
    """
    if not len(pixels):
        return np.empty(0, dtype=np.int64)
    digests = [hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in pixels]
    _, originals, exact = np.unique(digests, return_index=True, return_inverse=True)
    thumbnails = _thumbnails(pixels)[originals]
    shading = _shading_basis()
    detail = thumbnails - thumbnails @ shading @ shading.T
    pending = np.flatnonzero(detail.std(axis=1) >= _FAINTEST_DETAIL)
    groups = np.arange(len(originals))
    for correlation in _CORRELATIONS:
        if len(pending) < 2:
            break
        roots = _components(_unit(thumbnails[pending]), _unit(detail[pending]), correlation)
        plausible = np.bincount(roots)[roots] <= _LARGEST_GROUP
        groups[pending[plausible]] = pending[roots[plausible]]
        pending = pending[~plausible]
    _, firsts, labels = np.unique(groups[exact], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[labels].astype(np.int64)  # in order of appearance


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """float32 (N, 256) area means of the grey levels."""
    count, height, width, _ = pixels.shape
    down = _area_weights(height)
    across = np.kron(_area_weights(width), np.array([0.299, 0.587, 0.114], dtype=np.float32)).T
    thumbnails = np.empty((count, _SIDE, _SIDE), dtype=np.float32)
    step = 200_000 // pixels[0].size + 1  # a batch that stays in the processor's cache
    for start in range(0, count, step):
        batch = pixels[start : start + step].reshape(-1, height, width * 3).astype(np.float32)
        thumbnails[start : start + step] = down @ batch @ across
    return thumbnails.reshape(count, -1)


def _area_weights(length: int) -> np.ndarray:
    """(16, length): the share of each pixel in each cell."""
    edges = np.linspace(0, length, _SIDE + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(length), 0, 1), axis=0)
    return (covered * _SIDE / length).astype(np.float32)


def _shading_basis() -> np.ndarray:
    """(256, 9) orthonormal surfaces that are at most quadratic along each side."""
    curves, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, _SIDE), 3))
    return np.kron(curves, curves).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def _components(whole: np.ndarray, detail: np.ndarray, correlation: float) -> np.ndarray:
    """For each of N unit vectors, the lowest index that a chain of matches leads to."""
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(_TREES):
        projections = rng.standard_normal((32, _SIDE**2), dtype=np.float32) @ whole.T
        for leaf in _leaves(np.arange(len(whole)), projections):
            vectors = whole[leaf]
            matches = vectors @ vectors.T > correlation
            leaf = leaf[matches.sum(axis=1) > 1]
            if len(leaf):
                matches = whole[leaf] @ whole[leaf].T > correlation
                matches &= detail[leaf] @ detail[leaf].T > _DETAIL_CORRELATION
                pairs.append(np.stack([leaf, leaf[matches.argmax(axis=1)]]))
    roots = np.arange(len(whole))
    left, right = np.concatenate([np.empty((2, 0), dtype=np.int64), *pairs], axis=1)
    while (roots[left] != roots[right]).any():
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def _leaves(members: np.ndarray, projections: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the members at the median of one projection after another."""
    if len(members) <= _LEAF:
        yield members
        return
    for half in np.array_split(members[np.argsort(projections[0, members])], 2):
        yield from _leaves(half, projections[1:])
