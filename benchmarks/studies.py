"""The overhead of a study per run, and the speedup from a second process.

    python benchmarks/studies.py [scaling] [overhead]

Each study runs through the command line, in a new directory. Use an idle machine with at least two cores.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from usage import RSS_UNIT_MB

import uavsim

MINIMAL_SCENARIO_TOML = """
duration = "1 s"
uavs = [{ count = 3, memory = "1 GB", compute = "10 GMAC/s" }]
requests = [{ model = "alexnet", source = 0 }]
placement = { solver = "nearest" }
"""
# The command reports its own peak memory: the parent process would measure the peak of the largest worker.
CLI_SCRIPT = """
import resource, sys
from uavsim.cli import main
main(sys.argv[1:], standalone_mode=False)
print(*(resource.getrusage(target).ru_maxrss for target in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
"""


class StudyUsage(NamedTuple):
    wall_s: float
    cpu_s: float
    main_peak_mb: float
    worker_peak_mb: float


def measure_study(scenario: str | Path, solvers: str, seed_count: int, job_count: int, *options: str) -> StudyUsage:
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["compare", scenario, "--solvers", solvers, "--seeds", seed_count, "--jobs", job_count]
        command = [sys.executable, "-c", CLI_SCRIPT, *map(str, arguments), "--out", directory, *options]
        cpu_s, start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        stdout = subprocess.check_output(command, text=True)
        wall_s, cpu_s = time.perf_counter() - start_s, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    main_peak_mb, worker_peak_mb = (int(peak_rss) * RSS_UNIT_MB for peak_rss in stdout.split()[-2:])
    return StudyUsage(wall_s, cpu_s, main_peak_mb, worker_peak_mb)


def measure_run_cpu_s(scenario: str | Path, solvers: str, seed_count: int) -> float:
    """Return the CPU time per run of a for loop over `uavsim.run`, which validates no grid and stores nothing."""
    variants = [uavsim.load_scenario(scenario, {"output.max_rows": 0}, solver=name) for name in solvers.split(",")]
    for variant in variants:
        uavsim.run(variant)
    start_s = time.process_time()
    for seed in range(seed_count):
        for variant in variants:
            uavsim.run(variant, seed=seed)
    return (time.process_time() - start_s) / (seed_count * len(variants))


def benchmark_scaling() -> None:
    scenario, solvers = "fire_15uav", "greedy,nearest"
    seed_count = math.ceil(70 / (2 * measure_run_cpu_s(scenario, solvers, 3)))
    serial_s, parallel_s = (measure_study(scenario, solvers, seed_count, job_count).wall_s for job_count in (1, 2))
    print(f"{2 * seed_count} runs of {scenario}, plots included:")
    print(f"  one process {serial_s:.1f} s, two {parallel_s:.1f} s: speedup {serial_s / parallel_s:.2f}")


def benchmark_overhead() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "minimal.toml")
        path.write_text(MINIMAL_SCENARIO_TOML)
        # The studies run first: a subprocess's peak memory includes that of this process, which the baseline raises.
        usages = {count: measure_study(path, "nearest", count, 1, "--no-plots") for count in (100, 1_000, 10_000)}
        baseline_ms = 1e3 * measure_run_cpu_s(path, "nearest", 300)
    print(f"A minimal run takes {baseline_ms:.1f} ms in a for loop. Overhead on one process, start-up included:")
    for run_count, usage in usages.items():
        wall_ms, cpu_ms = (1e3 * time_s / run_count - baseline_ms for time_s in (usage.wall_s, usage.cpu_s))
        memory_text = f"peak memory {usage.main_peak_mb:.0f} MB, and {usage.worker_peak_mb:.0f} MB in the worker"
        print(f"  {run_count:6,} runs: {wall_ms:.1f} ms wall time and {cpu_ms:.1f} ms CPU time per run; {memory_text}")


if __name__ == "__main__":
    benchmarks = {"overhead": benchmark_overhead, "scaling": benchmark_scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=benchmarks, help="Default: both.")
    for name in parser.parse_args().parts or benchmarks:
        benchmarks[name]()
