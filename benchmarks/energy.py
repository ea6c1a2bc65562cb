"""The overhead of energy accounting: the CPU time of a run without accounting, with accounting, and with batteries.

Usage: python benchmarks/energy.py [ROUNDS]
"""

import gc
import statistics
import sys
import tempfile
from contextlib import nullcontext
from unittest import mock

import numpy as np
from usage import measure_call_cpu_s

import uavsim
from uavsim.cli.terminal import print_table

CASES = {
    "10,000 requests, 15 static UAVs": ("throughput", {"duration": 1000}),
    "the same under the ideal medium": ("throughput", {"duration": 1000, "radio.medium": "ideal"}),
    "1,000 requests, 15 static UAVs": ("throughput", {"duration": 100}),
    "600 requests, 300 moving UAVs": ("throughput", {"duration": 60, "uavs.0.count": 300, "mobility.model": "carate"}),
    "fire_15uav with greedy": ("fire_15uav", {"placement.solver": "greedy"}),
}


class NullEnergyRecorder:
    def __init__(self, engine):
        self.build_summary = dict
        self.compute_charge_j = None

    def build_tables(self):
        return {}, {"time_s": np.zeros(0)}


def measure_cpu_s(scenario, overrides, *, has_accounting=True):
    recorder_patch = mock.patch("uavsim.engine.recorder.EnergyRecorder", NullEnergyRecorder)
    with nullcontext() if has_accounting else recorder_patch, tempfile.TemporaryDirectory() as output_directory:
        gc.collect()  # otherwise a full garbage collection always occurs in the same variant
        return measure_call_cpu_s(uavsim.run, scenario, overrides=overrides, out=output_directory, plots=False)


def main(round_count):
    rows = []
    for name, (scenario, overrides) in CASES.items():
        battery_overrides = overrides | {"uavs.0.battery": "77 Wh"}
        samples_s = [  # interleaved, so that noise affects all variants equally
            (
                measure_cpu_s(scenario, overrides, has_accounting=False),
                measure_cpu_s(scenario, overrides),
                measure_cpu_s(scenario, battery_overrides),
            )
            for _ in range(1 + round_count)
        ][1:]
        ratios = [
            statistics.median(sample_s[variant_index] / sample_s[0] for sample_s in samples_s)
            for variant_index in (1, 2)
        ]
        baseline_ms = 1e3 * statistics.median(sample_s[0] for sample_s in samples_s)
        rows.append([name, f"{baseline_ms:.0f}", *(f"{ratio:.2f}×" for ratio in ratios)])
    print_table(["Run", "Without (ms)", "With accounting", "With batteries"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 9)
