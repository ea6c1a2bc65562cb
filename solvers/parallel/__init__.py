"""The solver that runs one request on many hosts at once, where that beats the placement of `queue_aware`."""

import numpy as np

from uavsim.models import ModelProfile
from uavsim.problems import Assignment, PlacementProblem, backlog_ends, splits_layers
from uavsim.problems.solving import exclude_from_solve_time

from ..queue_aware import QueueAwareSolver
from ..search.solver import Effort
lazy from .improvement import AssignmentImprover


@backlog_ends
@splits_layers
class ParallelSolver:
    """Improve on queue_aware with strips, shards, codecs, exits and variants, and split less as the load rises.

    Args:
        effort: Multiplies the operation budget of a decision.
    """

    def __init__(self, rng: np.random.Generator, effort: Effort = 1.0) -> None:
        self._chain_solver, self._effort = QueueAwareSolver(rng, effort), effort
        self._improver: AssignmentImprover | None = None

    def __call__(self, problem: PlacementProblem) -> Assignment:
        if self._improver and problem.situation and self._improver.postponement.is_active(problem.situation):
            return [None] * len(problem.requests)
        assignment, session = self._chain_solver.solve_problem(problem)
        indices = [index for index, request in enumerate(problem.requests) if _has_choices(request.model)]
        if not (session and indices):
            return assignment
        if self._improver is None or self._improver.planners.session is not session:
            self._improver = exclude_from_solve_time(lambda: AssignmentImprover(session, self._effort))()
        return self._improver.improve_assignment(problem, assignment, indices)


def _has_choices(model: ModelProfile) -> bool:
    """Return whether a request for `model` has plans other than chains."""
    return not model.is_task and bool(model.geometry or model.codecs or model.early_exits or model.variants)
