"""What the solver infers from past decisions: each group's arrival rate and misses, and the resources' prices."""

import math

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.kernel import queries
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled
from uavsim.problems.medium import IDEAL

from .state import OPEN, Tables, Workspace

RADIO, PROCESSOR = 0, 1
MISS_WINDOW = 32  # `miss_fraction` is a moving average over this many requests
_MIN_TRUNCATED_OFFER_COUNT = 32  # `backlog_ends` omits no request from a shorter offer
_ARRIVAL_DECAY, _IDLE_HOST_DECAY, _IDLE_RADIO_DECAY = 0.9, 0.5, 0.7
_OVERLOAD_MISS_FRACTION = 0.05
_OVERLOAD_DEMAND = 80.0  # the demand, in requests, at a miss fraction of 1
_RADIO_ARRIVAL_WEIGHT = 0.25  # most later requests send only a small result
_MISS_COST_FACTOR = 20.0  # a miss costs this multiple of the longest deadline or idle cost


@compiled.inline
def link_offers(tables: Tables, workspace: Workspace, deadlines_s: Floats) -> None:
    """Link each group's offers into a list, oldest first, and count them."""
    context, offers = workspace.context[0], workspace.offers
    for group in tables.groups:
        group.head = group.tail = NONE
        group.offer_count, group.new_count, group.status, group.has_skipped_task = 0, 0, OPEN, False
    for index in range(context.offer_count):
        group, offer = tables.groups[workspace.group_indices[index]], offers[index]
        request_id = workspace.request_ids[index]
        offer.previous, offer.next, offer.deadline_s = group.tail, NONE, deadlines_s[request_id]
        if group.tail == NONE:
            group.head = index
        else:
            offers[group.tail].next = index
        group.tail = index
        group.offer_count += 1
        group.new_count += request_id > context.last_request_id
        context.last_request_id = max(context.last_request_id, request_id)


@compiled.inline
def unlink_offer(workspace: Workspace, group: Record, index: int) -> None:
    offer = workspace.offers[index]
    if offer.previous == NONE:
        group.head = offer.next
    else:
        workspace.offers[offer.previous].next = offer.next
    if offer.next == NONE:
        group.tail = offer.previous
    else:
        workspace.offers[offer.next].previous = offer.previous


@compiled.inline
def _update_group(group: Record, now_s: float) -> None:
    """Update the group's arrival rate and miss fraction. A waiting request that is no longer offered was dropped."""
    if group.new_count:
        gap_s = now_s - group.last_arrival_s
        if gap_s > 0:
            group.arrival_count = _ARRIVAL_DECAY * group.arrival_count + group.new_count
            group.arrival_span_s = _ARRIVAL_DECAY * group.arrival_span_s + gap_s
            group.gap_deviation_s = _ARRIVAL_DECAY * group.gap_deviation_s + abs(gap_s - group.last_gap_s)
            group.last_gap_s = gap_s
        decay = (1 - 1 / MISS_WINDOW) ** float(min(group.new_count, MISS_WINDOW // 4))
        group.recent_count = decay * group.recent_count + group.new_count
        group.last_arrival_s, group.recent_miss_count = now_s, decay * group.recent_miss_count
    group.waiting_count += group.new_count
    if group.offer_count < _MIN_TRUNCATED_OFFER_COUNT:
        group.recent_miss_count += max(0, group.waiting_count - group.offer_count)
        group.waiting_count = group.offer_count
    group.recent_miss_count = min(group.recent_miss_count, group.recent_count)
    group.miss_fraction = group.recent_miss_count / max(group.recent_count, MISS_WINDOW)
    is_active = group.arrival_count > 0 and now_s - group.last_arrival_s <= 2 * group.arrival_span_s
    group.rate_per_s = group.arrival_count / group.arrival_span_s if is_active else 0.0


@compiled.inline
def is_deadline_infeasible(workspace: Workspace, group: Record) -> bool:
    return bool(workspace.context[0].delay_s + group.idle_s > group.deadline_s * 1.001)


@compiled.inline
def update_groups(tables: Tables, workspace: Workspace) -> None:
    """Update each group's history, unlink its hopeless requests, and set the scales that all groups share."""
    context, offers = workspace.context[0], workspace.offers
    context.shortest_s = context.shortest_work_s = math.inf
    context.miss_cost = context.max_miss_fraction = 0.0
    for group in tables.groups:
        _update_group(group, context.now_s)
        min_latency_s = context.delay_s + group.idle_s
        group.is_infeasible = is_deadline_infeasible(workspace, group)
        has_hopeless_request = False
        if group.last_on_time_s > -math.inf and not group.is_infeasible:
            while group.head != group.tail and offers[group.head].deadline_s < context.now_s + 0.9 * min_latency_s:
                unlink_offer(workspace, group, group.head)
                has_hopeless_request = True
        is_truncated = group.offer_count >= _MIN_TRUNCATED_OFFER_COUNT
        if has_hopeless_request and is_truncated:  # the drops cannot be counted
            group.miss_fraction = max(group.miss_fraction, 0.2)
        group.is_overloaded = group.miss_fraction > _OVERLOAD_MISS_FRACTION
        if not group.is_overloaded:
            group.overload_start_s = context.now_s
        if (group.offer_count or group.rate_per_s) and group.idle_s < math.inf:
            scale_s = max(group.idle_cost, group.deadline_s if group.deadline_s < math.inf else 10 * group.idle_cost)
            context.miss_cost = max(context.miss_cost, _MISS_COST_FACTOR * scale_s)
            if not group.is_infeasible:
                context.shortest_s = min(context.shortest_s, group.idle_s)
                context.shortest_work_s = min(context.shortest_work_s, group.work_s)
                context.max_miss_fraction = max(context.max_miss_fraction, group.miss_fraction)


@compiled.inline
def _is_radio_contended(kernel: Kernel, now_s: float) -> bool:
    """Return whether a routable hop has been waiting, or a running hop shares its channel."""
    header = kernel.header[0]
    for queue in kernel.hop_queues[: header.hop_queue_count]:
        if queue.receiver >= 0 and kernel.jobs[queue.head].ready_s < now_s:
            return True
    job_index = header.head
    while job_index != NONE:
        radio = kernel.nodes[kernel.jobs[job_index].node]
        if radio.contender_count or radio.contender_load > 1e-15:
            return True
        job_index = kernel.jobs[job_index].next
    return False


@compiled.inline
def get_use_window(tables: Tables) -> int:
    """Return the number of placements over which the use counts decay."""
    return max(32, 4 * len(tables.hosts))


@compiled.inline
def compute_core_time_fraction(node: Record) -> float:
    """Return the processor time that a saturated `node` spends per second of a segment's time."""
    batch_factor = 1 + node.marginal_cost * (node.max_batch_size - 1)
    return float(min(1.0, batch_factor / node.max_batch_size) / node.core_count)


@compiled.inline
def _predict_arrival_count(group: Record, now_s: float, window_s: float) -> float:
    """Return the expected number of arrivals in the next `window_s`. Regular arrivals keep their period."""
    if group.gap_deviation_s < 0.4 * group.arrival_span_s:
        window_s = group.last_gap_s * np.floor((now_s - group.last_arrival_s + window_s) / group.last_gap_s)
    return float(group.rate_per_s * window_s)


@compiled.inline
def update_prices(tables: Tables, workspace: Workspace, kernel: Kernel) -> None:
    """Read the backlogs, and price each busy resource by the number of later requests that will queue for it.

    That number is the resource's share of the recent placements, times the demand: the requests that wait or will
    arrive during the backlog, and more if requests miss their deadlines.
    """
    context, backlog_s = workspace.context[0], workspace.node_backlog_s
    for node_index in range(backlog_s.shape[1]):
        backlog_s[RADIO, node_index] = 0.0
    if kernel.header[0].medium != IDEAL:
        queries.read_radio_backlog(kernel, backlog_s[RADIO], context.now_s)
    queries.read_processor_backlog(kernel, backlog_s[PROCESSOR], context.now_s)
    window_s = arrival_count = waiting_count = 0.0
    for node_index in tables.packed.host_indices:
        window_s = max(window_s, backlog_s[PROCESSOR, node_index])
    for group in tables.groups:
        arrival_count += _predict_arrival_count(group, context.now_s, window_s)
        waiting_count += min(group.waiting_count - group.new_count, 1000)
    arrival_count = min(arrival_count, kernel.header[0].job_count)
    backlog_demand = waiting_count + _OVERLOAD_DEMAND * context.max_miss_fraction
    demand = (backlog_demand + arrival_count) / get_use_window(tables)
    radio_demand = (backlog_demand + _RADIO_ARRIVAL_WEIGHT * arrival_count) / get_use_window(tables)
    for index, node_index in enumerate(tables.packed.host_indices):
        host, node = tables.hosts[index], kernel.nodes[node_index]
        fraction = compute_core_time_fraction(node)
        host.segment_count = node.segment_count
        host.backlog_s = backlog_s[PROCESSOR, node_index] * fraction * node.core_count
        host.price = demand * workspace.use_counts[node_index] * fraction
        if node.free_core_count and node.head == NONE:
            workspace.use_counts[node_index] *= _IDLE_HOST_DECAY
            host.price = 0.0
    if not _is_radio_contended(kernel, context.now_s):
        context.radio_use_count *= _IDLE_RADIO_DECAY
    context.radio_price = radio_demand * context.radio_use_count


@compiled.inline
def record_placement(tables: Tables, workspace: Workspace, plan_index: int) -> None:
    context, plan, path = workspace.context[0], workspace.plans[plan_index], workspace.paths[plan_index]
    group, decay = tables.groups[plan.group], 1 - 1 / get_use_window(tables)
    group.waiting_count -= 1
    queue_length = group.rate_per_s * plan.wait_s + group.waiting_count - group.new_count + 1
    group.queue_length += (max(0.0, queue_length) - group.queue_length) / MISS_WINDOW
    for other in tables.groups[: len(tables.groups) if plan.load_s else 0]:
        other.queue_length *= 0.5 if other.layer_offset == group.layer_offset else 1.0  # the load adds a host
    group.last_on_time_s = group.last_on_time_s if plan.is_late else context.now_s
    group.recent_miss_count += plan.is_late + max(plan.miss_count, 0.0)
    context.radio_use_count = decay * context.radio_use_count + (plan.airtime_s > 0)
    for node_index in tables.packed.host_indices:
        workspace.use_counts[node_index] *= decay
    for layer in range(tables.packed.layer_counts[tables.packed.model_indices[plan.group]]):
        if layer == 0 or path[layer] != path[layer - 1]:
            workspace.use_counts[tables.packed.host_indices[path[layer]]] += 1
