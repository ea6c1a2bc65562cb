"""One decision: plan the requests in order of priority, improve the plans, and defer those that can start later."""

import math

from uavsim.arrays import Floats
from uavsim.engine.kernel.state import NONE, Kernel
from uavsim.jit import compiled

from ..common.packed import UNPLACED
from .blocking import estimate_radio_blocking
from .candidates import MAX_UNFILTERED_HOST_COUNT
from .generation import BEST_HOST, DELAYED, GIVEN, LAST_HOST
from .history import link_offers, record_placement, unlink_offer, update_groups, update_prices
from .plans import book_plan, has_capacity
from .scoring import get_time_to_next_decision_s, is_queue_full
from .selection import select_plan
from .sizes import apply_task_size, restore_mean_size, select_task, skip_task
from .state import DEFERRED, INFEASIBLE, OPEN, Tables, Workspace

_CONSTRUCTION, _IMPROVEMENT, _DEFERRAL = range(3)
_SELECTION_OPERATION_COUNT, _IMPROVEMENT_OPERATION_COUNT = 2000, 1000  # per request; an operation is about one event
_MIN_CONTENTION = 0.15  # plans are improved only if one exceeds the idle optimum by this fraction
_MIN_IMPOSED_DELAY = 0.25  # a later start is tested if a plan delays others by this fraction of its idle latency
_MIN_YIELD_SLACK = 0.5  # of the plan's idle latency
_YIELD_RESERVE = 0.5  # of the shortest idle latency


@compiled.inline
def _set_priorities(tables: Tables, workspace: Workspace) -> None:
    """Rank the groups by their need for resources, in steps of a factor of 2. Groups that must be late come last."""
    context = workspace.context[0]
    for group in tables.groups:
        need = (group.idle_s + context.radio_price * max(0.0, group.idle_s - group.work_s)) / context.shortest_s
        group.priority = int(math.log2(min(max(need, 1.0), 1e9))) if need == need else 0
        group.priority += 100 * group.is_infeasible


@compiled.outline
def _select_group(tables: Tables, workspace: Workspace) -> int:
    """Return the open group with the highest priority, then the earliest deadline, then the oldest request."""
    best_index, best_key = NONE, (0, 0.0, 0)
    for index, group in enumerate(tables.groups):
        if group.status == OPEN and group.head != NONE:
            key = group.priority, workspace.offers[group.head].deadline_s, group.head
            if best_index == NONE or key < best_key:
                best_index, best_key = index, key
    return best_index


@compiled.inline
def _should_yield(tables: Tables, workspace: Workspace, plan_index: int) -> bool:
    """Return whether a long or late plan would still wait at the next decision, ahead of more urgent arrivals."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    group, delay_s = tables.groups[plan.group], get_time_to_next_decision_s(workspace)
    slack_s = workspace.offers[plan.offer].deadline_s - plan.end_s
    is_long = group.work_s > 2 * context.shortest_work_s and slack_s > _MIN_YIELD_SLACK * plan.idle_s
    yields = is_long or (group.is_infeasible and context.shortest_s < math.inf)
    return bool(yields and plan.wait_s > delay_s + _YIELD_RESERVE * context.shortest_s)


@compiled.outline
def _should_wait_for_capacity(tables: Tables, workspace: Workspace, plan_index: int) -> bool:
    """Return whether waiting for the memory or budget of the group's idle optimum is cheaper than the plan."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    group, backlog_s = tables.groups[plan.group], 0.0
    excess_cost = plan.idle_s - plan.load_s + plan.energy_cost - context.delay_s - group.idle_cost
    group.has_optimal_plan |= excess_cost <= _MIN_CONTENTION * group.idle_cost  # so that optimum is attainable
    for host in tables.hosts:
        backlog_s = max(backlog_s, host.backlog_s)
    round_count = max(1.0, group.waiting_count / max(1, context.plan_count) - 1)
    wait_s = round_count * max(context.next_decision_s - context.now_s, backlog_s)
    is_on_time = context.now_s + 2 * (wait_s + group.idle_s) <= workspace.offers[plan.offer].deadline_s
    if not (group.has_optimal_plan and backlog_s > 0 and excess_cost > wait_s and is_on_time and wait_s < math.inf):
        return False
    return not has_capacity(tables.packed, plan.group, tables.optimal_paths[plan.group])


@compiled.outline
def _load_seed(workspace: Workspace, plan_index: int) -> bool:
    """Move the first unused initial path of the plan's group to the plan. Return whether there is one."""
    for index in range(workspace.context[0].offer_count):
        seed = workspace.seeds[index]
        if workspace.group_indices[index] == workspace.plans[plan_index].group and seed[0] != UNPLACED:
            for layer in range(len(seed)):
                workspace.paths[plan_index, layer] = seed[layer]
            seed[0] = UNPLACED
            return True
    return False


@compiled.outline
def _begin_decision(tables: Tables, workspace: Workspace, base: Kernel, deadlines_s: Floats) -> None:
    context = workspace.context[0]
    context.plan_count = context.deferral_count = context.waits_for_capacity = 0
    context.sized_group = NONE
    context.forecast_operation_count = 8 * base.header[0].job_count + len(base.nodes) // 4
    context.max_weight_bytes = base.header[0].max_weight_bytes
    link_offers(tables, workspace, deadlines_s)
    update_groups(tables, workspace)
    update_prices(tables, workspace, base)
    estimate_radio_blocking(tables, base)
    _set_priorities(tables, workspace)


@compiled.entry_point
def plan_requests(
    tables: Tables,
    workspace: Workspace,
    base: Kernel,
    trial: Kernel,
    deadlines_s: Floats,
    offer_count: int,
    now_s: float,
    next_decision_s: float,
) -> int:
    """Plan the first `offer_count` offers, and return the plan count. A plan's `offer` is NONE if it is deferred."""
    context, plans = workspace.context[0], workspace.plans
    context.offer_count, context.now_s, context.next_decision_s = offer_count, now_s, next_decision_s
    _begin_decision(tables, workspace, base, deadlines_s)
    phase, plan_index, pass_count, has_changed = _CONSTRUCTION, 0, 0, False
    has_contention, is_large_swarm = False, len(base.nodes) > MAX_UNFILTERED_HOST_COUNT + 1
    while True:  # one loop, so that `select_plan` is compiled once
        restore_mean_size(tables, workspace, base)
        fixed_offer, first_kind, last_kind = NONE, BEST_HOST, LAST_HOST
        if phase == _CONSTRUCTION:
            plan_index, group_index = context.plan_count, _select_group(tables, workspace)
            if group_index == NONE:
                phase = _IMPROVEMENT if has_contention and 1 < plan_index < len(workspace.submissions) else _DEFERRAL
                context.remaining_operation_count = int(context.effort * _IMPROVEMENT_OPERATION_COUNT * plan_index)
                continue
            plans[plan_index].group = group_index
            context.remaining_operation_count = int(context.effort * _SELECTION_OPERATION_COUNT)
            if context.has_seeds:
                first_kind = last_kind = GIVEN
                if not _load_seed(workspace, plan_index):
                    tables.groups[group_index].status = INFEASIBLE
                    continue
        else:
            plan_index -= 1
            is_exhausted = context.remaining_operation_count <= 8 * context.forecast_operation_count
            if phase == _IMPROVEMENT and (plan_index < 0 or is_exhausted):
                phase = _IMPROVEMENT if has_changed and not is_exhausted else _DEFERRAL
                plan_index, has_changed, pass_count = context.plan_count, False, pass_count + 1
                continue
            if plan_index < 0 or (phase == _DEFERRAL and is_large_swarm):  # there, each further decision is slow
                break
            fixed_offer, first_kind = plans[plan_index].offer, GIVEN
            if phase == _DEFERRAL:
                last_kind, context.remaining_operation_count = DELAYED, int(context.effort * _SELECTION_OPERATION_COUNT)
                plan = plans[plan_index]
                if not (plan.should_defer or plan.imposed_s > _MIN_IMPOSED_DELAY * plan.idle_s):
                    continue
            elif plan_index == context.plan_count - 1 and not (pass_count or context.has_seeds):
                continue
        plan = plans[plan_index]
        group, old_idle_s, old_host = tables.groups[plan.group], plan.idle_s, workspace.paths[plan_index, 0]
        head, tail = group.head, group.tail
        if group.mean_cycles:  # the selection sees a group of one task
            group.head = group.tail = select_task(group) if fixed_offer == NONE else fixed_offer
            apply_task_size(tables, workspace, base, plan.group, group.head)
        if phase != _CONSTRUCTION:
            book_plan(tables, workspace, base, plan_index, -1)
        status = select_plan(
            tables, workspace, base, trial, deadlines_s, plan_index, fixed_offer, first_kind, last_kind
        )
        group.head, group.tail = head, tail
        if phase == _CONSTRUCTION:
            group.status = DEFERRED if status == OPEN and is_queue_full(tables, workspace, plan_index) else status
            if group.status == OPEN and _should_wait_for_capacity(tables, workspace, plan_index):
                group.status, context.waits_for_capacity = DEFERRED, True
            if group.status != OPEN:
                if group.mean_cycles and status != OPEN:
                    skip_task(workspace, group)
                context.deferral_count += group.status == DEFERRED
                continue
            unlink_offer(workspace, group, plan.offer)
            context.plan_count += 1
            has_contention |= plan.score > (1 + _MIN_CONTENTION) * (context.delay_s + group.idle_cost)
        else:
            has_changed |= plan.idle_s != old_idle_s or workspace.paths[plan_index, 0] != old_host
        plan.should_defer = _should_yield(tables, workspace, plan_index)
        if phase == _DEFERRAL and (plan.should_defer or plan.gains_from_delay):
            plan.offer, group.status = NONE, DEFERRED
        else:
            book_plan(tables, workspace, base, plan_index, 1)
    for plan_index in range(context.plan_count):
        if plans[plan_index].offer != NONE:
            record_placement(tables, workspace, plan_index)
    return int(context.plan_count)
