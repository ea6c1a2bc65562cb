"""The observation of the `ppo` policy: each action's costs and capacities as dimensionless ratios, compiled with numba.

Changing a feature invalidates every stored policy, so add new ones at the end, as `queue_features` does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.jit import compiled
from uavsim.problems import Bools, Floats, Ints

from ..common.packed import MEMORY, NOT_RESIDENT, WORK, PackedProblem
from .queues import PROCESSOR, RADIO

OPTION_FEATURE_COUNT, CONTEXT_FEATURE_COUNT = 35, 22
MAX_FEATURE_MAGNITUDE = 4.0
NO_HOST = -1
SKIP_FEATURE_INDEX = 34
SEND_COST_INDEX = 2  # a column of State.excess_costs
_MAX_PEER_COUNT = 12  # the lookahead features cover this many of the nearest hosts with free capacity
_EPSILON = 1e-30
type Features = NDArray[np.float32]


class State(NamedTuple):
    """The arrays of a partial placement."""

    capacity: Floats  # the remainder of `PackedProblem.capacity`, which determines the valid actions
    free_capacity: Floats  # by resource and host, for the features: the current model's reserved weights count as free
    saved_capacity: Floats  # `capacity` before the current request
    saved_free_s: Floats  # `Queues.free_s` before the current request
    request_bytes: Floats  # by model: the memory of a pending request, except resident weights
    pending_counts: Ints  # requests after the current one, by model and source
    is_pending: Bools  # by request
    min_cumulative_cost: Floats  # by model and cut, with each layer on its fastest host
    min_request_cost: Floats  # by model: all layers on their fastest hosts, plus the minimum cost to send the result
    unplaced_costs: Floats  # by model
    min_result_cost_per_bit: float
    waits_s: Floats  # by PROCESSOR or RADIO, and host: the queueing delay of the next segment, which is 0 outside a run
    excess_costs: Floats  # by action: the costs of receiving, computing and sending, each above its lower bound
    max_stops: Ints  # by start cut and host: the end cut of the longest segment that fits
    new_bytes: Floats  # by cut: a buffer of cumulative weights
    segments: Ints  # a buffer: the actions, hosts and end cuts of the valid segments
    stops: Ints  # by action: the end cut of its segment
    placement: Ints  # by request and layer: the host, or UNPLACED
    options: Features  # by action and feature
    context: Features


class PlacementStep(NamedTuple):
    """The progress of the current request, and the cost estimates of the whole placement."""

    request: int
    model: int
    destination: int  # a row of `PackedProblem.result_cost`
    cut: int  # the number of layers already assigned
    current_host: int  # the host that stores the tensor at `cut`
    next_host: int  # the host selected for the next segment, or NO_HOST
    ready_s: float  # in a run: the estimated time until the tensor at `cut` is computed
    estimated_cost: float  # the cost of the placed layers plus the lower bound of the unplaced layers
    cost_lower_bound: float  # `estimated_cost` before the first action


@compiled.outline
def compute_features(problem: PackedProblem, state: State, step: PlacementStep) -> tuple[float, bool]:
    """Fill `state.context`, and a row of `state.options` per host or, after a host is selected, per segment length.

    A host's row describes its segment with the smallest output. Return the normaliser of the cost features, or 0
    without a valid action, and whether the request may be skipped.
    """
    layer_count, max_stops = problem.layer_counts[step.model], state.max_stops
    _fill_max_stops(problem, state, step)
    for cut in range(step.cut, layer_count):
        if max(max_stops[cut]) == cut:  # no host has capacity for this layer
            return 0.0, False
    segment_count = _fill_valid_segments(problem, step, max_stops, state.segments)
    actions, hosts, stops = state.segments[0, :segment_count], state.segments[1], state.segments[2]
    if not segment_count:
        return 0.0, False
    bits, min_excess = problem.bits[step.model], np.inf
    for index, action in enumerate(actions):
        host, stop, excess = hosts[index], stops[index], state.excess_costs[action]
        if stop == layer_count:
            send_cost_per_bit = problem.result_cost[step.destination, host] - state.min_result_cost_per_bit
        else:
            send_cost_per_bit = _find_handover_cost(problem, max_stops, host, stop)
        excess[0] = bits[step.cut] * problem.link_cost[step.current_host, host] + state.waits_s[RADIO, host]
        excess[1] = _compute_excess_cost(problem, state, step.model, host, step.cut, stop)
        excess[1] += state.waits_s[PROCESSOR, host]
        excess[SEND_COST_INDEX] = bits[stop] * send_cost_per_bit
        min_excess, state.stops[action] = min(min_excess, excess.sum()), stop
    scale = min_excess + state.min_request_cost[step.model] + _EPSILON
    for index, action in enumerate(actions):
        row, host, stop = state.options[action], hosts[index], stops[index]
        regret = (state.excess_costs[action].sum() - min_excess) / scale
        row[0], row[1], row[2] = 1, host == step.current_host, stop == layer_count
        for column in range(3):
            row[3 + column] = clip_log1p(state.excess_costs[action, column] / scale)
        row[6], row[7] = clip_log1p(regret), compute_fraction(regret, 0.05)
        _fill_capacity_features(problem, state, step, max_stops, host, stop, row[8:21])
        _fill_lookahead_features(problem, state, step, max_stops, host, stop, scale, row[21:27])
        _fill_residual_features(problem, state, step, host, stop, scale, row[27:34])
    return scale, _fill_context_features(problem, state, step, scale, min_excess, state.context)


@compiled.inline
def clip_log1p(ratio: float) -> float:
    return float(min(MAX_FEATURE_MAGNITUDE, np.log1p(max(ratio, 0.0))))


@compiled.inline
def compute_fraction(part: float, remainder: float) -> float:
    return part / (part + remainder + _EPSILON)


@compiled.inline
def compute_log_ratio(numerator: float, denominator: float) -> float:
    return float(min(2.0, max(-2.0, np.log((numerator + _EPSILON) / (denominator + _EPSILON)) / 3)))


@compiled.outline
def _fill_max_stops(problem: PackedProblem, state: State, step: PlacementStep) -> None:
    weight_bytes, activation_bytes = problem.weight_bytes[step.model], problem.activation_bytes[step.model]
    work, layer_count, first_row = (
        problem.work[step.model],
        problem.layer_counts[step.model],
        problem.weight_rows[step.model],
    )
    capacity, max_stops = state.capacity, state.max_stops
    new_bytes = weight_bytes if first_row == NOT_RESIDENT else state.new_bytes
    max_activation_bytes = max(activation_bytes)
    for host in range(capacity.shape[1]):
        for layer in range(0 if first_row == NOT_RESIDENT else layer_count):
            size_bytes = 0.0 if capacity[first_row + layer, host] else weight_bytes[layer + 1] - weight_bytes[layer]
            new_bytes[layer + 1] = new_bytes[layer] + size_bytes
        stop, is_reachable = step.cut, problem.link_cost[step.current_host, host] < np.inf
        for cut in range(step.cut, layer_count + 1):
            stop = max(stop, cut)
            while (
                is_reachable and stop < layer_count and work[stop + 1, host] - work[cut, host] <= capacity[WORK, host]
            ):
                free_bytes = capacity[MEMORY, host] - (new_bytes[stop + 1] - new_bytes[cut])
                if free_bytes < 0 or (
                    free_bytes < max_activation_bytes and free_bytes < max(activation_bytes[cut : stop + 1])
                ):
                    break
                stop += 1
            max_stops[cut, host] = stop


@compiled.outline
def _fill_valid_segments(problem: PackedProblem, step: PlacementStep, max_stops: Ints, segments: Ints) -> int:
    """Fill `segments` with the feasible ones whose output has a route to a next node, and return their number."""
    bits, layer_count, segment_count = problem.bits[step.model], problem.layer_counts[step.model], 0
    selects_host = step.next_host == NO_HOST
    for host in range(max_stops.shape[1]):
        if not selects_host and host != step.next_host:
            continue
        if (host == step.current_host and step.cut) or problem.result_cost[step.destination, host] == np.inf:
            continue
        min_bits = np.inf
        for stop in range(max_stops[step.cut, host], step.cut, -1):
            if selects_host and bits[stop] >= min_bits:
                continue
            if stop < layer_count and _find_handover_cost(problem, max_stops, host, stop) == np.inf:
                continue
            if selects_host and min_bits < np.inf:
                segment_count -= 1  # overwrites this host's previous segment
            segments[0, segment_count] = host if selects_host else stop - step.cut - 1
            segments[1, segment_count], segments[2, segment_count] = host, stop
            min_bits = bits[stop] if stop < layer_count else -1.0
            segment_count += 1
    return segment_count


@compiled.inline
def _find_handover_cost(problem: PackedProblem, max_stops: Ints, host: int, cut: int) -> float:
    """Return the cost per bit from `host` to the nearest other host that can run the layer after `cut`."""
    for peer in problem.neighbours[host]:
        if peer != host and max_stops[cut, peer] > cut:
            return float(problem.link_cost[host, peer])
    return np.inf


@compiled.inline
def _compute_excess_cost(problem: PackedProblem, state: State, model: int, host: int, start: int, stop: int) -> float:
    """Return the cost of computing layers `start` to `stop` on `host`, minus the lower bound of that cost."""
    cost = problem.segment_cost[host] + problem.cost[model, stop, host] - problem.cost[model, start, host]
    return float(max(0.0, cost - state.min_cumulative_cost[model, stop] + state.min_cumulative_cost[model, start]))


@compiled.outline
def _fill_capacity_features(
    problem: PackedProblem, state: State, step: PlacementStep, max_stops: Ints, host: int, stop: int, out: Features
) -> None:
    """Fill `out` with ratios of the segment's demand, `host`'s residual capacity and its pending requests' demand."""
    model, cut, layer_count = step.model, step.cut, problem.layer_counts[step.model]
    for resource in (MEMORY, WORK):
        demand = problem.weight_bytes if resource == MEMORY else problem.work[:, :, host]
        segment_demand, model_demand = demand[model, stop] - demand[model, cut], demand[model, layer_count]
        residual, pending_demand = state.free_capacity[resource, host] - segment_demand, 0.0
        for other_model, other_layer_count in enumerate(problem.layer_counts):
            request_demand = (
                demand[other_model, other_layer_count] if resource == WORK else state.request_bytes[other_model]
            )
            pending_demand += state.pending_counts[other_model, host] * request_demand
        out[resource] = compute_fraction(segment_demand, model_demand - demand[model, stop])
        out[2 + resource] = compute_fraction(segment_demand, residual)
        out[4 + resource] = compute_fraction(residual, model_demand)
        out[6 + resource] = compute_log_ratio(residual, pending_demand) if pending_demand else 2.0
        max_segment_demand = demand[model, max_stops[cut, host]] - demand[model, cut]
        out[8 + resource] = max_segment_demand / (model_demand - demand[model, cut] + _EPSILON)
    model_excess = _compute_excess_cost(problem, state, model, host, 0, layer_count)
    out[10] = clip_log1p(float(state.pending_counts[:, host].sum())) / 2
    out[11] = compute_fraction(model_excess, state.min_cumulative_cost[model, layer_count])
    out[12] = compute_log_ratio(problem.bits[model, stop], problem.bits[model, 0])


@compiled.outline
def _fill_lookahead_features(
    problem: PackedProblem,
    state: State,
    step: PlacementStep,
    max_stops: Ints,
    host: int,
    stop: int,
    scale: float,
    out: Features,
) -> None:
    """Fill `out` with the number and the cost of the layers after `stop` that the neighbours of `host` can run."""
    model = step.model
    bits, min_costs, layer_count = problem.bits[model], state.min_cumulative_cost[model], problem.layer_counts[model]
    result_excess = bits[layer_count] * (problem.result_cost[step.destination, host] - state.min_result_cost_per_bit)
    out[0] = clip_log1p(result_excess / scale)
    if stop == layer_count:
        out[1] = out[3] = 1
        return
    peer_count, completing_host_count, max_stop, min_finish_cost = 0, 0, stop, np.inf
    # A minimum over peers is a one-step search, so a policy with queue features sees only the nearest peer's cost.
    compares_peers = len(state.context) == CONTEXT_FEATURE_COUNT
    for peer in problem.neighbours[host]:
        if peer_count == _MAX_PEER_COUNT or problem.link_cost[host, peer] == np.inf:
            break
        if peer != host and max_stops[stop, peer] > stop:
            peer_count, max_stop = peer_count + 1, max(max_stop, max_stops[stop, peer])
            if max_stops[stop, peer] == layer_count:
                excess = _compute_excess_cost(problem, state, model, peer, stop, layer_count)
                excess += state.waits_s[PROCESSOR, peer]
                if compares_peers or not completing_host_count:
                    min_finish_cost = min(min_finish_cost, bits[stop] * problem.link_cost[host, peer] + excess)
                completing_host_count += 1
    cost_per_bit = _find_handover_cost(problem, max_stops, host, stop)
    out[1], out[5] = compute_fraction(completing_host_count, 1.0), not completing_host_count
    out[2] = clip_log1p((min_finish_cost - bits[stop] * cost_per_bit) / scale) if completing_host_count else 0.0
    out[3] = 1 - compute_fraction(min_costs[layer_count] - min_costs[max_stop], min_costs[max_stop] - min_costs[stop])
    out[4] = 0.0 if completing_host_count else clip_log1p(min(bits[stop + 1 : max_stop + 1]) * cost_per_bit / scale)


@compiled.outline
def _fill_residual_features(
    problem: PackedProblem, state: State, step: PlacementStep, host: int, stop: int, scale: float, out: Features
) -> None:
    """Fill `out` with the feasible model prefix and suffix on `host`, before and after the segment is assigned."""
    memory_bytes, work = problem.weight_bytes[step.model], problem.work[step.model, :, host]
    bits = problem.bits[step.model, : problem.layer_counts[step.model] + 1]
    cost_per_bit = _get_nearest_link_cost(problem, host) / scale
    free_bytes, free_work = state.free_capacity[MEMORY, host], state.free_capacity[WORK, host]
    residual_bytes = free_bytes - memory_bytes[stop] + memory_bytes[step.cut]
    residual_work = free_work - work[stop] + work[step.cut]
    divisor = max(1, state.pending_counts[:, host].sum())  # splits the residual among the host's pending requests
    bits_before, suffix_before = _compute_prefix_suffix(bits, memory_bytes, work, free_bytes, free_work)
    bits_after, suffix_after = _compute_prefix_suffix(bits, memory_bytes, work, residual_bytes, residual_work)
    bytes_per_request, work_per_request = residual_bytes / divisor, residual_work / divisor
    bits_divided, _ = _compute_prefix_suffix(bits, memory_bytes, work, bytes_per_request, work_per_request)
    out[0] = clip_log1p(bits_before * cost_per_bit)
    out[1] = clip_log1p((bits_after - bits_before) * cost_per_bit)
    out[2] = clip_log1p((bits_divided - bits_before) * cost_per_bit)
    out[3], out[4] = suffix_before, suffix_before - suffix_after
    max_layer_bytes = 0.0
    for layer in range(len(bits) - 1):
        max_layer_bytes = max(max_layer_bytes, memory_bytes[layer + 1] - memory_bytes[layer])
    slots_before, slots_after = free_bytes // (max_layer_bytes + 1), residual_bytes // (max_layer_bytes + 1)
    out[5], out[6] = compute_fraction(slots_after, 1.0), min(2.0, slots_before - slots_after)


@compiled.inline
def _get_nearest_link_cost(problem: PackedProblem, host: int) -> float:
    """Return the cost per bit from `host` to its nearest neighbour, or 0 if it has none."""
    cost_per_bit = problem.link_cost[host, problem.neighbours[host, min(1, len(problem.neighbours) - 1)]]
    return float(cost_per_bit) if cost_per_bit < np.inf else 0.0


@compiled.outline
def _compute_prefix_suffix(
    bits: Floats, memory_bytes: Floats, work: Floats, free_bytes: float, budget: float
) -> tuple[float, float]:
    """Return the minimum output bits of a feasible model prefix, and the longest feasible suffix's layer fraction."""
    end, min_bits, start = len(bits) - 1, bits[0], len(bits) - 1
    for cut in range(1, end + 1):
        if memory_bytes[cut] > free_bytes or work[cut] > budget:
            break
        min_bits = min(min_bits, bits[cut] if cut < end else 0.0)
    while start and memory_bytes[end] - memory_bytes[start - 1] <= free_bytes and work[end] - work[start - 1] <= budget:
        start -= 1
    return min_bits, (end - start) / end


@compiled.outline
def _fill_context_features(
    problem: PackedProblem, state: State, step: PlacementStep, scale: float, min_excess: float, out: Features
) -> bool:
    """Fill the features common to all actions. Return whether the request may be skipped for smaller requests."""
    model, pending_counts, free_capacity = step.model, state.pending_counts, state.free_capacity
    pending_count, is_overloaded, has_smaller_request = pending_counts.sum(), False, False
    for resource in (MEMORY, WORK):
        demand = problem.weight_bytes if resource == MEMORY else problem.work[:, :, step.current_host]
        model_demand = demand[model, problem.layer_counts[model]]
        total_capacity, max_capacity, usable_count, large_host_count = 0.0, -np.inf, 0, 0
        for host, capacity in enumerate(free_capacity[resource]):
            has_route = problem.result_cost[step.destination, host] < np.inf
            if has_route and free_capacity[MEMORY, host] + free_capacity[WORK, host] > 0:
                total_capacity, max_capacity = total_capacity + capacity, max(max_capacity, capacity)
                usable_count, large_host_count = usable_count + 1, large_host_count + (capacity >= model_demand / 2)
        pending_demand, pending_cost, smaller_count = 0.0, 0.0, 0
        for other_model, layer_count in enumerate(problem.layer_counts):
            request_demand = demand[other_model, layer_count] if resource == WORK else state.request_bytes[other_model]
            request_count = pending_counts[other_model].sum()
            pending_demand += request_count * request_demand
            pending_cost += request_count * state.min_request_cost[other_model]
            smaller_count += request_count * (demand[other_model, layer_count] < model_demand)
        remaining_demand = model_demand - demand[model, step.cut]
        is_overloaded |= pending_demand + remaining_demand > total_capacity
        has_smaller_request |= smaller_count > 0
        out[resource] = 2 * compute_fraction(pending_demand + remaining_demand, total_capacity)
        out[2 + resource] = remaining_demand / (model_demand + _EPSILON)
        out[4 + resource] = compute_log_ratio(model_demand, max_capacity if usable_count else 0.0)
        out[6 + resource] = compute_fraction(model_demand * pending_count, pending_demand)
        out[8 + resource] = compute_fraction(large_host_count, float(pending_count + 1))
        out[10 + resource] = compute_fraction(smaller_count, 2.0)
    out[12], out[13] = step.next_host != NO_HOST, step.cut == 0
    out[14], out[15] = clip_log1p(float(pending_count)) / 2, pending_count / len(state.is_pending)
    out[16] = clip_log1p(usable_count) / 3
    out[17] = compute_log_ratio(scale, step.estimated_cost)
    out[18] = compute_log_ratio(step.estimated_cost, step.cost_lower_bound)
    out[19] = clip_log1p(min_excess / step.estimated_cost)
    out[20] = pending_cost / step.estimated_cost
    input_cost = problem.bits[model, 0] * _get_nearest_link_cost(problem, step.current_host)
    out[21] = compute_log_ratio(input_cost, state.min_request_cost[model])
    return is_overloaded and has_smaller_request and step.cut == 0 and step.next_host == NO_HOST
