"""The waypoints among which each UAV of `swarm_ppo` selects, and their features relative to that UAV.

Horizontal positions and velocities are complex numbers, x + iy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim import jit
from uavsim.problems import Floats, Ints

from ..common.jit import compiled
from ..control.scene import Scene, compute_approach_velocities_mps
from .policy_file import Float32Array

type Complexes = NDArray[np.complex128]

_TO_COMPLEX = np.array([1, 1j, 0])
_MOVES_M = np.append(0, 40 * np.exp(2j * np.pi * np.arange(6) / 6))
_RADII_M = (40.0, 120.0, 360.0)  # of the neighbourhoods of a waypoint
_COURSE_LENGTH_M = 2000.0  # the extrapolated course of a UAV at maximum speed
_GENERAL_FEATURE_COUNT, _NEIGHBOURHOOD_FEATURE_COUNT = 6, 5
MOVE_COUNT = len(_MOVES_M)
OPTION_FEATURE_COUNT = _GENERAL_FEATURE_COUNT + _NEIGHBOURHOOD_FEATURE_COUNT * len(_RADII_M)
CONTEXT_FEATURE_COUNT = 2 + len(_RADII_M)


class Waypoints(NamedTuple):
    """By UAV: the user to fly over or, where that is −1, a fixed point."""

    users: Ints
    points_m: Floats
    altitudes_m: Floats

    def compute_velocities_mps(self, scene: Scene) -> Floats:
        interval_s = scene.observation.interval_s
        points_m = np.where(self.users[:, None] < 0, self.points_m, scene.predict_positions_m(interval_s)[self.users])
        waypoints_m = scene.build_waypoints_m(np.arange(len(points_m)), points_m, self.altitudes_m)
        return compute_approach_velocities_mps(scene, waypoints_m, interval_s)


def decode_actions(scene: Scene, actions: Ints) -> Waypoints:
    """Convert each UAV's action. The first `MOVE_COUNT` are short moves, and the others follow `scene.users`."""
    positions_m, moves_m = scene.positions_m[: len(actions)], _MOVES_M[actions % MOVE_COUNT, None]
    users = np.append(np.full(MOVE_COUNT, -1), scene.users)[actions]
    points_m = positions_m + (moves_m * _TO_COMPLEX.conj()).real
    return Waypoints(users, points_m, scene.compute_altitudes_m(positions_m))


class _Geometry(NamedTuple):
    positions_m: Complexes  # by node
    velocities: Complexes  # by node, as fractions of the maximum speed
    uavs: Ints
    users: Ints
    demands: Floats  # by entry of `users`: its part of the traffic, in UAVs


def compute_features(scene: Scene, uavs: Ints) -> tuple[Float32Array, Float32Array]:
    """Return the features by entry of `uavs` and action, and those that all actions of a UAV share."""
    traffic_bps = scene.traffic_bps[scene.users]
    demands = traffic_bps * min(len(scene.uavs), len(scene.users)) / traffic_bps.sum()
    velocities = scene.velocities_mps @ _TO_COMPLEX / scene.observation.limits.max_speed_mps
    geometry = _Geometry(scene.positions_m @ _TO_COMPLEX, velocities, scene.uavs, scene.users, demands)
    options = np.zeros((len(uavs), MOVE_COUNT + len(demands), OPTION_FEATURE_COUNT), np.float32)
    _fill_options(options, uavs, geometry)
    context = np.empty((len(uavs), CONTEXT_FEATURE_COUNT), np.float32)
    context[:, 0] = np.log(min(max(len(scene.uavs) / max(len(scene.users), 1), 0.1), 2))
    context[:, 1] = np.abs(velocities[uavs])
    context[:, 2:] = options[:, 0, _GENERAL_FEATURE_COUNT::_NEIGHBOURHOOD_FEATURE_COUNT]  # its current coverage
    return options, context


@compiled
def _fill_options(options: Float32Array, uavs: Ints, geometry: _Geometry) -> None:
    users_m = geometry.positions_m[geometry.users]
    for row, uav in enumerate(uavs):
        position_m, others = geometry.positions_m[uav], geometry.uavs[geometry.uavs != uav]
        others_m, velocities = geometry.positions_m[others], geometry.velocities[others]
        courses_m = _COURSE_LENGTH_M * np.abs(velocities) ** 2 * velocities  # short for a UAV that tracks a user
        nearest_m2 = np.full(len(users_m), np.inf)  # from each user to the nearest other UAV
        for user, user_m in enumerate(users_m):
            for other_m in others_m:
                nearest_m2[user] = min(nearest_m2[user], _square_magnitude(other_m - user_m))
        sums = np.empty((4, len(_RADII_M)))
        for action, point_m in enumerate(np.concatenate((position_m + _MOVES_M, users_m))):
            features, offset_m = options[row, action], point_m - position_m
            distance_m = abs(offset_m)
            features[0], features[1], features[2] = 1, action == 0, action >= MOVE_COUNT
            features[3], features[4] = 2 * distance_m / (distance_m + 60), 3 * distance_m / (distance_m + 1000)
            features[5] = (geometry.velocities[uav] * offset_m.conjugate()).real / (distance_m + 10)  # approach speed
            sums[:] = 0
            _add_demand(sums[0], sums[1], point_m, users_m, geometry.demands, nearest_m2)
            _add_supply(sums[2], sums[3], point_m, others_m, courses_m, _square_magnitude(offset_m))
            for scale in range(len(_RADII_M)):
                demand, coverage, supply, closer = sums[0, scale], sums[1, scale], sums[2, scale], sums[3, scale]
                for index, value in enumerate((2 * coverage, demand, closer, demand - supply, demand - closer)):
                    # The bound of 3 gives crowds that are larger than those in training similar inputs.
                    column = _GENERAL_FEATURE_COUNT + scale * _NEIGHBOURHOOD_FEATURE_COUNT + index
                    features[column] = 3 * value / (abs(value) + 2)


@jit.compiled.inline
def _add_demand(
    demand: Floats, coverage: Floats, point_m: complex, users_m: Complexes, demands: Floats, nearest_m2: Floats
) -> None:
    """Add by radius the demand around `point_m`, and the part of it that no other UAV is as close to."""
    for user, user_m in enumerate(users_m):
        distance_m2 = _square_magnitude(user_m - point_m)
        for scale, radius_m in enumerate(_RADII_M):
            proximity = _compute_proximity(distance_m2, radius_m)
            demand[scale] += demands[user] * proximity
            if distance_m2 < nearest_m2[user]:
                coverage[scale] += demands[user] * (proximity - _compute_proximity(nearest_m2[user], radius_m))


@jit.compiled.inline
def _add_supply(
    supply: Floats, closer: Floats, point_m: complex, others_m: Complexes, courses_m: Complexes, own_m2: float
) -> None:
    """Add by radius the other UAVs whose course passes `point_m`, and those with a squared distance below `own_m2`."""
    for other, course_m in enumerate(courses_m):
        offset_m = point_m - others_m[other]
        fraction = min(max((offset_m * course_m.conjugate()).real / (_square_magnitude(course_m) + 1e-9), 0), 1)
        for scale, radius_m in enumerate(_RADII_M):
            proximity = _compute_proximity(_square_magnitude(offset_m - fraction * course_m), radius_m)
            supply[scale] += proximity
            closer[scale] += proximity * (_square_magnitude(offset_m) < own_m2)


@jit.compiled.inline
def _square_magnitude(value: complex) -> float:
    return value.real**2 + value.imag**2


@jit.compiled.inline
def _compute_proximity(distance_m2: float, radius_m: float) -> float:
    """Return 1 at distance 0, and about a half at `radius_m`."""
    return 1 / (1 + distance_m2 * (0.4 / radius_m**2)) ** 2
