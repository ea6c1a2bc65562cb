"""The problems and the brute-force check of the placement solvers' contract."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from uavsim.arrays import as_read_only_array
from uavsim.problems.placement.decision import PlacementDecision
from uavsim.problems.placement.evaluator import PlacementEvaluation, evaluate
from uavsim.problems.placement.generate import sample_placement_problem, sample_user_problem
from uavsim.problems.placement.problem import PlacementProblem
from uavsim.problems.solving import OPTIMALITY_GAP, check_minimum, evaluate_feasible


def generate_problems(rng: np.random.Generator, strict: bool) -> Iterator[tuple[str, PlacementProblem]]:
    yield "no requests", sample_placement_problem(rng, request_count=0)
    yield "one UAV", sample_placement_problem(rng, uav_count=1, request_count=2)
    problem = sample_placement_problem(rng, uav_count=3, request_count=2)
    yield "no free memory", replace(problem, memory_bytes=as_read_only_array(np.zeros(problem.num_hosts)))
    yield "unlimited compute budgets", replace(problem, budget=as_read_only_array(np.full(problem.num_hosts, np.inf)))
    for _ in range(8):
        problem = sample_placement_problem(rng, uav_count=3, request_count=2)
        yield "tight capacities, failed UAVs and missing routes", problem
        yield "a ground server", sample_placement_problem(rng, uav_count=2, request_count=2, has_ground_host=True)
    for index in range(10):
        has_ground_host = index % 2 == 1
        sample_problem = partial(sample_placement_problem, rng, 3 - has_ground_host, 2, has_ground_host=has_ground_host)
        yield "resident weights", sample_problem(has_resident_weights=True)
        if strict:
            yield "UAVs as destinations", sample_problem(has_resident_weights=index < 5, has_destinations=True)
    for index in range(6 if strict else 0):
        yield "users and tasks", sample_user_problem(rng, has_resident_weights=index < 3)


def check_optimality(problem: PlacementProblem, decision: PlacementDecision, strict: bool) -> None:
    if strict or not problem.hardware.resident_weights:
        solution = decision.solution
        check_minimum(solution.status, solution.lower_bound_s, partial(_find_optimum, problem, decision.evaluation))


def _find_optimum(problem: PlacementProblem, evaluation: PlacementEvaluation) -> tuple[float, bool]:
    """Return the minimum cost of placing at least as many requests as `evaluation`, and whether it is optimal."""
    hosts = range(problem.num_hosts)
    paths = [[None, *product(hosts, repeat=len(request.model.layers))] for request in problem.requests]
    candidates = list(evaluate_feasible(evaluate, problem, product(*paths)))
    optimum_s = min(candidate.cost for candidate in candidates if candidate.unplaced <= evaluation.unplaced)
    can_place_more = any(candidate.unplaced < evaluation.unplaced for candidate in candidates)
    return optimum_s, evaluation.cost <= optimum_s * (1 + OPTIMALITY_GAP) and not can_place_more
