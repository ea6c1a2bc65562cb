"""Dead reckoning on the test flights: the network compared with two simple baselines."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats
from uavsim.learning.sensing import inertial
from uavsim.results import CategoricalColumn, write_csv
from uavsim.training.sensing.data import SensingData

DEAD_RECKONING_METHODS = ("deepsense", "double_integration", "mean_speed")


def evaluate_dead_reckoning(
    data: SensingData, estimates: Floats, flight_names: NDArray[np.object_], path: Path
) -> dict[str, float]:
    """Write all tracks to `path`, and return each method's mean final error. `estimates` has a row per test interval.

    `mean_speed` uses the mean velocity of the training data, and the yaw rate from the up axis of the gyroscope.
    """
    interval_s, mean_targets = data.test.preprocessing.interval_s, data.test.preprocessing.target_mean.numpy()
    names, times_s, tracks_m = [], [], []
    estimates_by_flight = np.split(estimates, np.flatnonzero(flight_names[1:] != flight_names[:-1]) + 1)
    for recording, network_estimates in zip(data.recordings["test"].entries, estimates_by_flight, strict=True):
        motion, edges_s = data.motions[recording.name], interval_s * np.arange(len(network_estimates) + 1.0)
        yaw_rad = np.vstack([[0], recording.readings[:, 5:].cumsum(0) / inertial.SAMPLE_RATE_HZ])
        baseline_estimates = np.tile(mean_targets, (len(network_estimates), 1))
        baseline_estimates[:, 2:] = np.diff(_interpolate_samples(edges_s, yaw_rad), axis=0) / interval_s
        true_m = _interpolate_samples(edges_s, motion.positions_m)
        strapdown_samples_m = inertial.integrate_strapdown_positions_m(recording.readings, motion)
        strapdown_m = _interpolate_samples(edges_s, strapdown_samples_m)
        network_m = inertial.compute_dead_reckoning_positions_m(network_estimates, interval_s, motion)
        baseline_m = inertial.compute_dead_reckoning_positions_m(baseline_estimates, interval_s, motion)
        tracks_m.append(np.stack([true_m[:, :2], network_m, strapdown_m[:, :2], baseline_m], axis=1))
        names += [recording.name] * len(edges_s)
        times_s.append(edges_s)
    column_names = [f"{method}_{axis}_m" for method in ("true", *DEAD_RECKONING_METHODS) for axis in "xy"]
    columns = dict(zip(column_names, np.concatenate(tracks_m).reshape(len(names), -1).T, strict=True))
    write_csv(path, {"recording": CategoricalColumn.from_values(names), "time_s": np.concatenate(times_s), **columns})
    final_positions_m = np.array([track_m[-1] for track_m in tracks_m])
    errors_m = np.linalg.norm(final_positions_m[:, 1:] - final_positions_m[:, :1], axis=2).mean(0).tolist()
    return {f"{method}_error_m": error_m for method, error_m in zip(DEAD_RECKONING_METHODS, errors_m, strict=True)}


def _interpolate_samples(times_s: Floats, samples: Floats) -> Floats:
    sample_times_s = np.arange(len(samples)) / inertial.SAMPLE_RATE_HZ
    return np.column_stack([np.interp(times_s, sample_times_s, column) for column in samples.T])
