"""`check_solver`, the public test of the solver contract."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uavsim.errors import InputError, SolverError, format_suggestion
from uavsim.problems.kinds import KINDS
from uavsim.problems.registry import SolverReference, get_problem_kind, load_solver


def check_solver(
    solver: SolverReference, options: Mapping[str, Any] | None = None, kind: str | None = None, *, strict: bool = False
) -> int:
    """Run `solver` on small problems and return their count, or raise SolverError at the first contract violation.

    Solutions must be feasible and reproducible for a seed. Bounds and optimality are checked by brute force.
    `kind` is the kind of problem, for a solver that does not declare one. It defaults to placement.

    With resident weights, a solver may overestimate memory, so its bound and status are checked only if `strict`.
    `strict` also adds requests whose destination is a UAV, and users with generic tasks. For deployment, it adds
    unequal layers and shared airtime.
    """
    if (kind := kind or get_problem_kind(solver)) == "control":
        raise InputError("a controller is checked in simulations. Call uavsim.check_solver, not this function.")
    if kind not in KINDS:
        raise InputError(f"there is no contract for {kind} problems. {format_suggestion(kind, KINDS)}")
    spec, contract = load_solver(solver, options, kind=kind), KINDS[kind]
    solvers = [spec.build_solver(np.random.default_rng(0)) for _ in range(2)]
    problems = list(contract.generate_problems(np.random.default_rng(2024), strict))
    for description, problem in problems:
        try:
            decision, repetition = (contract.make_decision(instance, problem) for instance in solvers)
            if repetition.as_dict()[contract.solution_key] != decision.as_dict()[contract.solution_key]:
                raise SolverError("two runs with the same seed differ. Use the `rng` argument for all sampling")
            contract.check_optimality(problem, decision, strict)
        except SolverError as error:
            raise SolverError(f"{spec.name}, on a problem with {description}: {error}.") from None
    return len(problems)
