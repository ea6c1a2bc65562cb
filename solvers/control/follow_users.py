"""The `follow_users` controller."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.problems import Action, Observation

from .planning import WaypointPlan, WaypointPlanner
from .scene import Scene, compute_approach_velocities_mps


class FollowUsersController:
    """Fly one UAV over each traffic-weighted cluster of users, and others as relays to the ground station.

    Weighted k-means groups the users, by their mean traffic, into as many clusters as there are UAVs. The Hungarian
    method assigns the UAVs to the centroids, which they track at up to the maximum speed. A UAV with an altitude range
    takes the best of six altitudes, and spare UAVs hold their positions.

    If a waypoint would have no route to the ground station, relays bridge the shortest gap, and the number of clusters
    decreases until there are enough UAVs. A route may be interrupted while UAVs fly to their waypoints.

    Args:
        replan_interval_s: The time between plans. A failure, a repair or a newly heard node also starts one.
        keep_route: Whether to use relays. Set it to false if nothing is sent to the ground.
        min_rate_bps: A link counts for a route only above this rate.
    """

    problem_kind = "control"
    action_names = ("velocity_mps",)

    def __init__(
        self,
        replan_interval_s: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 5.0,
        keep_route: Annotated[bool, Field(strict=True)] = True,
        min_rate_bps: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 0.0,
    ) -> None:
        self._replan_interval_s, self._keep_route, self._min_rate_bps = replan_interval_s, keep_route, min_rate_bps
        self._plan: WaypointPlan | None = None
        self._replan_time_s, self._was_available = -math.inf, np.empty(0, bool)

    def __call__(self, observation: Observation) -> Action:
        scene, interval_s = Scene(observation), observation.interval_s
        waypoints_m = self.update_plan(scene).predict_waypoints_m(scene, interval_s)
        return {"velocity_mps": compute_approach_velocities_mps(scene, waypoints_m, interval_s)}

    def update_plan(self, scene: Scene) -> WaypointPlan:
        """Return the plan, after building a new one if it is due or the available nodes have changed."""
        time_s = scene.observation.time_s
        is_due = time_s >= self._replan_time_s or not np.array_equal(scene.is_available, self._was_available)
        if self._plan is None or is_due:
            planner = WaypointPlanner(scene, self._replan_interval_s, self._min_rate_bps)
            self._plan = planner.build_plan(self._plan, self._keep_route)
            self._replan_time_s, self._was_available = time_s + self._replan_interval_s, scene.is_available
        return self._plan
