"""Evaluation of a policy against a reference solver, on held-out problems."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uavsim.problems import PlacementProblem, decide_placement
from uavsim.problems.placement.decision import Solver
from uavsim.results import ResultTable
from uavsim.training.problems import Problems

_HELD_OUT_SEED = np.random.SeedSequence(0, spawn_key=(1,))  # disjoint from training seeds, which have no spawn key


def sample_held_out_problems(problems: Problems, problem_count: int) -> Iterator[PlacementProblem]:
    """Sample `problem_count` problems from a fixed random stream that training never uses."""
    rng = np.random.default_rng(_HELD_OUT_SEED)
    return (problems.sample_problem(rng) for _ in range(problem_count))


def evaluate_policy(problem: PlacementProblem, policy: Solver, reference_solver: Solver) -> dict[str, Any]:
    """Return a row of evaluation.csv. The gap is NaN unless both solvers place equally many requests."""
    evaluation, reference = decide_placement(policy, problem).evaluation, decide_placement(reference_solver, problem)
    is_comparable = evaluation.unplaced == reference.evaluation.unplaced and reference.evaluation.cost > 0
    return {
        "hosts": problem.num_hosts,
        "requests": len(problem.requests),
        "unplaced": evaluation.unplaced,
        "reference_unplaced": reference.evaluation.unplaced,
        "cost_s": evaluation.cost,
        "reference_cost_s": reference.evaluation.cost,
        "gap": evaluation.cost / reference.evaluation.cost - 1 if is_comparable else np.nan,
        "proven": int(reference.solution.status == "optimal"),
    }


def summarise_evaluation(table: ResultTable) -> dict[str, Any]:
    columns = {name: np.asarray(values) for name, values in table.items()}
    gaps = columns["gap"][~np.isnan(columns["gap"])]
    return {
        "problems": len(columns["gap"]),
        "proven_share": float(columns["proven"].mean()),
        "placed_as_many_share": float((columns["unplaced"] <= columns["reference_unplaced"]).mean()),
        "median_gap": float(np.median(gaps)) if len(gaps) else None,
        "p90_gap": float(np.quantile(gaps, 0.9)) if len(gaps) else None,
        "worst_gap": float(gaps.max()) if len(gaps) else None,
    }
