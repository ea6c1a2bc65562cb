"""The part of an observation that the flight controllers use, and the velocity that reaches a waypoint."""

from functools import cached_property

import numpy as np

from uavsim.problems import Floats, Ints, Observation

_MAX_AGE_S = 10.0  # a UAV that has not been heard for longer has failed or left, and a user has stopped


class Scene:
    """The nodes that are operational and have a known position. The others have zeros in place of NaN."""

    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self.is_available = np.isfinite(observation.positions_m[:, 0]) & ~observation.is_failed
        self.positions_m, self.velocities_mps = observation.positions_m, observation.velocities_mps
        if observation.uav is not None:  # extrapolate each position from its beacon to the current time
            max_age_s = max(_MAX_AGE_S, 2 * observation.interval_s)
            self.is_available[: observation.num_uavs] &= observation.age_s[: observation.num_uavs] <= max_age_s
            self.velocities_mps, age_s = np.nan_to_num(self.velocities_mps), np.minimum(observation.age_s, max_age_s)
            self.positions_m = np.nan_to_num(self.positions_m) + age_s[:, None] * self.velocities_mps
        self.uavs: Ints = np.flatnonzero(self.is_available[: observation.num_uavs])

    @cached_property
    def traffic_bps(self) -> Floats:
        """The mean rate of the inputs that start, and of the results that end, at each node."""
        workload, node_count = self.observation.model.workload, len(self.positions_m)
        nodes = np.concatenate([self.observation.sources, workload.destination])
        bits = np.concatenate([workload.input_bits, workload.result_bits])
        return np.bincount(nodes, bits * np.tile(workload.rate_per_s, 2), node_count).astype(float)

    @cached_property
    def users(self) -> Ints:
        """The available users that have traffic."""
        users = self.observation.user_indices
        return users[self.is_available[users] & (self.traffic_bps[users] > 0)]

    def predict_positions_m(self, lead_s: float) -> Floats:
        """Return a new array of the positions after `lead_s`, if every node keeps its velocity."""
        return self.positions_m + lead_s * self.velocities_mps

    def compute_altitudes_m(self, points_m: Floats) -> Floats:
        """Return the heights of `points_m` above the terrain."""
        return points_m[:, 2] - self.observation.model.compute_elevations_m(points_m)

    def build_waypoints_m(self, uavs: Ints | int, points_m: Floats, altitudes_m: Floats | float) -> Floats:
        """Return the positions at `altitudes_m` over `points_m`, clipped to the area and the altitudes of `uavs`."""
        limits, waypoints_m = self.observation.limits, np.empty((len(points_m), 3))
        waypoints_m[:, :2] = np.minimum(np.maximum(points_m[:, :2], 0), limits.area_m)
        altitudes_m = np.minimum(np.maximum(altitudes_m, limits.min_altitude_m[uavs]), limits.max_altitude_m[uavs])
        waypoints_m[:, 2] = self.observation.model.compute_elevations_m(waypoints_m) + altitudes_m
        return waypoints_m


def compute_distances_m(first_points_m: Floats, second_points_m: Floats) -> Floats:
    """Return the horizontal distances, by first point and second point."""
    offsets_m = first_points_m[:, None, :2] - second_points_m[:, :2]
    return np.sqrt(offsets_m[..., 0] ** 2 + offsets_m[..., 1] ** 2)


def compute_approach_velocities_mps(scene: Scene, waypoints_m: Floats, duration_s: Floats | float) -> Floats:
    """Return the velocities that take the UAVs to `waypoints_m` in `duration_s`, or as soon as the limits allow."""
    limits, interval_s = scene.observation.limits, scene.observation.interval_s
    offsets_m = waypoints_m - scene.positions_m[: len(waypoints_m)]
    distances_m = np.maximum(np.linalg.norm(offsets_m, axis=1), 1e-9)
    # At a speed v that changes once an interval, stopping takes the distance v × interval / 2 + v² / (2 a).
    root_s = np.sqrt(interval_s**2 + 8 * distances_m / limits.max_acceleration_mps2)
    braking_mps = 4 * distances_m / (interval_s + root_s)
    speeds_mps = np.minimum(np.minimum(distances_m / duration_s, braking_mps), limits.max_speed_mps)
    return np.asarray(offsets_m * (speeds_mps / distances_m)[:, None])
