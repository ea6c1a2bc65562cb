"""The features that follow those of `features` in a policy that trains in runs: waits, deadlines and arrival rates."""

import numpy as np

from uavsim.jit import compiled

from ..common.packed import NOT_RESIDENT, PackedProblem
from .features import (
    CONTEXT_FEATURE_COUNT,
    NO_HOST,
    OPTION_FEATURE_COUNT,
    Features,
    PlacementStep,
    State,
    clip_log1p,
    compute_fraction,
    compute_log_ratio,
)
from .queues import ARRIVAL_COST, ARRIVAL_COUNT, COMPUTE, LOAD, PROCESSOR, RADIO, SEGMENT_COST, SEGMENT_COUNT, Queues

QUEUE_OPTION_FEATURE_COUNT, QUEUE_CONTEXT_FEATURE_COUNT = 18, 15
DECLINE_FEATURE_INDEX = OPTION_FEATURE_COUNT + QUEUE_OPTION_FEATURE_COUNT - 1
_MIN_DECLINED_SLACK_FRACTION = 0.75  # a request that needs less of its slack cannot be declined
_MIN_WAIT_S = 1e-9


@compiled.inline
def compute_transfer_s(problem: PackedProblem, queues: Queues, step: PlacementStep, host: int) -> float:
    return float(problem.bits[step.model, step.cut] * queues.link_s_per_bit[step.current_host, host])


@compiled.outline
def _find_airtime_backlog_s(queues: Queues, sender: int) -> float:
    """Return the longest backlog of the radios with which `sender` shares airtime."""
    backlog_s = 0.0
    for host in range(queues.free_s.shape[1] if queues.has_shared_airtime else 0):
        if host == sender or queues.direct_rate_bps[sender, host]:
            backlog_s = max(backlog_s, queues.free_s[RADIO, host])
    return backlog_s


@compiled.outline
def fill_waits(problem: PackedProblem, state: State, queues: Queues, step: PlacementStep) -> None:
    """Fill `state.waits_s` with the time that the current tensor would wait for the radios, and then the processor."""
    free_s, waits_s, sender = queues.free_s, state.waits_s, step.current_host
    airtime_s = _find_airtime_backlog_s(queues, sender)
    for host in range(waits_s.shape[1]):
        send_s = step.ready_s
        if host != sender and queues.has_radio_queues:
            send_s = max(send_s, airtime_s, free_s[RADIO, sender], free_s[RADIO, host])
        arrival_s = send_s + compute_transfer_s(problem, queues, step, host) + problem.segment_cost[host]
        waits_s[RADIO, host] = send_s - step.ready_s
        waits_s[PROCESSOR, host] = max(0.0, free_s[PROCESSOR, host] - arrival_s)


@compiled.outline
def fill_queue_features(
    problem: PackedProblem, state: State, queues: Queues, step: PlacementStep, scale: float
) -> bool:
    """Fill the last columns of `state.options` and `state.context`. Return whether the request may be declined."""
    model, cut, layer_count = step.model, step.cut, problem.layer_counts[step.model]
    compute_s, load_s = queues.cumulative_s[COMPUTE, model], queues.cumulative_s[LOAD, model]
    slack_s, first_row = max(0.0, queues.slack_s[step.request]), problem.weight_rows[model]
    airtime_s = _find_airtime_backlog_s(queues, step.current_host)
    min_finish_s, wait_of_min_s, action_of_min = np.inf, 0.0, 0
    for action in range(len(state.options)):
        if not state.options[action, 0]:
            continue
        host = action if step.next_host == NO_HOST else step.next_host
        stop = state.stops[action]
        radio_wait_s, processor_wait_s = state.waits_s[RADIO, host], state.waits_s[PROCESSOR, host]
        transfer_s = compute_transfer_s(problem, queues, step, host)
        segment_load_s = load_s[stop, host] - load_s[cut, host]
        duration_s = compute_s[stop, host] - compute_s[cut, host] + segment_load_s
        end_s = step.ready_s + radio_wait_s + transfer_s + problem.segment_cost[host] + processor_wait_s + duration_s
        finish_s = end_s + compute_s[layer_count, host] - compute_s[stop, host]
        if finish_s < min_finish_s:
            min_finish_s, wait_of_min_s, action_of_min = finish_s, radio_wait_s + processor_wait_s, action
        overrun_s = max(0.0, end_s - queues.next_epoch_s)
        out = state.options[action, OPTION_FEATURE_COUNT:]
        out[0], out[1] = clip_log1p(radio_wait_s / scale), clip_log1p(processor_wait_s / scale)
        out[2], out[3] = clip_log1p(segment_load_s / scale), clip_log1p(transfer_s / scale)
        out[4], out[5] = clip_log1p(duration_s / scale), clip_log1p(airtime_s / scale) if transfer_s else 0.0
        out[6], out[7] = 2 * compute_fraction(finish_s, slack_s), finish_s > slack_s
        out[8] = clip_log1p(overrun_s / queues.epoch_s)
        out[9] = first_row != NOT_RESIDENT and state.capacity[first_row + cut, host] > 0
        _fill_demand_features(queues, host, state.min_request_cost[model], duration_s, overrun_s, out[10:17])
    out = state.context[CONTEXT_FEATURE_COUNT:]
    out[0], out[1] = 2 * compute_fraction(min_finish_s, slack_s), clip_log1p(airtime_s / scale)
    out[2] = min_finish_s > slack_s
    _fill_run_features(problem, state, queues, step, scale, out[3:])
    is_urgent = min_finish_s > _MIN_DECLINED_SLACK_FRACTION * slack_s
    can_decline = cut == 0 and step.next_host == NO_HOST and is_urgent and wait_of_min_s > _MIN_WAIT_S
    # The row of declining describes what is declined. An empty row would soon lose every logit comparison in training.
    for column in range(state.options.shape[1] if can_decline else 0):
        state.options[len(problem.link_cost), column] = state.options[action_of_min, column]
    return can_decline


@compiled.outline
def _fill_demand_features(
    queues: Queues, host: int, request_cost: float, duration_s: float, overrun_s: float, out: Features
) -> None:
    """Fill `out` with the recent arrivals and segments at `host`, which a segment of `duration_s` may block."""
    arrival_count, arrival_cost = queues.recent_totals[ARRIVAL_COUNT, host], queues.recent_totals[ARRIVAL_COST, host]
    segment_count, segment_cost = queues.recent_totals[SEGMENT_COUNT, host], queues.recent_totals[SEGMENT_COST, host]
    if arrival_count:
        rate_per_s = arrival_count / queues.history_s
        out[0], out[1] = clip_log1p(arrival_cost / queues.history_s), clip_log1p(rate_per_s * duration_s) / 2
        out[2] = clip_log1p(rate_per_s * min(duration_s, overrun_s)) / 2
        out[3] = compute_log_ratio(request_cost * arrival_count, arrival_cost)
    if segment_count:
        out[4] = compute_fraction(segment_count, 0.5)
        out[5] = clip_log1p(segment_count / queues.history_s * duration_s) / 2
        out[6] = compute_log_ratio(request_cost * segment_count, segment_cost)


@compiled.outline
def _fill_run_features(
    problem: PackedProblem, state: State, queues: Queues, step: PlacementStep, scale: float, out: Features
) -> None:
    """Fill `out` with the medium, the request's age, and the demand and the mean backlog of the reachable hosts."""
    model, layer_count = step.model, problem.layer_counts[step.model]
    capacity, backlog_s = 0.0, 0.0  # in units of the fastest host, and weighted by speed
    for host in range(len(problem.link_cost)):
        if problem.link_cost[step.current_host, host] < np.inf:
            speed = compute_fraction(state.min_request_cost[model], problem.cost[model, layer_count, host])
            capacity, backlog_s = capacity + 2 * speed, backlog_s + 2 * speed * queues.free_s[PROCESSOR, host]
    capacity = max(capacity, 1e-9)
    arrival_count, arrival_cost = queues.recent_totals[ARRIVAL_COUNT].sum(), queues.recent_totals[ARRIVAL_COST].sum()
    out[0], out[1], out[2] = 1, queues.has_radio_queues, queues.has_shared_airtime
    out[3], out[4] = queues.slack_s[step.request] < np.inf, queues.next_epoch_s / queues.epoch_s > 0.999
    out[5], out[6] = clip_log1p(queues.age_s[step.request] / scale) / 2, clip_log1p(step.ready_s / scale)
    out[7], out[8] = compute_log_ratio(queues.epoch_s, scale), clip_log1p(backlog_s / capacity / scale)
    out[9] = 2 * compute_fraction(arrival_cost / queues.history_s, capacity)
    out[10] = clip_log1p(arrival_count / queues.history_s * scale) / 2
    out[11] = compute_log_ratio(state.min_request_cost[model] * arrival_count, arrival_cost)
