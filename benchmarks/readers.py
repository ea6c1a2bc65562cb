"""The CPU time to load a trace of a million rows, relative to pandas.read_csv on the same file.

Usage: python benchmarks/readers.py [ROWS] [ROUNDS]
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from usage import measure_call_cpu_s

import uavsim
from uavsim.cli.terminal import print_table

UAV_COUNT = 20


def build_traces(row_count):
    """Return each trace's table, CSV dialect and UAV count, keyed by name."""
    rng = np.random.default_rng(0)
    steps, uav_ids = np.divmod(np.arange(row_count), UAV_COUNT)
    x_m, y_m, z_m = (250 + 200 * np.sin(np.arange(row_count) / 1e3) + rng.uniform(0, 2, (3, row_count))).round(6)
    positions = pd.DataFrame({"time_s": steps / 10, "uav": uav_ids, "x_m": x_m, "y_m": y_m, "z_m": z_m})
    gps_columns = {
        "latitude": (46 + y_m / 1e5).round(8),
        "longitude": (7 + x_m / 1e5).round(8),
        "height(ft)": z_m.round(2),
    }
    timestamps = np.datetime_as_string(np.datetime64("2026-06-14T09:30:00.000") + 100 * np.arange(row_count))
    day_first_timestamps = [
        f"{timestamp[8:10]}/{timestamp[5:7]}/{timestamp[:4]} {timestamp[11:]}" for timestamp in timestamps
    ]
    return {
        "positions.csv": (positions, {}, UAV_COUNT),
        "with semicolons and decimal commas": (positions, {"sep": ";", "decimal": ","}, UAV_COUNT),
        "with named UAVs, in random order": (
            positions.assign(uav=[f"uav{uav}" for uav in uav_ids]).sample(frac=1, random_state=0),
            {},
            UAV_COUNT,
        ),
        "GPS log": (pd.DataFrame({"time(ms)": 100 * np.arange(row_count), **gps_columns}), {}, 1),
        "GPS log with ISO dates": (pd.DataFrame({"time": timestamps, **gps_columns}), {}, 1),
        "GPS log with day-first dates": (pd.DataFrame({"time": day_first_timestamps, **gps_columns}), {}, 1),
    }


def load_trace(path, uav_count):
    """Validate the scenario, then read, sort and project the trace, as before a run."""
    uav_group = {"count": uav_count, "memory": "1 GB", "compute": "10 GMAC/s"}
    uavsim.world_of({"duration": 60, "uavs": [uav_group], "mobility": {"file": path}}).positions_m(30)


def main(row_count=1_000_000, round_count=5):
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.csv")
        for name, (table, dialect, uav_count) in build_traces(row_count).items():
            table[: 10 * UAV_COUNT * UAV_COUNT].to_csv(path, index=False, **dialect)
            load_trace(path, uav_count)  # warm-up, to exclude             table.to_csv(path, index=False, **dialect)
            # Interleaved, so that both readers run under the same machine load.
            timings_s = [
                (measure_call_cpu_s(pd.read_csv, path, **dialect), measure_call_cpu_s(load_trace, path, uav_count))
                for _ in range(round_count)
            ]
            median_cells = [f"{statistics.median(times_s):.2f}" for times_s in zip(*timings_s, strict=True)]
            ratios = [uavsim_s / pandas_s for pandas_s, uavsim_s in timings_s]
            ratio_cells = f"{statistics.median(ratios):.1f}", f"{min(ratios):.1f} to {max(ratios):.1f}"
            rows.append([name, *median_cells, *ratio_cells])
    print_table(["Trace", "pandas (CPU s)", "uavsim (CPU s)", "Median ratio", "Range"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
