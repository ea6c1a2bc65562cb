"""The greedy solver."""

import numpy as np

from uavsim.problems import Assignment, PlacementProblem, oldest_first, sample_placement_problem

from ..common.external import call_compiled
lazy from ..common.packed import pack_problem, unpack_placement
lazy from ..common.paths import place_in_order


@oldest_first
class GreedySolver:
    """Place each request in order on its shortest path over layers and hosts."""

    def __init__(self) -> None:
        self(sample_placement_problem(np.random.default_rng(0)))  # loads the compiled code outside `solve_s`

    def __call__(self, problem: PlacementProblem) -> Assignment:
        packed_problem = pack_problem(problem)
        return unpack_placement(packed_problem, call_compiled(place_in_order, packed_problem))
