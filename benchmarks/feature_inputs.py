"""The benchmark cases with generated input files. Each writes its input for a size factor, and returns its call."""

import json
from datetime import UTC, datetime

import numpy as np
import tomli_w
from feature_calls import SEED, build_call, build_run_call, build_saving_call

import uavsim
lazy from uavsim.problems.deployment import sample_deployment_problem

_METRIC_SOURCE = """
def worst_latency_s(run):
    return run.table("requests")["latency_s"].max()
"""


def prepare_trace_run(write_trace, base_sample_count, size_factor, directory):
    """Write a trace of 15 UAVs with a position every 0.1 s, and return the run that reads it."""
    sample_count = base_sample_count * size_factor
    positions_m = 500 + np.random.default_rng(SEED).normal(0, 0.5, (15, sample_count, 2)).cumsum(axis=1)
    mobility = write_trace(np.arange(sample_count) / 10, positions_m.round(3), directory / "trace")
    overrides = {"duration": 10, "mobility": mobility, "placement.solver": "greedy"}
    if write_trace not in (write_ns2, write_bonnmotion):  # the other formats have heights
        overrides |= {"uavs.0.altitude": None, "uavs.1.altitude": None}
    return build_run_call("fire_15uav", overrides, directory)


def write_csv_log(times_s, positions_m, path_stem, columns=("x_m", "y_m")):
    import pandas as pd

    uav_indices, step_indices = np.indices(positions_m.shape[:2]).reshape(2, -1)
    coordinates = dict(zip(columns, positions_m.reshape(-1, 2).T, strict=True))
    pd.DataFrame({"time_s": times_s[step_indices], "uav": uav_indices, **coordinates, "z_m": 80}).to_csv(
        f"{path_stem}.csv", index=False
    )
    return {"file": f"{path_stem}.csv"}


def write_gps_log(times_s, positions_m, path_stem):
    return write_csv_log(times_s, (46, 7) + positions_m / 1e5, path_stem, ("latitude", "longitude"))


def write_ns2(times_s, positions_m, path_stem):
    lines = [f"$node_({uav}) set {axis}_ 500" for uav in range(len(positions_m)) for axis in "XY"]
    for uav, track_m in enumerate(positions_m):
        lines += [
            f'$ns_ at {time_s} "$node_({uav}) setdest {x} {y} 9"'
            for time_s, (x, y) in zip(times_s, track_m, strict=True)
        ]
    path_stem.with_suffix(".tcl").write_text("\n".join(lines))
    return {"file": f"{path_stem}.tcl"}


def write_bonnmotion(times_s, positions_m, path_stem):
    np.savetxt(f"{path_stem}.movements", [np.column_stack([times_s, track_m]).ravel() for track_m in positions_m], "%g")
    return {"file": f"{path_stem}.movements"}


def write_gpx(times_s, positions_m, path_stem):
    timestamps = [datetime.fromtimestamp(1.8e9 + time_s, UTC).isoformat(timespec="milliseconds") for time_s in times_s]
    lines = ['<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">']
    for track_deg in ((46, 7) + positions_m / 1e5).tolist():
        points = [
            f'<trkpt lat="{latitude:.8f}" lon="{longitude:.8f}"><ele>480</ele><time>{timestamp}</time></trkpt>'
            for timestamp, (latitude, longitude) in zip(timestamps, track_deg, strict=True)
        ]
        lines += ["<trk><trkseg>", *points, "</trkseg></trk>"]
    path_stem.with_suffix(".gpx").write_text("\n".join([*lines, "</gpx>"]))
    return {"file": f"{path_stem}.gpx", "origin": [46, 7, 400]}


def prepare_plan_run(size_factor, directory):
    waypoints_deg = np.random.default_rng(SEED).uniform(0, 0.003, (500 * size_factor, 2)) + np.array([46, 7])
    items = [
        {"type": "SimpleItem", "command": 16, "frame": 3, "params": [0, 0, 0, None, *waypoint_deg, 50]}
        for waypoint_deg in waypoints_deg
    ]
    mission = {"plannedHomePosition": [46, 7, 400], "hoverSpeed": 8, "items": items}
    (directory / "trace.plan").write_text(json.dumps({"fileType": "Plan", "version": 1, "mission": mission}))
    document = {"duration": 600, "uavs": [{"memory": "1 GB", "compute": "10 GMAC/s"}]}
    return build_run_call(document, {"mobility.file": str(directory / "trace.plan")}, directory)


def prepare_buildings_run(size_factor, directory):
    """Write a map of square buildings, about 11 m wide, in the area of hills_15uav."""
    rng = np.random.default_rng(SEED)
    outline_deg = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) * 1e-4
    features = [
        {
            "type": "Feature",
            "properties": {"building": "yes", "height": rng.uniform(5, 30)},
            "geometry": {"type": "Polygon", "coordinates": [(corner_deg + outline_deg).tolist()]},
        }
        for corner_deg in 0.5 + rng.uniform(0, 0.013, (300 * size_factor, 2))
    ]
    path = directory / "village.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    overrides = {"radio.buildings_file": str(path), "radio.buildings_loss": "10 dB", "placement.solver": "greedy"}
    return build_run_call("hills_15uav", overrides | {"duration": 20}, directory)


def prepare_llm_trace_run(size_factor, directory):
    """Write a trace with Azure's column names, and return a run that reads all of it and serves its first 20 s."""
    import pandas as pd

    rng, row_count = np.random.default_rng(SEED), 30_000 * size_factor
    columns = {
        "TIMESTAMP": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.exponential(3, row_count).cumsum(), "s"),
        "ContextTokens": rng.integers(50, 400, row_count),
        "GeneratedTokens": rng.integers(10, 200, row_count),
    }
    pd.DataFrame(columns).to_csv(directory / "trace.csv", index=False)
    overrides = {f"llm.{key}": None for key in ("rate", "prompt_tokens", "output_tokens")}
    overrides |= {"llm.trace": str(directory / "trace.csv"), "duration": 20, "warm_up": 0, "failures": None}
    return build_run_call("llm_swarm", overrides, directory)


def prepare_deployment_problem(solver, host_count, layer_count, directory):
    """Write a problem whose hosts all differ, and hold a quarter of the model on average."""
    rng = np.random.default_rng(SEED)
    problem = sample_deployment_problem(rng, host_count, layer_count, memory_ratio=host_count / 4)
    hosts = [
        {"throughput_per_s": throughput_per_s.tolist(), "source_per_s": 1e4, "sink_per_s": 1e4}
        for throughput_per_s in problem.throughput_per_s[:, 0]
    ]
    document = {"layer_count": layer_count, "hosts": hosts, "link_per_s": problem.link_per_s.tolist()}
    (directory / "problem.json").write_text(json.dumps({"kind": "deployment"} | document))
    return build_call("solve", directory / "problem.json", solver=solver)


def prepare_onnx_profile(size_factor, directory):
    import onnx
    from onnx import helper, numpy_helper

    nodes = [
        helper.make_node("Conv", [f"x{index}", f"w{index}"], [f"x{index + 1}"], pads=[1] * 4)
        for index in range(100 * size_factor)
    ]
    weights = [
        numpy_helper.from_array(np.zeros((32, 32, 3, 3), np.float32), f"w{index}") for index in range(len(nodes))
    ]
    endpoints = [
        helper.make_tensor_value_info(f"x{index}", onnx.TensorProto.FLOAT, [1, 32, 56, 56]) for index in (0, len(nodes))
    ]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "deep", endpoints[:1], endpoints[1:], weights)),
        directory / "deep.onnx",
    )
    return build_call("profile", directory / "deep.onnx")


def prepare_transformer_profile(size_factor, directory):
    config = {
        "model_type": "llama",
        "num_hidden_layers": 32 * size_factor,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_attention_heads": 32,
        "vocab_size": 32000,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return build_call("profile", directory / "config.json")


def prepare_controller_training(size_factor, directory):
    options = {"environments": 30, "rollout_steps": 24, "evaluation_runs": 1}
    recipe = {"kind": "swarm_ppo", "scenario": "edge_15uav", "steps": 1440 * size_factor, "rounds": 2}
    (directory / "recipe.toml").write_text(tomli_w.dumps(recipe | {"seed": SEED, "options": options}))
    return build_saving_call("train", directory / "recipe.toml")


def prepare_report(size_factor, directory):
    overrides = {"duration": 100 * size_factor}
    uavsim.run("crowded_15uav", solver="greedy", overrides=overrides, out=directory / "run", plots=False)
    return build_call("report", directory / "run")


def prepare_study(size_factor, directory):
    document = {
        "scenario": "fire_15uav",
        "solvers": ["greedy", "nearest"],
        "seeds": 3 * size_factor,
        "metrics": ["mean_latency_s", "mine.py:worst_latency_s"],
        "set": {"duration": 5},
    }
    (directory / "mine.py").write_text(_METRIC_SOURCE)
    (directory / "study.toml").write_text(tomli_w.dumps(document))
    return build_saving_call("sweep", directory / "study.toml", plots=True, jobs=1)
