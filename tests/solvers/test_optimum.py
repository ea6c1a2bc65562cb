"""The exact solvers and `search`, against brute force and the stored optima."""

import csv
import json
import math
import os
import subprocess
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from support import PROBLEMS_DIRECTORY
from uavsim_solvers.exact import backends, program

import uavsim
from uavsim.problems import read_problem

with (PROBLEMS_DIRECTORY / "reference.csv").open() as file:
    BEST_OBJECTIVES_S = {row["problem"]: float(row["best_s"]) for row in csv.DictReader(file)}
PROVEN_NAMES = sorted(name for name in BEST_OBJECTIVES_S if name.startswith(("small", "mixed", "cut-off")))
SEEDS = range(int(os.environ.get("UAVSIM_TEST_PROBLEMS", "25")))
EXACT_SOLVERS = ("ilp", "highs", "cpsat")
each_sampler = pytest.mark.parametrize("sample_problem", [oracle.sample_small_problem, oracle.sample_resident_problem])
OPTIONS_BY_VARIANT = {"presolve": {}, "no_presolve": {"presolve": False}, "textbook": {"formulation": "textbook"}}


@cache
def sample_solved_problem(sample_problem, seed, penalty_factor=1):
    """Return a problem, which must not be modified, and its optimum by brute force."""
    problem = sample_problem(seed)
    problem["unplaced_penalty_s"] *= penalty_factor
    return problem, oracle.compute_optimum_s(problem)


def read_without_penalty(problem, directory):
    """Return `problem` with an infinite penalty, as a run builds it."""
    return replace(read_problem(oracle.write_problem_file(problem, directory)), unplaced_penalty_s=math.inf)


def solve_and_verify(name, solver, **settings):
    """Solve a stored problem, verify the objective, bound and status, and return the solution."""
    path = PROBLEMS_DIRECTORY / f"{name}.json"
    solution = uavsim.solve(path, solver, **settings).as_dict()
    assert solution["objective_s"] == pytest.approx(
        oracle.compute_objective_s(json.loads(path.read_text()), solution["assignment"])
    )
    assert solution["lower_bound_s"] <= BEST_OBJECTIVES_S[name] * (1 + 1e-8)
    assert solution["status"] == "feasible" or solution["objective_s"] <= BEST_OBJECTIVES_S[name] * (1 + 1e-6)
    return solution


@pytest.mark.parametrize("variant", OPTIONS_BY_VARIANT)
@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@each_sampler
def test_exact_solver_matches_brute_force(sample_problem, solver, variant, tmp_path):
    """Without the presolve, the solvers divide the seeds. Each formulation and each backend still gets every seed."""
    offset = (EXACT_SOLVERS.index(solver) + (variant == "textbook")) % 2
    for seed in SEEDS if variant == "presolve" else SEEDS[offset::2]:
        problem, optimum_s = sample_solved_problem(sample_problem, seed)
        path = oracle.write_problem_file(problem, tmp_path)
        solution = uavsim.solve(path, solver, options=OPTIONS_BY_VARIANT[variant]).as_dict()
        assert solution["status"] == "optimal", seed
        objective_s = oracle.compute_objective_s(problem, solution["assignment"])
        assert objective_s == pytest.approx(optimum_s, rel=1e-6, abs=0), seed
        assert optimum_s * (1 - 1e-6) <= solution["lower_bound_s"] <= optimum_s * (1 + 1e-9), seed


@pytest.mark.parametrize("solver", [*EXACT_SOLVERS, "search"])
@each_sampler
def test_infinite_penalty_minimises_unplaced_count_then_cost(sample_problem, solver, tmp_path):
    proven_count = 0
    for seed in SEEDS:
        problem, optimum_s = sample_solved_problem(sample_problem, seed, penalty_factor=1e3)
        penalty_s = problem["unplaced_penalty_s"]
        unplaced_count = round(optimum_s / penalty_s)
        cost_s = optimum_s - unplaced_count * penalty_s
        solution, evaluation, _ = uavsim.solve(read_without_penalty(problem, tmp_path), solver)
        if solution.status == "optimal":
            proven_count += 1
            assert evaluation.unplaced == unplaced_count, seed
            assert evaluation.objective_s == pytest.approx(cost_s, rel=2e-6), seed
    assert proven_count >= (1 if solver == "search" else len(SEEDS))


@pytest.mark.parametrize("solver", ["ilp", "search"])
def test_large_penalty_does_not_absorb_cost_differences(solver, tmp_path):
    """A 1e-15 bit/s link inflates the packed penalty. The last request has no route, so it incurs that penalty."""
    problem = json.loads((PROBLEMS_DIRECTORY / "small-alexnet-12req-1khz.json").read_text())
    problem["uavs"].append(problem["uavs"][0] | {"ground_bps": 0})
    problem["rate_bps"] = [[*row, 1e-15] for row in problem["rate_bps"]] + [[0] * 16]
    problem["requests"].append({"model": "alexnet", "source": 15})
    evaluation = uavsim.solve(read_without_penalty(problem, tmp_path), solver).evaluation
    assert evaluation.objective_s == pytest.approx(BEST_OBJECTIVES_S["small-alexnet-12req-1khz"])


@each_sampler
def test_search_bound_and_status_are_valid(sample_problem, tmp_path):
    for seed in SEEDS:
        problem, optimum_s = sample_solved_problem(sample_problem, seed)
        solution = uavsim.solve(oracle.write_problem_file(problem, tmp_path), "search").as_dict()
        assert solution["lower_bound_s"] <= optimum_s * (1 + 1e-9), seed
        assert solution["status"] == "feasible" or solution["objective_s"] <= optimum_s * (1 + 1e-6), seed


@pytest.mark.parametrize(
    ("solver", "name"),
    [*product(["cpsat"], PROVEN_NAMES), *product(["ilp"], PROVEN_NAMES[1::2]), *product(["highs"], PROVEN_NAMES[::2])],
)
def test_stored_optimum_is_proven(solver, name):
    """Consecutive problems are of one kind, so the two slower backends alternate."""
    assert solve_and_verify(name, solver)["status"] == "optimal"


def test_search_gap_is_below_one_percent_on_stored_problems():
    gaps = [
        solve_and_verify(name, "search")["objective_s"] / optimum_s - 1 for name, optimum_s in BEST_OBJECTIVES_S.items()
    ]
    assert np.mean(gaps) < 0.001
    assert max(gaps) < 0.01


@pytest.mark.parametrize("limit", [{"time_limit_s": 0.02}, {"options": {"max_work": 0.002}}])
@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_solver_stopped_by_limit_reports_feasible_status(solver, limit):
    is_slow = solver == "highs" and "options" in limit  # its root node takes seconds on the larger problem
    assert solve_and_verify("overload-4uav" if is_slow else "overload-8uav", solver, **limit)["status"] == "feasible"


def test_oversized_program_falls_back_to_heuristic_placement(monkeypatch):
    monkeypatch.setattr(program, "MAX_VARIABLE_COUNT", 10)
    assert solve_and_verify("small-vgg16-8req-1khz", "ilp")["status"] == "feasible"


@pytest.mark.parametrize("bound", [0.0, math.inf])
def test_infeasible_backend_solution_is_rejected(monkeypatch, bound):
    """The backend returns low-cost fractional values, as CBC does without an incumbent, or an invalid `bound`."""

    def solve_incorrectly(integer_program, limits):
        return np.full(len(integer_program.cost), 0.01), bound

    monkeypatch.setitem(backends.BACKENDS, "cbc", (solve_incorrectly, "pulp"))
    assert solve_and_verify("small-alexnet-12req-1khz", "ilp", options={"presolve": False})["status"] == "feasible"


def test_cbc_bound_is_parsed_at_the_node_limit():
    lagrangian_bound_s = solve_and_verify("overload-8uav", "search")["lower_bound_s"]
    assert (
        solve_and_verify("overload-8uav", "ilp", options={"max_work": 0.002})["lower_bound_s"]
        > lagrangian_bound_s + 0.01
    )


@pytest.mark.parametrize("status", ["Stopped on time (no integer solution)", "Integer infeasible", "Optimal"])
def test_cbc_status_and_bound_after_the_time_limit_are_ignored(monkeypatch, status):
    """CBC reports the objective of an LP that its time limit interrupted, here 8.2e9, as a proven bound."""
    log = (
        "Cbc0010I After 0 nodes, 1 on tree, 1e+50 best solution, best possible 5000 (0.01 seconds)\n"
        "Cbc0005I Partial search - best objective 1e+50 (best possible 8.2e+09), took 5 iterations (0.30 seconds)\n"
    )

    def run_until_time_limit(command, **_):
        clock.perf_counter = lambda: 0.3
        Path(command[-1]).write_text(f"{status} - objective value 10000\n 0 X0000000 1 0\n")
        return subprocess.CompletedProcess(command, 0, log)

    builder = program.ProgramBuilder()
    builder.add_terms(builder.add_rows(np.ones(1), is_equality=True), builder.add_variables(np.ones(2), 1.0), 1.0)
    monkeypatch.setattr(subprocess, "run", run_until_time_limit)
    monkeypatch.setattr(backends, "time", clock := SimpleNamespace(perf_counter=lambda: 0.0))
    limits = backends.SolveLimits(1.0, 0.0, 0.0, math.inf, math.inf, deadline_s=0.3)
    _, lower_bound = backends.solve_with_cbc(builder.build_program(None), limits)
    assert lower_bound == pytest.approx(0.5)


def test_textbook_formulation_rejects_presolve_option():
    with pytest.raises(uavsim.InputError, match='presolve: cannot be true with formulation = "textbook"'):
        uavsim.solve(
            PROBLEMS_DIRECTORY / "overload-4uav.json", "ilp", options={"formulation": "textbook", "presolve": True}
        )


@pytest.mark.parametrize("solver", ["ilp", "search", "greedy", "queue_aware"])
def test_oldest_of_equal_requests_are_placed_first(solver):
    path = PROBLEMS_DIRECTORY / "overload-4uav.json"
    sources = [request["source"] for request in json.loads(path.read_text())["requests"]]
    assignment = uavsim.solve(path, solver).solution.assignment
    assert None in assignment
    for source in set(sources):
        is_unplaced = [hosts is None for index, hosts in enumerate(assignment) if sources[index] == source]
        assert is_unplaced == sorted(is_unplaced)
