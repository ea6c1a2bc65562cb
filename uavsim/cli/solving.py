"""The solve and solvers commands."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

import uavsim
from uavsim.cli.terminal import json_option, make_settings_option, print_table, solver_option
lazy from uavsim.problems import PlacementEvaluation
lazy from uavsim.problems.deployment import DeploymentDecision
lazy from uavsim.problems.kinds import AnyDecision

solver_settings_option = make_settings_option("--option", "--set", "options", help="Set one of the solver's options.")
_PROBLEM_KINDS = ("placement", "redistribution", "deployment", "control")  # importing the registry would load NumPy


@click.command()
@click.argument("problem_paths", metavar="PROBLEM.json...", nargs=-1, required=True)
@solver_option
@solver_settings_option
@click.option("--time-limit", "time_limit_s", type=float, metavar="SECONDS", help="Time limit of an exact solver.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seed of a randomized solver.")
@json_option
def solve(problem_paths: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Solve each PROBLEM, a placement, redistribution or deployment, once and without simulation."""
    rows_by_header: dict[tuple[str, ...], list[list[str]]] = {}
    notes = []
    for path in problem_paths:
        with _redirect_stdout_to_stderr():
            decision = uavsim.solve(path, **settings)
        if as_json:
            click.echo(json.dumps(decision.as_dict()))
            continue
        cells = {"Problem": path} | _format_decision(decision)
        rows_by_header.setdefault(tuple(cells), []).append(list(cells.values()))
        if note := getattr(decision.solution, "note", None):
            notes.append(f"{path}: {note}")
    for header, rows in rows_by_header.items():
        print_table(header, rows)
    for note in notes:
        click.echo(note)


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect `sys.stdout` and file descriptor 1, because HiGHS 1.12 prints lines that would corrupt JSON output."""
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def _format_decision(decision: AnyDecision) -> dict[str, str]:
    status_cells = {"Status": decision.solution.status, "Solved in (s)": f"{decision.solve_s:.3g}"}
    if isinstance(decision, DeploymentDecision):
        ranges, bound_per_s = decision.evaluation.ranges, decision.solution.upper_bound_per_s
        return {
            "Hosts": f"{len(ranges) - ranges.count(None)}/{len(ranges)}",
            "Throughput (1/s)": f"{decision.evaluation.throughput_per_s:.7g}",
            "Bound (1/s)": "" if bound_per_s is None else f"{bound_per_s:.7g}",
            **status_cells,
        }
    solution, evaluation = decision.solution, decision.evaluation
    if isinstance(evaluation, PlacementEvaluation):
        cells = {"Placed": f"{len(evaluation.plans) - evaluation.unplaced}/{len(evaluation.plans)}"}
    else:
        cells = {
            "Moved": f"{evaluation.samples_moved:,}/{evaluation.plan.sum():,}",
            "No exchange (s)": f"{evaluation.no_exchange_s:.7g}",
            "Equation 5 (s)": f"{evaluation.equation_5_s:.7g}",
        }
    return cells | {
        "Objective (s)": f"{evaluation.objective_s:.7g}",
        "Bound (s)": "" if solution.lower_bound_s is None else f"{solution.lower_bound_s:.7g}",
        **status_cells,
    }


@click.command()
@click.option("--check", "solver", metavar="S", help="Test S, such as my_solver.py:name, against the solver contract.")
@click.option("--kind", type=click.Choice(_PROBLEM_KINDS), help="Problem kind of S, or of the solvers to list.")
@click.option("--strict", is_flag=True, help="Also check destinations, optima with resident weights, local control.")
@solver_settings_option
def solvers(solver: str | None, kind: str | None, strict: bool, options: dict[str, Any]) -> None:
    """List the installed solvers and controllers, or check one."""
    if solver:
        problem_count = uavsim.check_solver(solver, options, kind, strict=strict)
        click.echo(f"{solver} satisfied the contract on {problem_count} problems.")
        return
    rows = [
        [name, problem_kind, description]
        for problem_kind in ([kind] if kind else _PROBLEM_KINDS)
        for name, description in uavsim.solvers(problem_kind).items()
    ]
    print_table(["Solver", "Problem", "Description"], rows, is_numeric=False)


COMMANDS = (solve, solvers)
