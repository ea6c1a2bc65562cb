"""Benchmarks the deployment solvers on problem files, or without any on random families.

Usage: python benchmarks/deployment.py [PROBLEM.json ...] [--solvers NAME ...] [--seeds N] [--time-limit SECONDS]

Each seed permutes a file's hosts, or samples another problem of a family. A cell has the mean throughput, the minimum
for a file, and the mean CPU time.
"""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from uavsim.cli.terminal import print_table
from uavsim.problems import InputError, load_solver
from uavsim.problems.deployment import (
    TERMINAL,
    DeploymentProblem,
    decide_deployment,
    read_deployment,
    sample_deployment_problem,
)

SOLVERS = ("pipeline", "helix", "petals", "memory_split")
SETTINGS_BY_FAMILY = {
    "all hosts different": {},
    "three device types": {"host_count": 30, "layer_count": 80, "device_count": 3},
    "clusters": {"host_count": 24, "cluster_count": 3, "memory_ratio": 4},
    "missing links": {"host_count": 24, "linked_fraction": 0.2},
    "slow links": {"link_ratio": 0.15},
    "unequal layers": {"has_unequal_layers": True, "link_ratio": 2},
    "shared airtime": {"shares_airtime": True, "link_ratio": 0.5},
    "200 hosts": {"host_count": 200, "layer_count": 80, "memory_ratio": 8},
}


def permute_hosts(problem, rng):
    order = rng.permutation(problem.host_count)
    nodes = [*order, TERMINAL]
    return DeploymentProblem.from_arrays(
        problem.layer_count,
        problem.throughput_per_s[order],
        problem.link_per_s[np.ix_(order, order)],
        problem.source_per_s[order],
        problem.sink_per_s[order],
        problem.tensor_sizes,
        problem.airtime_s[np.ix_(nodes, nodes)],
    )


def measure_solver(name, problems, time_limit_s):
    """Return by problem the throughput, the upper bound and the CPU time."""
    spec, rows = load_solver(name, time_limit_s=time_limit_s, kind="deployment"), []
    for seed, problem in enumerate(problems):
        solver, start_s = spec.build_solver(np.random.default_rng(seed)), time.process_time()
        solution, evaluation, _ = decide_deployment(solver, problem)
        rows.append((evaluation.throughput_per_s, solution.upper_bound_per_s or np.inf, time.process_time() - start_s))
    return np.array(rows).T


def format_row(name, problems, arguments):
    cells, min_bounds = dict.fromkeys(arguments.solvers, ""), np.full(len(problems), np.inf)
    for solver in arguments.solvers:
        with suppress(InputError):  # helix takes only equal layers
            throughputs, bounds, cpu_s = measure_solver(solver, problems, arguments.time_limit)
            min_bounds = np.minimum(min_bounds, bounds)
            minimum = f" (≥ {throughputs.min():,.1f})" if arguments.paths else ""
            cells[solver] = f"{throughputs.mean():,.1f}{minimum}, {cpu_s.mean():.2f} s"
    return [name, *cells.values(), f"{min_bounds.mean():,.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--solvers", nargs="+", default=SOLVERS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--time-limit", type=float, default=10, help="of helix, in seconds")
    arguments = parser.parse_args()
    rngs = [np.random.default_rng([2027, seed]) for seed in range(arguments.seeds)]
    problems_by_name = {
        path.stem: [permute_hosts(read_deployment(path), rng) for rng in rngs] for path in arguments.paths
    } or {
        family: [sample_deployment_problem(rng, **settings) for rng in rngs]
        for family, settings in SETTINGS_BY_FAMILY.items()
    }
    rows = [format_row(name, problems, arguments) for name, problems in problems_by_name.items()]
    print_table(["Problem", *arguments.solvers, "Upper bound"], rows)


if __name__ == "__main__":
    main()
