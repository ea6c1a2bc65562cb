"""Dijkstra's algorithm on a rate matrix, compiled. For a small swarm, a call of SciPy's takes ten times as long."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Bools, Floats, Ints
from uavsim.jit import compiled

_HOP_PENALTY_FACTOR = 1e-12  # each edge weight gains this fraction of the minimum weight, to break ties by hop count
_MIN_MATRIX_EDGE_COUNT = 10_000
_MIN_MATRIX_DENSITY = 0.3  # from here on, a vectorised test of a matrix row is much faster than a loop over its edges
_EMPTY_MATRIX = np.empty((0, 0))
_PRUNING_RELAY_COUNT = 32
_PRUNING_MARGIN = 1e-5  # exceeds the rounding error of float32, and the hop penalty


class InEdges(NamedTuple):
    """The edges in compressed sparse rows by receiver. A weight is a time per bit."""

    offsets: Ints
    senders: NDArray[np.uint32]
    weights: Floats
    min_first_weight: Floats  # by node, over its edges to a relay
    min_last_weight: Floats  # by node, over its edges from a relay
    weight_matrix: Floats  # by receiver and sender, with the hop penalty. It is empty unless the graph is dense
    frontier: Ints  # scratch space of the search
    batch: Ints  # likewise
    min_weight: float
    hop_penalty: float


def prune_links(rate_bps: Floats, is_relay: Bools) -> Floats:
    """Return `rate_bps` without the links that are slower than two hops through one of the sender's fastest relays.

    No shortest path contains such a link.
    """
    pruned_rate_bps, relays = rate_bps.copy(), np.flatnonzero(is_relay)
    with np.errstate(divide="ignore", over="ignore"):
        weight_matrix = 1 / rate_bps.astype(np.float32)
    for sender, weights in enumerate(weight_matrix):
        first_hops = relays[weights[relays].argsort()[:_PRUNING_RELAY_COUNT]]
        two_hop_weights = (weights[first_hops, None] + weight_matrix[first_hops]).min(axis=0, initial=np.inf)
        pruned_rate_bps[sender] *= weights <= two_hop_weights * (1 + _PRUNING_MARGIN)
    return pruned_rate_bps


def build_in_edges(rate_bps: Floats, is_relay: Bools) -> InEdges:
    node_count, rate_bps = len(is_relay), np.ascontiguousarray(rate_bps, np.float64)
    edge_arrays = np.empty(node_count**2, np.uint32), np.empty(node_count**2)  # unwritten pages use no memory
    arrays = np.zeros(node_count + 2, np.int64), *edge_arrays, np.empty(node_count), np.empty(node_count)
    min_weight = _fill_in_edges(rate_bps, is_relay, *arrays)
    hop_penalty, weight_matrix = _HOP_PENALTY_FACTOR * min_weight, _EMPTY_MATRIX
    if arrays[0].item(node_count) > max(_MIN_MATRIX_EDGE_COUNT, _MIN_MATRIX_DENSITY * node_count**2):
        weight_matrix = np.divide(1, rate_bps.T, out=np.full(rate_bps.shape, np.inf), where=rate_bps.T > 0)
        weight_matrix += hop_penalty
    scratch_arrays = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    return InEdges(*arrays, weight_matrix, *scratch_arrays, min_weight, hop_penalty)


@compiled.entry_point
def _fill_in_edges(
    rate_bps: Floats,
    is_relay: Bools,
    offsets: Ints,
    senders: NDArray[np.uint32],
    weights: Floats,
    min_first_weight: Floats,
    min_last_weight: Floats,
) -> float:
    """Transpose `rate_bps` with a counting sort, and return the minimum weight."""
    node_count, min_weight = len(is_relay), math.inf
    for sender in range(node_count):
        for receiver in range(node_count):
            offsets[receiver + 2] += rate_bps[sender, receiver] > 0
    for node in range(node_count):
        offsets[node + 2] += offsets[node + 1]
        min_first_weight[node] = min_last_weight[node] = math.inf
    for sender in range(node_count):
        for receiver in range(node_count):
            if rate_bps[sender, receiver] > 0:
                edge, weight = offsets[receiver + 1], 1 / rate_bps[sender, receiver]
                senders[edge], weights[edge], offsets[receiver + 1] = sender, weight, edge + 1
                min_weight = min(min_weight, weight)
                if is_relay[receiver]:
                    min_first_weight[sender] = min(min_first_weight[sender], weight)
                if is_relay[sender]:
                    min_last_weight[receiver] = min(min_last_weight[receiver], weight)
    return min_weight


@compiled.inline
def _pop_final_nodes(frontier: Ints, frontier_size: int, batch: Ints, costs: Floats, min_weight: float) -> int:
    """Move the nodes whose costs cannot decrease from `frontier` to `batch`, and return their count.

    They are sorted by cost. Of equal costs, the highest node index is first.
    """
    min_cost, batch_size = math.inf, 0
    for index in range(frontier_size):
        min_cost = min(min_cost, costs[frontier[index]])
    for index in range(frontier_size):
        node, position = frontier[index], batch_size
        cost, frontier[index - batch_size] = costs[node], node
        if cost < min_cost + min_weight or cost == min_cost:
            while position:
                other_node = batch[position - 1]
                if costs[other_node] < cost or (costs[other_node] == cost and other_node > node):
                    break
                batch[position], position = other_node, position - 1
            batch[position], batch_size = node, batch_size + 1
    return batch_size


@compiled.inline
def _can_lower_cost(costs: Floats, relay_cost: float, weights: Floats) -> bool:
    lower_count = 0
    for sender in range(np.uint64(len(costs))):  # unsigned, so that LLVM vectorises the loop
        lower_count += relay_cost + weights[sender] < costs[sender]
    return lower_count > 0


@compiled.entry_point
def fill_trees(
    next_hop: NDArray[np.int32],
    s_per_bit: Floats,
    targets: Ints,
    is_relay: Bools,
    offsets: Ints,
    senders: NDArray[np.uint32],
    weights: Floats,
    min_first_weight: Floats,
    min_last_weight: Floats,
    weight_matrix: Floats,
    frontier: Ints,
    batch: Ints,
    min_weight: float,
    hop_penalty: float,
) -> None:
    """Fill a row of `next_hop` and `s_per_bit` for each of `targets`. The last arguments are the fields of InEdges."""
    for row in range(len(targets)):
        target, parents, costs = targets[row], next_hop[row], s_per_bit[row]
        for node in range(len(costs)):
            parents[node], costs[node] = -1, math.inf
        costs[target] = 0.0
        for edge in range(offsets[target], offsets[target + 1]):
            parents[senders[edge]], costs[senders[edge]] = target, weights[edge]
        # The weight of a relayed route is at least that of its first and last edges.
        needs_search = False
        for node in range(len(costs)):
            needs_search |= costs[node] > min_last_weight[target] + min_first_weight[node]
        if not needs_search:
            continue
        frontier_size = 0
        for edge in range(offsets[target], offsets[target + 1]):
            costs[senders[edge]] += hop_penalty
            frontier[frontier_size] = senders[edge]
            frontier_size += is_relay[senders[edge]]
        batch_index = batch_size = 0
        while frontier_size or batch_index < batch_size:
            if batch_index == batch_size:
                batch_index, batch_size = 0, _pop_final_nodes(frontier, frontier_size, batch, costs, min_weight)
                frontier_size -= batch_size
            relay, batch_index = batch[batch_index], batch_index + 1
            cost = costs[relay]
            if len(weight_matrix) and not _can_lower_cost(costs, cost, weight_matrix[relay]):
                continue
            for edge in range(np.uint64(offsets[relay]), np.uint64(offsets[relay + 1])):
                sender, new_cost = senders[edge], cost + (weights[edge] + hop_penalty)
                if new_cost < costs[sender]:
                    if costs[sender] == math.inf and is_relay[sender]:
                        frontier[frontier_size] = sender
                        frontier_size += 1
                    costs[sender], parents[sender] = new_cost, relay
