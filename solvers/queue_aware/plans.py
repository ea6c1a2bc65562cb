"""A candidate placement as kernel steps, its estimate from the backlogs, and the search for such placements."""

import math

from uavsim.arrays import Ints
from uavsim.engine.kernel.pools import append_step
from uavsim.engine.kernel.state import COMPUTE, DELAY, SEND, WAIT, Kernel
from uavsim.jit import compiled
from uavsim.problems.medium import IDEAL

from ..common.packed import MEMORY, NOT_RESIDENT, RESOURCE_COUNT, UNPLACED, WORK, PackedProblem
from ..common.paths import insert_request, reserve_path
from .blocking import compute_segment_penalty
from .history import RADIO, compute_core_time_fraction
from .state import Tables, Workspace


@compiled.inline
def get_submission_index(workspace: Workspace, plan_index: int) -> int:
    return min(plan_index, len(workspace.submissions) - 1)


@compiled.outline
def has_capacity(packed: PackedProblem, group_index: int, path: Ints) -> bool:
    """Return whether `path` fits in the free memory and budget."""
    fits = reserve_path(packed, group_index, path, packed.capacity, 1.0) < 0
    reserve_path(packed, group_index, path, packed.capacity, -1.0)
    return bool(fits)


@compiled.inline
def _get_wait_s(tables: Tables, kernel: Kernel, host_index: int, arrival_s: float) -> float:
    """Return the estimated time that a segment waits for a core, if it reaches its host after `arrival_s`."""
    host = tables.hosts[host_index]
    has_free_core = host.segment_count < kernel.nodes[tables.packed.host_indices[host_index]].core_count
    return 0.0 if has_free_core else float(max(0.0, host.backlog_s - arrival_s))


@compiled.inline
def _compute_load_s(tables: Tables, kernel: Kernel, group_index: int, host: int, start: int, stop: int) -> float:
    """Return the load time of layers `start` to `stop` on `host`.

    `tables.load_s` takes each layer that fits in never-used memory as preloaded, although they may not fit together.
    """
    packed, model = tables.packed, tables.packed.model_indices[group_index]
    node_index, offset = packed.host_indices[host], tables.groups[group_index].layer_offset
    node = kernel.nodes[node_index]
    unused_bytes, load_bytes = node.unused_bytes, 0.0
    if not 0 < unused_bytes < packed.weight_bytes[model, stop] - packed.weight_bytes[model, start]:
        return float(tables.load_s[model, stop, host] - tables.load_s[model, start, host])
    for layer in range(offset + start, offset + stop):
        weights = kernel.weights[node_index, layer]
        if weights.ready_s == math.inf:
            if weights.size_bytes <= unused_bytes:
                unused_bytes -= weights.size_bytes
            else:
                load_bytes += weights.size_bytes
    return float(load_bytes / node.load_bytes_per_s)


@compiled.entry_point
def build_plan(tables: Tables, workspace: Workspace, kernel: Kernel, plan_index: int, wait_s: float) -> None:
    """Write the steps of path `plan_index`, as the engine will build them, and the plan's costs without a forecast."""
    packed, context = tables.packed, workspace.context[0]
    plan, path = workspace.plans[plan_index], workspace.paths[plan_index]
    group = tables.groups[plan.group]
    model, sender = packed.model_indices[plan.group], packed.source_indices[plan.group]
    submission_index, layer_count = get_submission_index(workspace, plan_index), packed.layer_counts[model]
    steps, submission = workspace.steps[submission_index], workspace.submissions[submission_index]
    submission.node, submission.frame_key = packed.host_indices[sender], group.frame_key
    step_count = append_step(steps, 0, WAIT, 0, wait_s) if wait_s else 0
    plan.idle_s = plan.estimate_s = wait_s
    plan.airtime_s = plan.load_s = plan.energy_cost = plan.extra_cost = plan.harm_count = 0.0
    plan.batch_factor, plan.shares_host, start, memory_bytes = 1.0, False, 0, 0.0
    for stop in range(1, layer_count + 1):
        if packed.weight_rows[model] == NOT_RESIDENT:
            memory_bytes = packed.weight_bytes[model, stop] - packed.weight_bytes[model, start]
        else:
            memory_bytes = max(memory_bytes, packed.activation_bytes[model, stop - 1])
        if stop < layer_count and path[stop] == path[start]:
            continue
        host, bits = path[start], tables.bits[model, start]
        node_index, airtime_s = packed.host_indices[host], bits * tables.link_s_per_bit[sender, host]
        if host != sender:
            step_count = append_step(steps, step_count, SEND, node_index, bits)
            plan.estimate_s = max(plan.estimate_s, workspace.node_backlog_s[RADIO, packed.host_indices[sender]])
            receiver = tables.hosts[host]
            plan.harm_count += receiver.send_rate_per_s * max(0.0, airtime_s - receiver.send_tolerance_s)
            plan.energy_cost += bits * packed.link_cost[sender, host] - airtime_s
        if tables.delay_s[host]:
            step_count = append_step(steps, step_count, DELAY, 0, tables.delay_s[host])
        time_s = tables.time_s[model, stop, host] - tables.time_s[model, start, host]
        table_load_s = tables.load_s[model, stop, host] - tables.load_s[model, start, host]
        load_s = _compute_load_s(tables, kernel, plan.group, host, start, stop)
        step, node = steps[step_count], kernel.nodes[node_index]
        step_count = append_step(steps, step_count, COMPUTE, node_index, time_s)
        step.first_layer, step.stop_layer = group.layer_offset + start, group.layer_offset + stop
        step.first_layer += group.is_task  # a step without layers is never batched
        step.memory_bytes = memory_bytes
        plan.estimate_s += airtime_s + tables.delay_s[host] + load_s
        plan.estimate_s += _get_wait_s(tables, kernel, host, plan.estimate_s) + time_s
        plan.idle_s += airtime_s + tables.delay_s[host] + load_s + time_s
        plan.airtime_s += airtime_s
        plan.load_s += load_s
        plan.shares_host |= tables.hosts[host].segment_count > 0
        plan.energy_cost += packed.cost[model, stop, host] - packed.cost[model, start, host] - time_s - table_load_s
        if not group.is_task:
            plan.batch_factor = max(plan.batch_factor, 1 + node.marginal_cost * (node.max_batch_size - 1))
        cost, harm_count = compute_segment_penalty(
            workspace, group, tables.hosts[host], node, time_s, load_s, stop - start == layer_count
        )
        plan.extra_cost += cost
        plan.harm_count += harm_count
        sender, start, memory_bytes = host, stop, 0.0
    if packed.host_indices[sender] != group.destination:
        bits, destination = tables.bits[model, layer_count], packed.destination_indices[plan.group]
        step_count = append_step(steps, step_count, SEND, group.destination, bits)
        airtime_s = bits * tables.result_s_per_bit[destination, sender]
        plan.energy_cost += bits * packed.result_cost[destination, sender] - airtime_s
        plan.airtime_s += airtime_s
        plan.idle_s += airtime_s
        plan.estimate_s += airtime_s
    plan.extra_cost += plan.energy_cost + context.radio_price * plan.airtime_s + context.miss_cost * plan.harm_count
    plan.extra_cost += 0.0 if kernel.weights.shape[1] else plan.load_s
    submission.step_count = step_count


@compiled.outline
def book_plan(tables: Tables, workspace: Workspace, kernel: Kernel, plan_index: int, sign: int) -> None:
    """Add plan `plan_index` to the reservations, backlogs and forecasts, or remove it if `sign` is -1."""
    packed, group_index, path = tables.packed, workspace.plans[plan_index].group, workspace.paths[plan_index]
    model, sender = packed.model_indices[group_index], packed.source_indices[group_index]
    reserve_path(packed, group_index, path, packed.capacity, float(sign))
    workspace.submissions[get_submission_index(workspace, plan_index)].is_active = sign > 0
    for layer in range(packed.layer_counts[model]):
        host, node = path[layer], kernel.nodes[packed.host_indices[path[layer]]]
        time_s = tables.time_s[model, layer + 1, host] - tables.time_s[model, layer, host]
        tables.hosts[host].backlog_s += sign * time_s * compute_core_time_fraction(node)
        if layer == 0 or host != sender:
            airtime_s = tables.bits[model, layer] * tables.link_s_per_bit[sender, host]
            tables.hosts[host].segment_count += sign
            if kernel.header[0].medium != IDEAL:
                workspace.node_backlog_s[RADIO, packed.host_indices[sender]] += sign * airtime_s
        sender = host


@compiled.inline
def _compute_whole_cost(tables: Tables, group_index: int, host: int) -> tuple[float, float, float]:
    """Return the idle cost of running a whole request on `host`, and the times of its input and result transfers."""
    packed = tables.packed
    model, source = packed.model_indices[group_index], packed.source_indices[group_index]
    layer_count, destination = packed.layer_counts[model], packed.destination_indices[group_index]
    input_bits, result_bits = tables.bits[model, 0], tables.bits[model, layer_count]
    if packed.link_cost[source, host] + packed.result_cost[destination, host] == math.inf:
        return math.inf, math.inf, math.inf
    cost = input_bits * packed.link_cost[source, host] + result_bits * packed.result_cost[destination, host]
    cost += packed.cost[model, layer_count, host] + tables.delay_s[host]
    return (
        cost,
        input_bits * tables.link_s_per_bit[source, host],
        result_bits * tables.result_s_per_bit[destination, host],
    )


@compiled.outline
def estimate_hosts(tables: Tables, workspace: Workspace, kernel: Kernel, group_index: int, deadline_s: float) -> None:
    """Set each host's `estimate` to the cost of a whole request there, and its segment cost for `search_path`."""
    packed, context, group = tables.packed, workspace.context[0], tables.groups[group_index]
    model, source = packed.model_indices[group_index], packed.source_indices[group_index]
    layer_count, radio_wait_s = packed.layer_counts[model], workspace.node_backlog_s[RADIO, packed.host_indices[source]]
    for index, host in enumerate(tables.hosts):
        cost, input_s, result_s = _compute_whole_cost(tables, group_index, index)
        time_s = tables.time_s[model, layer_count, index]
        load_s = _compute_load_s(tables, kernel, group_index, index, 0, layer_count)
        wait_s = 0.0 if index == source else radio_wait_s
        wait_s += _get_wait_s(tables, kernel, index, wait_s + input_s + tables.delay_s[index] + load_s)
        wait_s += load_s - tables.load_s[model, layer_count, index]  # `cost` and `whole_s` have only the latter
        node = kernel.nodes[packed.host_indices[index]]
        penalty, harm_count = compute_segment_penalty(workspace, group, host, node, time_s, load_s, True)
        penalty += context.miss_cost * harm_count
        host.estimate = cost + wait_s + penalty + (context.radio_price + context.radio_stretch) * (input_s + result_s)
        if context.now_s + tables.whole_s[group_index, index] + wait_s > deadline_s:
            host.estimate += context.miss_cost * (0.5 if load_s and group.is_overloaded else 1.0)
        host.is_tried = not (cost < math.inf and tables.whole_s[group_index, index] < math.inf)
        packed.segment_cost[index] = tables.delay_s[index] + (wait_s if cost < math.inf else 0.0)
        has_work = 0 < time_s < math.inf and tables.work_per_s[index] > 0
        tables.multipliers[WORK, index] = max(0.0, penalty) / (time_s * tables.work_per_s[index]) if has_work else 0.0


@compiled.entry_point
def search_path(tables: Tables, group_index: int, airtime_factor: float, path: Ints) -> int:
    """Write the shortest path with all transfer costs times `airtime_factor`. Return the operation count."""
    packed, model = tables.packed, tables.packed.model_indices[group_index]
    for cut in range(packed.bits.shape[1]):
        packed.bits[model, cut] = airtime_factor * tables.bits[model, cut]
    operation_count = insert_request(packed, group_index, packed.capacity, tables.multipliers, tables.labels, path)
    reserve_path(packed, group_index, path, packed.capacity, -1.0)
    return operation_count


@compiled.outline
def update_whole_latencies(tables: Tables, kernel: Kernel, group_index: int) -> tuple[float, int]:
    """Set the group's `whole_s`, `idle_s` and `work_s`. Return the minimum cost of a whole request, and its host."""
    packed, group = tables.packed, tables.groups[group_index]
    model, peak_bytes, min_cost, best_host = packed.model_indices[group_index], 0.0, math.inf, UNPLACED
    layer_count = packed.layer_counts[model]
    for layer in range(layer_count):
        peak_bytes = max(peak_bytes, packed.activation_bytes[model, layer])
    group.idle_s = group.work_s = math.inf
    for host, node_index in enumerate(packed.host_indices):
        cost, input_s, result_s = _compute_whole_cost(tables, group_index, host)
        time_s = tables.time_s[model, layer_count, host]
        latency_s = input_s + result_s + tables.delay_s[host] + time_s + tables.load_s[model, layer_count, host]
        fits = packed.weight_bytes[model, layer_count] + peak_bytes <= kernel.nodes[node_index].memory_bytes
        fits &= tables.work_per_s[host] > 0 and latency_s < math.inf
        tables.whole_s[group_index, host] = latency_s if fits else math.inf
        group.idle_s = min(group.idle_s, tables.whole_s[group_index, host])
        group.work_s = min(group.work_s, time_s)
        if fits and cost < min_cost:
            min_cost, best_host = cost, host
    return min_cost, best_host


@compiled.entry_point
def initialise_groups(tables: Tables, workspace: Workspace, kernel: Kernel) -> None:
    """Set `whole_s` and each group's optimum on an idle swarm. This overwrites the capacities."""
    packed, plan, path = tables.packed, workspace.plans[0], workspace.paths[0]
    for index, node_index in enumerate(packed.host_indices):
        packed.capacity[MEMORY, index] = kernel.nodes[node_index].memory_bytes
        packed.capacity[WORK, index] = math.inf if tables.work_per_s[index] else 0.0
        packed.segment_cost[index], tables.multipliers[WORK, index] = tables.delay_s[index], 0.0
        for row in range(RESOURCE_COUNT, len(packed.capacity)):
            packed.capacity[row, index] = 0.0
    for group_index, group in enumerate(tables.groups):
        update_whole_latencies(tables, kernel, group_index)
        group.idle_cost = math.inf
        search_path(tables, group_index, 1.0, path)
        for layer in range(packed.layer_counts[packed.model_indices[group_index]]):
            tables.optimal_paths[group_index, layer] = path[layer]
        if path[0] != UNPLACED:
            plan.group = group_index
            build_plan(tables, workspace, kernel, 0, 0.0)
            group.is_whole_optimal = group.idle_s <= 1.001 * plan.idle_s and not plan.energy_cost
            group.idle_s, group.idle_cost = min(group.idle_s, plan.idle_s), plan.idle_s + plan.energy_cost
