"""An exact method for tiny problems: bound every deployment at once, and evaluate them in the order of the bounds."""

import math

import numpy as np

from uavsim.problems import Floats, Ints
from uavsim.problems.deployment import DeploymentEvaluation, DeploymentProblem

from .selection import is_proven_optimal, select_best_ranges

_MAX_DEPLOYMENT_COUNT = 100_000
_MAX_EVALUATION_COUNT = 100


def improve_by_enumeration(
    problem: DeploymentProblem, best: DeploymentEvaluation
) -> tuple[DeploymentEvaluation, float]:
    """Return a deployment at least as good as `best`, and an upper bound, which is infinite for a large problem."""
    shape = (np.count_nonzero(problem.throughput_per_s, axis=(1, 2)) + 1).tolist()
    if math.prod(shape) * max(problem.host_count, 5) > 5 * _MAX_DEPLOYMENT_COUNT:
        return best, math.inf
    choices = [[None, *problem.list_ranges(host)] for host in range(problem.host_count)]
    strides = np.cumprod([1, *shape[:-1]])
    indices = np.arange(math.prod(shape)) // strides[:, None] % np.array(shape)[:, None]  # by host and deployment
    tables = (np.array([(0, 0), *options[1:]])[row] for options, row in zip(choices, indices, strict=True))
    firsts, counts = np.stack(list(tables)).transpose(2, 0, 1)
    bounds = _bound_deployments(problem, firsts, counts)
    order = np.argsort(-bounds, kind="stable")
    for rank, deployment in enumerate(order):
        if rank == _MAX_EVALUATION_COUNT or is_proven_optimal(best.throughput_per_s, bounds[deployment]):
            return best, max(best.throughput_per_s, float(bounds[deployment]))
        ranges = [options[index] for options, index in zip(choices, indices[:, deployment], strict=True)]
        best = max(best, select_best_ranges(problem, [ranges]), key=lambda evaluation: evaluation.throughput_per_s)
    return best, best.throughput_per_s


def _bound_deployments(problem: DeploymentProblem, firsts: Ints, counts: Ints) -> Floats:
    """Return a bound on the flow of each deployment, or 0 if it equals another one but for a host without flow."""
    ends, hosts = firsts + counts, np.arange(problem.host_count)
    flows = problem.throughput_per_s[hosts[:, None], firsts, counts - 1] * (counts > 0)
    with np.errstate(divide="ignore"):
        link_per_s = np.minimum(problem.link_per_s, 1 / problem.airtime_s[:-1, :-1].max(axis=2, initial=0))
    for host in [*hosts, *hosts[::-1]]:
        input_size, output_size = problem.tensor_sizes[firsts[host]], problem.tensor_sizes[ends[host]]
        inflows = np.minimum(flows, link_per_s[:, host, None] / input_size) * (ends == firsts[host])
        outflows = np.minimum(flows, link_per_s[host, :, None] / output_size) * (firsts == ends[host])
        inflow = np.where(firsts[host] == 0, problem.source_per_s[host], inflows.sum(axis=0))
        outflow = np.where(ends[host] == problem.layer_count, problem.sink_per_s[host], outflows.sum(axis=0))
        flows[host] = np.minimum(flows[host], np.minimum(inflow, outflow))
    # The total flow of the hosts that hold a layer changes only at their first layers.
    totals = np.min([(flows * ((firsts <= layers) & (layers < ends))).sum(axis=0) for layers in firsts], axis=0)
    return np.where(((flows > 0) == (counts > 0)).all(axis=0), totals, 0.0)
