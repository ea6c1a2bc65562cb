"""The compiled state machine of `Placing`."""

from typing import Any

import numpy as np

from uavsim.jit import compiled
from uavsim.problems import Ints

from ..common.packed import MEMORY, NOT_RESIDENT, RESOURCE_COUNT, UNPLACED, WORK, PackedProblem
from . import features
from .features import NO_HOST, SEND_COST_INDEX, Features, PlacementStep, State
from .queue_features import DECLINE_FEATURE_INDEX, compute_transfer_s, fill_queue_features, fill_waits
from .queues import ARRIVAL_COST, ARRIVAL_COUNT, COMPUTE, LOAD, PROCESSOR, RADIO, SEGMENT_COST, SEGMENT_COUNT, Queues

FIRST_STEP = -1  # the action of the first call of `apply_action`
_INDEX_FIELDS = ("request", "cut", "current_host", "next_host", "unplaced_count")
# `request_cost` and `excess_cost` cover the current request's segments, and `committed_cost` all else.
_COST_FIELDS = (
    "request_cost",
    "excess_cost",
    "committed_cost",
    "estimated_cost",
    "cost_lower_bound",
    "scale",
    "ready_s",
)
PROGRESS = np.dtype([(name, "i8") for name in _INDEX_FIELDS] + [(name, "f8") for name in _COST_FIELDS])


@compiled.compile_function
def create_state(problem: PackedProblem, queues: Queues, options: Features, context: Features, progress: Any) -> Any:
    """Return the fields of the State in which no request is placed, and add the new requests to `queues`."""
    model_count, cut_count, host_count = problem.cost.shape
    is_usable, min_result_cost, max_link_cost = np.zeros(host_count, np.bool_), np.inf, 0.0
    for host in range(host_count):
        result_cost = min(problem.result_cost[:, host])
        is_usable[host] = result_cost < np.inf and problem.capacity[:, host].sum() > 0
        min_result_cost = min(min_result_cost, result_cost)
        for link_cost in problem.link_cost[host]:
            max_link_cost = max(max_link_cost, link_cost if link_cost < np.inf else 0.0)
    min_result_cost, has_usable_host = min_result_cost if min_result_cost < np.inf else 0.0, is_usable.any()
    min_cumulative_cost, by_model = np.zeros((model_count, cut_count)), np.zeros((3, model_count))
    min_costs, request_bytes, unplaced_costs = by_model[0], by_model[1], by_model[2]
    for model, layer_count in enumerate(problem.layer_counts):
        for layer in range(layer_count):
            min_cost = np.inf
            for host in range(host_count):
                if is_usable[host] or not has_usable_host:
                    min_cost = min(min_cost, problem.cost[model, layer + 1, host] - problem.cost[model, layer, host])
            min_cumulative_cost[model, layer + 1] = min_cumulative_cost[model, layer] + min_cost
        min_costs[model] = min_cumulative_cost[model, layer_count] + problem.bits[model, layer_count] * min_result_cost
        is_resident = problem.weight_rows[model] != NOT_RESIDENT
        request_bytes[model] = max((problem.activation_bytes if is_resident else problem.weight_bytes)[model])
        unplaced_costs[model] = min_costs[model] + max(problem.bits[model]) * max_link_cost
    is_pending = np.ones(len(problem.model_indices), np.bool_)
    pending_counts, lower_bound = np.zeros((model_count, host_count), np.int64), 0.0
    for request, model in enumerate(problem.model_indices):
        source, is_pending[request] = (
            problem.source_indices[request],
            not (queues.is_running and queues.is_declined[request]),
        )
        pending_counts[model, source] += is_pending[request]
        lower_bound += min_costs[model] * is_pending[request]
        if queues.is_running and queues.is_new[request]:
            queues.recent_totals[ARRIVAL_COUNT, source] += 1
            queues.recent_totals[ARRIVAL_COST, source] += min_costs[model]
    progress[0].cost_lower_bound = progress[0].committed_cost = lower_bound or 1.0
    capacity = np.minimum(problem.capacity, 1e24)  # ratios of an infinite budget would be NaN
    return State(
        capacity=capacity,
        free_capacity=capacity[:RESOURCE_COUNT].copy(),
        saved_capacity=capacity.copy(),
        saved_free_s=queues.free_s.copy(),
        request_bytes=request_bytes,
        pending_counts=pending_counts,
        is_pending=is_pending,
        min_cumulative_cost=min_cumulative_cost,
        min_request_cost=min_costs,
        unplaced_costs=unplaced_costs,
        min_result_cost_per_bit=min_result_cost,
        waits_s=np.zeros((2, host_count)),
        excess_costs=np.zeros((len(options), 3)),
        max_stops=np.zeros((cut_count, host_count), np.int64),
        new_bytes=np.zeros(cut_count),
        segments=np.zeros((3, len(options)), np.int64),
        stops=np.zeros(len(options), np.int64),
        placement=np.full((len(is_pending), cut_count), UNPLACED),
        options=options,
        context=context,
    )


@compiled.entry_point
def apply_action(
    problem: PackedProblem, state: State, queues: Queues, records: Any, action: int, inputs: Features, actions: Ints
) -> int:
    """Apply `action`, and then each action that has no alternative.

    Return the number of valid actions, or 0 at the end. They are written to `actions`, and their features to `inputs`.
    """
    progress, options, skip_action = records[0], state.options, len(problem.link_cost)
    while True:
        if action == FIRST_STEP:
            _start_request(problem, state, queues, progress)
        else:
            _apply_action(problem, state, queues, progress, action)
        options[:] = 0
        if progress.request == len(state.is_pending):
            state.context[:] = 0
            return 0
        step = _get_step(problem, progress)
        if queues.is_running:
            fill_waits(problem, state, queues, step)
        progress.scale, can_skip = features.compute_features(problem, state, step)
        if queues.is_running and progress.scale:
            can_skip = fill_queue_features(problem, state, queues, step, progress.scale)
        if can_skip:
            column = DECLINE_FEATURE_INDEX if queues.is_running else features.SKIP_FEATURE_INDEX
            options[skip_action, 0] = options[skip_action, column] = 1
        action_count, action = 0, 0
        for candidate in range(len(options)):
            if options[candidate, 0]:
                actions[action_count] = action = candidate
                for column in range(inputs.shape[1]):
                    offset = column - options.shape[1]
                    inputs[action_count, column] = options[candidate, column] if offset < 0 else state.context[offset]
                action_count += 1
        if action_count > 1:
            return action_count


@compiled.inline
def _get_step(problem: PackedProblem, progress: Any) -> PlacementStep:
    return PlacementStep(
        progress.request,
        problem.model_indices[progress.request],
        problem.destination_indices[progress.request],
        progress.cut,
        progress.current_host,
        progress.next_host,
        progress.ready_s,
        progress.estimated_cost,
        progress.cost_lower_bound,
    )


@compiled.outline
def _copy_matrix(source: Any, target: Any) -> None:
    """Copy `source` to `target`. A slice assignment takes seconds to compile."""
    for row in range(len(target)):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


@compiled.outline
def _start_request(problem: PackedProblem, state: State, queues: Queues, progress: Any) -> None:
    """Start the first pending request at or after `progress.request`."""
    while progress.request < len(state.is_pending) and not state.is_pending[progress.request]:
        progress.request += 1
    progress.estimated_cost = progress.committed_cost
    if progress.request == len(state.is_pending):
        return
    model, source = problem.model_indices[progress.request], problem.source_indices[progress.request]
    state.is_pending[progress.request] = False
    state.pending_counts[model, source] -= 1
    progress.cut, progress.current_host, progress.next_host = 0, source, NO_HOST
    progress.request_cost = progress.excess_cost = progress.ready_s = 0.0
    _copy_matrix(state.capacity, state.saved_capacity)
    _copy_matrix(state.capacity, state.free_capacity)
    _copy_matrix(queues.free_s, state.saved_free_s)
    first_row, weight_bytes = problem.weight_rows[model], problem.weight_bytes[model]
    for layer in range(0 if first_row == NOT_RESIDENT else problem.layer_counts[model]):
        for host in range(state.capacity.shape[1]):
            if state.capacity[first_row + layer, host]:
                state.free_capacity[MEMORY, host] += weight_bytes[layer + 1] - weight_bytes[layer]


@compiled.outline
def _apply_action(problem: PackedProblem, state: State, queues: Queues, progress: Any, action: int) -> None:
    is_valid, request = state.options[action, 0] > 0, progress.request
    if not is_valid or (progress.next_host == NO_HOST and action == len(problem.link_cost)):
        _skip_request(problem, state, queues, progress, is_valid and queues.is_running)
    else:
        excess_costs = state.excess_costs[action]
        progress.estimated_cost = progress.committed_cost + progress.excess_cost + excess_costs.sum()
        if progress.next_host == NO_HOST:
            progress.next_host = action
            return
        step = _get_step(problem, progress)
        _assign_segment(problem, state, queues, progress, step, step.cut + action + 1)
        progress.excess_cost += excess_costs[:SEND_COST_INDEX].sum()
        if progress.cut < problem.layer_counts[step.model]:
            return
        result_cost = problem.bits[step.model, progress.cut] * problem.result_cost[step.destination, step.next_host]
        total_cost = (
            progress.committed_cost + (progress.request_cost + result_cost) - state.min_request_cost[step.model]
        )
        progress.committed_cost = max(total_cost, 1e-9 * progress.cost_lower_bound)
    progress.request = request + 1
    _start_request(problem, state, queues, progress)


@compiled.outline
def _assign_segment(
    problem: PackedProblem, state: State, queues: Queues, progress: Any, step: PlacementStep, stop: int
) -> None:
    """Assign the layers from `step.cut` to `stop` to `step.next_host`."""
    model, start, sender, host = step.model, step.cut, step.current_host, step.next_host
    weight_bytes, first_row = problem.weight_bytes[model], problem.weight_rows[model]
    memory_bytes, reserved_bytes = weight_bytes[stop] - weight_bytes[start], 0.0
    if first_row != NOT_RESIDENT:
        memory_bytes += max(problem.activation_bytes[model, start:stop])
        for layer in range(start, stop):
            reserved_bytes += (weight_bytes[layer + 1] - weight_bytes[layer]) * state.capacity[first_row + layer, host]
            state.capacity[first_row + layer, host] = 1
    state.capacity[MEMORY, host] -= memory_bytes - reserved_bytes
    state.capacity[WORK, host] -= problem.work[model, stop, host] - problem.work[model, start, host]
    state.free_capacity[MEMORY, host] -= memory_bytes
    state.free_capacity[WORK, host] = state.capacity[WORK, host]
    state.placement[step.request, start:stop] = host
    progress.request_cost += problem.bits[model, start] * problem.link_cost[sender, host] + problem.segment_cost[host]
    progress.request_cost += problem.cost[model, stop, host] - problem.cost[model, start, host]
    progress.cut, progress.current_host, progress.next_host = stop, host, NO_HOST
    if queues.is_running:
        arrival_s = step.ready_s + state.waits_s[RADIO, host] + compute_transfer_s(problem, queues, step, host)
        if host != sender:
            queues.free_s[RADIO, sender] = queues.free_s[RADIO, host] = arrival_s
        progress.ready_s = arrival_s + problem.segment_cost[host] + state.waits_s[PROCESSOR, host]
        for row in (COMPUTE, LOAD):
            progress.ready_s += (
                queues.cumulative_s[row, model, stop, host] - queues.cumulative_s[row, model, start, host]
            )
        queues.free_s[PROCESSOR, host] = progress.ready_s
        queues.recent_totals[SEGMENT_COUNT, host] += 1
        queues.recent_totals[SEGMENT_COST, host] += state.min_request_cost[model]


@compiled.outline
def _skip_request(problem: PackedProblem, state: State, queues: Queues, progress: Any, is_declined: bool) -> None:
    """Leave the current request unplaced and, unless it `is_declined`, all later equal requests."""
    request, skipped_count = progress.request, 1
    if is_declined:
        queues.is_declined[request] = True
    else:
        for other in range(request + 1, len(state.is_pending)):
            if state.is_pending[other] and problem.request_keys[other] == problem.request_keys[request]:
                state.is_pending[other], skipped_count = False, skipped_count + 1
    state.pending_counts[problem.model_indices[request], problem.source_indices[request]] -= skipped_count - 1
    state.placement[request, 0] = UNPLACED
    _copy_matrix(state.saved_capacity, state.capacity)
    _copy_matrix(state.saved_free_s, queues.free_s)
    progress.unplaced_count += skipped_count
    progress.committed_cost += skipped_count * state.unplaced_costs[problem.model_indices[request]]
