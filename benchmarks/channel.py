"""The CPU time to compute one step's link rates with each loss model, relative to the default link budget, and the
CPU time of a run over terrain, relative to flat ground.

Usage: python benchmarks/channel.py [PROFILES.json]

PROFILES.json has reference cases for the Bullington loss, as `profiles`, with `distance_km` and `height_m` by name, and
`cases`. Each case has `profile`, `transmitter_height_m` and `receiver_height_m` above sea level, `frequency_ghz`,
`effective_earth_radius_km` and `loss_db`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from matplotlib import cbook
from scipy import ndimage

import uavsim
from uavsim.world.channel.diffraction import compute_bullington_loss_db
from uavsim.world.channel.path_loss import SPEED_OF_LIGHT_MPS

ROUND_COUNT = 7
RUN_ROUND_COUNT = 3  # for whole runs
# The UAV count, the `radio` keys and the number of timed steps.
SWARM_CONFIGS = {"15 UAVs": (15, {}, 200), "1,000 UAVs, 87 m range": (1000, {"range": 87}, 10)}
OBSTACLES = [
    {"corners": [[x_m, y_m], [x_m + 50, y_m + 50]], "height": 30 + (x_m + y_m) % 70}
    for x_m in range(25, 1000, 100)
    for y_m in range(25, 1000, 100)
]
LOSS_MODEL_CONFIGS = {
    "Al-Hourani alone": {},
    "3GPP": {"model": "3gpp"},
    "Shadowing": {"shadowing": {}},
    "Fading": {"fading": {}},
    "Doppler": {"doppler": {}},
    "100 buildings": {"buildings": OBSTACLES},
    "100 foliage areas": {"foliage": OBSTACLES},
}


def build_world(uav_count, radio_config):
    uavs = [{"count": uav_count, "memory": "1 GB", "compute": 1e9, "altitude": [40, 120]}]
    scenario = {"duration": 200, "area": {"size": "1 km"}, "mobility": {"model": "carate", "speed": 8}}
    return uavsim.world_of(scenario | {"uavs": uavs, "radio": {"coding": "wifi"} | radio_config})


def measure_step_time_s(world, step_count):
    start_s = time.process_time()
    for step in range(step_count):
        world.links(step)
    return (time.process_time() - start_s) / step_count


def write_jacksboro_geotiff(path, refinement):
    """Write the north-west 60 × 60 samples of matplotlib's elevation grid, interpolated `refinement` times finer."""
    sample = cbook.get_sample_data("jacksboro_fault_dem.npz")
    elevations_m = ndimage.zoom(sample["elevation"][:60, :60].astype(np.float32), refinement, order=1)
    step_deg, (row_count, column_count) = sample["dx"] / refinement, elevations_m.shape
    transform = rasterio.Affine(step_deg, 0, sample["xmin"], 0, -step_deg, sample["ymin"])
    with rasterio.open(path, "w", "GTiff", column_count, row_count, 1, "EPSG:4326", transform, "float32") as dataset:
        dataset.write(elevations_m, 1)


def measure_run_time_s(overrides):
    start_s = time.process_time()
    result = uavsim.run("hills_15uav", overrides=overrides)
    return time.process_time() - start_s, result.summary["delivered_share"]


def print_terrain_cost():
    with tempfile.TemporaryDirectory() as directory:
        terrains = {"Flat ground": None}
        for name, refinement in (("3 arcseconds", 1), ("1 arcsecond", 3), ("1/30 arcsecond", 90)):
            write_jacksboro_geotiff(path := Path(directory, f"{refinement}.tif"), refinement)
            terrains[name] = {"file": path}
        for solver in ("queue_aware", "nearest"):
            overrides = {"uavs.0.count": 100, "area.size": "2 km", "duration": 60, "placement.solver": solver}
            rounds = [
                [measure_run_time_s(overrides | {"terrain": terrain}) for terrain in terrains.values()]
                for _ in range(RUN_ROUND_COUNT)
            ]
            print(f"100 UAVs for 60 s, {solver}")
            minima = np.min(rounds, axis=0)
            for name, (time_s, delivered) in zip(terrains, minima, strict=True):
                print(f"  {name:18}{time_s:8.3f} s, {time_s / minima[0, 0]:5.2f} × baseline, {delivered:.0%} delivered")


def print_bullington_error(path):
    reference, errors_db = json.loads(path.read_bytes()), []
    for case in reference["cases"]:
        profile, wavelength_m = reference["profiles"][case["profile"]], SPEED_OF_LIGHT_MPS / 1e9 / case["frequency_ghz"]
        heights_m = np.array([case["transmitter_height_m"], *profile["height_m"][1:-1], case["receiver_height_m"]])
        distances_m, radius_m = 1e3 * np.array(profile["distance_km"]), 1e3 * case["effective_earth_radius_km"]
        errors_db.append(compute_bullington_loss_db(distances_m, heights_m, wavelength_m, radius_m) - case["loss_db"])
    print(f"Bullington loss in {len(errors_db)} cases: the largest error is {np.abs(errors_db).max():.5f} dB")


def print_step_times():
    for swarm_name, (uav_count, radio_config, step_count) in SWARM_CONFIGS.items():
        worlds = [build_world(uav_count, radio_config | config) for config in LOSS_MODEL_CONFIGS.values()]
        mean_degree = np.count_nonzero(worlds[0].links(0).rate_bps) / (uav_count + 1)
        print(f"{swarm_name}, {mean_degree:.0f} neighbours per node")
        times_s = [[measure_step_time_s(world, step_count) for world in worlds] for _ in range(ROUND_COUNT)]
        min_times_s = np.min(times_s, axis=0)
        for model_name, time_s in zip(LOSS_MODEL_CONFIGS, min_times_s, strict=True):
            print(f"  {model_name:18}{1e3 * time_s:8.3f} ms per step, {time_s / min_times_s[0]:5.1f} × baseline")


if __name__ == "__main__":
    if sys.argv[1:]:
        print_bullington_error(Path(sys.argv[1]))
    print_step_times()
    print_terrain_cost()
