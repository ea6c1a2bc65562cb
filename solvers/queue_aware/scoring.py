"""The cost of a plan, given a forecast: its latency, the delay and misses that it causes, and whether it may run."""

import math

from uavsim.arrays import Floats
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled

from .state import Tables, Workspace

WITHOUT_PLAN, WITH_PLAN = 0, 1
DEADLINE_TOLERANCE_S = 1e-9
_MAX_HARM_COUNT = 0.95  # a placement must cause fewer misses than the one that it avoids
_MAX_LATE_HARM_COUNT = 0.1
NEGLIGIBLE_MISS_FRACTION = 0.02
# Serving the newest request first gives up one deadline's worth of backlog, so it starts after this many deadlines.
_NEWEST_FIRST_DEADLINE_COUNT = 50.0
_OVERLOAD_SLACK_FRACTION = 0.1  # of the time to the forecast end
_QUEUE_RESERVE = 1.5  # a full queue holds this multiple of the shortest idle latency, beyond the next decision
_MIN_CROWDED_JOB_COUNT = 24
_FULL_QUEUE_MISS_COUNT = 0.2  # in overload, any idle resource would serve one more request


@compiled.inline
def _compute_risk(end_s: float, deadline_s: float, now_s: float) -> float:
    """Return a small fraction of a miss for an end time so near the deadline that a link change could exceed it."""
    return 0.1 * max(0.0, 1 - (deadline_s - end_s) / (0.1 * (end_s - now_s))) if end_s > now_s else 0.0


@compiled.outline
def sum_forecast(
    tables: Tables, workspace: Workspace, trial: Kernel, deadlines_s: Floats, plan_index: int, totals: Record
) -> None:
    """Sum the finished jobs of `trial` in `totals`. The job of `plan_index` is recorded in that plan instead."""
    context, plan = workspace.context[0], workspace.plans[max(plan_index, 0)]
    tag = NONE if plan_index == NONE else workspace.submissions[plan_index].tag
    totals.latency_s = totals.delay_s = totals.miss_count = totals.risk = 0.0
    totals.job_count, operation_count = trial.header[0].finished_count, len(trial.nodes) // 4
    for job in trial.finished_jobs[: totals.job_count]:
        operation_count += 4 + job.hop_count + job.computation_count
        if job.tag == tag:
            plan.end_s, plan.wait_s = job.end_s, job.queue_s + max(0.0, job.transfer_s - plan.airtime_s)
            continue
        totals.latency_s += job.end_s - context.now_s
        totals.delay_s += job.end_s - context.now_s - job.compute_s
        if job.is_dropped:  # in overload, the newer frame is worth slightly more than the one that it replaces
            totals.miss_count += 0.9 if tables.groups[plan.group].is_overloaded else 1.0
        elif job.end_s > deadlines_s[job.tag] + DEADLINE_TOLERANCE_S:
            totals.miss_count += 1
        else:
            totals.risk += _compute_risk(job.end_s, deadlines_s[job.tag], context.now_s)
    context.forecast_operation_count = operation_count
    context.remaining_operation_count -= operation_count


@compiled.inline
def find_offer(workspace: Workspace, group: Record, plan: Record, end_s: float) -> int:
    """Return the unplanned request of `group` that should get a result at `end_s`, or NONE if all would be late.

    That is the oldest one. In overload it must have slack, also for its batch and the previous one to fill. In a long
    overload it is the newest one.
    """
    offers, now_s = workspace.offers, workspace.context[0].now_s
    if offers[group.tail].deadline_s + DEADLINE_TOLERANCE_S < end_s:
        return NONE
    if group.is_overloaded:
        if now_s - group.overload_start_s > _NEWEST_FIRST_DEADLINE_COUNT * group.deadline_s:
            return int(group.tail)
        batching_s = 2 * (plan.batch_factor - 1) * (plan.idle_s - plan.airtime_s)
        end_s += _OVERLOAD_SLACK_FRACTION * (end_s - now_s) + batching_s
    index = group.head
    while index != group.tail and offers[index].deadline_s + DEADLINE_TOLERANCE_S < end_s:
        index = offers[index].next
    return int(index)


@compiled.inline
def _is_late_plan_useful(tables: Tables, workspace: Workspace, plan_index: int) -> tuple[bool, bool]:
    """Return whether a plan that ends late should run, and whether it is better than a plan that ends on time.

    It runs if its load lets later requests be on time, or if no plan can be on time and it harms no other request.
    """
    context, plan = workspace.context[0], workspace.plans[plan_index]
    group = tables.groups[plan.group]
    if plan.load_s and plan.idle_s - plan.load_s <= group.deadline_s and plan.wait_s < 0.5 * plan.load_s:
        return plan.harm_count <= _MAX_LATE_HARM_COUNT, group.is_overloaded != 0
    is_idle = workspace.totals[WITHOUT_PLAN].job_count == 0
    if group.cancels_late_requests or plan.harm_count > _MAX_LATE_HARM_COUNT:
        return False, False
    if group.is_infeasible:
        return is_idle or context.max_miss_fraction < NEGLIGIBLE_MISS_FRACTION, False
    last_on_time_s = -math.inf
    for other in tables.groups:  # while any group is served on time, an idle swarm is only between arrivals
        last_on_time_s = max(last_on_time_s, other.last_on_time_s)
    return is_idle and context.now_s - last_on_time_s > 5 * max(group.deadline_s, group.last_gap_s), False


@compiled.inline
def get_time_to_next_decision_s(workspace: Workspace) -> float:
    context, totals = workspace.context[0], workspace.totals[WITHOUT_PLAN]
    return float(max(context.next_decision_s, totals.first_end_s) - context.now_s) if totals.job_count else math.inf


@compiled.inline
def is_queue_full(tables: Tables, workspace: Workspace, plan_index: int) -> bool:
    """Return whether the plan would join a queue that has enough work to last beyond the next decision."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    group = tables.groups[plan.group]
    reserve_s = _QUEUE_RESERVE * min(context.shortest_s, group.idle_s) * plan.batch_factor
    is_crowded = workspace.totals[WITHOUT_PLAN].job_count >= max(_MIN_CROWDED_JOB_COUNT, len(tables.hosts))
    is_crowded |= group.is_overloaded != 0 and not group.is_infeasible
    is_crowded |= group.waiting_count - group.new_count >= _MIN_CROWDED_JOB_COUNT * 2 // 3
    return bool(is_crowded and plan.wait_s > get_time_to_next_decision_s(workspace) + reserve_s)


@compiled.outline
def score_plan(tables: Tables, workspace: Workspace, plan_index: int, fixed_offer: int, has_forecast: bool) -> None:
    """Choose the plan's request, unless `fixed_offer` is one. Set its `score`, which is infinite if it must not run."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    before, after = workspace.totals[WITHOUT_PLAN], workspace.totals[WITH_PLAN]
    group, plan.score = tables.groups[plan.group], plan.end_s - context.now_s + plan.extra_cost
    plan.imposed_s, plan.miss_count, plan.gains_from_delay = 0.0, 0.0, False
    if has_forecast:
        plan.imposed_s, plan.miss_count = after.delay_s - before.delay_s, after.miss_count - before.miss_count
        plan.score += after.latency_s - before.latency_s
        plan.score += context.miss_cost * (plan.miss_count + after.risk - before.risk)
    if fixed_offer == NONE:
        offer = find_offer(workspace, group, plan, plan.end_s)
        plan.offer = group.head if offer == NONE else offer
    deadline_s = workspace.offers[plan.offer].deadline_s
    plan.is_late = plan.end_s > deadline_s + DEADLINE_TOLERANCE_S
    if plan.is_late:
        is_admissible, is_preferred = _is_late_plan_useful(tables, workspace, plan_index)
        plan.score += context.miss_cost * (0.0 if is_preferred and fixed_offer == NONE else 1.0)
        is_admissible &= plan.miss_count < 0.5
    else:
        plan.score += context.miss_cost * _compute_risk(plan.end_s, deadline_s, context.now_s)
        if group.is_overloaded and fixed_offer == NONE and is_queue_full(tables, workspace, plan_index):
            plan.score += _FULL_QUEUE_MISS_COUNT * context.miss_cost
        is_admissible = plan.miss_count + plan.harm_count < _MAX_HARM_COUNT or before.job_count == 0
        is_admissible |= group.frame_key != NONE  # a frame that waits is superseded, which is a miss too
    if not (plan.end_s < math.inf and (is_admissible or fixed_offer != NONE)):
        plan.score = math.inf
