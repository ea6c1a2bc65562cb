"""The search solver."""

from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.problems import PlacementProblem, Solution, oldest_first

lazy from ..common.packed import pack_problem
lazy from .optimiser import PlacementOptimiser, load_kernels

Effort = Annotated[float, Field(gt=0, le=1e6)]


@oldest_first
class SearchSolver:
    """Find a near-optimal placement in milliseconds, by ruin and recreate with Lagrange multipliers.

    Lagrangian relaxation dualises the capacities, and gives the lower bound. The search then removes a few requests at
    a time and reinserts them on shortest paths at perturbed multipliers, under simulated annealing. Some iterations
    raise the multipliers of emptier hosts, since linear penalties ignore fragmentation.

    Each request is charged a share of a resident layer's size. Any shares that sum to 1 give a valid bound, so they are
    optimised with the multipliers. Beyond 500,000 shares (distinct requests × cuts × hosts), the bound ignores shared
    weights, except in each segment's feasibility.

    Args:
        effort: Multiplies the operation count at which the search stops.
    """

    def __init__(self, rng: np.random.Generator, effort: Effort = 1.0) -> None:
        self._rng, self._effort = rng, effort
        load_kernels()

    def __call__(self, problem: PlacementProblem) -> Solution:
        return PlacementOptimiser(pack_problem(problem), self._effort, self._rng).solve_problem()
