"""The genetic algorithm baseline."""

from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.problems import Assignment, PlacementProblem, oldest_first, sample_placement_problem

lazy from ..common.external import call_compiled
lazy from ..common.packed import pack_problem, unpack_placement
lazy from .evolution import evolve_placement


@oldest_first
class GeneticSolver:
    """Evolve a host for each layer of each request, by tournament selection, crossover and mutation.

    It uses binary tournaments, one-point crossover, mutation of layer ranges and elitism.

    Args:
        population: The number of individuals.
        generations: The number of generations in each decision.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        population: Annotated[int, Field(ge=2, le=10_000)] = 40,
        generations: Annotated[int, Field(ge=0, le=1_000_000)] = 60,
    ) -> None:
        self._population_size, self._generation_count, self._rng = population, 0, np.random.default_rng(0)
        self(sample_placement_problem(self._rng))  # loads the compiled code outside `solve_s`
        self._generation_count, self._rng = generations, rng

    def __call__(self, problem: PlacementProblem) -> Assignment:
        packed_problem, seed = pack_problem(problem), int(self._rng.integers(2**32))
        arguments = self._population_size, self._generation_count, seed
        effort = self._population_size * self._generation_count / 100
        return unpack_placement(
            packed_problem, call_compiled(evolve_placement, packed_problem, *arguments, effort=effort)
        )
