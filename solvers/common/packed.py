"""A placement problem as numpy arrays, for compiled code."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.jit import pass_by_reference
from uavsim.problems import Assignment, Bools, Floats, Ints, LayerCosts, PlacementProblem

MEMORY, WORK = 0, 1
RESOURCE_COUNT = 2
NOT_RESIDENT = 0
UNPLACED = -1


@pass_by_reference
class PackedProblem(NamedTuple):
    """Weights, work and cost are cumulative sums over layers, so that a segment's total is one difference.

    A placement is an array of hosts by request and layer. The row of an unplaced request starts with UNPLACED.
    The arrays by model and by link are cached between decisions, so they must not be modified.
    """

    host_indices: Ints  # each host's index in the original problem
    layer_counts: Ints  # by model
    bits: Floats  # by model and cut
    weight_bytes: Floats  # by model and cut
    activation_bytes: Floats  # by model and layer; not cumulative. A segment takes the maximum
    work: Floats  # by model, cut and host
    cost: Floats  # by model, cut and host
    weight_rows: Ints  # by model: the row of its first layer in `capacity`, or NOT_RESIDENT
    segment_cost: Floats  # by host
    link_cost: Floats  # per bit, by sender and receiver
    neighbours: NDArray[np.int32]  # by host: all hosts, in ascending order of link cost
    result_cost: Floats  # per bit, by destination and host
    # By row and host: the free MEMORY and WORK, and then the reservation count of each layer of the resident weights.
    capacity: Floats
    model_indices: Ints  # by request
    source_indices: Ints  # by request
    destination_indices: Ints  # by request: its row of `result_cost`
    request_keys: Ints  # by request. Equal requests have the same key, which is less than the request count
    penalty: float
    has_finite_penalty: bool  # if False, `penalty` replaces infinity and exceeds the cost of any placement
    is_cancelled: Bools  # one element. Another thread sets it to end the compiled loops early


def sort_neighbours(link_cost: Floats) -> NDArray[np.int32]:
    return link_cost.argsort(axis=1, kind="stable").astype(np.int32)


def index_values[T: Hashable](values: Iterable[T]) -> tuple[list[T], Ints]:
    """Return the distinct `values` in order of first occurrence, and the index of each value among them."""
    index_by_value: dict[T, int] = {}
    indices = [index_by_value.setdefault(value, len(index_by_value)) for value in values]
    return list(index_by_value), np.array(indices, np.int64)


def write_capacity(problem: PlacementProblem, hosts: Ints, capacity: Floats) -> None:
    """Write the free capacity of the sorted `hosts` to `capacity`, in the layout of `PackedProblem.capacity`."""
    columns = slice(None) if len(hosts) == len(problem.budget) else hosts
    capacity[MEMORY], capacity[WORK] = problem.memory_bytes[columns], problem.budget[columns]
    if len(capacity) > RESOURCE_COUNT:
        capacity[RESOURCE_COUNT:] = 0 if problem.is_reserved is None else problem.is_reserved[columns].T


def pack_problem(problem: PlacementProblem, hosts: Ints | None = None) -> PackedProblem:
    """Pack `problem`, restricted to `hosts` if given. `hosts` must be sorted and include every source."""
    requests, weights = problem.requests, problem.hardware.resident_weights
    models, model_indices = index_values(request.model for request in requests)
    destinations, destination_indices = index_values(map(problem.get_destination, requests))
    *model_arrays, work, cost = _stack_layer_costs(tuple(map(problem.costs, models)), problem.num_hosts)
    if hosts is None or len(hosts) == problem.num_hosts:
        hosts, cache = np.arange(problem.num_hosts), problem.hardware.get_plan_cache(problem.network)
    else:
        work, cost, cache = work.take(hosts, axis=-1), cost.take(hosts, axis=-1), {}
    capacity = np.empty((RESOURCE_COUNT + (len(weights.size_bytes) if weights else 0), len(hosts)))
    write_capacity(problem, hosts, capacity)
    if (links := cache.get(_pack_links)) is None:
        links = cache[_pack_links] = _pack_links(problem, hosts)
    if (results := cache.get(key := (_pack_results, *destinations))) is None:
        results = cache[key] = _pack_results(problem, hosts, destinations)
    (link_cost, neighbours, max_link_cost), (result_cost, max_result_cost) = links, results
    (bits, weight_bytes, activation_bytes), penalty = model_arrays, problem.unplaced_penalty_s
    if math.isinf(penalty):
        max_transfer_cost = bits.max(initial=0) * max(max_link_cost, max_result_cost)
        max_layer_cost = cost.max(initial=0) + problem.segment_cost.max(initial=0) + max_transfer_cost
        penalty = 2 * len(requests) * bits.shape[1] * max_layer_cost or 1.0
    weight_rows = [
        RESOURCE_COUNT + weights.get_layer_slice(model).start if weights else NOT_RESIDENT for model in models
    ]
    return PackedProblem(
        host_indices=hosts,
        layer_counts=np.array([len(model.layers) for model in models], np.int64),
        bits=bits,
        weight_bytes=weight_bytes,
        activation_bytes=activation_bytes,
        work=work,
        cost=cost,
        weight_rows=np.array(weight_rows, np.int64),
        segment_cost=problem.segment_cost[hosts],
        link_cost=link_cost,
        neighbours=neighbours,
        result_cost=result_cost,
        capacity=capacity,
        model_indices=model_indices,
        source_indices=hosts.searchsorted([request.source for request in requests]),
        destination_indices=destination_indices,
        request_keys=index_values(requests)[1],
        penalty=float(penalty),
        has_finite_penalty=math.isfinite(problem.unplaced_penalty_s),
        is_cancelled=np.zeros(1, np.bool_),
    )


@lru_cache(maxsize=8)
def _stack_layer_costs(costs_by_model: tuple[LayerCosts, ...], host_count: int) -> tuple[Floats, ...]:
    cut_count = max((len(costs.bits) for costs in costs_by_model), default=2)
    bits, weight_bytes, activation_bytes = np.zeros((3, len(costs_by_model), cut_count))
    work, cost = np.zeros((2, len(costs_by_model), cut_count, host_count))
    for model, costs in enumerate(costs_by_model):
        output_cuts = slice(1, len(costs.bits))
        bits[model, : output_cuts.stop] = costs.bits
        activation_bytes[model, : output_cuts.stop - 1] = costs.activation_bytes
        weight_bytes[model, output_cuts] = costs.weight_bytes.cumsum()
        work[model, output_cuts], cost[model, output_cuts] = costs.work.cumsum(axis=0), costs.cost.cumsum(axis=0)
    return bits, weight_bytes, activation_bytes, work, cost


def _pack_links(problem: PlacementProblem, hosts: Ints) -> tuple[Floats, NDArray[np.int32], float]:
    link_cost = np.ascontiguousarray(problem.compute_link_costs(hosts))
    return link_cost, sort_neighbours(link_cost), link_cost.max(where=np.isfinite(link_cost), initial=0)


def _pack_results(problem: PlacementProblem, hosts: Ints, destinations: list[int]) -> tuple[Floats, float]:
    result_cost = problem.compute_cost_per_bit_toward(destinations or [problem.num_uavs])[hosts].T.copy()
    return result_cost, result_cost.max(where=np.isfinite(result_cost), initial=0)


def unpack_placement(problem: PackedProblem, placement: Ints) -> Assignment:
    """Convert `placement` to an assignment. Among equal requests, paths are assigned to the oldest first."""
    keys, layer_counts = problem.request_keys.tolist(), problem.layer_counts[problem.model_indices].tolist()
    paths_by_key, host_indices = defaultdict(list), problem.host_indices.tolist()
    for key, layer_count, path in zip(keys[::-1], layer_counts[::-1], placement.tolist()[::-1], strict=True):
        if path[0] != UNPLACED:
            paths_by_key[key].append([host_indices[host] for host in path[:layer_count]])
    return [paths_by_key[key].pop() if paths_by_key[key] else None for key in keys]
