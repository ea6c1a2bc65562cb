"""The best series of stages if links are ignored, by an integer program over host types.

It finds exact fits that annealing rarely does. The annealing then adapts it to the links.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from uavsim.problems import Ints
from uavsim.problems.deployment import DeploymentProblem

from .state import END, FIRST
lazy from ..exact.backends import SolveLimits, solve_with_highs
lazy from ..exact.program import ProgramBuilder

_MAX_STAGE_WIDTH = 4
_MAX_TYPE_COUNT = 10
_MAX_WORK = 0.05  # of each program


def pack_stages(problem: DeploymentProblem, lower_per_s: float, upper_per_s: float) -> Ints | None:
    """Return a layout with a throughput in (`lower_per_s`, `upper_per_s`], or None if this method finds none."""
    throughputs, host_types = np.unique(problem.throughput_per_s[:, 0], axis=0, return_inverse=True)
    if len(throughputs) > _MAX_TYPE_COUNT or not problem.has_equal_layers():
        return None
    # A stage is a multiset of types, which is a row of `members`, and a layer count. The extra type is a vacancy.
    multisets = np.array(list(combinations_with_replacement(range(len(throughputs) + 1), _MAX_STAGE_WIDTH))[:-1])
    members = (multisets[:, :, None] == np.arange(len(throughputs))).sum(axis=1)
    totals = members @ throughputs
    totals_without_slowest = totals - np.where(members[:, :, None], throughputs, np.inf).min(axis=1)
    targets, layout = np.unique(totals[(lower_per_s < totals) & (totals <= upper_per_s)]), None
    index = 0  # the lowest target is tried first, because it is usually unreachable. Bisection follows
    while len(targets):
        rows, columns = np.nonzero((totals_without_slowest < targets[index]) & (targets[index] <= totals))
        stages = _select_stages(members[rows], columns + 1, np.bincount(host_types), problem.layer_count)
        if stages is None:
            targets = targets[:index]
        else:
            layout = _build_layout(members[rows[stages]], columns[stages] + 1, host_types)
            targets = targets[index + 1 :]
        index = len(targets) // 2
    return layout


def _select_stages(members: Ints, layer_counts: Ints, type_counts: Ints, layer_count: int) -> Ints | None:
    """Return indices of stages, with repetition, that have `layer_count` layers and at most `type_counts` hosts."""
    builder = ProgramBuilder()
    uses = builder.add_variables(np.zeros(len(members)), layer_count)
    builder.add_terms(
        builder.add_rows(type_counts.astype(np.float64), is_equality=False), uses[:, None], members.astype(np.float64)
    )
    builder.add_terms(
        builder.add_rows(np.full(1, layer_count), is_equality=True), uses, layer_counts.astype(np.float64)
    )
    program = builder.build_program(lambda values: np.repeat(uses, values))
    values, _ = solve_with_highs(program, SolveLimits(1.0, 0.0, 0.0, math.inf, _MAX_WORK, math.inf))
    return None if values is None else program.decode_placement(np.round(values).astype(np.int64))


def _build_layout(members: Ints, layer_counts: Ints, host_types: Ints) -> Ints:
    layout, cuts = np.zeros((3, len(host_types)), np.int64), np.append(0, layer_counts.cumsum())
    for host_type, counts in enumerate(members.T):
        stages = np.repeat(np.arange(len(members)), counts)
        hosts = np.flatnonzero(host_types == host_type)[: len(stages)]
        layout[FIRST, hosts], layout[END, hosts] = cuts[stages], cuts[stages + 1]
    return layout
