"""Which requests of a decision get a search: those with a chain, and those that no chain can serve on time."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uavsim.models.accuracy import list_permitted_alternatives
from uavsim.problems import Assignment, PlacementProblem, Plan, Request

from ..queue_aware.history import PROCESSOR
from ..queue_aware.session import PlanningSession
from .decision import Choice, Decision, Planners
from .neighbourhood import NeighbourhoodCache
from .postponement import Postponement, find_blocking_chains
from .prices import LoadMonitor
from .scoring import Forecaster
from .search import PlanSearch, Proposal

# After n consecutive requests have kept their chains, the next n × _SKIP_FRACTION get no search.
_SKIP_FRACTION, _MAX_SKIP_COUNT = 0.25, 256
_CORE_FRACTION_WITH_URGENT_REQUESTS = 0.5  # the other cores remain for requests that cannot wait for a part
_RETRY_FRACTION = 0.1  # of the deadline: the interval between searches for the same waiting requests
_SLACK_FRACTION = 0.1  # of the forecast latency
_MAX_AWAITED_COUNT = 2  # a request never waits for more requests in progress than this
_ON_TIME_DEADLINE_COUNT = 5  # late chains are withdrawn for this many deadlines after a plan was on time


@dataclass
class _History:
    """What is kept between the decisions for equal requests."""

    last_proposal: Proposal | None = None
    idle_latency_s: float = math.inf  # of the last plan that was chosen for an idle swarm
    chain_count: int = 0  # of consecutive requests that have kept their chains
    skip_count: int = 0  # until the next search
    retry_s: float = -math.inf
    last_request_id: int = -1


class AssignmentImprover:
    """Replaces the chains of `queue_aware` by cheaper plans, for the whole of one session."""

    def __init__(self, session: PlanningSession, effort: float) -> None:
        monitor = LoadMonitor(session)
        self.planners = Planners(session, PlanSearch(effort), Forecaster(session), monitor, NeighbourhoodCache())
        self._has_graphs = False  # whether any request has had a plan other than a chain
        self._histories: dict[Request, _History] = {}
        self.postponement = Postponement()

    def improve_assignment(self, problem: PlacementProblem, assignment: Assignment, indices: list[int]) -> Assignment:
        """Return `assignment` with better plans for some of the requests `indices`, the longest requests first."""
        groups: dict[Request, list[int]] = {}
        for index in indices:
            groups.setdefault(problem.requests[index], []).append(index)
        self.planners.monitor.record_decision(len(problem.requests))
        session, forecaster = self.planners.session, self.planners.forecaster
        waits_s = find_blocking_chains(session, forecaster, problem, assignment) if self._has_graphs else {}
        improvement = _Improvement(self.planners, problem, assignment, waits_s)
        for group_indices in groups.values():
            improvement.withdraw_late_chains(group_indices)
        for request in sorted(groups, key=lambda request: -request.model.macs):
            history = self._histories.setdefault(request, _History())
            improvement.replace_chains(groups[request], history)
            improvement.place_waiting_requests(groups[request], history)
        improvement.postpone_blocking_chains()
        self._has_graphs |= any(isinstance(placement, Plan) for placement in improvement.placements)
        self.postponement = improvement.postponement
        return improvement.placements


class _Improvement:
    """The changes to one assignment. Each method takes the indices of equal requests, oldest first."""

    def __init__(
        self, planners: Planners, problem: PlacementProblem, assignment: Assignment, waits_s: dict[int, float]
    ) -> None:
        self._planners, self._session, self._problem = planners, planners.session, problem
        self._waits_s = waits_s  # as in `find_blocking_chains`, for the chains that remain in `placements`
        self.placements = list(assignment)
        self.postponement = Postponement()

    @cached_property
    def _decision(self) -> Decision:
        return Decision(self._planners, self._problem, self.placements, self._waits_s)

    def withdraw_late_chains(self, indices: list[int]) -> None:
        """Defer the requests that no chain can serve on time, if other plans have done so recently."""
        for index in indices:
            if self.placements[index] is None or not (group := self._session.get_offer(index)[1])["is_infeasible"]:
                continue
            if self._session.now_s - group["last_on_time_s"] < _ON_TIME_DEADLINE_COUNT * group["deadline_s"]:
                self._withdraw_chain(index, is_late=True)
                self._problem.defer(self._problem.requests[index])

    def replace_chains(self, indices: list[int], history: _History) -> None:
        for index in indices:
            if self.placements[index] is None:
                continue
            if history.skip_count:
                history.chain_count, history.skip_count = history.chain_count + 1, history.skip_count - 1
                return
            if not (choice := self._select_plan(index, history)):
                history.chain_count += 1
                history.skip_count = min(int(_SKIP_FRACTION * history.chain_count), _MAX_SKIP_COUNT)
                return
            history.chain_count = 0
            if self._postpone_request(index, choice, history):
                return
            is_saved = bool(self._session.get_offer(index)[1]["is_infeasible"]) and not choice.forecast.is_late
            self._session.amend_history(index, 0, -is_saved, is_on_time=is_saved)
            self._apply_choice(index, choice, history)

    def place_waiting_requests(self, indices: list[int], history: _History) -> None:
        session, indices = self._session, [index for index in indices if self.placements[index] is None]
        if not indices or self.postponement.request_ids:
            return
        request_id, group = session.get_offer(indices[-1])
        if group["idle_s"] < group["deadline_s"] == math.inf:  # a chain will serve them
            return
        if session.now_s < history.retry_s and request_id <= history.last_request_id:
            return
        if group["is_overloaded"] and not group["is_infeasible"]:  # chains serve more requests
            return
        slacks_s = {index: session.get_slack_s(index) for index in indices}
        min_chain_s = group["idle_s"] + session.node_backlog_s[PROCESSOR, session.tables.packed.host_indices].min()
        indices = [index for index in indices if slacks_s[index] <= min_chain_s]
        while indices and (choice := self._select_plan(indices[-1], history)):
            if choice.forecast.is_late and (
                group["cancels_late_requests"] or not self._is_only_option(choice, indices[-1])
            ):
                break
            min_slack_s = (1 + _SLACK_FRACTION) * choice.forecast.latency_s
            indices.remove(index := next((i for i in indices if slacks_s[i] >= min_slack_s), indices[-1]))
            session.amend_history(index, 1, choice.forecast.is_late, is_on_time=not choice.forecast.is_late)
            self._apply_choice(index, choice, history)
        if indices and group["deadline_s"] < math.inf:
            history.retry_s, history.last_request_id = session.now_s + _RETRY_FRACTION * group["deadline_s"], request_id

    def postpone_blocking_chains(self) -> None:
        """Unplace the chains that would block a split request in progress."""
        situation, waits_s = self._problem.situation, dict(self._waits_s)
        for index in waits_s:
            self._withdraw_chain(index)
        if situation and len(waits_s) == len(self.placements):
            busy_count = int(np.count_nonzero(situation.processor_backlog_s))
            self.postponement = Postponement(situation.numbers, situation.time_s + min(waits_s.values()), busy_count)

    def _postpone_request(self, index: int, choice: Choice, history: _History) -> bool:
        """Unplace a lone request if running it after those in progress gives a lower total latency than `choice`."""
        session, problem, forecast = self._session, self._problem, choice.forecast
        if not forecast.other_count:
            history.idle_latency_s = forecast.latency_s
        can_wait = len(problem.requests) == 1 and session.view.next_decision_s <= session.now_s
        if not (can_wait and 0 < forecast.other_count <= _MAX_AWAITED_COUNT):
            return False
        # The sum of the others' remaining times bounds the time until the last one ends.
        wait_s = sum(self._planners.forecaster.forecast_remaining_times_s().values())
        latency_s = wait_s + history.idle_latency_s
        is_better = wait_s + latency_s < forecast.total_latency_s and latency_s < session.get_slack_s(index)
        if not (is_better and problem.situation and problem.situation.processor_backlog_s.any()):
            return False
        self._withdraw_chain(index)
        self.postponement = Postponement(problem.situation.numbers, session.now_s + wait_s)
        return True

    def _is_only_option(self, choice: Choice, index: int) -> bool:
        """Return whether a late plan is for a request that no chain fits, in an otherwise idle swarm."""
        return bool(self._session.get_offer(index)[1]["idle_s"] == math.inf and not choice.forecast.other_count)

    def _select_plan(self, index: int, history: _History) -> Choice | None:
        request, monitor = self._problem.requests[index], self._planners.monitor
        core_counts = self._session.view.scratch.base.nodes["core_count"]
        neighbourhood = self._planners.neighbourhoods.get_neighbourhood(self._problem, request, core_counts)
        group, groups = self._session.get_offer(index)[1], self._session.tables.groups
        is_urgent = (groups["deadline_s"] < min(group["work_s"], group["deadline_s"])) & (groups["rate_per_s"] > 0)
        core_fraction = _CORE_FRACTION_WITH_URGENT_REQUESTS if is_urgent.any() else 1.0
        if group["idle_s"] < math.inf and not group["is_infeasible"]:  # splitting is a choice
            sources = [other.source for other in self._problem.requests if other.model == request.model]
            burst_count = int(np.count_nonzero(neighbourhood.pool_fractions[sources]))
            core_fraction = min(core_fraction, monitor.compute_spare_fraction(neighbourhood, burst_count))
        if core_fraction or request.model.codecs or len(list_permitted_alternatives(request.model)) > 1:
            last_proposal = history.last_proposal if core_fraction else None
            return self._decision.select_plan(index, neighbourhood, last_proposal, core_fraction)
        return None

    def _withdraw_chain(self, index: int, *, is_late: bool = False) -> None:
        self.placements[index] = None
        self._waits_s.pop(index, None)
        self._session.amend_history(index, -1, -is_late, is_on_time=False)

    def _apply_choice(self, index: int, choice: Choice, history: _History) -> None:
        self._decision.candidates[index], self.placements[index] = choice.candidate, choice.candidate.placement
        self._waits_s.pop(index, None)
        history.last_proposal = choice.proposal
