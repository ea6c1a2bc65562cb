"""Azmy's two steps: the fair shares, then optimal transport to those shares."""

import numpy as np

from uavsim.problems import Bools, Ints, SolverError
from uavsim.problems.redistribution import Exchange, RedistributionProblem

from .program import TransportProgram, compute_cost_scale, select_min_cost_arcs
from .shares import compute_fair_shares, compute_min_makespan_plan


def balance_samples(problem: RedistributionProblem, keep_cost_s: float) -> Exchange:
    """Return the minimum-cost plan among those with the min-makespan shares. A kept sample costs `keep_cost_s`."""
    plan, _ = solve_transport(problem, compute_min_makespan_plan(problem), keep_cost_s)
    fair_shares = compute_fair_shares(int(problem.samples.sum()), problem.compute_s_per_sample, problem.fixed_s)
    shares = plan.sum(axis=0)
    # Compare sorted round times: if UAVs tie for the last sample, either assignment is fair.
    if sorted(problem.round_s(shares)) == sorted(problem.round_s(fair_shares)):
        return Exchange(plan)
    excess_count = (shares - fair_shares).clip(0).sum()
    return Exchange(plan, note=f"The fair shares are infeasible. The nearest differ by {excess_count:,} samples.")


def solve_transport(problem: RedistributionProblem, initial_plan: Ints, keep_cost_s: float = 0.0) -> tuple[Ints, Bools]:
    """Return the minimum-cost plan with the shares of `initial_plan`, and the mask of the generated arcs."""
    transfer_s, self_arcs = problem.transfer_s_per_sample, np.eye(problem.num_uavs, dtype=bool)
    arc_cost = np.where(self_arcs, keep_cost_s, transfer_s) / compute_cost_scale(transfer_s)
    program = TransportProgram(problem, arc_cost, initial_plan.sum(axis=0).astype(float))
    plan, _, arc_mask = program.solve_relaxation((initial_plan > 0) | self_arcs | select_min_cost_arcs(arc_cost))
    if plan is None:
        raise SolverError("HiGHS found no transport plan. transfer_s_per_sample may span too many orders of magnitude")
    return plan.round().astype(np.int64), arc_mask
