"""The solver contract: installed solvers satisfy it, violations are detected, and options are validated."""

import random
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from pydantic import PositiveInt
from support import PROBLEMS_DIRECTORY, invoke_cli, make_line_scenario

import uavsim
from uavsim.problems import (
    InfeasibleError,
    InputError,
    Room,
    Solution,
    SolverError,
    check_solver,
    evaluate,
    load_installed_solvers,
    load_solver,
)
from uavsim.problems.registry import get_solver_options, load_mission_solver

SOLVERS_WITHOUT_REQUIRED_OPTIONS = [
    name
    for name, solver in load_installed_solvers().items()
    if all(option.default is not option.empty for option in get_solver_options(solver).values())
]


@pytest.mark.parametrize("name", SOLVERS_WITHOUT_REQUIRED_OPTIONS)
def test_installed_solver_satisfies_contract(name):
    assert check_solver(name, strict=True) == 46


def test_fixed_solver_satisfies_contract():
    assert check_solver("fixed", {"hosts": {"long": [0, 1, 0], "short": [1, 1]}}) == 30


def place_at_source(problem):
    return [[request.source] * len(request.model.layers) for request in problem.requests]


def place_nothing(problem):
    return [None] * len(problem.requests)


def place_with_global_rng(problem):
    room = Room(problem)
    paths = [[random.randrange(problem.num_hosts)] * len(request.model.layers) for request in problem.requests]
    return [path if room.take(request, path) else None for request, path in zip(problem.requests, paths, strict=True)]


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (place_at_source, "exceeds its|no route"),
        (lambda problem: None, "must be a list"),
        (lambda problem: [None], "1 entries for 0 requests"),
        (lambda problem: [0] * len(problem.requests), "must be a list of integers"),
        (lambda problem: [[0.0] * len(request.model.layers) for request in problem.requests], "integers"),
        (lambda problem: [[-1] * len(request.model.layers) for request in problem.requests], "in the range 0 to"),
        (lambda problem: Solution(place_nothing(problem), "optimal"), "brute force"),
        (lambda problem: Solution(place_nothing(problem), lower_bound_s=1.0), "lower bound"),
        (place_with_global_rng, "same seed"),
    ],
)
def test_check_solver_reports_contract_violation(solver, message):
    with pytest.raises(SolverError, match=message):
        check_solver(solver)


def solve_with_conservative_memory(problem):
    """Prove the optimum by enumeration, as a solver that predates resident weights and destinations would."""
    hosts = range(problem.num_hosts)
    candidates = []
    for assignment in product(*([None, *product(hosts, repeat=len(model.layers))] for model, *_ in problem.requests)):
        used_bytes = np.zeros(problem.num_hosts)
        for request, path in zip(problem.requests, assignment, strict=True):
            used_bytes += np.bincount(path, problem.costs(request.model).memory_bytes, len(hosts)) if path else 0
        if (used_bytes <= problem.memory_bytes).all():
            with suppress(InfeasibleError):
                evaluation = evaluate(problem, assignment)
                candidates.append((evaluation.unplaced, evaluation.cost, assignment))
    _, cost, assignment = min(candidates, key=lambda candidate: candidate[:2])
    return Solution(assignment, "optimal", cost)


def test_conservative_exact_solver_fails_only_the_strict_check():
    assert check_solver(solve_with_conservative_memory) == 30
    with pytest.raises(SolverError, match="brute force"):
        check_solver(solve_with_conservative_memory, strict=True)


def test_infeasible_assignment_aborts_run_with_violated_constraint():
    scenario = make_line_scenario(requests=[{"model": "net", "source": 0, "count": 11}])
    with pytest.raises(SolverError, match=r"place_at_source, at 0 s.*UAV 0 exceeds its compute budget"):
        uavsim.run(scenario, solver=place_at_source)


def test_problem_arrays_are_read_only():
    def overwrite_memory(problem):
        problem.memory_bytes[:] = np.inf

    with pytest.raises(ValueError, match="read-only"):
        uavsim.solve(PROBLEMS_DIRECTORY / "overload-4uav.json", overwrite_memory)


STATEFUL_SOLVER_SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from uavsim.problems import Room

@dataclass
class AlternatingSolver:
    rng: object
    host: int
    table: Path | None = None
    call_count: int = 0

    def __call__(self, problem):
        self.call_count += 1
        room, is_active = Room(problem), self.call_count % 2 == 0
        pairs = [(request, np.full(len(request.model.layers), self.host)) for request in problem.requests]
        return [hosts if is_active and room.take(request, hosts) else None for request, hosts in pairs]
"""


@pytest.fixture
def solver_reference(tmp_path):
    (tmp_path / "solver.py").write_text(STATEFUL_SOLVER_SOURCE)
    return f"{tmp_path}/solver.py:AlternatingSolver"


def test_solver_class_is_instantiated_per_run_and_bundled_with_its_options(tmp_path, solver_reference):
    (tmp_path / "table.txt").write_text("1")
    placement = {"solver": solver_reference, "options": {"host": 1, "table": f"{tmp_path}/table.txt"}}
    for directory_name in ("first", "second"):
        result = uavsim.run(make_line_scenario(2, placement=placement), out=tmp_path / directory_name, plots=False)
        (row,) = result.table("requests").itertuples()
        assert (row.wait_s, row.hosts) == (1, "1")
    (tmp_path / "solver.py").unlink()
    (tmp_path / "table.txt").unlink()
    assert uavsim.run(tmp_path / "first" / "scenario.toml").summary["completed"] == 1
    with pytest.raises(InputError, match=r"placement\.options\.host: must be a valid integer"):
        uavsim.check(tmp_path / "first" / "scenario.toml", overrides={"placement.options.host": "one"})


def test_cli_checks_solver_file(solver_reference):
    result = invoke_cli("solvers", "--check", solver_reference, "--option", "host=0")
    assert result.exit_code == 0 and "30 problems" in result.output


ANNOTATED_SOLVER_SOURCE = """
from typing import TYPE_CHECKING
lazy from pathlib import Path

if TYPE_CHECKING:
    from decimal import Decimal
    from numpy.random import Generator
    from uavsim.problems import Assignment, PlacementProblem

def solve(problem: PlacementProblem, rng: Generator, depth: int, table: Path, costs: list[Decimal] = ()) -> Assignment:
    return depth, table, rng

class Solver:
    def __init__(self, rng: Generator, depth: int, table: Path | None = None, costs: list[Decimal] = ()):
        self.arguments = depth, table, rng

    def __call__(self, problem: PlacementProblem) -> Assignment:
        return self.arguments
"""


@pytest.mark.parametrize("member_name", ["solve", "Solver"])
@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_solver_may_import_annotations_under_type_checking(tmp_path, header, member_name):
    (path := tmp_path / "solver.py").write_text(header + ANNOTATED_SOLVER_SOURCE)
    options, rng = {"depth": "3", "table": str(path)}, np.random.default_rng(0)
    assert load_solver(f"{path}:{member_name}", options).build_solver(rng)(None) == (3, path.resolve(), rng)
    with pytest.raises(InputError, match=r"options\.costs: .*'Decimal'.*outside TYPE_CHECKING"):
        load_solver(f"{path}:{member_name}", options | {"costs": [1]})


def return_options(problem, depth: PositiveInt, hosts: list[int] = (), table: Path | None = None):
    return depth, hosts, table


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "options.depth: is missing, but return_options requires it"),
        ({"depth": None}, "options.depth: is missing"),
        ({"dept": 1}, 'options.dept: is not an option of return_options. Did you mean "depth"'),
        ({"depth": 0}, "options.depth: must be greater than 0, not 0"),
        ({"depth": 1, "hosts": [0, "x"]}, "options.hosts: must be a valid integer"),
        ({"depth": 1, "table": "absent.csv"}, "options.table: there is no file"),
    ],
)
def test_invalid_option_is_named_in_error(options, message):
    with pytest.raises(InputError, match=message):
        load_solver(return_options, options)


def test_kwargs_and_pydantic_reserved_names_are_valid_options():
    def solve(problem, model_config: int, copy: bool = False, _scale: float = 1, **kwargs):
        return []

    options = {"model_config": "1", "copy": "true", "_scale": "2", "extra": "3"}
    assert load_solver(solve, options).options == {"model_config": 1, "copy": True, "_scale": 2.0, "extra": "3"}


def test_mission_solver_drops_none_options():
    spec = load_mission_solver("echo", {"depth": 2, "hosts": None}, {"echo": return_options}, "scheduler")
    assert (spec.name, spec.options) == ("echo", {"depth": 2})
    with pytest.raises(InputError, match=r'scheduler: there is no scheduler "eco"\. Did you mean "echo"'):
        load_mission_solver("eco", {}, {"echo": return_options}, "scheduler")
