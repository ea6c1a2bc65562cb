"""The table of the kinds of problem that `uavsim solve` takes, and detection of the kind in a file."""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.documents import read_json
from uavsim.problems.deployment import DeploymentDecision, DeploymentProblem, decide_deployment, read_deployment
from uavsim.problems.deployment import contract as deployment_contract
from uavsim.problems.deployment.problem import DEFAULT_DEPLOYMENT_SOLVER
from uavsim.problems.placement import contract as placement_contract
from uavsim.problems.placement.decision import PlacementDecision, decide_placement
from uavsim.problems.placement.files import MAX_FILE_BYTES, read_problem
from uavsim.problems.placement.problem import DEFAULT_PLACEMENT_SOLVER, PlacementProblem
from uavsim.problems.redistribution import ExchangeDecision, RedistributionProblem, decide_exchange, read_redistribution
from uavsim.problems.redistribution import contract as redistribution_contract
from uavsim.problems.redistribution.problem import DEFAULT_SOLVER

type AnyProblem = PlacementProblem | RedistributionProblem | DeploymentProblem
type AnyDecision = PlacementDecision | ExchangeDecision | DeploymentDecision


class ProblemKind(NamedTuple):
    """How problems of one kind are read and solved, and how their solvers are checked."""

    problem_class: type[AnyProblem]
    read_problem: Callable[[str | PathLike[str]], AnyProblem]
    identifying_field: str  # the field that identifies a file without a `kind`
    default_solver: str
    make_decision: Callable[[Any, Any], AnyDecision]
    solution_key: str  # the solution's key in the decision's `as_dict`
    generate_problems: Callable[[np.random.Generator, bool], Iterator[tuple[str, AnyProblem]]]
    check_optimality: Callable[[Any, Any, bool], None]


KINDS = {
    "placement": ProblemKind(
        problem_class=PlacementProblem,
        read_problem=read_problem,
        identifying_field="requests",
        default_solver=DEFAULT_PLACEMENT_SOLVER,
        make_decision=decide_placement,
        solution_key="assignment",
        generate_problems=placement_contract.generate_problems,
        check_optimality=placement_contract.check_optimality,
    ),
    "redistribution": ProblemKind(
        problem_class=RedistributionProblem,
        read_problem=read_redistribution,
        identifying_field="samples",
        default_solver=DEFAULT_SOLVER,
        make_decision=decide_exchange,
        solution_key="plan",
        generate_problems=redistribution_contract.generate_problems,
        check_optimality=redistribution_contract.check_optimality,
    ),
    "deployment": ProblemKind(
        problem_class=DeploymentProblem,
        read_problem=read_deployment,
        identifying_field="layer_count",
        default_solver=DEFAULT_DEPLOYMENT_SOLVER,
        make_decision=decide_deployment,
        solution_key="ranges",
        generate_problems=deployment_contract.generate_problems,
        check_optimality=deployment_contract.check_optimality,
    ),
}


class _ProblemHeader(BaseModel, extra="allow", defer_build=True):
    kind: str | None = None


def resolve_problem(source: AnyProblem | str | PathLike[str]) -> tuple[str, AnyProblem]:
    """Return the kind of `source` and its problem. A file that identifies no kind is read as a placement problem."""
    if not isinstance(source, str | PathLike):
        for name, kind in KINDS.items():
            if isinstance(source, kind.problem_class):
                return name, source
        raise InputError(f"must be a problem object or the path of a JSON file, not {source!r:.60}.", "problem")
    name = _detect_kind(Path(source))
    return name, KINDS[name].read_problem(source)


def _detect_kind(path: Path) -> str:
    with add_error_context(file=path):
        header = read_json(path, _ProblemHeader, MAX_FILE_BYTES, "Use fewer UAVs.")
        matching_names = (name for name, kind in KINDS.items() if hasattr(header, kind.identifying_field))
        if (name := header.kind or next(matching_names, "placement")) not in KINDS:
            raise InputError(f'there are no "{name:.60}" problems. {format_suggestion(name, KINDS)}', "kind")
    return name
