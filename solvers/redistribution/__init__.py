"""Solvers of the redistribution problem. Constructors resolve the lazy scipy imports, outside `solve_s`."""

from typing import Annotated

from pydantic import Field

from uavsim.problems import Ints
from uavsim.problems.redistribution import Exchange, RedistributionProblem, redistributes

lazy from .joint import optimise_exchange
lazy from .transport import balance_samples


@redistributes
def keep_all_samples(problem: RedistributionProblem) -> Ints:
    """No exchange: every UAV keeps its samples."""
    return problem.keep_all()


@redistributes
class OtSolver:
    """Azmy's method: the fair shares, then exact optimal transport, with no cost for a kept sample.

    If the links or `room` make those shares infeasible, it takes the nearest feasible ones, and says so in `note`.
    """

    _keep_cost_s = 0.0

    def __init__(self) -> None:
        self._balance_samples = balance_samples

    def __call__(self, problem: RedistributionProblem) -> Exchange:
        return self._balance_samples(problem, self._keep_cost_s)


class OtPaperSolver(OtSolver):
    """Azmy's method as published: a kept sample costs 1000 s, so all samples move."""

    _keep_cost_s = 1000.0


@redistributes
class JointSolver:
    """One linear program over the shares and the transport, rounded to integers.

    By the objective it is never worse than `none` or `ot`, and it gives a lower bound. HiGHS solves the program with
    column generation. Without a shared channel it often moves more samples than `ot`, to unload the busiest radio.

    Args:
        gap: If the rounded plan exceeds the bound by more than this fraction, up to 200 nodes of branch and bound on up
            to 400 arcs follow.
    """

    def __init__(self, gap: Annotated[float, Field(strict=True, ge=0, le=1)] = 1e-3) -> None:
        self._optimise_exchange, self._gap = optimise_exchange, gap

    def __call__(self, problem: RedistributionProblem) -> Exchange:
        return self._optimise_exchange(problem, self._gap)
