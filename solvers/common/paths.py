"""The shortest path of one request over layers and hosts. Compiled with numba.

Solvers stop after a fixed operation count, so that runs are reproducible. Each path search returns its operation count.
"""

from typing import NamedTuple

import numpy as np

from uavsim import jit
from uavsim.problems import Floats, Ints

from .jit import compiled
from .packed import MEMORY, NOT_RESIDENT, UNPLACED, WORK, PackedProblem

type Score = tuple[int, float]  # the number of unplaced requests, and the total cost of the placed requests


class PathLabels(NamedTuple):
    """By cut and host: the minimum remaining cost to the destination, and the first arc of that path."""

    enter_cost: Floats  # the remaining cost if a segment starts on the host
    stop_cut: Ints  # the cut at which that segment ends
    leave_cost: Floats  # the remaining cost if the tensor is sent to another host
    next_host: Ints  # the receiver of that tensor
    cut_window: Ints  # rows 0 and 1: the first and last cut between which each host may be used
    weight_shares: Floats  # by layer and host: the fraction of new weights that the memory multiplier applies to
    new_bytes: Floats  # the cumulative size of the weights that are not reserved on the host
    priced_bytes: Floats  # the same, weighted by `weight_shares`
    peak_bytes: Floats  # the maximum activation size in the segment that ends at `stop_cut`


@jit.compiled.jitable
def allocate_labels(problem: PackedProblem) -> PathLabels:
    shape = problem.cost.shape[1:]
    window = np.zeros((2, shape[1]), np.int64)
    window[1] = shape[0]
    costs, arcs, sizes_bytes = np.empty((2, *shape)), np.empty((2, *shape), np.int64), np.zeros((3, *shape))
    return PathLabels(
        costs[0], arcs[0], costs[1], arcs[1], window, np.ones(shape), sizes_bytes[0], sizes_bytes[1], sizes_bytes[2]
    )


@compiled
def create_empty_placement(problem: PackedProblem) -> Ints:
    return np.full((len(problem.model_indices), problem.cost.shape[1] - 1), UNPLACED, np.int64)


@jit.compiled.outline
def _accumulate_weights(problem: PackedProblem, model: int, capacity: Floats, labels: PathLabels) -> None:
    new_bytes, priced_bytes, weight_shares = labels.new_bytes, labels.priced_bytes, labels.weight_shares
    first_row, weight_bytes = problem.weight_rows[model], problem.weight_bytes
    for layer in range(problem.layer_counts[model]):
        if first_row == NOT_RESIDENT:
            for host in range(capacity.shape[1]):
                new_bytes[layer + 1, host] = priced_bytes[layer + 1, host] = weight_bytes[model, layer + 1]
            continue
        layer_bytes = weight_bytes[model, layer + 1] - weight_bytes[model, layer]
        for host in range(capacity.shape[1]):
            size_bytes = 0.0 if capacity[first_row + layer, host] else layer_bytes
            new_bytes[layer + 1, host] = new_bytes[layer, host] + size_bytes
            priced_bytes[layer + 1, host] = priced_bytes[layer, host] + size_bytes * weight_shares[layer, host]


@jit.compiled.outline
def compute_labels(
    problem: PackedProblem, request: int, capacity: Floats, multipliers: Floats, labels: PathLabels
) -> int:
    """Fill `labels` for the model and destination of `request`, weighting resources by `multipliers`.

    No single segment exceeds `capacity`, but a path that revisits a host may, so the labels are lower bounds.
    Return the operation count.
    """
    enter_cost, stop_cut, leave_cost, next_host, cut_window, _, memory, priced_bytes, peak_bytes = labels
    model = problem.model_indices[request]
    bits, activation_bytes = problem.bits[model], problem.activation_bytes[model]
    work, cost = problem.work[model], problem.cost[model]
    link_cost, neighbours, last_cut = problem.link_cost, problem.neighbours, problem.layer_counts[model]
    host_count, operation_count = len(link_cost), 0
    _accumulate_weights(problem, model, capacity, labels)
    for host, result_cost in enumerate(problem.result_cost[problem.destination_indices[request]]):
        leave_cost[last_cut, host] = bits[last_cut] * result_cost if result_cost < np.inf else np.inf
        stop_cut[last_cut, host], peak_bytes[last_cut, host] = last_cut, 0.0
    for cut in range(last_cut - 1, -1, -1):
        best_host = 0
        for host in range(host_count):
            max_memory, max_work = memory[cut, host] + capacity[MEMORY, host], work[cut, host] + capacity[WORK, host]
            max_stop = min(last_cut, cut_window[1, host]) if cut >= cut_window[0, host] else cut
            # If the best stop cut for cut + 1 is feasible from `cut`, no earlier stop but cut + 1 can be optimal.
            # A later stop can be optimal only if this layer increases the cost of that segment's activations.
            stop, peak = cut + 1, activation_bytes[cut]
            next_stop, next_peak = stop_cut[stop, host], max(peak, peak_bytes[stop, host])
            exceeds_capacity = memory[next_stop, host] + next_peak > max_memory or work[next_stop, host] > max_work
            if exceeds_capacity or next_stop > max_stop:
                next_stop = stop
            elif peak <= peak_bytes[stop, host] or not multipliers[MEMORY, host]:
                max_stop = next_stop
            best_cost, best_stop, best_peak = np.inf, stop, peak
            while stop <= max_stop and memory[stop, host] + peak <= max_memory and work[stop, host] <= max_work:
                total_cost = cost[stop, host] - cost[cut, host] + leave_cost[stop, host]
                total_cost += multipliers[MEMORY, host] * (priced_bytes[stop, host] - priced_bytes[cut, host] + peak)
                total_cost += multipliers[WORK, host] * (work[stop, host] - work[cut, host])
                if total_cost <= best_cost:
                    best_cost, best_stop, best_peak = total_cost, stop, peak
                stop, peak = (
                    (next_stop, next_peak) if stop < next_stop else (stop + 1, max(peak, activation_bytes[stop]))
                )
                operation_count += 1
            enter_cost[cut, host], stop_cut[cut, host] = best_cost + problem.segment_cost[host], best_stop
            peak_bytes[cut, host] = best_peak
            if enter_cost[cut, host] < enter_cost[cut, best_host]:
                best_host = host
        min_enter_cost = enter_cost[cut, best_host]
        for host in range(host_count):
            best_cost, best_peer = np.inf, UNPLACED
            if host != best_host and link_cost[host, best_host] < np.inf:
                best_cost, best_peer = bits[cut] * link_cost[host, best_host] + min_enter_cost, best_host
            for rank in range(host_count):
                peer = neighbours[host, rank]
                transfer_cost = bits[cut] * link_cost[host, peer]
                operation_count += 1
                if not transfer_cost + min_enter_cost < best_cost:  # also true for NaN: 0 bits without a route
                    break
                if transfer_cost + enter_cost[cut, peer] < best_cost and peer != host:
                    best_cost, best_peer = transfer_cost + enter_cost[cut, peer], peer
            leave_cost[cut, host], next_host[cut, host] = best_cost, best_peer
    return operation_count


@jit.compiled.inline
def _get_path_cost(problem: PackedProblem, request: int, labels: PathLabels) -> float:
    source = problem.source_indices[request]
    return float(min(labels.enter_cost[0, source], labels.leave_cost[0, source]))


@jit.compiled.inline
def _assign_layers(path: Ints, start: int, stop: int, host: int) -> None:
    for layer in range(start, stop):  # a slice assignment takes much longer to compile
        path[layer] = host


@jit.compiled.outline
def trace_path(problem: PackedProblem, request: int, labels: PathLabels, path: Ints) -> float:
    """Write the shortest path of `request` to `path`. Return its Lagrangian cost, or infinity if none exists."""
    host, cut = problem.source_indices[request], 0
    total_cost = _get_path_cost(problem, request, labels)
    path[0] = UNPLACED
    while total_cost != np.inf and cut < problem.layer_counts[problem.model_indices[request]]:
        if cut or labels.leave_cost[0, host] < labels.enter_cost[0, host]:
            host = labels.next_host[cut, host]
        _assign_layers(path, cut, labels.stop_cut[cut, host], host)
        cut = labels.stop_cut[cut, host]
    return total_cost


@jit.compiled.outline
def reserve_path(problem: PackedProblem, request: int, path: Ints, capacity: Floats, sign: float) -> int:
    """Subtract the demand of `path` from `capacity` (add it if `sign` is -1). Return an overloaded host, or -1."""
    model, overloaded_host = problem.model_indices[request], -1
    if path[0] != UNPLACED:
        first_row, peak_bytes = problem.weight_rows[model], 0.0
        for layer in range(problem.layer_counts[model]):
            host = path[layer]
            layer_bytes = problem.weight_bytes[model, layer + 1] - problem.weight_bytes[model, layer]
            if first_row != NOT_RESIDENT:
                old_count = capacity[first_row + layer, host]
                capacity[first_row + layer, host] = old_count + sign
                layer_bytes = 0.0 if old_count and old_count + sign else layer_bytes  # another request shares them
                old_peak_bytes = peak_bytes if layer and path[layer - 1] == host else 0.0
                peak_bytes = max(old_peak_bytes, problem.activation_bytes[model, layer])
                layer_bytes += peak_bytes - old_peak_bytes
            capacity[MEMORY, host] -= sign * layer_bytes
            capacity[WORK, host] -= sign * (problem.work[model, layer + 1, host] - problem.work[model, layer, host])
            if capacity[MEMORY, host] < 0 or capacity[WORK, host] < 0:
                overloaded_host = host
    return overloaded_host


@jit.compiled.outline
def reserve_paths(problem: PackedProblem, requests: Ints, placement: Ints, capacity: Floats, sign: float) -> None:
    for request in requests:
        reserve_path(problem, request, placement[request], capacity, sign)


@jit.compiled.outline
def insert_request(
    problem: PackedProblem, request: int, capacity: Floats, multipliers: Floats, labels: PathLabels, path: Ints
) -> int:
    """Write the shortest path of `request`, if any, to `path` and reserve its `capacity`. Return the operation count.

    If the path overloads a host by revisiting it, that host is restricted to a feasible layer window. The window
    starts at the host's first layer or ends at its last layer, whichever costs less. If one window covers both, only
    the activations of the separate segments exceed the memory, so the segments are merged.
    """
    model, cut_window = problem.model_indices[request], labels.cut_window
    operation_count = compute_labels(problem, request, capacity, multipliers, labels)
    trace_path(problem, request, labels, path)
    host = reserve_path(problem, request, path, capacity, 1.0)
    while host >= 0:
        reserve_path(problem, request, path, capacity, -1.0)
        early_window, late_window = _find_windows(problem, model, path, host, capacity, labels.new_bytes)
        if early_window == late_window:
            _assign_layers(path, early_window[0], early_window[1], host)
        else:
            cut_window[0, host], cut_window[1, host] = early_window
            operation_count += compute_labels(problem, request, capacity, multipliers, labels)
            early_cost = trace_path(problem, request, labels, path)
            cut_window[0, host], cut_window[1, host] = late_window
            operation_count += compute_labels(problem, request, capacity, multipliers, labels)
            if _get_path_cost(problem, request, labels) >= early_cost:
                cut_window[0, host], cut_window[1, host] = early_window
            else:
                trace_path(problem, request, labels, path)
        host = reserve_path(problem, request, path, capacity, 1.0)
    for host in range(cut_window.shape[1]):
        cut_window[0, host], cut_window[1, host] = 0, len(labels.stop_cut)
    return operation_count


@jit.compiled.outline
def _find_windows(
    problem: PackedProblem, model: int, path: Ints, host: int, capacity: Floats, new_bytes: Floats
) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the longest feasible cut ranges that start at `host`'s first layer in `path`, and end at its last."""
    memory, work, activation_bytes = new_bytes[:, host], problem.work[model, :, host], problem.activation_bytes[model]
    first_cut, last_cut = 0, problem.layer_counts[model]
    while path[first_cut] != host:
        first_cut += 1
    while path[last_cut - 1] != host:
        last_cut -= 1
    free_memory, free_work = capacity[MEMORY, host], capacity[WORK, host]
    stop, peak_bytes = first_cut + 1, activation_bytes[first_cut]
    while stop < last_cut:
        peak_bytes = max(peak_bytes, activation_bytes[stop])
        if (
            memory[stop + 1] - memory[first_cut] + peak_bytes > free_memory
            or work[stop + 1] - work[first_cut] > free_work
        ):
            break
        stop += 1
    start, peak_bytes = last_cut - 1, activation_bytes[last_cut - 1]
    while start > first_cut:
        peak_bytes = max(peak_bytes, activation_bytes[start - 1])
        if (
            memory[last_cut] - memory[start - 1] + peak_bytes > free_memory
            or work[last_cut] - work[start - 1] > free_work
        ):
            break
        start -= 1
    return (first_cut, stop), (start, last_cut)


@compiled
def place_in_order(problem: PackedProblem) -> Ints:
    """Insert each request greedily. Capacity only decreases, so a request equal to an unplaced one is skipped."""
    placement, capacity, labels = create_empty_placement(problem), problem.capacity.copy(), allocate_labels(problem)
    zero_multipliers, has_failed = np.zeros_like(capacity), np.zeros(len(placement), np.bool_)
    for request, path in enumerate(placement):
        request_key = problem.request_keys[request]
        if not has_failed[request_key] and not problem.is_cancelled[0]:
            insert_request(problem, request, capacity, zero_multipliers, labels, path)
            has_failed[request_key] = path[0] == UNPLACED
    return placement


@jit.compiled.outline
def compute_path_cost(problem: PackedProblem, request: int, path: Ints) -> float:
    """Return the cost of a placed `request`, as the evaluator computes it."""
    model, sender, total_cost = problem.model_indices[request], problem.source_indices[request], 0.0
    for layer in range(problem.layer_counts[model]):
        host = path[layer]
        if host != sender or layer == 0:
            total_cost += problem.bits[model, layer] * problem.link_cost[sender, host] + problem.segment_cost[host]
        total_cost += problem.cost[model, layer + 1, host] - problem.cost[model, layer, host]
        sender = host
    result_cost = problem.result_cost[problem.destination_indices[request], sender]
    return float(total_cost + problem.bits[model, problem.layer_counts[model]] * result_cost)


@compiled
def score_requests(problem: PackedProblem, placement: Ints, requests: Ints) -> Score:
    unplaced_count, cost = 0, 0.0
    for request in requests:
        if placement[request, 0] == UNPLACED:
            unplaced_count += 1
        else:
            cost += compute_path_cost(problem, request, placement[request])
    return unplaced_count, cost


@compiled
def subtract_scores(problem: PackedProblem, score: Score, other_score: Score) -> float:
    """Return `score` minus `other_score`. Subtracting by component keeps a large penalty from absorbing the costs."""
    return (score[0] - other_score[0]) * problem.penalty + (score[1] - other_score[1])
