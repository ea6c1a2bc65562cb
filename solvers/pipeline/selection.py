"""Steps that the deployment solvers share."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from uavsim.problems import OPTIMALITY_GAP, Floats, InfeasibleError, Ints
from uavsim.problems.deployment import Deployment, DeploymentEvaluation, DeploymentProblem, Ranges, evaluate_deployment


def order_by_links(link_scores: Floats, first_host: int) -> Ints:
    """Return a path through all hosts that always takes the link with the highest score."""
    scores, order = link_scores.copy(), [first_host]
    while len(order) < len(scores):
        scores[:, order[-1]] = -1
        order.append(int(scores[order[-1]].argmax()))
    return np.array(order)


def select_best_ranges(problem: DeploymentProblem, candidates: Iterable[Ranges]) -> DeploymentEvaluation:
    """Evaluate the first feasible candidate with the most flow. Without any flow, all hosts are idle."""
    best = DeploymentEvaluation([None] * problem.host_count, 0.0, {})
    for ranges in candidates:
        if _compute_layer_bound_per_s(problem, ranges) * (1 + OPTIMALITY_GAP) <= best.throughput_per_s:
            continue  # the maximum flow is far more expensive than this bound
        with suppress(InfeasibleError):
            if (evaluation := evaluate_deployment(problem, ranges)).throughput_per_s > best.throughput_per_s:
                best = evaluation
    return best


def _compute_layer_bound_per_s(problem: DeploymentProblem, ranges: Ranges) -> float:
    """Return the least total throughput of the hosts of one layer, which no flow through `ranges` exceeds."""
    totals_per_s = np.zeros(problem.layer_count)
    for host, layer_range in enumerate(ranges):
        if layer_range is not None:
            first, count = layer_range
            totals_per_s[first : first + count] += problem.get_throughput_per_s(host, first, count)
    return float(totals_per_s.min())


def is_proven_optimal(throughput_per_s: float, bound_per_s: float) -> bool:
    return bound_per_s <= throughput_per_s * (1 + OPTIMALITY_GAP)


def build_deployment(evaluation: DeploymentEvaluation, bound_per_s: float) -> Deployment:
    """Return the ranges that have flow, with the status that `bound_per_s` proves."""
    is_optimal = is_proven_optimal(evaluation.throughput_per_s, bound_per_s)
    return Deployment(evaluation.list_used_ranges(), "optimal" if is_optimal else "feasible", bound_per_s)
