"""Solver invocation, and validation of a solution's status and lower bound, for every problem kind."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from uavsim.errors import SolverError, convert_system_exit

OPTIMALITY_GAP = 1e-6  # the maximum proven relative gap of a solution with the status `optimal`
SUBOPTIMAL_MESSAGE = 'the status is "optimal", but brute force finds a better solution'
_excluded_time_s = ContextVar("excluded_time_s", default=0.0)


class InfeasibleError(SolverError):
    """A solution violates a constraint of its problem."""


class ResourceError(InfeasibleError):
    """A well-formed solution lacks a resource. `reason` is `no_route`, `no_memory` or `compute_window`."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


def exclude_from_solve_time[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate lazy work of the simulator that a solver can trigger, so that it is not part of `solve_s`."""

    @wraps(function)
    def call_untimed(*args: P.args, **kwargs: P.kwargs) -> T:
        offset_s = _excluded_time_s.get() - time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            _excluded_time_s.set(offset_s + time.perf_counter())

    return call_untimed


def run_solver[ProblemT, SolutionT](
    solver: Callable[[ProblemT], Any], problem: ProblemT, solution_class: type[SolutionT]
) -> tuple[SolutionT, float]:
    """Return the result of `solver`, wrapped in `solution_class` if it is not an instance, and the wall time."""
    start_s = time.perf_counter() - _excluded_time_s.get()
    try:
        result = solver(problem)
    except SystemExit as error:
        raise convert_system_exit(error) from error
    solve_s = time.perf_counter() - _excluded_time_s.get() - start_s
    build_solution: Callable[[Any], SolutionT] = solution_class
    return result if isinstance(result, solution_class) else build_solution(result), solve_s


def check_status_and_bound(status: str, lower_bound_s: float | None, objective_s: float) -> None:
    if status not in ("optimal", "feasible"):
        raise SolverError(f'the status must be "optimal" or "feasible", not {status!r}')
    if lower_bound_s is not None and not lower_bound_s <= objective_s * (1 + OPTIMALITY_GAP):
        raise SolverError(f"the lower bound {lower_bound_s} exceeds the solution's objective, {objective_s}")


def check_minimum(status: str, lower_bound_s: float | None, find_optimum: Callable[[], tuple[float, bool]]) -> None:
    """Check `status` and `lower_bound_s` against `find_optimum`: the minimum, and whether the solution attains it."""
    if status == "optimal" or lower_bound_s is not None:
        optimum_s, is_optimal = find_optimum()
        if status == "optimal" and not is_optimal:
            raise SolverError(SUBOPTIMAL_MESSAGE)
        if (lower_bound_s or 0) > optimum_s * (1 + OPTIMALITY_GAP):
            raise SolverError(f"the lower bound {lower_bound_s:g} exceeds the optimum, {optimum_s:g}")


def evaluate_feasible[T](evaluator: Callable[[Any, Any], T], problem: object, solutions: Iterable[Any]) -> Iterator[T]:
    for solution in solutions:
        with suppress(InfeasibleError):
            yield evaluator(problem, solution)
