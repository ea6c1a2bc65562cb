"""Candidate hosts in a large swarm, so that solve time depends on the request count and not on the swarm size."""

import math
from collections import Counter

import numpy as np

from uavsim.problems import Bools, Floats, Ints, PlacementProblem, Room

MAX_UNFILTERED_HOST_COUNT = 64
_EXTRA_HOST_COUNT = 4  # candidates in addition to the host count that the requests' demand requires


def select_candidate_hosts(problem: PlacementProblem) -> Ints:
    """Return the sources and, for each group of equal requests, the nearest hosts and the minimum-cost hosts."""
    if problem.num_hosts <= MAX_UNFILTERED_HOST_COUNT:
        return np.arange(problem.num_hosts)
    request_counts, room = Counter(problem.requests), Room(problem)
    sources = sorted({request.source for request in request_counts})
    is_candidate = np.isin(np.arange(problem.num_hosts), [*sources, problem.num_uavs])
    # Links are nearly symmetric, and routes toward a few nodes are fast to compute.
    link_costs = dict(zip(sources, problem.compute_cost_per_bit_toward(sources)[: problem.num_hosts].T, strict=True))
    backlog_s = problem.situation.processor_backlog_s if problem.situation else 0.0
    model_summaries = {}
    for model in dict.fromkeys(request.model for request in request_counts):
        costs = problem.costs(model)
        layer_bytes = room.compute_weight_bytes(model) + costs.activation_bytes[:, None]
        can_run_layer = (layer_bytes <= problem.memory_bytes) & (costs.work <= problem.budget)
        totals = costs.memory_bytes.sum(), costs.work.mean(axis=1).sum(), backlog_s + costs.cost.sum(axis=0)
        model_summaries[model] = can_run_layer.any(axis=0), can_run_layer.all(axis=0), *totals
    for request, request_count in request_counts.items():
        can_run_any, can_run_all, memory_bytes, work, compute_cost = model_summaries[request.model]
        link_cost, result_cost = link_costs[request.source], problem.compute_result_cost_per_bit(request)
        is_usable = np.isfinite(link_cost + result_cost) & can_run_any
        is_usable[problem.num_servers :] = False  # a user is a candidate only as a source
        if not is_usable.any():
            continue
        memory_ratio = memory_bytes / max(problem.memory_bytes[is_usable].mean(), 1)
        work_ratio = work / max(problem.budget[is_usable].mean(), 1)
        host_count = _EXTRA_HOST_COUNT + request_count + math.ceil(request_count * max(memory_ratio, work_ratio))
        bits, single_host_cost = request.model.cut_bits, compute_cost.copy()
        single_host_cost[is_usable] += bits[0] * link_cost[is_usable] + bits[-1] * result_cost[is_usable]
        is_candidate[_select_min_cost_hosts(link_cost, is_usable & ~is_candidate, host_count)] = True
        is_candidate[_select_min_cost_hosts(single_host_cost, is_usable & can_run_all, host_count)] = True
    return np.flatnonzero(is_candidate)


def _select_min_cost_hosts(costs: Floats, is_eligible: Bools, host_count: int) -> Ints:
    hosts = np.flatnonzero(is_eligible)
    return hosts[np.argsort(costs[hosts], kind="stable")[:host_count]]
