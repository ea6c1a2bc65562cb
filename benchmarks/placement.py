"""`make benchmark`: every installed solver on the problem set, and in simulation.

Usage: python benchmarks/placement.py [--baselines] [--fresh SEED] [--only problems|simulation] [--out DIR]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import placement_report
import placement_simulation
import problem_sets
from rich.progress import track

import uavsim
from uavsim.problems import InputError, decide_placement, load_installed_solvers, load_solver
from uavsim.problems.registry import get_solver_options

EXACT_SOLVERS = ("ilp", "cpsat", "highs")
TIME_LIMIT_S = 15
BASELINE_TIME_LIMIT_S = 60


def find_runnable_solvers():
    """Yield the solvers that need no options and whose libraries are installed."""
    for name, solver in load_installed_solvers().items():
        if all(option.default is not option.empty for option in get_solver_options(solver).values()):
            try:
                load_solver(name).build_solver(np.random.default_rng(0))
            except InputError as error:
                print(f"Skipping {name}: {error}")
            else:
                yield name


def generate_problem_trials(problems, solvers, include_baselines):
    for problem in problems:
        for name in solvers:
            yield problem, name, name, {}, TIME_LIMIT_S
        if not include_baselines:
            if problem.startswith("small"):
                yield problem, "highs, no presolve", "highs", {"presolve": False}, TIME_LIMIT_S
            continue
        for name in EXACT_SOLVERS if problem.startswith("small") else ["highs"]:
            yield problem, f"{name}, no presolve", name, {"presolve": False}, BASELINE_TIME_LIMIT_S
        if problem.startswith("small") and "-1req" not in problem:
            for name in ("ilp", "cpsat"):
                yield problem, f"{name}, textbook", name, {"formulation": "textbook"}, BASELINE_TIME_LIMIT_S


def solve_problems(problems, reference_objectives_s, solvers, include_baselines):
    rows, errors_by_label = [], {}
    for problem, label, name, options, time_limit_s in track(
        list(generate_problem_trials(problems, solvers, include_baselines)), "Problems"
    ):
        solver = load_solver(name, options, time_limit_s).build_solver(np.random.default_rng(0))
        try:
            getattr(solver, "check", bool)(problems[problem])
        except InputError as error:  # the solver is not applicable, as `offload` is without a ground server
            errors_by_label[label] = error
            continue
        if all(label != row[1] for row in rows):  # the first call loads the solver's code
            decide_placement(load_solver(name, options, 1).build_solver(np.random.default_rng(0)), problems[problem])
        solution, evaluation, solve_s = decide_placement(solver, problems[problem])
        metrics = (
            evaluation.objective_s,
            solution.lower_bound_s,
            solution.status,
            evaluation.unplaced,
            solve_s,
            time_limit_s,
        )
        rows.append((problem, label, *metrics))
    for label, error in errors_by_label.items():
        print(f"Skipping {label} on some problems: {error}")
    columns = ["problem", "solver", "objective_s", "lower_bound_s", "status", "unplaced", "solve_s", "time_limit_s"]
    frame = pd.DataFrame(rows, columns=columns)
    best_objective_s = frame.groupby("problem")["objective_s"].transform("min")
    frame["reference_s"] = frame["problem"].map(reference_objectives_s).fillna(best_objective_s)
    return frame.assign(gap=frame["objective_s"] / frame["reference_s"] - 1)


def train_drl_rld_agent(directory):
    """Train DRL-RLD's agent and return its policy file, or None. The policy is specific to one swarm and model."""
    try:
        uavsim.train("train_drl_rld", overrides={"evaluation.problems": 0}, out=directory, plots=False)
    except InputError as error:
        print(f"Skipping drl_rld: {error}")
        return None
    return directory / "policy.safetensors"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--baselines", action="store_true", help="compare with no presolve and with the textbook formulation"
    )
    parser.add_argument("--fresh", type=int, metavar="SEED", help="sample new problems instead of the stored ones")
    parser.add_argument("--only", choices=["problems", "simulation"])
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    solvers = [*EXACT_SOLVERS, "search"] if arguments.baselines else list(find_runnable_solvers())
    with tempfile.TemporaryDirectory() as temporary_path:  # an interrupted run keeps the previous results
        directory = Path(temporary_path)
        if arguments.only != "simulation":
            is_stored = arguments.fresh is None
            problems = (
                problem_sets.read_stored_problems()
                if is_stored
                else problem_sets.sample_fresh_problems(arguments.fresh)
            )
            frame = solve_problems(
                problems, problem_sets.read_reference_objectives() if is_stored else {}, solvers, arguments.baselines
            )
            print(placement_report.write_problem_report(frame, directory))
        if arguments.only != "problems" and not arguments.baselines:
            with tempfile.TemporaryDirectory() as policy_directory:
                frame = placement_simulation.run_simulations(solvers, train_drl_rld_agent(Path(policy_directory)))
            print(placement_report.write_simulation_report(frame, directory))
        shutil.copytree(directory, arguments.out, dirs_exist_ok=True)
    print(f"Results are in {arguments.out}")


if __name__ == "__main__":
    main()
