"""The problems and the brute-force check of the deployment solvers' contract."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from uavsim.errors import SolverError
from uavsim.problems.deployment.decision import DeploymentDecision
from uavsim.problems.deployment.evaluator import evaluate_deployment
from uavsim.problems.deployment.generate import sample_deployment_problem
from uavsim.problems.deployment.problem import DeploymentProblem
from uavsim.problems.solving import OPTIMALITY_GAP, SUBOPTIMAL_MESSAGE


def generate_problems(rng: np.random.Generator, strict: bool) -> Iterator[tuple[str, DeploymentProblem]]:
    yield "one host", sample_deployment_problem(rng, 1, 3)
    yield "one layer", sample_deployment_problem(rng, 3, 1)
    yield "too little memory", sample_deployment_problem(rng, 3, 4, memory_ratio=0.9)
    for _ in range(2):
        yield "fast links", sample_deployment_problem(rng, 3, 3)
        yield "slow links", sample_deployment_problem(rng, 3, 3, memory_ratio=2, link_ratio=0.3)
        yield "missing links", sample_deployment_problem(rng, 3, 3, memory_ratio=2, linked_fraction=0.6)
        if strict:
            yield "unequal layers", sample_deployment_problem(rng, 3, 3, link_ratio=1, has_unequal_layers=True)
            yield "shared airtime", sample_deployment_problem(rng, 3, 3, link_ratio=0.5, shares_airtime=True)


def check_optimality(problem: DeploymentProblem, decision: DeploymentDecision, strict: bool) -> None:
    solution = decision.solution
    if solution.status != "optimal" and solution.upper_bound_per_s is None:
        return
    candidates = product(*([None, *problem.list_ranges(host)] for host in range(problem.host_count)))
    optimum_per_s = max(evaluate_deployment(problem, ranges).throughput_per_s for ranges in candidates)
    threshold_per_s = optimum_per_s * (1 - OPTIMALITY_GAP)
    if solution.status == "optimal" and decision.evaluation.throughput_per_s < threshold_per_s:
        raise SolverError(SUBOPTIMAL_MESSAGE)
    if solution.upper_bound_per_s is not None and solution.upper_bound_per_s < threshold_per_s:
        raise SolverError(f"the upper bound {solution.upper_bound_per_s:g} is below the optimum, {optimum_per_s:g}")
