"""Waypoints over clusters of users, with the relays that connect them to the ground station."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from uavsim.problems import Bools, Floats, Ints

from .clustering import cluster_points
from .scene import Scene, compute_distances_m

_ALTITUDE_COUNT = 6  # candidates, evenly spaced over a UAV's range
_CHAIN_LENGTH_FRACTIONS = np.linspace(1, 0, 21)


class WaypointPlan(NamedTuple):
    """Waypoints that move with the users: each is a weighted mean of the positions of users and the ground station."""

    uavs: Ints  # by waypoint
    node_weights: Floats  # by waypoint and node
    altitudes_m: Floats
    cluster_count: int  # the first waypoints are the centroids of clusters, and the others are relays

    def predict_waypoints_m(self, scene: Scene, lead_s: float) -> Floats:
        """Return each UAV's waypoint after `lead_s`. That of a UAV outside the plan is its current position."""
        waypoints_m = scene.positions_m[: scene.observation.num_uavs].copy()
        points_m = self.node_weights @ scene.predict_positions_m(lead_s)
        waypoints_m[self.uavs] = scene.build_waypoints_m(self.uavs, points_m, self.altitudes_m)
        return waypoints_m


class WaypointPlanner:
    """Finds the most clusters that can have a route to the ground `lead_s` after the time of `scene`."""

    def __init__(self, scene: Scene, lead_s: float, min_rate_bps: float) -> None:
        self._scene, self._lead_s, self._min_rate_bps = scene, lead_s, min_rate_bps
        self._positions_m, self._ground = scene.predict_positions_m(lead_s), scene.observation.ground_index
        self._ground_weights = np.eye(1, len(self._positions_m), self._ground)

    def build_plan(self, previous: WaypointPlan | None, needs_route: bool) -> WaypointPlan:
        scene = self._scene
        warm_start_m = scene.positions_m[scene.uavs]
        if previous and previous.cluster_count:
            warm_start_m = previous.node_weights[: previous.cluster_count] @ self._positions_m
        cluster_count = min(len(scene.uavs), len(scene.users))
        plan = unconnected_plan = self._build_clusters(cluster_count, warm_start_m)
        if not (cluster_count and needs_route and scene.is_available[self._ground]):
            return plan
        while not (connected_plan := self._add_relays(plan)) and cluster_count > 1:
            cluster_count -= max(1, cluster_count // 10)
            plan = self._build_clusters(cluster_count, warm_start_m)
        return connected_plan or self._build_chain(plan.node_weights) or unconnected_plan

    def _build_clusters(self, cluster_count: int, warm_start_m: Floats) -> WaypointPlan:
        scene, users = self._scene, self._scene.users
        if not cluster_count:
            return self._assign_uavs(self._ground_weights[:0], np.empty(0), 0)
        membership = cluster_points(self._positions_m[users], scene.traffic_bps[users], cluster_count, warm_start_m)
        node_weights = np.zeros((len(membership), len(self._positions_m)))
        node_weights[:, users] = membership
        return self._select_altitudes(self._assign_uavs(node_weights, np.zeros(len(membership)), len(membership)))

    def _assign_uavs(self, node_weights: Floats, altitudes_m: Floats, cluster_count: int) -> WaypointPlan:
        """Assign a UAV to each waypoint, with the least sum of distances."""
        uavs = self._scene.uavs
        distances_m = compute_distances_m(node_weights @ self._positions_m, self._scene.positions_m[uavs])
        return WaypointPlan(uavs[linear_sum_assignment(distances_m)[1]], node_weights, altitudes_m, cluster_count)

    def _select_altitudes(self, plan: WaypointPlan) -> WaypointPlan:
        """Give each cluster the altitude with the least mean time per bit from its users."""
        limits, uavs = self._scene.observation.limits, plan.uavs
        if (limits.min_altitude_m == limits.max_altitude_m).all():
            return plan
        altitudes_m = np.linspace(limits.min_altitude_m[uavs], limits.max_altitude_m[uavs], _ALTITUDE_COUNT)
        rates_bps = np.array([self._predict_rates_bps(plan._replace(altitudes_m=row)) for row in altitudes_m])
        s_per_bit = (plan.node_weights.T / np.maximum(rates_bps[:, :, uavs], 1)).sum(axis=1)
        return plan._replace(altitudes_m=altitudes_m[s_per_bit.argmin(axis=0), np.arange(len(uavs))])

    def _add_relays(self, plan: WaypointPlan) -> WaypointPlan | None:
        """Bridge the shortest gap until every waypoint has a route. Return None if there are too few UAVs."""
        has_route = self._find_routed_waypoints(plan)
        while not has_route.all():
            start_weights = np.vstack([self._ground_weights, plan.node_weights[has_route]])
            gaps_m = compute_distances_m(start_weights @ self._positions_m, plan.node_weights @ self._positions_m)
            start, end = np.unravel_index(np.where(has_route, np.inf, gaps_m).argmin(), gaps_m.shape)
            for fractions in _iter_relay_fractions(len(self._scene.uavs) - len(plan.uavs), bool(start == 0)):
                relay_weights = (1 - fractions) * start_weights[start] + fractions * plan.node_weights[end]
                candidate = self._append_relays(plan, relay_weights)
                if (has_route := self._find_routed_waypoints(candidate))[end]:
                    plan = candidate
                    break
            else:
                return None
        return plan

    def _append_relays(self, plan: WaypointPlan, relay_weights: Floats) -> WaypointPlan:
        """Relays fly at their maximum altitude, where a line of sight is most likely."""
        node_weights = np.vstack([plan.node_weights, relay_weights])
        altitudes_m = np.append(plan.altitudes_m, np.full(len(relay_weights), np.inf))
        return self._assign_uavs(node_weights, altitudes_m, plan.cluster_count)

    def _build_chain(self, centroid_weights: Floats) -> WaypointPlan | None:
        """Return the longest connected line of all UAVs from the ground station toward the users' centroid."""
        uav_count = len(self._scene.uavs)
        for length_fraction in _CHAIN_LENGTH_FRACTIONS:
            fractions = np.linspace(length_fraction, 0, uav_count, endpoint=False)[:, None]
            node_weights = (1 - fractions) * self._ground_weights + fractions * centroid_weights
            chain = self._assign_uavs(node_weights, np.full(uav_count, np.inf), 0)
            if self._find_routed_waypoints(chain).all():
                return chain
        return None

    def _find_routed_waypoints(self, plan: WaypointPlan) -> Bools:
        """Return whether each waypoint has a route to the ground station through the plan."""
        nodes = np.append(self._ground, plan.uavs)
        has_link = self._predict_rates_bps(plan)[nodes[:, None], nodes] > self._min_rate_bps
        has_route = nodes == self._ground
        while (is_new := has_link[:, has_route].any(axis=1) & ~has_route).any():
            has_route |= is_new
        return np.asarray(has_route[1:])

    def _predict_rates_bps(self, plan: WaypointPlan) -> Floats:
        waypoints_m = plan.predict_waypoints_m(self._scene, self._lead_s)
        positions_m = np.vstack([waypoints_m, self._positions_m[len(waypoints_m) :]])
        return self._scene.observation.model.predict_rates_bps(positions_m)


def _iter_relay_fractions(max_relay_count: int, starts_at_ground: bool) -> Iterator[Floats]:
    """Yield columns of relay positions as fractions of a gap, with the fewest relays first."""
    for relay_count in range(1, max_relay_count + 1):
        yield np.linspace(0, 1, relay_count + 2)[1:-1, None]
        if starts_at_ground:  # links to the ground are often shorter than those between UAVs
            yield np.linspace(0, 1, relay_count + 1)[:-1, None]
