"""The choice of one request's placement, among candidates that are compared by forecasts."""

import math

from uavsim.arrays import Floats
from uavsim.engine.kernel.forecasts import run_forecast
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled

from .blocking import estimate_blocking
from .generation import DELAYED, GIVEN, LOW_AIRTIME_PATH, SHORTEST_PATH, generate_candidate, hash_path
from .plans import build_plan, estimate_hosts, get_submission_index
from .scoring import (
    NEGLIGIBLE_MISS_FRACTION,
    WITH_PLAN,
    WITHOUT_PLAN,
    find_offer,
    get_time_to_next_decision_s,
    score_plan,
    sum_forecast,
)
from .state import DEFERRED, INFEASIBLE, OPEN, Tables, Workspace

_COST_TOLERANCE = 0.02  # in a busy swarm, a plan this near the idle optimum ends the selection
_SEARCH_TOLERANCE = 0.1  # the same for the path search, if no split is better on an idle swarm
_MIN_WAIT_FRACTION = 0.8  # a forecast's wait is taken to be at least this fraction of the estimated one
_SMALL_AIRTIME_FRACTION = 0.1  # of the idle latency
_MIN_DELAY_GAIN = 0.15  # of the idle latency. A deferral costs another decision
_MAX_RADIO_STRETCH = 10.0


@compiled.inline
def _copy_plan(workspace: Workspace, source_index: int, target_index: int) -> None:
    workspace.plans[target_index] = workspace.plans[source_index]
    for layer in range(workspace.paths.shape[1]):
        workspace.paths[target_index, layer] = workspace.paths[source_index, layer]


@compiled.inline
def _can_improve(tables: Tables, workspace: Workspace, kind: int, target_cost: float) -> bool:
    """Return whether a candidate of `kind` is worth generating, given the best one so far."""
    best = workspace.plans[len(workspace.plans) - 1]
    if best.score >= workspace.context[0].miss_cost or best.score == math.inf:
        return True
    if kind == SHORTEST_PATH:  # it minimises the estimate
        tolerance = _SEARCH_TOLERANCE * tables.groups[best.group].is_whole_optimal
        return bool(best.estimate_s + best.extra_cost > target_cost * (1 + tolerance))
    return kind != LOW_AIRTIME_PATH or bool(best.airtime_s > _SMALL_AIRTIME_FRACTION * best.idle_s)


@compiled.inline
def _prepare_candidate(
    tables: Tables, workspace: Workspace, base: Kernel, plan_index: int, fixed_offer: int, deadline_s: float
) -> bool:
    """Choose the candidate's provisional request. Return False if its estimate shows that it cannot be the best."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    group, best = tables.groups[plan.group], workspace.plans[len(workspace.plans) - 1]
    min_latency_s = plan.idle_s + _MIN_WAIT_FRACTION * (plan.estimate_s - plan.idle_s) * (plan.batch_factor == 1)
    plan.offer = fixed_offer
    if fixed_offer == NONE:
        plan.offer = find_offer(workspace, group, plan, context.now_s + min_latency_s)
    tag = workspace.request_ids[group.head if plan.offer == NONE else plan.offer]
    workspace.submissions[get_submission_index(workspace, plan_index)].tag = tag
    is_hopeless = context.now_s + min_latency_s - plan.load_s > deadline_s and not group.is_infeasible
    if is_hopeless and base.header[0].job_count and group.frame_key == NONE:
        return False
    return bool(min_latency_s + plan.extra_cost < best.score)


@compiled.inline
def _needs_forecast(workspace: Workspace, plan_index: int, deadline_s: float) -> bool:
    """Return False if the plan has ample slack, and shares no host and little airtime with other jobs."""
    context, plan = workspace.context[0], workspace.plans[plan_index]
    if context.now_s + 2 * plan.idle_s >= deadline_s or plan.shares_host:
        return True
    airtime_s = plan.airtime_s + plan.estimate_s - plan.idle_s
    is_light = (
        airtime_s < _SMALL_AIRTIME_FRACTION * plan.idle_s and context.max_miss_fraction < NEGLIGIBLE_MISS_FRACTION
    )
    return bool(workspace.totals[WITHOUT_PLAN].job_count and not is_light)


@compiled.inline
def _update_radio_stretch(context: Record, plan: Record) -> None:
    """Average the delay per second of airtime that a forecast shows beyond the estimate."""
    if plan.airtime_s > _SMALL_AIRTIME_FRACTION * plan.idle_s and plan.end_s < math.inf:
        unexplained_s = max(0.0, plan.end_s - context.now_s - plan.estimate_s + plan.imposed_s)
        context.radio_stretch += (min(unexplained_s / plan.airtime_s, _MAX_RADIO_STRETCH) - context.radio_stretch) / 4


@compiled.inline
def select_plan(
    tables: Tables,
    workspace: Workspace,
    base: Kernel,
    trial: Kernel,
    deadlines_s: Floats,
    plan_index: int,
    fixed_offer: int,
    first_kind: int,
    last_kind: int,
) -> int:
    """Make plan `plan_index` the best candidate from `first_kind` to `last_kind`. Return its group's new status.

    Candidates are compared by estimates alone if the operation budget has no room for forecasts.
    """
    context, plan, best_index = workspace.context[0], workspace.plans[plan_index], len(workspace.plans) - 1
    best, group, before = workspace.plans[best_index], tables.groups[plan.group], workspace.totals[WITHOUT_PLAN]
    submission = workspace.submissions[get_submission_index(workspace, plan_index)]
    submissions = workspace.submissions[: max(context.plan_count, plan_index + 1)]
    can_forecast = len(submissions) < len(workspace.submissions)
    can_forecast &= context.remaining_operation_count > 3 * context.forecast_operation_count
    deadline_s = workspace.offers[group.tail if fixed_offer == NONE else fixed_offer].deadline_s
    estimate_blocking(tables, workspace, base, plan.group)
    estimate_hosts(tables, workspace, base, plan.group, deadline_s)
    best.score, status, last_hash, has_baseline = math.inf, INFEASIBLE, NONE, False
    before.job_count, before.first_end_s = base.header[0].job_count + len(submissions) - 1, context.now_s
    target_cost = (context.delay_s + group.idle_cost) * (1 + (_COST_TOLERANCE if base.header[0].job_count else 1e-9))
    for kind in range(first_kind, last_kind + 1):
        is_congested = status != INFEASIBLE and context.deferral_count > 1
        if best.score <= target_cost < math.inf or (kind > SHORTEST_PATH and is_congested):
            break
        wait_s = context.delay_s
        if kind == DELAYED:
            if last_kind != DELAYED or not has_baseline or get_time_to_next_decision_s(workspace) == math.inf:
                continue
            wait_s += get_time_to_next_decision_s(workspace)
        if not (
            _can_improve(tables, workspace, kind, target_cost)
            and generate_candidate(tables, workspace, plan_index, kind)
        ):
            continue
        path_hash, status = hash_path(tables, workspace, plan_index), DEFERRED
        build_plan(tables, workspace, base, plan_index, wait_s)
        is_promising = _prepare_candidate(tables, workspace, base, plan_index, fixed_offer, deadline_s)
        if kind > DELAYED and (path_hash == last_hash or not is_promising):
            continue
        last_hash = path_hash if kind in (GIVEN, SHORTEST_PATH) else last_hash
        has_forecast = can_forecast and (kind == DELAYED or _needs_forecast(workspace, plan_index, deadline_s))
        plan.end_s = math.inf
        for index in range(WITH_PLAN if has_baseline else WITHOUT_PLAN, WITH_PLAN + 1 if has_forecast else 0):
            submission.is_active, has_baseline = index, True
            totals = workspace.totals[index]
            totals.first_end_s = run_forecast(base, trial, submissions, workspace.steps, workspace.tags, context.now_s)
            sum_forecast(tables, workspace, trial, deadlines_s, plan_index if index else NONE, totals)
        if not has_forecast:
            latency_s = plan.estimate_s + (context.radio_stretch * plan.airtime_s if before.job_count else 0.0)
            plan.end_s, plan.wait_s = context.now_s + latency_s, latency_s - plan.idle_s
        score_plan(tables, workspace, plan_index, fixed_offer, has_forecast)
        if kind == DELAYED:
            best.gains_from_delay = plan.score < best.score - _MIN_DELAY_GAIN * best.idle_s
            continue
        if has_forecast or not before.job_count:
            _update_radio_stretch(context, plan)
        if plan.score < best.score or (kind == GIVEN and fixed_offer != NONE):
            _copy_plan(workspace, plan_index, best_index)
    submission.is_active = False
    if best.score < math.inf or fixed_offer != NONE:
        _copy_plan(workspace, best_index, plan_index)
        build_plan(tables, workspace, base, plan_index, context.delay_s)
        submission.tag, status = workspace.request_ids[plan.offer], OPEN
    return status
