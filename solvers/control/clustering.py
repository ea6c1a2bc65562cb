"""Weighted k-means. It is deterministic, so that UAVs with equal local observations find equal clusters."""

import numpy as np

from uavsim.problems import Floats

from .scene import compute_distances_m

_RESTART_COUNT = 4
_MAX_ITERATION_COUNT = 20
_RESTART_COST_FACTOR = 1.2  # a restart must improve on the warm start by this factor, since the UAVs must fly to it


def cluster_points(points_m: Floats, weights: Floats, cluster_count: int, warm_start_m: Floats) -> Floats:
    """Return a matrix by cluster and point, whose product with `points_m` is the centroids.

    The first run of Lloyd's algorithm starts from the centres `warm_start_m`, and each restart from one point.
    """
    if cluster_count >= len(points_m):
        return np.eye(len(points_m))
    best_cost, best_membership = _run_lloyd(points_m, weights, cluster_count, warm_start_m[:cluster_count, :2])
    for first_centre_m in points_m[:: -(-len(points_m) // _RESTART_COUNT), :2]:
        cost, membership = _run_lloyd(points_m, weights, cluster_count, first_centre_m[None])
        if _RESTART_COST_FACTOR * cost < best_cost:
            best_cost, best_membership = _RESTART_COST_FACTOR * cost, membership
    return best_membership


def _run_lloyd(points_m: Floats, weights: Floats, cluster_count: int, centres_m: Floats) -> tuple[float, Floats]:
    """Return the weighted sum of squared distances, and the matrix of `cluster_points`."""
    for _ in range(_MAX_ITERATION_COUNT):
        distances_m = compute_distances_m(centres_m, points_m)
        labels, costs = distances_m.argmin(axis=0), weights * distances_m.min(axis=0) ** 2
        for label in np.flatnonzero(np.bincount(labels, minlength=cluster_count) == 0):
            # An empty cluster restarts at the point with the highest cost.
            new_costs = weights * compute_distances_m(points_m[[costs.argmax()]], points_m)[0] ** 2
            labels[new_costs < costs], costs = label, np.minimum(costs, new_costs)
        membership = (labels == np.unique(labels)[:, None]) * weights
        membership /= membership.sum(axis=1, keepdims=True)
        previous_centres_m, centres_m = centres_m, membership @ points_m[:, :2]
        if np.array_equal(centres_m, previous_centres_m):
            break
    return float(costs.sum()), membership
