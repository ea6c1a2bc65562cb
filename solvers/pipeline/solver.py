"""`pipeline`, the default solver of the deployment problem."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.problems.deployment import Deployment, DeploymentEvaluation, DeploymentProblem, deploys

from .baselines import list_memory_splits
from .bounds import compute_upper_bound
from .enumeration import improve_by_enumeration
from .fastest import build_fastest_pipelines
from .selection import build_deployment, is_proven_optimal, select_best_ranges
lazy from .search import search_layouts
lazy from .state import decode_layout

_MAX_THROUGHPUT_LOSS = 0.02  # under a finite demand, the fastest pipelines may have this much less than the best flow


@deploys
class PipelineSolver:
    """Simulated annealing of stages and parallel pipelines, with an upper bound.

    Args:
        effort: Multiplies the amount of work after which the annealing stops.
    """

    def __init__(self, rng: np.random.Generator, effort: Annotated[float, Field(gt=0, le=1_000)] = 1.0) -> None:
        self._rng, self._effort = rng, effort
        # Keeps imports and compilation outside `solve_s`.
        _solve_problem(DeploymentProblem.from_arrays(1, [[1.0]], 0.0), 1.0, np.random.default_rng(0))

    def __call__(self, problem: DeploymentProblem) -> Deployment:
        return _solve_problem(problem, self._effort, self._rng)


def _solve_problem(problem: DeploymentProblem, effort: float, rng: np.random.Generator) -> Deployment:
    bound_per_s = compute_upper_bound(problem)
    if problem.demand_per_s == np.inf:
        return build_deployment(*_maximise_throughput(problem, bound_per_s, effort, rng))
    fastest = select_best_ranges(problem, [build_fastest_pipelines(problem)])
    if fastest.throughput_per_s < min(problem.demand_per_s, (1 - _MAX_THROUGHPUT_LOSS) * bound_per_s):
        best, bound_per_s = _maximise_throughput(problem, bound_per_s, effort, rng)
        if fastest.throughput_per_s < (1 - _MAX_THROUGHPUT_LOSS) * best.throughput_per_s:
            return build_deployment(best, bound_per_s)
    # Hosts without flow keep their ranges, because a run has flows for each of its sources.
    return replace(build_deployment(fastest, bound_per_s), ranges=fastest.ranges)


def _maximise_throughput(
    problem: DeploymentProblem, bound_per_s: float, effort: float, rng: np.random.Generator
) -> tuple[DeploymentEvaluation, float]:
    """Return the best deployment that the search finds, and a bound that is at most `bound_per_s`."""
    layouts = search_layouts(problem, bound_per_s, effort, rng) if bound_per_s else []
    candidates = [decode_layout(problem, layout) for layout in layouts]
    best = select_best_ranges(problem, [*candidates, *list_memory_splits(problem)])
    # A run decides repeatedly, and has no use for the proof that enumeration gives.
    if problem.demand_per_s == np.inf and not is_proven_optimal(best.throughput_per_s, bound_per_s):
        best, enumeration_bound_per_s = improve_by_enumeration(problem, best)
        bound_per_s = min(bound_per_s, enumeration_bound_per_s)
    return best, bound_per_s
