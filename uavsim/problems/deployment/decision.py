"""Calling a deployment solver, and validating its solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

from uavsim.errors import SolverError
from uavsim.problems.deployment.evaluator import DeploymentEvaluation, evaluate_deployment
from uavsim.problems.deployment.problem import Deployment, DeploymentProblem
from uavsim.problems.solving import OPTIMALITY_GAP, InfeasibleError, check_status_and_bound, run_solver


class DeploymentDecision(NamedTuple):
    """A validated solution, with its evaluation and the solver's wall time."""

    solution: Deployment
    evaluation: DeploymentEvaluation
    solve_s: float

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `uavsim solve --json` prints."""
        return {
            "ranges": [layer_range and list(layer_range) for layer_range in self.evaluation.ranges],
            "throughput_per_s": self.evaluation.throughput_per_s,
            "upper_bound_per_s": self.solution.upper_bound_per_s,
            "status": self.solution.status,
            "solve_s": self.solve_s,
        }


def decide_deployment(solver: Callable[[DeploymentProblem], Any], problem: DeploymentProblem) -> DeploymentDecision:
    """Solve and evaluate `problem`. Raise SolverError for an invalid range, status or bound."""
    solution, solve_s = run_solver(solver, problem, Deployment)
    try:
        evaluation = evaluate_deployment(problem, solution.ranges)
    except InfeasibleError as error:
        raise InfeasibleError(f"the deployment is infeasible: {error}") from None
    bound_per_s, throughput_per_s = solution.upper_bound_per_s, evaluation.throughput_per_s
    check_status_and_bound(solution.status, None, throughput_per_s)
    if bound_per_s is not None and not bound_per_s >= throughput_per_s * (1 - OPTIMALITY_GAP):
        raise SolverError(f"the upper bound {bound_per_s} is below the solution's throughput, {throughput_per_s}")
    return DeploymentDecision(solution, evaluation, solve_s)
