"""The solver that maximises the requests on time, and then minimises their latency including queueing."""

import numpy as np

from uavsim.problems import Assignment, PlacementProblem, backlog_ends, sample_placement_problem
from uavsim.problems.solving import exclude_from_solve_time

from ..search.solver import Effort
lazy from ..common.packed import pack_problem, unpack_placement
lazy from ..search.optimiser import PlacementOptimiser, load_kernels
lazy from .session import IdleKernelView, PlanningSession

_SEARCH_EFFORT = 0.15
_MAX_GREEDY_GAP = 0.1  # the search is skipped if capacity limits add at most this fraction to the greedy cost
_MAX_SEARCH_SIZE = 50_000  # requests × hosts


@backlog_ends
class QueueAwareSolver:
    """Maximise the requests on time, then minimise latency, by forecasting the queues at processors and radios.

    Args:
        effort: Multiplies the operation budget of a decision.
    """

    def __init__(self, rng: np.random.Generator, effort: Effort = 1.0) -> None:
        self._rng, self._effort = rng, effort
        self._session: PlanningSession | None = None
        self(sample_placement_problem(np.random.default_rng(0), request_count=1))  # loads the compiled code

    def __call__(self, problem: PlacementProblem) -> Assignment:
        return self.solve_problem(problem)[0]

    def solve_problem(self, problem: PlacementProblem) -> tuple[Assignment, PlanningSession | None]:
        """Return the assignment, and the session that planned it. That is None if there was nothing to plan."""
        if not (problem.requests and len(problem.budget)):
            return [None] * len(problem.requests), None
        situation, session = problem.situation, self._session
        if session and situation and session.is_repeated_offer(problem, situation):
            for request in set(problem.requests):
                problem.defer(request)
            return [None] * len(problem.requests), None
        view = situation and situation.copy_kernel()
        if situation and view and len(request_ids := situation.numbers) == len(problem.requests):
            if session is None or session.view is not view:
                session = self._session = PlanningSession(view, self._effort)
            now_s = situation.time_s
        else:
            session, now_s = PlanningSession(IdleKernelView.from_problem(problem), self._effort), 0.0
            request_ids = range(len(problem.requests))
        session.prepare_offers(problem, request_ids)
        if session.view.next_decision_s > now_s and (seeds := self._search_placement(problem, session)):
            return session.plan_from_seeds(problem, now_s, seeds), session
        return session.plan_offers(problem, now_s), session

    def _search_placement(self, problem: PlacementProblem, session: PlanningSession) -> Assignment | None:
        """Return the result of a short `search`, which ignores queues, or None unless capacity constraints bind."""
        hosts = session.tables.packed.host_indices
        request_count = len(problem.requests)
        if request_count == 1 or request_count * len(hosts) > _MAX_SEARCH_SIZE or session.has_drawn_sizes:
            return None
        exclude_from_solve_time(load_kernels)()
        packed_problem = pack_problem(problem, hosts)
        optimiser = PlacementOptimiser(packed_problem, _SEARCH_EFFORT * self._effort, self._rng)
        if optimiser.is_within_gap(_MAX_GREEDY_GAP):
            return None
        optimiser.solve_problem()
        return unpack_placement(packed_problem, optimiser.best_placement)
