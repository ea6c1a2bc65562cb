"""Calling a placement solver, and validating its solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from uavsim.errors import SolverError
from uavsim.problems.placement.evaluator import PlacementEvaluation, evaluate
from uavsim.problems.placement.plan_validation import normalize_plan
from uavsim.problems.placement.plans import Plan
from uavsim.problems.placement.problem import Assignment, Placement, PlacementProblem, Solution
from uavsim.problems.solving import InfeasibleError, check_status_and_bound, run_solver

type Solver = Callable[[PlacementProblem], Solution | Assignment]


class PlacementDecision(NamedTuple):
    """A validated solution, with its evaluation and the solver's wall time."""

    solution: Solution
    evaluation: PlacementEvaluation
    solve_s: float

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `uavsim solve --json` prints."""
        return {
            "assignment": list(map(_convert_placement, self.solution.assignment)),
            "objective_s": self.evaluation.objective_s,
            "lower_bound_s": self.solution.lower_bound_s,
            "status": self.solution.status,
            "solve_s": self.solve_s,
        }


def _convert_placement(placement: Placement | None) -> object:
    if isinstance(placement, Plan):
        return normalize_plan(placement).as_dict()
    return None if placement is None else list(map(int, placement))


def decide_placement(
    solver: Solver, problem: PlacementProblem, violations: dict[int, str] | None = None
) -> PlacementDecision:
    """Solve and evaluate `problem`. Raise SolverError for an infeasible solution, or an invalid status or bound.

    `violations` is that of `evaluate`. If it receives an entry, the solver's status and bound are discarded.
    """
    solution, solve_s = run_solver(solver, problem, Solution)
    if not isinstance(solution.assignment, (list, tuple, np.ndarray)):
        raise SolverError(f"the assignment must be a list with one entry per request, not {solution.assignment!r:.60}")
    try:
        evaluation = evaluate(problem, solution.assignment, violations)
    except InfeasibleError as error:
        raise InfeasibleError(f"the placement is infeasible: {error}") from None
    if violations:
        solution = Solution(solution.assignment)
    check_status_and_bound(solution.status, solution.lower_bound_s, evaluation.objective_s)
    return PlacementDecision(solution, evaluation, solve_s)
