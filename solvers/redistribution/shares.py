"""The fair shares of Azmy's equation 16, and the nearest shares that the links and `room` allow."""

import heapq

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from uavsim.problems import Bools, Floats, Ints
from uavsim.problems.redistribution import RedistributionProblem


def compute_fair_shares(sample_count: int, compute_s_per_sample: Floats, fixed_s: Floats) -> Ints:
    """Return the integer shares of `sample_count` that minimise the round time, by water-filling."""
    offset_s, samples_per_s = fixed_s - fixed_s.min(), 1 / compute_s_per_sample
    order = np.argsort(offset_s)
    level_s = ((sample_count + np.cumsum((offset_s * samples_per_s)[order])) / np.cumsum(samples_per_s[order])).min()
    # Fill to just below `level_s`, so that rounding cannot over-allocate samples. Assign the remainder greedily.
    shares: Ints = ((level_s * (1 - 1e-12) - offset_s) * samples_per_s).clip(0).astype(np.int64)
    end_time_heap = [(end_s, uav) for uav, end_s in enumerate(offset_s + compute_s_per_sample * (shares + 1))]
    heapq.heapify(end_time_heap)
    for _ in range(sample_count - shares.sum()):
        uav = end_time_heap[0][1]
        shares[uav] += 1
        heapq.heapreplace(end_time_heap, (offset_s[uav] + compute_s_per_sample[uav] * (shares[uav] + 1), uav))
    return shares


def compute_min_makespan_plan(problem: RedistributionProblem) -> Ints:
    """Return a plan, of any cost, with the shortest round and the feasible shares nearest to the fair shares.

    This is the decomposition algorithm for polymatroids: a maximum flow moves samples toward the fair shares and, if
    it cannot reach them, each side of the minimum cut becomes a subproblem.
    """
    uav_count, sample_counts = problem.num_uavs, problem.samples.copy()
    plan = np.zeros((uav_count, uav_count), np.int64)
    subproblems = [(np.arange(3 * uav_count), _build_flow_network(problem))]
    while subproblems:
        nodes, residual = subproblems.pop()
        if len(uavs := nodes[nodes < uav_count]) < 2:
            continue
        total_count = int(sample_counts[uavs].sum())
        shares = compute_fair_shares(total_count, problem.compute_s_per_sample[uavs], problem.fixed_s[uavs])
        if not (surplus := np.subtract(sample_counts[uavs], shares)).any():
            continue
        flow, is_source_side = _compute_max_flow(residual, surplus)
        sample_counts[uavs] -= flow.sum(axis=1)[: len(uavs)]
        arcs = flow.tocoo()
        tails, heads = nodes[arcs.row], nodes[arcs.col]
        is_link = (tails // uav_count == 1) & (heads // uav_count == 2)
        plan[tails[is_link] - uav_count, heads[is_link] - 2 * uav_count] += arcs.data[is_link]
        if is_source_side.any():
            residual = residual - flow
            subproblems += [(nodes[side], residual[side][:, side]) for side in (is_source_side, ~is_source_side)]
    np.fill_diagonal(plan, problem.samples - plan.sum(axis=1))
    return plan


def _build_flow_network(problem: RedistributionProblem) -> csr_array:
    """Split each UAV into a storage, a sender and a receiver node, so that it can send only its initial samples."""
    uav_count, uavs = problem.num_uavs, np.arange(problem.num_uavs)
    senders, receivers = np.nonzero(np.isfinite(problem.transfer_s_per_sample) & ~np.eye(uav_count, dtype=bool))
    tails = np.concatenate([uavs, uav_count + senders, 2 * uav_count + uavs])
    heads = np.concatenate([uav_count + uavs, 2 * uav_count + receivers, uavs])
    capacities = np.concatenate([problem.samples, problem.samples[senders], problem.room])
    return csr_array((capacities, (tails, heads)), shape=(3 * uav_count, 3 * uav_count))


def _compute_max_flow(residual: csr_array, surplus: Ints) -> tuple[csr_array, Bools]:
    """Return a maximum flow from positive to negative `surplus`, and a mask of the minimum cut's source side."""
    node_count, storage_nodes, arcs = residual.shape[0], np.arange(len(surplus)), residual.tocoo()
    source, sink = node_count, node_count + 1
    tails = np.concatenate([arcs.row, np.where(surplus > 0, source, storage_nodes)]).astype(np.int32)
    heads = np.concatenate([arcs.col, np.where(surplus > 0, storage_nodes, sink)]).astype(np.int32)
    capacities = np.concatenate([arcs.data, abs(surplus)]).astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(node_count + 2, node_count + 2))
    flow = maximum_flow(graph, source, sink).flow
    reachable_nodes = breadth_first_order(graph - flow > 0, source, return_predecessors=False)
    return flow[:node_count, :node_count], np.isin(np.arange(node_count), reachable_nodes)
