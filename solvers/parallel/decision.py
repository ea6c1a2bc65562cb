"""The placements of one decision, and the choice of a plan for one request among them."""

import math
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from uavsim.problems import Assignment, Floats, InfeasibleError, Ints, PlacementProblem, Room

from ..queue_aware.session import PlanningSession
from .neighbourhood import Neighbourhood, NeighbourhoodCache
from .prices import IDLE_PRICE_FRACTION, LoadMonitor, Prices
from .scoring import Candidate, Forecast, Forecaster, sum_node_times_s
from .search import PlanSearch, Proposal
from .search_tables import SearchInput

# Beyond these counts of new requests and of tasks in progress, forecasts would take too long.
_MAX_FORECAST_REQUEST_COUNT, _MAX_FORECAST_JOB_COUNT = 32, 2000
_MIN_GAIN_FRACTION = 0.2  # of the chain's latency, in a swarm that is never idle: later arrivals reduce the gain
_CONTENTION_PRICE = 0.5  # for each other placed request. A forecast replaces this estimate of their delay
_PRICE_FACTORS = (1.0, 0.25, 0.0)  # tried in turn while the request would be late


class Planners(NamedTuple):
    """What lasts for a whole run."""

    session: PlanningSession
    search: PlanSearch
    forecaster: Forecaster
    monitor: LoadMonitor
    neighbourhoods: NeighbourhoodCache


class Choice(NamedTuple):
    cost: float
    proposal: Proposal
    candidate: Candidate
    forecast: Forecast


class Decision:
    """`candidates` has the placement of each request that starts now, by its index in the problem."""

    def __init__(
        self, planners: Planners, problem: PlacementProblem, assignment: Assignment, waits_s: dict[int, float]
    ) -> None:
        """`waits_s` has, by index, the time for which a chain of `assignment` would be postponed."""
        self._planners, self._problem, self._kernel = planners, problem, planners.session.view.scratch.base
        self._assignment, self._waits_s = assignment, waits_s
        self.candidates = {
            index: Candidate.from_placement(problem, problem.requests[index], placement)
            for index, placement in enumerate(assignment)
            if placement is not None and index not in waits_s
        }
        self._can_forecast = (
            len(self.candidates) <= _MAX_FORECAST_REQUEST_COUNT
            and self._kernel.header[0]["job_count"] <= _MAX_FORECAST_JOB_COUNT
        )
        self._room: Room | None = None

    def select_plan(
        self, index: int, neighbourhood: Neighbourhood, last_proposal: Proposal | None, core_fraction: float
    ) -> Choice | None:
        """Reserve and return the cheapest plan for request `index`, or return None if that is its current chain.

        The search splits it among at most `core_fraction` of the cores. A request without a chain gets only a plan
        that makes no other request late.
        """
        monitor, chain = self._planners.monitor, self.candidates.pop(index, None)
        state = self._build_search_input(index, neighbourhood, chain, core_fraction)
        self._planners.search.load_code(state)
        prices, current = monitor.compute_prices(neighbourhood), self._run_forecast(index, chain, state)
        max_cost = self._compute_max_cost(index, chain, current, state, prices)

        @cache
        def evaluate_proposal(proposal: Proposal) -> Choice | None:
            try:
                candidate = Candidate.from_placement(self._problem, state.request, proposal.plan)
            except InfeasibleError:  # a reused plan has lost a route
                return None
            if self._assignment[index] and not candidate.request_plan.graph:  # `queue_aware` chooses among chains
                return None
            forecast = self._run_forecast(index, candidate, state)
            cost = self._compute_cost(candidate, forecast, state, prices)
            return Choice(cost + IDLE_PRICE_FRACTION * prices.work * proposal.idle_s, proposal, candidate, forecast)

        choices = self._list_choices(state, prices, last_proposal, current.other_count, evaluate_proposal)
        for choice in sorted(choices, key=attrgetter("cost")):
            is_harmless = chain or choice.forecast.miss_count - choice.forecast.is_late <= current.miss_count
            if choice.cost < max_cost and is_harmless and state.room.take(state.request, choice.candidate.placement):
                self._added_s += sum_node_times_s(choice.candidate.graph, self._problem.hardware)
                self._added_s -= sum_node_times_s(chain.graph, self._problem.hardware) if chain else 0.0
                return choice
        if chain:
            self.candidates[index] = chain
        return None

    def _compute_max_cost(
        self, index: int, chain: Candidate | None, forecast: Forecast, state: SearchInput, prices: Prices
    ) -> float:
        """Return the cost that a plan must undercut to replace the request's chain. `forecast` includes `chain`."""
        if not (placement := self._assignment[index]):
            return math.inf
        if not chain:  # it is postponed
            chain = Candidate.from_placement(self._problem, state.request, placement)
            latency_s = self._waits_s[index] + chain.request_plan.latency_s
            forecast = forecast._replace(total_latency_s=forecast.total_latency_s + latency_s, latency_s=latency_s)
        min_gain_s = _MIN_GAIN_FRACTION * self._planners.monitor.overlap_fraction * chain.request_plan.latency_s
        return self._compute_cost(chain, forecast, state, prices) - min_gain_s

    def _list_choices(
        self,
        state: SearchInput,
        prices: Prices,
        last_proposal: Proposal | None,
        other_count: int,
        evaluate_proposal: Callable[[Proposal], Choice | None],
    ) -> list[Choice]:
        """Evaluate `last_proposal` and the search's proposal. Search at lower prices while every plan is late."""

        def forecast_cost(proposal: Proposal) -> float:
            return choice.cost if (choice := evaluate_proposal(proposal)) else math.inf

        # The last plan's weights are loaded, which the search does not know of shards.
        choices = [choice] if last_proposal and (choice := evaluate_proposal(last_proposal)) else []
        for factor in _PRICE_FACTORS:
            search_prices = Prices(*(factor * (price + _CONTENTION_PRICE * other_count) for price in prices))
            proposal = self._planners.search.find_plan(state, search_prices, None if other_count else forecast_cost)
            choices += [choice] if proposal and (choice := evaluate_proposal(proposal)) else []
            if not (choices and all(choice.forecast.is_late for choice in choices)):
                break
        return choices

    def _build_search_input(
        self, index: int, neighbourhood: Neighbourhood, chain: Candidate | None, core_fraction: float
    ) -> SearchInput:
        """Return the state of the swarm with `candidates`, from which `chain` has just been removed."""
        problem, nodes = self._problem, self._kernel.nodes[: self._problem.num_hosts]
        if self._room is None or self._can_forecast:
            self._room, self._added_s, self._added_counts = self._reserve_candidates(chain)
        radio_backlog_s, processor_backlog_s = self._planners.session.node_backlog_s
        times_s = sum_node_times_s(chain.graph, problem.hardware) if chain and not self._can_forecast else 0.0
        backlog_s = processor_backlog_s[: problem.num_hosts] + (self._added_s - times_s) / nodes["core_count"]
        slots = neighbourhood.select_slots(nodes["segment_count"] + self._added_counts, backlog_s, core_fraction)
        request, fractions = problem.requests[index], neighbourhood.pool_fractions
        return SearchInput(problem, request, self._kernel, self._room, slots, fractions, backlog_s, radio_backlog_s)

    def _reserve_candidates(self, chain: Candidate | None) -> tuple[Room, Floats, Ints]:
        """Return the room that `candidates` leave, and by host their time and their count.

        A large decision does this only once, so it includes `chain`.
        """
        problem, candidates = self._problem, list(self.candidates.values())
        candidates += [chain] if chain and not self._can_forecast else []
        room, times_s = Room(problem), np.zeros((len(candidates), problem.num_hosts))
        for row, candidate in enumerate(candidates):
            room.reserve_plan(candidate.request_plan)
            times_s[row] = sum_node_times_s(candidate.graph, problem.hardware)
        return room, times_s.sum(axis=0), np.count_nonzero(times_s, axis=0)

    def _run_forecast(self, index: int, candidate: Candidate | None, state: SearchInput) -> Forecast:
        if self._can_forecast:
            candidates = self.candidates | {index: candidate} if candidate else self.candidates
            return self._planners.forecaster.run_forecast(self._problem, candidates, index)
        return self._planners.forecaster.estimate_forecast(candidate, index, state.backlog_s, len(self.candidates))

    def _compute_cost(self, candidate: Candidate, forecast: Forecast, state: SearchInput, prices: Prices) -> float:
        """Return the latency of all placed requests with `candidate`, plus the cost of their misses and its prices."""
        request_plan, cost = candidate.request_plan, forecast.total_latency_s
        if forecast.latency_s == math.inf:
            return math.inf
        if not self._kernel.weights.size:  # the forecast has no loads
            cost += max(0.0, request_plan.latency_s - forecast.latency_s)
        cost += request_plan.cost - request_plan.latency_s  # the weighted energy
        cost += forecast.miss_count * max(float(self._planners.session.context["miss_cost"]), 1.0)
        return cost + prices.compute_graph_cost(self._problem, candidate.graph, state.pool_fractions)
