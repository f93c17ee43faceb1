"""Weighted k-means on sparse points.

No product here goes through BLAS, whose rounding depends on its number of threads.
"""

import numpy as np
from scipy import sparse

from fastac.utils.keys import factorize_keys

_CANDIDATE_COUNT = 6  # sampled for each initial center
_MAX_ITERATIONS = 15
_DISTANCE_TOLERANCE = 1e-12  # smaller squared distances are rounding errors
_BLOCK_SIZE = 1 << 21  # distances computed at once


def run_kmeans(
    points: sparse.csr_array, weights: np.ndarray, max_clusters: int, rng: np.random.Generator
) -> sparse.csr_array:
    """Return each center as a mixture [center, point] of the points, largest cluster first."""
    centers = _initialize_centers(points, weights, max_clusters, rng)
    for _ in range(_MAX_ITERATIONS):
        labels = factorize_keys(find_nearest_centers(points, centers))[1]
        mass = np.bincount(labels, weights)
        mixtures = sparse.csr_array((weights / mass[labels], (labels, np.arange(len(labels)))))
        previous, centers = centers, (mixtures @ points).toarray()
        if np.array_equal(previous, centers):
            break
    return mixtures[np.argsort(-mass, kind="stable")]


def find_nearest_centers(points: sparse.csr_array, centers: np.ndarray) -> np.ndarray:
    """Return the index of the nearest row of `centers` for each point."""
    half_squared_norms, columns = (centers**2).sum(axis=1) / 2, np.ascontiguousarray(centers.T)
    block_rows = max(1, _BLOCK_SIZE // len(centers))
    blocks = (
        points[offset : offset + block_rows] for offset in range(0, points.shape[0], block_rows)
    )
    return np.concatenate(
        [(half_squared_norms - block @ columns).argmin(axis=1) for block in blocks]
    )


def _initialize_centers(
    points: sparse.csr_array, weights: np.ndarray, max_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose centers by greedy k-means++, stopping early if every point is a center."""
    squared_norms = (points * points).sum(axis=1)
    distance = np.full(len(weights), 4 * squared_norms.max())
    centers: list[np.ndarray] = []
    while len(centers) < max_clusters and (loss := weights * distance).any():
        sampled = rng.choice(len(weights), _CANDIDATE_COUNT, p=loss / loss.sum())
        candidates = points[sampled].toarray()
        candidate_distance = (
            squared_norms[:, None] + squared_norms[sampled] - 2 * (points @ candidates.T)
        )
        candidate_distance = np.minimum(
            np.where(candidate_distance < _DISTANCE_TOLERANCE, 0, candidate_distance),
            distance[:, None],
        )
        best = (weights[:, None] * candidate_distance).sum(axis=0).argmin()
        centers.append(candidates[best].copy())
        distance = candidate_distance[:, best]
    return np.array(centers)
