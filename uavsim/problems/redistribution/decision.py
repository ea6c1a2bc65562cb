"""Calling a redistribution solver, and validating its solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

from uavsim.problems.redistribution.evaluator import ExchangeEvaluation, evaluate_exchange
from uavsim.problems.redistribution.problem import Exchange, RedistributionProblem
from uavsim.problems.solving import InfeasibleError, check_status_and_bound, run_solver

type RedistributionSolver = Callable[[RedistributionProblem], Any]


class ExchangeDecision(NamedTuple):
    """A validated solution, with its evaluation and the solver's wall time."""

    solution: Exchange
    evaluation: ExchangeEvaluation
    solve_s: float

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `uavsim solve --json` prints."""
        solution, evaluation = self.solution, self.evaluation
        return {
            "plan": evaluation.plan.tolist(),
            "objective_s": evaluation.objective_s,
            "equation_5_s": evaluation.equation_5_s,
            "no_exchange_s": evaluation.no_exchange_s,
            "transport_cost_s": evaluation.transport_cost_s,
            "samples_moved": evaluation.samples_moved,
            "lower_bound_s": solution.lower_bound_s,
            "status": solution.status,
            "note": solution.note,
            "solve_s": self.solve_s,
        }


def decide_exchange(solver: RedistributionSolver, problem: RedistributionProblem) -> ExchangeDecision:
    """Solve and evaluate `problem`. Raise SolverError for an infeasible plan, or an invalid status or bound."""
    solution, solve_s = run_solver(solver, problem, Exchange)
    try:
        evaluation = evaluate_exchange(problem, solution.plan)
    except InfeasibleError as error:
        raise InfeasibleError(f"the plan is infeasible: {error}") from None
    check_status_and_bound(solution.status, solution.lower_bound_s, evaluation.objective_s)
    return ExchangeDecision(solution, evaluation, solve_s)
