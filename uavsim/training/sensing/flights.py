"""Synthetic recordings: accelerometer and gyroscope readings along flights of the simulator's mobility models."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from uavsim.arrays import Floats
from uavsim.learning.sensing import inertial
from uavsim.learning.sensing.inertial import SAMPLE_RATE_HZ, GroundTruthMotion
from uavsim.learning.sensing.recordings import RecordingDataset, SensorRecording
from uavsim.scenario import load_scenario
from uavsim.world.mobility import build_trajectories
from uavsim.world.random_streams import RandomStream, create_rng

_UNBOUNDED_SIDE_M = 1e7  # no flight reaches the boundary of an area this large
_CARATE_CONFIG = {"model": "carate", "speed": 5.0, "speed_spread": 0.6}
# The `mobility` config of each manoeuvre, and the side length of its area in metres.
MANOEUVRES: dict[str, tuple[dict[str, Any], float]] = {
    "hover": ({"model": "random_waypoint", "speed": 0.25, "pause": 1.0}, 1.0),
    "cruise": (_CARATE_CONFIG | {"turn_spread": "3 deg"}, _UNBOUNDED_SIDE_M),
    "circle left": (_CARATE_CONFIG | {"turn": "10 deg", "turn_spread": "6 deg"}, _UNBOUNDED_SIDE_M),
    "circle right": (_CARATE_CONFIG | {"turn": "-10 deg", "turn_spread": "6 deg"}, _UNBOUNDED_SIDE_M),
    "weave": (_CARATE_CONFIG | {"turn_spread": "30 deg"}, _UNBOUNDED_SIDE_M),
    "stop and go": ({"model": "random_waypoint", "speed": 4.0, "pause": 2.0}, 25.0),
}
SPATIAL_SCALE_RANGE, SPEED_FACTOR_RANGE = (0.6, 1.3), (0.8, 1.25)  # both factors are sampled for each flight
PATH_FILTER_WIDTH_S = 0.7  # the standard deviation of the Gaussian filter that smooths a path
_MARGIN_S = 5.0  # extra flight time before and after a recording, which absorbs the edge effects of the filter


def simulate_recordings(
    flight_count: int, duration_s: float, seed: int, *, has_labels: bool
) -> tuple[RecordingDataset, dict[str, GroundTruthMotion]]:
    """Return recordings with manoeuvre labels or with motion targets, and the ground truth by recording name."""
    times_s = np.arange(round(duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    recordings, motions = [], {}
    for index, (label, waypoints_m) in enumerate(_generate_waypoints(flight_count, duration_s, seed)):
        rng, name = create_rng(seed, RandomStream.DATA, index + 1), f"flight {index}"
        motion = motions[name] = inertial.simulate_motion(_build_smooth_path_m(waypoints_m, len(times_s) + 3, rng), rng)
        readings = inertial.sample_imu_readings(motion, rng)
        labels, targets = (np.full(len(times_s), label), None) if has_labels else (None, motion.targets)
        recordings.append(SensorRecording(name, name, times_s, readings, labels, targets))
    classes, target_names = (tuple(MANOEUVRES), ()) if has_labels else ((), inertial.MOTION_TARGET_NAMES)
    return RecordingDataset(inertial.IMU_SENSOR_COLUMNS, tuple(recordings), classes, target_names), motions


def _generate_waypoints(flight_count: int, duration_s: float, seed: int) -> Iterator[tuple[int, Floats]]:
    """Yield the manoeuvre index of each flight, and its position at every second."""
    last_step, positions_m = math.ceil((duration_s + 2 * _MARGIN_S) * SPEED_FACTOR_RANGE[1]), []
    for label, (mobility, side_m) in enumerate(MANOEUVRES.values()):
        uav_group = {"count": math.ceil(flight_count / len(MANOEUVRES)), "memory": "1 GB", "compute": "1 GMAC/s"}
        uav_group["altitude"] = [1000, 1000 + side_m / 4] if side_m < _UNBOUNDED_SIDE_M else 1000
        area = {"size": [side_m, side_m]}
        document = {"duration": last_step, "area": area, "uavs": [uav_group], "mobility": mobility}
        scenario = load_scenario(document, seed=seed * len(MANOEUVRES) + label)
        positions_m.append(build_trajectories(scenario).get_position_history_m(last_step))
    for flight_index in range(flight_count):
        uav_index, label = divmod(flight_index, len(MANOEUVRES))
        yield label, positions_m[label][:, uav_index]


def _build_smooth_path_m(waypoints_m: Floats, sample_count: int, rng: np.random.Generator) -> Floats:
    """Interpolate and smooth `waypoints_m`, with random scale factors in time and space."""
    margin_count, waypoint_times_s = round(_MARGIN_S * SAMPLE_RATE_HZ), np.arange(len(waypoints_m))
    times_s = np.arange(sample_count + 2 * margin_count) / SAMPLE_RATE_HZ * rng.uniform(*SPEED_FACTOR_RANGE)
    path_m = np.column_stack([np.interp(times_s, waypoint_times_s, axis_m - axis_m[0]) for axis_m in waypoints_m.T])
    path_m = gaussian_filter1d(path_m, PATH_FILTER_WIDTH_S * SAMPLE_RATE_HZ, axis=0, truncate=6)
    path_m = path_m[margin_count:-margin_count]
    return np.asarray((path_m - path_m[0]) * rng.uniform(*SPATIAL_SCALE_RANGE))
