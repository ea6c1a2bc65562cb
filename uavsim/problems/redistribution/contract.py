"""The problems and the brute-force check of the redistribution solvers' contract."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np

from uavsim.problems.redistribution.decision import ExchangeDecision
from uavsim.problems.redistribution.evaluator import ExchangeEvaluation, evaluate_exchange
from uavsim.problems.redistribution.generate import random_redistribution
from uavsim.problems.redistribution.problem import RedistributionProblem
from uavsim.problems.solving import OPTIMALITY_GAP, check_minimum, evaluate_feasible


def generate_problems(rng: np.random.Generator, strict: bool) -> Iterator[tuple[str, RedistributionProblem]]:
    yield "no samples", random_redistribution(rng, 3, 0)
    yield "one UAV", random_redistribution(rng, 1, 5)
    for _ in range(4):
        yield "fast links", random_redistribution(rng, 3, 6, alpha=0.5)
        yield "slow links", random_redistribution(rng, 3, 6, alpha=0.5, transfer_s=0.1)
        yield "missing links", random_redistribution(rng, 4, 6, alpha=0.5, linked_share=0.3)
        yield "small capacities", random_redistribution(rng, 3, 6, alpha=0.5, room=1)


def check_optimality(problem: RedistributionProblem, decision: ExchangeDecision, strict: bool) -> None:
    solution = decision.solution
    check_minimum(solution.status, solution.lower_bound_s, partial(_find_optimum, problem, decision.evaluation))


def _find_optimum(problem: RedistributionProblem, evaluation: ExchangeEvaluation) -> tuple[float, bool]:
    """Return the minimum objective of all plans, and whether `evaluation` is optimal."""
    uavs = range(problem.num_uavs)
    rows_by_sender = [
        [[receivers.count(uav) for uav in uavs] for receivers in combinations_with_replacement(uavs, sample_count)]
        for sample_count in problem.samples.tolist()
    ]
    candidates = evaluate_feasible(evaluate_exchange, problem, product(*rows_by_sender))
    optimum_s = min(candidate.objective_s for candidate in candidates)
    return optimum_s, evaluation.objective_s <= optimum_s * (1 + OPTIMALITY_GAP)
