"""When a chain must wait for a split request, and how long postponed requests need no new decision.

Processors serve their queues in FIFO order. A long segment that enters between two parts of a split request blocks
all its branches, and that can recur at every halo exchange.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uavsim.engine.kernel.allocation import get_allocated_jobs
from uavsim.engine.kernel.state import COMPUTE, NONE, WAIT, Kernel
from uavsim.problems import Assignment, PlacementProblem, Plan, Situation, plan

from ..queue_aware.session import PlanningSession
from .scoring import Forecaster


class Postponement(NamedTuple):
    """`request_ids` wait until `end_s`, or until fewer than `min_busy_count` hosts have a backlog."""

    request_ids: Sequence[int] = ()
    end_s: float = -math.inf
    min_busy_count: int = 1

    def is_active(self, situation: Situation) -> bool:
        is_early = situation.time_s < self.end_s and situation.numbers == self.request_ids
        return is_early and bool(np.count_nonzero(situation.processor_backlog_s) >= self.min_busy_count)


def find_blocking_chains(
    session: PlanningSession, forecaster: Forecaster, problem: PlacementProblem, assignment: Assignment
) -> dict[int, float]:
    """Return, by request index, the time for which a chain of `assignment` must wait for older split requests.

    It waits for each that has less work left on a common host than it has, unless it would then be late.
    """
    if session.view.next_decision_s > session.now_s or not any(assignment):
        return {}
    if not (pending_s := _sum_pending_times_s(session.view.scratch.base)):
        return {}
    waits_s, remaining_s = {}, None
    for index, hosts in enumerate(assignment):
        if not hosts or isinstance(hosts, Plan) or pending_s.keys().isdisjoint(hosts):
            continue
        request_plan, request_id = plan(problem, problem.requests[index], hosts), session.get_offer(index)[0]
        if blocked_ids := [
            split_id
            for segment in request_plan.segments
            for split_id, time_s in pending_s.get(segment.host, {}).items()
            if split_id < request_id and time_s < segment.time_s
        ]:
            remaining_s = remaining_s or forecaster.forecast_remaining_times_s()
            wait_s = max(remaining_s.get(split_id, 0.0) for split_id in blocked_ids)
            if 0 < wait_s < session.get_slack_s(index) - request_plan.latency_s:
                waits_s[index] = wait_s
    return waits_s


def _sum_pending_times_s(kernel: Kernel) -> dict[int, dict[int, float]]:
    """Return the time of the computations that have not ended, by host and the ID of each request that has branches."""
    jobs = get_allocated_jobs(kernel)
    is_member = (jobs["sink"] != NONE) & (jobs["is_finished"] == 0)
    if not (split_ids := set(jobs["tag"][is_member & (jobs["part"] != NONE)].tolist())):
        return {}
    members = jobs[is_member]
    is_waiting, steps = members["kind"] == WAIT, kernel.steps[members["next_step"]]
    kinds, times_s = (np.where(is_waiting, steps[name], members[name]) for name in ("kind", "amount"))
    columns = (column[kinds == COMPUTE].tolist() for column in (members["node"], members["tag"], times_s))
    pending_s: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for host, request_id, time_s in zip(*columns, strict=True):
        if request_id in split_ids:
            pending_s[host][request_id] += time_s
    return pending_s
