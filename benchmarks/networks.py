"""The effect of `max_layers` on the optimal latency of deep models, and on solver time.

python benchmarks/networks.py [--problems 10] [--seed 0]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from problem_sets import sample_swarm_problem

import uavsim
from uavsim.arrays import as_read_only_array
from uavsim.cli.terminal import print_table
from uavsim.models import MAX_LAYER_COUNT
from uavsim.problems import Request
from uavsim.problems.placement.costs import Hardware

ONNX_SAMPLES_DIRECTORY = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
DENSENET_PATH = ONNX_SAMPLES_DIRECTORY / "light_densenet121.onnx"
MODELS = ("resnet50", "mobilenetv2", "yolov8n", DENSENET_PATH, ONNX_SAMPLES_DIRECTORY / "light_inception_v2.onnx")
LAYER_LIMITS = (MAX_LAYER_COUNT, 32, 16, 8)


def sample_constrained_swarm(rng, profile, uav_count=8):
    """Return a problem without requests, in which no UAV has the capacity for all layers of `profile`."""
    problem = sample_swarm_problem(rng, uav_count, [], bandwidth=str(rng.choice(["2 MHz", "20 MHz"])), is_mixed=True)
    memory_bytes, budget = np.round(rng.uniform(0.3, 0.9, (2, uav_count)) * [[profile.memory_bytes], [profile.macs]])
    hardware = Hardware(problem.hardware.macs_per_s)  # each request has its own weights
    memory_bytes, budget = as_read_only_array(memory_bytes), as_read_only_array(budget)
    return replace(problem, hardware=hardware, memory_bytes=memory_bytes, budget=budget)


def measure_solver(problem, solver):
    """Return the objective, the status and the CPU time of `solver` on `problem`."""
    start_s = time.process_time()
    decision = uavsim.solve(problem, solver, time_limit_s=20)
    return decision.evaluation.objective_s, decision.solution.status, time.process_time() - start_s


def print_latency_gaps(rng, problems_per_model):
    rows = []
    for model in MODELS:
        profiles = [uavsim.profile(model, max_layers=max_layers) for max_layers in LAYER_LIMITS]
        for _ in range(problems_per_model):
            swarm = sample_constrained_swarm(rng, profiles[0])
            problems = [replace(swarm, requests=(Request(profile, 0),)) for profile in profiles]
            if not rows:
                measure_solver(problems[-1], "ilp")  # warm-up: loads the compiled code
            results = [measure_solver(problem, "ilp") for problem in problems]
            rows.append([(objective_s, status == "optimal", cpu_s) for objective_s, status, cpu_s in results])
    objective_s, is_optimal, cpu_s = np.moveaxis(np.array(rows), 2, 0)
    gaps = objective_s / objective_s.min(axis=1, keepdims=True) - 1
    table_rows = []
    for index, max_layers in enumerate(LAYER_LIMITS):
        label = "all" if max_layers == MAX_LAYER_COUNT else str(max_layers)
        gap_cells = [f"{statistic(gaps[:, index]):.1%}" for statistic in (np.median, np.mean, np.max)]
        proven_cell = f"{is_optimal[:, index].sum():.0f} of {len(rows)}"
        table_rows.append([label, proven_cell, *gap_cells, f"{cpu_s[:, index].mean():.3f}"])
    print_table(["Layers kept", "Proven", "Median gap", "Mean", "Worst", "ilp, mean CPU time (s)"], table_rows)


def print_solver_times(rng):
    """Time each solver on five DenseNet-121 requests from three sources, on 15 UAVs."""
    profiles = [uavsim.profile(DENSENET_PATH, max_layers=max_layers) for max_layers in LAYER_LIMITS[:2]]
    swarm = sample_constrained_swarm(rng, profiles[0], 15)
    full_problem, merged_problem = (
        replace(swarm, requests=tuple(Request(profile, index % 3) for index in range(5))) for profile in profiles
    )
    rows = []
    for solver in ("greedy", "search", "queue_aware", "ilp"):
        measure_solver(replace(merged_problem, requests=merged_problem.requests[:3]), solver)  # warm-up
        full_objective_s, _, full_cpu_s = measure_solver(full_problem, solver)
        merged_objective_s, status, merged_cpu_s = measure_solver(merged_problem, solver)
        relative_change = merged_objective_s / full_objective_s - 1
        time_cells = f"{1e3 * full_cpu_s:.1f}", f"{1e3 * merged_cpu_s:.1f}"
        rows.append([solver, *time_cells, f"{relative_change:+.1%}, {status}"])
    print_table(["Solver", "All layers (ms)", "32 layers (ms)", "Objective at 32"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10, help="number of problems per model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_latency_gaps(rng, arguments.problems)
    print_solver_times(rng)


if __name__ == "__main__":
    main()
