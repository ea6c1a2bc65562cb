"""The errors of `csma` against ns-3, and its CPU time relative to `half_duplex`.

Usage: python benchmarks/wifi.py [CASES.json]
"""

import json
import statistics
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from usage import measure_call_cpu_s

import uavsim
from uavsim.cli.terminal import print_table

REFERENCE_PATH = Path(__file__).parent / "wifi_cases" / "reference.json"
ROUND_COUNT = 3
TIMED_SCENARIOS = {
    "fire_15uav": {"placement.solver": "greedy"},
    "crowded_15uav": {"placement.solver": "greedy"},
    "throughput": {"radio": {"model": "free_space"}, "placement.decide": "epoch"},
    "federated_10uav": {"federated.train": False},
    "fire_1000uav": {"placement.solver": "greedy", "duration": 10},
}


def simulate_case(case, medium="csma"):
    """Return the completion time of each transfer of an ns-3 case."""
    radio = {"model": "free_space", "coding": "wifi", "medium": medium, "routing": "min_hops"}
    radio |= {"frequency": case["frequency_hz"], "bandwidth": case["bandwidth_hz"], "power": f"{case['power_dbm']} dBm"}
    radio |= {"aggregation": case["aggregation"]} if medium == "csma" else {}
    uavs = [{"memory": "1 GB", "compute": 1e9, "positions": case["positions_m"]}]
    simulation = uavsim.Simulation({"duration": 60, "uavs": uavs, "radio": radio}, solver="local")

    def send_along_path(transfer):
        yield simulation.env.timeout(transfer["start_s"])
        for sender, receiver in pairwise(transfer["path"]):
            yield simulation.send(sender, receiver, bits=8 * transfer["bytes"])
        return simulation.now_s - transfer["start_s"]

    processes = [simulation.env.process(send_along_path(transfer)) for transfer in case["transfers"]]
    simulation.advance(60)
    return [process.value for process in processes]


def compute_errors(case, medium="csma"):
    """Return the absolute relative errors of the makespan and of the mean completion time."""
    times_s, transfers = simulate_case(case, medium), case["transfers"]
    makespan_s = max(transfer["start_s"] + time_s for transfer, time_s in zip(transfers, times_s, strict=True))
    expected_total_s = sum(transfer["completion_s"] for transfer in transfers)
    return abs(makespan_s / case["makespan_s"] - 1), abs(sum(times_s) / expected_total_s - 1)


def print_error_table(cases):
    errors_by_family = defaultdict(list)
    for case in cases:
        errors = (*compute_errors(case), compute_errors(case, "half_duplex")[0])
        errors_by_family[case["family"]].append(errors)
        if case["family"] != "hidden":
            errors_by_family["all but hidden"].append(errors)
    rows = []
    for family in sorted(errors_by_family, key=["all but hidden", "hidden"].__contains__):
        columns = zip(*errors_by_family[family], strict=True)
        cells = [f"{100 * statistics.median(errors):.1f} / {100 * max(errors):.1f}" for errors in columns]
        rows.append([family, str(len(errors_by_family[family])), *cells])
    print_table(["Family", "Cases", "Makespan", "Mean completion time", "Makespan under half_duplex"], rows)


def print_cpu_times(cases):
    for case in (case for case in cases if case["family"] == "load"):
        cpu_s = min(measure_call_cpu_s(simulate_case, case) for _ in range(ROUND_COUNT))
        print(f"{case['name']}: {cpu_s:.3f} s of CPU time; ns-3 took {case['cpu_s']:.1f} s")
    for name, overrides in TIMED_SCENARIOS.items():
        variants = [overrides | {"radio.coding": "wifi", "radio.medium": medium} for medium in ("half_duplex", "csma")]
        rounds = [
            [measure_call_cpu_s(uavsim.run, name, overrides=keys) for keys in variants] for _ in range(ROUND_COUNT)
        ]
        half_duplex_s, csma_s = map(min, zip(*rounds, strict=True))
        print(f"{name}: {csma_s:.3f} s under csma, {csma_s / half_duplex_s:.2f} × half_duplex")


if __name__ == "__main__":
    reference_cases = json.loads(Path(sys.argv[1] if sys.argv[1:] else REFERENCE_PATH).read_text())
    print_error_table(reference_cases)
    print_cpu_times(reference_cases)
