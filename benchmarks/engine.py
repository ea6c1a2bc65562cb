"""The engine's throughput, start-up time and scalability. A command is timed in a new process.

Usage: python benchmarks/engine.py [throughput] [scale] [start_up] [first_run] [decisions] [overload]
"""

import json
import os
import statistics
import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

from usage import measure_call_cpu_s, measure_process_usage

import uavsim

ROUND_COUNT = 5
CAMERA_SCENARIO = """
duration = "120 s"
uavs = [{ count = 15, memory = "1 GB", compute = "22.4 GMAC/s" }]
mobility = { model = "carate" }

[[requests]]
model = "alexnet"
source = [0, 1, 2, 3]
arrivals = "periodic"
rate = "30 fps"
jitter = "30 ms"
input_size = "30 kB"
deadline = "200 ms"
"""
MINIMAL_SCRIPT = """
import click, networkx, numba, numpy, pydantic, simpy

@numba.njit(cache=True)
def increment_value(value):
    return value + 1

increment_value(1)
"""


def measure_run(*arguments):
    """Return the summary and the resource usage of `uavsim run`."""
    with tempfile.TemporaryDirectory() as directory:
        usage = measure_process_usage("-m", "uavsim", "run", *arguments, "--out", directory)
        return json.loads(Path(directory, "summary.json").read_text()), usage


def print_ratios(ratios):
    print(f"Median ratio {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}\n")


def measure_throughput():
    """Compare a run, with plots and report, with the hand-written SimPy model of the same workload."""
    for decide in ("arrival", "epoch"):
        ratios = []
        for _ in range(ROUND_COUNT):  # interleaved, so that noise affects both programs equally
            baseline_usage = measure_process_usage(Path(__file__).with_name("plain_simpy.py"), "20000", decide)
            summary, usage = measure_run("throughput", "--set", f"placement.decide={decide}")
            baseline_per_s = json.loads(baseline_usage.stdout)["requests"] / baseline_usage.cpu_s
            ratios.append((uavsim_per_s := summary["completed"] / usage.cpu_s) / baseline_per_s)
            uavsim_text = f"uavsim {uavsim_per_s:,.0f} in {usage.peak_memory_mb:.0f} MB"
            print(f"Requests/CPU s at each {decide}: {uavsim_text}, SimPy {baseline_per_s:,.0f}")
        print_ratios(ratios)


def measure_decisions():
    """Compare the default solver with `local`, for four cameras at 30 frames/s on 15 moving UAVs."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "cameras.toml")).write_text(CAMERA_SCENARIO)
        timers = {
            "command": lambda solver: measure_run(path, "--solver", solver, "--no-plots")[1].cpu_s,
            "Python call": lambda solver: measure_call_cpu_s(uavsim.run, path, solver=solver),
        }
        for name, measure_time_s in timers.items():
            pairs = [(measure_time_s("queue_aware"), measure_time_s("local")) for _ in range(1 + ROUND_COUNT)][1:]
            print(f"CPU s of a {name}: queue_aware {pairs[-1][0]:.2f}, local {pairs[-1][1]:.2f}")
            print_ratios([default_s / local_s for default_s, local_s in pairs])


def measure_overload():
    """Compare the CPU times of Python calls of 30 s and 300 s, at a load of 1.5 on five UAVs."""
    for solver, deadline_s in product(("queue_aware", "earliest_finish", "local"), (1, None)):
        stream = {"model": "alexnet", "source": 0, "arrivals": "poisson", "rate": 120, "deadline": deadline_s}
        scenario = {"uavs": [{"count": 5, "memory": "1 GB", "compute": "11.2 GMAC/s"}], "requests": [stream]}
        _, short_s, long_s = (
            measure_call_cpu_s(uavsim.run, scenario | {"duration": duration_s}, solver=solver)
            for duration_s in (1, 30, 300)
        )
        print(f"{solver}, deadline {deadline_s}: {short_s:.2f} and {long_s:.2f} CPU s, {long_s / short_s:.1f} times")


def measure_start_up():
    """Compare a short run with a script that only imports the same libraries and calls a cached function."""
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        (script_path := Path(directory, "minimal.py")).write_text(MINIMAL_SCRIPT)
        measure_process_usage(script_path)
        for _ in range(ROUND_COUNT):
            minimal_script_s, uavsim_s = (
                measure_process_usage(script_path).cpu_s,
                measure_run("fire_15uav", "--no-plots")[1].cpu_s,
            )
            ratios.append(uavsim_s / minimal_script_s)
            print(f"CPU s: fire_15uav without plots {uavsim_s:.2f}, the minimal script {minimal_script_s:.2f}")
    print_ratios(ratios)


def measure_first_run(round_count=3):
    """Compare a run that compiles into an empty cache with the next run, which loads that cache."""
    ratios = []
    for _ in range(round_count):
        with tempfile.TemporaryDirectory() as directory:
            settings = {"NUMBA_CACHE_DIR": directory, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
            with patch.dict(os.environ, settings):
                first_s, later_s = (measure_run("fire_15uav")[1].cpu_s for _ in range(2))
        ratios.append(first_s / later_s)
        print(f"CPU s: the first run of fire_15uav {first_s:.1f}, the second {later_s:.1f}")
    print_ratios(ratios)


def measure_scale():
    for arguments in (
        ["fire_1000uav"],
        ["throughput", "--set", "duration=500000", "--set", "placement.decide=epoch"],
        ["throughput", "--set", "duration=5000", "--set", "requests.0.rate=1000", "--set", "placement.decide=epoch"],
    ):
        summary, usage = measure_run(*arguments)
        workload_text = f"{summary['requests']:,} requests in {summary['end_s']:,.0f} simulated s"
        print(f"{' '.join(arguments)}: {workload_text} took {usage.cpu_s:.1f} CPU s and {usage.peak_memory_mb:.0f} MB")


if __name__ == "__main__":
    # A child's peak memory includes its parent's, so the benchmarks that run in this process come last.
    benchmarks = {
        "throughput": measure_throughput,
        "scale": measure_scale,
        "start_up": measure_start_up,
        "first_run": measure_first_run,
        "decisions": measure_decisions,
        "overload": measure_overload,
    }
    if not set(sys.argv[1:]) <= set(benchmarks):
        sys.exit(__doc__)
    measure_run("fire_15uav", "--no-plots")  # warm-up: the first run after installation compiles the kernel
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
