"""The cost to other groups' future requests of occupying a host, which no running job can be preempted from."""

import math

from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled
from uavsim.problems.medium import IDEAL

from .history import compute_core_time_fraction
from .state import Tables, Workspace

_REGRET_WEIGHT = 0.5  # not every blocked request needs the host
_NEGLIGIBLE_HARM_COUNT = 0.05
_MAX_TABLE_SIZE = 2048  # groups × hosts. A larger swarm has hosts to spare, and the estimate would be slow


@compiled.inline
def _compute_loss_fraction(load: float, capacity: float) -> float:
    """Return the blocking probability of an M/M/1/K queue that holds `capacity` jobs."""
    if abs(load - 1) < 1e-6:
        return 1 / (capacity + 1)
    if load > 1:
        return float((1 - 1 / load) / (1 - load ** -(capacity + 1)))
    power = load**capacity
    return float((1 - load) * power / (1 - load * power))


@compiled.inline
def _compute_service_rate(tables: Tables, kernel: Kernel, group_index: int, host_index: int) -> float:
    """Return the rate at which the cores of a host that no long job blocks can serve a group on time."""
    packed, host = tables.packed, tables.hosts[host_index]
    model, node = packed.model_indices[group_index], kernel.nodes[packed.host_indices[host_index]]
    slack_s = tables.groups[group_index].deadline_s - tables.whole_s[group_index, host_index]
    time_s = max(tables.time_s[model, packed.layer_counts[model], host_index], 1e-9)
    if not slack_s >= 4 * tables.load_s[model, packed.layer_counts[model], host_index]:
        return 0.0
    rate_per_s = 1 / (time_s * compute_core_time_fraction(node))
    long_work_s = host.backlog_s / compute_core_time_fraction(node) - host.segment_count * time_s
    if long_work_s > min(0.25 * slack_s, time_s):
        rate_per_s *= max(0.0, 1 - host.segment_count / node.core_count)
    return float(rate_per_s)


@compiled.inline
def _add_regret(tables: Tables, kernel: Kernel, group_index: int) -> None:
    """Charge the group's best host with the latency that the group would lose by using its second best."""
    best_index, best_s, second_best_s = 0, math.inf, math.inf
    for index, host in enumerate(tables.hosts):
        latency_s = tables.whole_s[group_index, index] + host.backlog_s
        second_best_s = min(second_best_s, max(best_s, latency_s))
        if latency_s < best_s:
            best_index, best_s = index, latency_s
    best_host, rate_per_s = tables.hosts[best_index], tables.groups[group_index].rate_per_s
    core_count = kernel.nodes[tables.packed.host_indices[best_index]].core_count
    if best_s < math.inf and best_host.segment_count + 1 >= core_count:
        best_host.victim_rate_per_s += rate_per_s
        best_host.regret += rate_per_s * (second_best_s - best_s)


@compiled.inline
def _add_miss_rates(tables: Tables, kernel: Kernel, group_index: int, total_rate_per_s: float, wait_s: float) -> None:
    """Charge each host with the rate at which the group would miss more deadlines without one of its cores.

    The group's requests already wait for `wait_s`.
    """
    group = tables.groups[group_index]
    for index, host in enumerate(tables.hosts):
        rate_per_s = _compute_service_rate(tables, kernel, group_index, index)
        if rate_per_s:
            core_count = kernel.nodes[tables.packed.host_indices[index]].core_count
            remaining_fraction = 1 - rate_per_s / core_count / total_rate_per_s
            slack_s = group.deadline_s - tables.whole_s[group_index, index]
            capacity = max(1.0, total_rate_per_s * (group.deadline_s + slack_s))  # doubled for constant times
            loss_fraction = 1.0
            if remaining_fraction > 1e-6:
                load = host.utilisation / remaining_fraction
                loss_fraction = _compute_loss_fraction(load, max(1.0, capacity * remaining_fraction))
            loss_fraction -= _compute_loss_fraction(host.utilisation, capacity)
            host.miss_rate_per_s += group.rate_per_s * loss_fraction
            host.tolerance_s = min(host.tolerance_s, max(0.0, slack_s - wait_s))


@compiled.inline
def _estimate_group_wait_s(tables: Tables, workspace: Workspace, group_index: int) -> float:
    """Return twice the wait of the group's next request, since its queue may be growing, or infinity in overload."""
    group, wait_s = tables.groups[group_index], math.inf
    for index, host in enumerate(tables.hosts):
        wait_s = min(wait_s, tables.whole_s[group_index, index] + host.backlog_s - group.idle_s)
    if group.head != NONE:
        wait_s += workspace.context[0].now_s + group.deadline_s - workspace.offers[group.head].deadline_s
    return math.inf if group.is_overloaded else 2 * wait_s


@compiled.inline
def _estimate_load_gain(tables: Tables, workspace: Workspace, kernel: Kernel, group_index: int) -> None:
    """Set what the group's later requests would gain from its model on one more host, at another model's expense.

    That is nothing while a load is in progress, since the effect of that load is not known yet.
    """
    context, group = workspace.context[0], tables.groups[group_index]
    context.eviction_discount = context.load_gain_per_s = 0.0
    for node_index in tables.packed.host_indices:
        if kernel.nodes[node_index].storage_free_s > context.now_s:
            return
    for index in range(context.plan_count):
        if workspace.plans[index].load_s:
            return
    for other in tables.groups:
        if other.layer_offset == group.layer_offset:
            context.eviction_discount += other.queue_length
            context.load_gain_per_s += other.rate_per_s * other.miss_fraction
        elif other.rate_per_s:
            context.eviction_discount -= 2 * other.queue_length
    context.eviction_discount = min(max(context.eviction_discount, 0.0), 1.0)


@compiled.outline
def estimate_blocking(tables: Tables, workspace: Workspace, kernel: Kernel, group_index: int) -> None:
    """Set each host's blocking costs for a request of `group_index`.

    The affected groups are those with much shorter requests or, if it may evict weights, all with another model.
    """
    packed, group, may_evict = tables.packed, tables.groups[group_index], False
    model = packed.model_indices[group_index]
    for index, host in enumerate(tables.hosts):
        host.utilisation = host.miss_rate_per_s = host.victim_rate_per_s = host.regret = 0.0
        host.tolerance_s = math.inf
        may_evict |= tables.load_s[model, packed.layer_counts[model], index] > 0
    if may_evict:
        _estimate_load_gain(tables, workspace, kernel, group_index)
    for has_utilisation in range(2 if tables.whole_s.size <= _MAX_TABLE_SIZE else 0):
        for other_index, other in enumerate(tables.groups):
            is_affected = 2 * other.work_s < group.work_s or group.is_infeasible != 0
            is_affected |= may_evict and other.layer_offset != group.layer_offset
            if not (is_affected and other.rate_per_s) or other.is_infeasible:
                continue
            total_rate_per_s = 0.0
            for index in range(len(tables.hosts) if other.deadline_s < math.inf else 0):
                total_rate_per_s += _compute_service_rate(tables, kernel, other_index, index)
            if not has_utilisation:
                _add_regret(tables, kernel, other_index)
                for index in range(len(tables.hosts) if total_rate_per_s else 0):
                    if _compute_service_rate(tables, kernel, other_index, index):
                        tables.hosts[index].utilisation += other.rate_per_s / total_rate_per_s
            elif total_rate_per_s:
                wait_s = _estimate_group_wait_s(tables, workspace, other_index)
                _add_miss_rates(tables, kernel, other_index, total_rate_per_s, wait_s)


@compiled.inline
def estimate_radio_blocking(tables: Tables, kernel: Kernel) -> None:
    """Set the rate of each host's own requests that need its radio, and the wait after which they are lost."""
    for host in tables.hosts:
        host.send_rate_per_s, host.send_tolerance_s = 0.0, math.inf
    for index, group in enumerate(tables.groups):
        source = tables.packed.source_indices[index]
        needs_radio = kernel.header[0].medium != IDEAL and group.destination != tables.packed.host_indices[source]
        if needs_radio and group.rate_per_s and not group.is_infeasible:
            host, tolerance_s = tables.hosts[source], group.deadline_s - group.idle_s
            if group.frame_key != NONE:
                tolerance_s = min(tolerance_s, 1 / group.rate_per_s)
            if tolerance_s < math.inf:
                host.send_rate_per_s += group.rate_per_s
                host.send_tolerance_s = min(host.send_tolerance_s, tolerance_s)


@compiled.inline
def _compute_regret(host: Record, blocked_s: float) -> float:
    """Return the latency that other groups lose if `host` is blocked: each request waits, or uses another host."""
    return float(_REGRET_WEIGHT * blocked_s * min(host.regret, host.victim_rate_per_s * blocked_s / 2))


@compiled.inline
def compute_segment_penalty(
    workspace: Workspace, group: Record, host: Record, node: Record, time_s: float, load_s: float, is_whole: bool
) -> tuple[float, float]:
    """Return the latency that a segment costs later requests, and their expected misses.

    A load also serves the later requests of `group`. That offsets its time if it fills free memory, or if it puts
    a whole model whose requests queue in place of one whose requests do not.
    """
    context = workspace.context[0]
    cost, blocked_s, tolerance_s, gain_count = host.price * time_s, time_s, host.tolerance_s, 0.0
    if load_s and node.reserved_bytes + node.cached_bytes + load_s * node.load_bytes_per_s > node.memory_bytes:
        discount = context.eviction_discount * is_whole
        reload_s = max(load_s, context.max_weight_bytes / node.load_bytes_per_s)
        cost += (1 - 2 * discount) * load_s
        cost += (1 - discount) * _compute_regret(host, time_s + load_s + reload_s)
        blocked_s, tolerance_s = time_s + load_s + reload_s, 0.0
        gain_count = is_whole * min(context.load_gain_per_s, 1 / (time_s * compute_core_time_fraction(node))) * load_s
    else:
        cost += _compute_regret(host, time_s) - load_s * group.arrival_count / (group.arrival_count + 1)
    harm_count = host.miss_rate_per_s * max(0.0, blocked_s - tolerance_s)
    return cost, max(0.0, harm_count - gain_count - _NEGLIGIBLE_HARM_COUNT)
