"""The `mpc` controller."""

from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.problems import Action, Floats, Ints, Observation

from .follow_users import FollowUsersController
from .planning import WaypointPlan
from .scene import Scene, compute_approach_velocities_mps, compute_distances_m
lazy from .latency import LatencyEstimator

_HEADINGS_RAD = np.linspace(0, 2 * np.pi, 8, endpoint=False)
_DIRECTIONS = np.vstack([np.c_[np.cos(_HEADINGS_RAD), np.sin(_HEADINGS_RAD), np.zeros(8)], [[0, 0, 1], [0, 0, -1]]])
_MOVES = np.vstack([[0, 0, 0], *(fraction * _DIRECTIONS for fraction in (0.04, 0.15, 0.5, 1))])  # as fractions of reach
_GROUND_FRACTIONS = np.array([[0.25], [0.5], [0.75], [1.0]])  # of the line from the waypoint to the ground station
_NEAREST_USER_COUNT = 4
_TIE_FACTOR = 1 + 1e-6  # of costs that count as equal


class MpcController:
    """Look ahead on the link and energy models, and fly each UAV to the position with the least predicted cost.

    A UAV's candidates are its `follow_users` waypoint, 41 moves within the horizon, the four nearest users, and four
    points toward the ground station. A candidate costs Σ arrival rate × estimated latency over the sources, plus the
    weighted flight power. The estimate gives each source its best host and fraction, and adds queueing delays from the
    mean load. It ignores interference and current backlogs.

    Args:
        horizon_s: The look-ahead time, at least one control interval.
        energy_weight: Seconds of latency per joule. At 0.001 UAVs loiter, since slow flight takes less power than
            hovering.
        uavs_per_step: The number of UAVs that are optimised in a step, in round-robin order.
    """

    problem_kind = "control"
    action_names = ("velocity_mps",)

    def __init__(
        self,
        horizon_s: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] = 3.0,
        energy_weight: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 0.0,
        uavs_per_step: Annotated[int, Field(strict=True, ge=1)] = 3,
    ) -> None:
        self._horizon_s, self._energy_weight, self._uavs_per_step = horizon_s, energy_weight, uavs_per_step
        self._reference = FollowUsersController()
        self._targets: dict[int, tuple[Floats, float]] = {}  # by UAV: a position, and the arrival time
        self._replan_count = 0

    def __call__(self, observation: Observation) -> Action:
        scene, horizon_s = Scene(observation), max(self._horizon_s, observation.interval_s)
        plan = self._reference.update_plan(scene)
        self._update_targets(scene, plan, horizon_s)
        return {"velocity_mps": self._compute_velocities_mps(scene, plan)}

    def _compute_velocities_mps(self, scene: Scene, plan: WaypointPlan) -> Floats:
        """Steer each UAV to its target or, if it has none, to its waypoint in `plan`."""
        time_s, interval_s = scene.observation.time_s, scene.observation.interval_s
        waypoints_m = plan.predict_waypoints_m(scene, interval_s)
        durations_s = np.full(len(waypoints_m), interval_s)
        for uav, (target_m, arrival_s) in self._targets.items():
            waypoints_m[uav], durations_s[uav] = target_m, max(arrival_s - time_s, interval_s)
        return compute_approach_velocities_mps(scene, waypoints_m, durations_s)

    def _predict_configurations_m(self, scene: Scene, waypoints_m: Floats, horizon_s: float) -> Floats:
        """Return all nodes' positions after `horizon_s`, and the same with each UAV at the end of its flight."""
        configurations_m, uav_count = np.array([scene.predict_positions_m(horizon_s)] * 2), len(waypoints_m)
        ends_m = configurations_m[1, :uav_count]
        ends_m[:] = waypoints_m
        for uav, (target_m, _) in self._targets.items():
            ends_m[uav] = target_m
        moves_m = horizon_s * compute_approach_velocities_mps(scene, ends_m, horizon_s)
        configurations_m[0, :uav_count] = scene.positions_m[:uav_count] + moves_m
        return configurations_m

    def _update_targets(self, scene: Scene, plan: WaypointPlan, horizon_s: float) -> None:
        """Optimise one UAV at a time, for the mean cost over both configurations of the other nodes."""
        observation, model, estimator = scene.observation, scene.observation.model, LatencyEstimator(scene)
        waypoints_m = plan.predict_waypoints_m(scene, horizon_s)
        for uav in self._select_uavs(scene).tolist():
            candidates_m = _build_candidates_m(scene, uav, waypoints_m[uav], horizon_s)
            costs = np.zeros(len(candidates_m))
            for positions_m in self._predict_configurations_m(scene, waypoints_m, horizon_s):
                rates_bps = model.predict_moved_rates_bps(positions_m, np.full(len(costs), uav), candidates_m)
                costs += estimator.estimate_costs(model.predict_rates_bps(positions_m), uav, rates_bps) / 2
            if self._energy_weight:
                speeds_mps = np.linalg.norm(candidates_m - scene.positions_m[uav], axis=1, keepdims=True) / horizon_s
                speeds_mps = np.minimum(speeds_mps, observation.limits.max_speed_mps)
                costs += self._energy_weight * model.compute_flight_power_w(speeds_mps)[:, uav]
            best = int(np.argmax(costs <= costs.min() * _TIE_FACTOR))  # the waypoint, or else the shortest move
            self._targets.pop(uav, None)
            if best:
                self._targets[uav] = candidates_m[best], observation.time_s + horizon_s

    def _select_uavs(self, scene: Scene) -> Ints:
        """Return the next `uavs_per_step` UAVs in round-robin order, or the UAV of a local observation."""
        if scene.observation.uav is not None:
            return np.array([scene.observation.uav])
        uavs = np.roll(scene.uavs, -self._replan_count)[: self._uavs_per_step]
        self._replan_count += len(uavs)
        return uavs


def _build_candidates_m(scene: Scene, uav: int, waypoint_m: Floats, horizon_s: float) -> Floats:
    """Return `waypoint_m`, the positions that `uav` can reach in `horizon_s`, and distant ones against local minima."""
    observation, position_m = scene.observation, scene.positions_m[[uav]]
    moves_m = _MOVES * observation.limits.max_speed_mps * horizon_s
    users_m = scene.predict_positions_m(horizon_s)[scene.users]
    users_m = users_m[compute_distances_m(position_m, users_m)[0].argsort()[:_NEAREST_USER_COUNT]]
    relays_m = waypoint_m + _GROUND_FRACTIONS * (scene.positions_m[observation.ground_index] - waypoint_m)
    points_m = np.vstack([position_m + moves_m, users_m, relays_m])
    altitudes_m = np.full(len(points_m), scene.compute_altitudes_m(position_m))
    altitudes_m[: len(moves_m)] += moves_m[:, 2]
    return np.vstack([waypoint_m, scene.build_waypoints_m(uav, points_m, altitudes_m)])
