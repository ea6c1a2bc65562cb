"""Branch and bound on a subproblem that the presolve did not solve, with validation of the backend's result."""

import math
import time
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from uavsim.problems import Ints

from ..search.optimiser import Subproblem
from .backends import BACKENDS, SolveLimits
from .program import ProgramTooLargeError
from .segments import SideConstraintCallback, build_segment_program
from .textbook import build_textbook_program


@dataclass(frozen=True)
class BranchAndBound:
    backend: str
    formulation: str = "segment"
    uses_presolve: bool = True
    max_work: float = math.inf
    add_side_constraints: SideConstraintCallback | None = None

    def __post_init__(self) -> None:
        import_module(BACKENDS[self.backend][1])  # keeps the import outside `solve_s`

    def solve_subproblem(self, subproblem: Subproblem, deadline_s: float = math.inf) -> tuple[Ints | None, float]:
        """Return a feasible placement, or None if none is found by `deadline_s`, and a lower bound."""
        if time.perf_counter() >= deadline_s:
            return None, -math.inf
        problem, unplaced_count, duals, upper_bound, absolute_gap, relative_gap = subproblem
        cutoff = subproblem.cutoff if self.uses_presolve else math.inf
        try:
            if self.formulation == "textbook":
                program = build_textbook_program(problem, unplaced_count)
            else:
                program = build_segment_program(problem, unplaced_count, duals, cutoff, self.add_side_constraints)
        except ProgramTooLargeError:
            return None, -math.inf
        if (np.diff(program.constraint_matrix.indptr) == 0).any():  # all arcs of some request were eliminated
            return None, cutoff
        # Clip costs for numerical stability. A solution that uses a clipped arc still costs more than the incumbent.
        program = replace(program, cost=np.minimum(program.cost, 2 * upper_bound))
        gaps = 0.5 * absolute_gap, 0.5 * relative_gap
        limits = SolveLimits(upper_bound, *gaps, cutoff, self.max_work, deadline_s, allows_sub_mips=self.max_work >= 1)
        solve_program = BACKENDS[self.backend][0]
        values, bound = solve_program(program, limits)
        if bound > upper_bound * (1 + 1e-6) and not self.uses_presolve:
            return None, -math.inf  # the incumbent contradicts this bound
        if values is not None and not program.is_feasible(np.round(values)) and time.perf_counter() < deadline_s:
            # The solution may exceed a capacity by less than the backend's tolerance. The bound remains valid.
            values, _ = solve_program(program.tighten_violated_rows(np.round(values)), limits)
        if values is None or not program.is_feasible(np.round(values)):
            return None, min(bound, cutoff)
        return program.decode_placement(np.round(values).astype(np.int64)), min(bound, cutoff)
