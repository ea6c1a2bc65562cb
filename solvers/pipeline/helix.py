"""The published integer program as a solver, on any of the exact backends."""

import math
import time
from importlib import import_module
from typing import Literal

import numpy as np

from uavsim.problems import OPTIMALITY_GAP, InputError
from uavsim.problems.deployment import Deployment, DeploymentProblem, deploys

from ..exact.solver import DEFAULT_MAX_WORK, PositiveFloat
from .baselines import cover_weakest_windows, split_by_memory
from .bounds import compute_upper_bound
from .selection import build_deployment, is_proven_optimal, select_best_ranges
lazy from ..exact.backends import BACKENDS, SolveLimits
lazy from .program import FLOW_UNIT_COUNT, build_helix_program

_MAX_HOST_COUNT = 200  # the program has a term for each pair of hosts and layer count


@deploys
class HelixSolver:
    """Helix's integer program (Mei et al., ASPLOS 2025), without partial inference.

    It takes equal layers on up to 200 hosts. It searches between the better throughput of `petals` and `memory_split`,
    and `pipeline`'s upper bound.

    Args:
        backend: `highs`, `cbc` or `cp_sat`.
        time_limit_s: As for `ilp`.
        max_work: As for `ilp`.
    """

    def __init__(
        self,
        backend: Literal["highs", "cbc", "cp_sat"] = "highs",
        time_limit_s: PositiveFloat | None = None,
        max_work: PositiveFloat | None = None,
    ) -> None:
        self._solve_program, module_name = BACKENDS[backend]
        import_module(module_name)  # keeps the import outside `solve_s`
        self._has_integer_flows, self._time_limit_s = backend == "cp_sat", time_limit_s or math.inf
        self._max_work = max_work or (math.inf if time_limit_s else DEFAULT_MAX_WORK)

    def check(self, problem: DeploymentProblem) -> None:
        if not problem.has_equal_layers() or np.ptp(problem.tensor_sizes) or problem.medium_count:
            raise InputError("helix requires equal layers and tensor sizes, and no shared airtime. Use pipeline.")
        if problem.host_count > _MAX_HOST_COUNT:
            raise InputError(f"helix takes at most {_MAX_HOST_COUNT} hosts, not {problem.host_count}. Use pipeline.")

    def __call__(self, problem: DeploymentProblem) -> Deployment:
        self.check(problem)
        deadline_s, bound_per_s = time.perf_counter() + self._time_limit_s, compute_upper_bound(problem)
        best = select_best_ranges(problem, [split_by_memory(problem), cover_weakest_windows(problem)])
        if is_proven_optimal(best.throughput_per_s, bound_per_s):
            return build_deployment(best, bound_per_s)
        program = build_helix_program(problem, bound_per_s, self._has_integer_flows)
        cutoff = FLOW_UNIT_COUNT * (1 - best.throughput_per_s / bound_per_s)
        absolute_gap = 0.1 * OPTIMALITY_GAP * (FLOW_UNIT_COUNT - cutoff)
        limits = SolveLimits(FLOW_UNIT_COUNT, absolute_gap, 0.0, cutoff, self._max_work, deadline_s)
        values, min_deficit = self._solve_program(program, limits)
        if values is not None:
            rows = program.decode_placement(np.round(values).astype(np.int64)).tolist()
            best = select_best_ranges(problem, [best.ranges, [row if row[1] else None for row in rows]])
        bound_per_s *= 1 - min(max(min_deficit, 0), cutoff) / FLOW_UNIT_COUNT
        return build_deployment(best, max(bound_per_s, best.throughput_per_s))
