"""An upper bound on the throughput, from the covering of each layer by the hosts that hold it.

At throughput F, a host carries at most the fraction x = min(capacity / F, 1) of each of its layers, and the fractions
on a layer sum to at least 1. A dual feasible function g of bin covering preserves that inequality. For any layer
weights, the hosts' maxima of g(x) × the weight of a range must thus sum to the total weight, or F is unreachable.
g(x) = x gives the work bound. The others charge for capacity that is lost because hosts are indivisible.
"""

import math

import numpy as np

from uavsim.problems import Floats, Ints
from uavsim.problems.deployment import DeploymentProblem

_CLIP_LEVELS = np.linspace(0, 0.5, 11)[:, None, None]
_STEP_COUNTS = np.arange(1.0, 9.0)[:, None, None]
_PRECISION = 1e-8


def compute_range_capacities(problem: DeploymentProblem) -> Floats:
    """Return `throughput_per_s`, limited by the total capacity of each host's incoming and outgoing links."""
    _, layer_count, max_count = problem.throughput_per_s.shape
    inflow_per_s, outflow_per_s = (problem.link_per_s.sum(axis)[:, None] / problem.tensor_sizes for axis in (0, 1))
    inflow_per_s[:, 0], outflow_per_s[:, -1] = problem.source_per_s, problem.sink_per_s
    link_limits_per_s = np.minimum(inflow_per_s[:, :-1, None], outflow_per_s[:, _list_ends(layer_count, max_count)])
    return np.minimum(problem.throughput_per_s, link_limits_per_s)


def compute_upper_bound(problem: DeploymentProblem) -> float:
    capacities = compute_range_capacities(problem)
    _, layer_count, max_count = capacities.shape
    # A layer's weight is 1, or its time on the fastest host.
    peak_per_s = problem.throughput_per_s[:, :, 0].max(axis=0)
    layer_weights = [np.ones(layer_count)]
    if 0 < peak_per_s.min() < peak_per_s.max():
        layer_weights.append(1 / peak_per_s)
    bound_per_s = _compute_weakest_layer_capacity(capacities)
    for weights in layer_weights:
        totals = np.append(0, weights.cumsum()) / weights.sum()
        range_weights = totals[_list_ends(layer_count, max_count)] - totals[:-1, None]
        bound_per_s = _bisect_bound(*_find_pareto_ranges(capacities, range_weights), bound_per_s)
    return bound_per_s


def _list_ends(layer_count: int, max_count: int) -> Ints:
    return np.minimum(np.add.outer(np.arange(layer_count), np.arange(1, max_count + 1)), layer_count)


def _compute_weakest_layer_capacity(capacities: Floats) -> float:
    """Return the minimum over layers of the flow that all hosts could carry through that layer alone."""
    layer_count = capacities.shape[1]
    best_per_s = np.zeros(capacities.shape[:2])
    suffix_maxima = np.maximum.accumulate(capacities[:, :, ::-1], axis=2)[:, :, ::-1]
    for offset in range(capacities.shape[2]):
        best_per_s[:, offset:] = np.maximum(best_per_s[:, offset:], suffix_maxima[:, : layer_count - offset, offset])
    return float(best_per_s.sum(axis=0).min())


def _find_pareto_ranges(capacities: Floats, range_weights: Floats) -> tuple[Floats, Floats]:
    """Return by host the capacities and weights of the ranges that no other exceeds in both, padded with weight 0."""
    order = np.argsort(-range_weights, axis=None)
    sorted_capacities = capacities.reshape(len(capacities), -1)[:, order]
    is_efficient = np.diff(np.maximum.accumulate(sorted_capacities, axis=1), prepend=0) > 0
    columns = np.argsort(~is_efficient, axis=1, kind="stable")[:, : max(is_efficient.sum(axis=1).max(), 1)]
    weights = range_weights.ravel()[order[columns]] * np.take_along_axis(is_efficient, columns, axis=1)
    return np.take_along_axis(sorted_capacities, columns, axis=1), weights


def _bisect_bound(capacities: Floats, weights: Floats, upper_per_s: float) -> float:
    """Return the least throughput up to `upper_per_s` that is proven unreachable."""
    if weights.max(axis=1).sum() < 1 - _PRECISION:
        return 0.0
    lower_per_s = float(capacities[weights > 0].min())
    while upper_per_s > lower_per_s * (1 + _PRECISION):
        middle_per_s = math.sqrt(lower_per_s * upper_per_s)
        fractions = capacities / middle_per_s
        clipped = np.clip(fractions, _CLIP_LEVELS, 1 - _CLIP_LEVELS)
        stepped = (np.floor(_STEP_COUNTS * fractions) + 1) / (_STEP_COUNTS + 1)  # Fekete and Schepers' functions
        covered_weights = np.where(fractions >= 1, 1, np.concatenate([clipped, stepped])) * weights
        if covered_weights.max(axis=2).sum(axis=1).min() < 1 - _PRECISION:
            upper_per_s = middle_per_s
        else:
            lower_per_s = middle_per_s
    return upper_per_s
