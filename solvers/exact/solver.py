"""The three exact solvers, which differ only in their backend."""

import time
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from uavsim.problems import InputError, PlacementProblem, Solution, oldest_first

lazy from ..common.packed import pack_problem
lazy from ..search.optimiser import PlacementOptimiser, load_kernels
lazy from .branch_and_bound import BranchAndBound

PositiveFloat = Annotated[float, Field(gt=0)]
DEFAULT_MAX_WORK = 30.0


@oldest_first
class _ExactSolver:
    backend: ClassVar[str]

    def __init__(
        self,
        rng: np.random.Generator,
        formulation: Literal["segment", "textbook"] = "segment",
        presolve: bool | None = None,
        time_limit_s: PositiveFloat | None = None,
        max_work: PositiveFloat | None = None,
    ) -> None:
        if presolve and formulation == "textbook":
            raise InputError('cannot be true with formulation = "textbook". Remove one of the two options.', "presolve")
        presolve = formulation == "segment" and presolve is not False
        max_work = max_work or (np.inf if time_limit_s else DEFAULT_MAX_WORK)
        self._method = BranchAndBound(self.backend, formulation, presolve, max_work)
        self._time_limit_s, self._rng, self._effort = time_limit_s or np.inf, rng, float(presolve)
        load_kernels(include_bounds=True)

    def __call__(self, problem: PlacementProblem) -> Solution:
        solve_exactly = partial(self._method.solve_subproblem, deadline_s=time.perf_counter() + self._time_limit_s)
        return PlacementOptimiser(pack_problem(problem), self._effort, self._rng, solve_exactly).solve_problem()


class IlpSolver(_ExactSolver):
    """Prove the optimum of the papers' objective with PuLP and CBC.

    A backend's values are checked exactly against every constraint. At any limit, the result is the best feasible
    placement found, at worst `greedy`'s, with a valid status and bound. A model of over two million variables is not
    built.

    CBC and HiGHS have a relative tolerance of about 1e-7, so a placement that misses a capacity by less can leave an
    optimum unproven or, rarely, invalidate the backend's bound. A status or bound that CBC reports after its time limit
    is ignored, since it may come from an interrupted LP. A missing or crashing backend is an error, after one retry of
    CBC with another pivot rule.

    Args:
        formulation: `segment`, or `textbook` for the papers' linearised model, which has no presolve.
        presolve: False gives the plain segment model.
        time_limit_s: A limit on wall time, which makes a run unrepeatable. It does not interrupt the presolve or model
            building.
        max_work: For each call of the backend: CP-SAT's deterministic seconds, or thousands of branch-and-bound nodes,
            down to a tenth as many in a large model. The default is 30, or unlimited with `time_limit_s`. An overloaded
            problem can still take tens of seconds.
    """

    backend = "cbc"


class CpSatSolver(_ExactSolver):
    """Prove the optimum of the papers' objective with OR-Tools' CP-SAT.

    The options are those of `ilp`.
    """

    backend = "cp_sat"


class HighsSolver(_ExactSolver):
    """Prove the optimum of the papers' objective with HiGHS, through scipy.

    The options are those of `ilp`. A `max_work` below 1 also disables HiGHS's sub-MIP heuristics, which can take tens
    of seconds at the root node.

    scipy cannot cancel HiGHS, so after Ctrl-C in a Python session the call continues on a background thread until its
    own limit.
    """

    backend = "highs"
