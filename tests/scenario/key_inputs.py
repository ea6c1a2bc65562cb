"""The input files that the key cases and the fuzzer read."""

import json
import shutil
import struct

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from scenario.key_cases import write_case_inputs
from support import INPUTS_DIRECTORY


def write_input_files(directory):
    """Write the files that the cases reference: copies of scenarios/inputs, and small generated ones."""
    for path in INPUTS_DIRECTORY.glob("*.*"):
        shutil.copy(path, directory)
    exit_lines = (directory / "staged_exits.csv").read_text().splitlines(keepends=True)
    river_lines = (directory / "synthetic_river.csv").read_text().splitlines(keepends=True)
    stages = [{"memory_bytes": 1000, "macs": 500_000, "output_bits": 1000}] * 3
    labels = np.arange(60) % 3
    features = np.random.default_rng(0).integers(10, 100, (60, 4)) + 100 * np.eye(3, 4, dtype=int)[labels]
    file_contents = {
        "times.csv": "layer,time_ms\n0,20\n1,30\n",
        "named_times.csv": "layer,time_ms\nsmall,20\nlarge,30\n",
        "routing.py": "def route_via_last_uav(graph, source, target):\n"
        "    return [source, *({2} - {source, target}), target] if 2 in graph else None\n",
        "log.csv": _format_flight_log(speed_mps=1),
        "other_log.csv": _format_flight_log(speed_mps=2),
        "ambiguous.movements": "".join(f"0 {uav} 2 3 4 5 6 7 8 9 10 11\n" for uav in range(3)),
        "other_rates.csv": "distance_m,rate_mbit_s\n10,30\n500,20\n",
        "net.json": json.dumps({"input_bits": 8000, "layers": stages}),
        "exits.csv": "".join(exit_lines[:1] + exit_lines[1::10]),
        "other_exits.csv": "".join(exit_lines[:1] + exit_lines[2::10]),
        "other_river.csv": "".join(river_lines[:-100]),
        "blobs.csv": _format_csv(np.column_stack([labels, features[:, :3], labels[::-1]])),
        "other_blobs.csv": _format_csv(np.column_stack([labels[::-1], features[:, :3], labels])),
    }
    for name, text in file_contents.items():
        (directory / name).write_text(text)
    for name, array in {"images": features, "labels": labels, "other_labels": np.sort(labels)}.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (directory / f"{name}.idx").write_bytes(header + array.astype(np.uint8).tobytes())
    _write_scaled_weights(directory / "buoys.safetensors", directory / "other_buoys.safetensors")
    write_case_inputs(directory)


def _format_flight_log(speed_mps):
    """Return a CSV log of three UAVs, with an alternative column for each quantity."""
    rows = [
        f"{time_s},{2 * time_s},{uav},{2 - uav},"
        f"{20 * uav + speed_mps * time_s},{30 + time_s},{40 + uav + time_s},{70 - time_s},"
        f"{46.5 + uav / 1e3},{46.5 + uav / 2e3},{7.5 + time_s / 1e4},{7.5 + time_s / 2e4},"
        f"10:00:0{time_s},2026-06-14,2026-06-{14 + time_s}\n"
        for time_s in (0, 2, 4)
        for uav in range(3)
    ]
    return "t1,t2,a,b,p,q,r,p2,la1,la2,lo1,lo2,clock,d1,d2\n" + "".join(rows)


def _format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def _write_scaled_weights(source_path, target_path):
    with safe_open(source_path, "numpy") as file:
        tensors = {name: np.asarray(0.9 * file.get_tensor(name)) for name in list(file.keys())}
        save_file(tensors, target_path, file.metadata())
