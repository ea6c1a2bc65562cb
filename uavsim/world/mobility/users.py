"""The position of every ground user at every mobility step."""

from collections.abc import Callable

import numpy as np

from uavsim.arrays import Floats
from uavsim.jit import compiled
from uavsim.scenario import Scenario
from uavsim.world.mobility.tracks import Track, compute_legs
from uavsim.world.mobility.trajectories import SwarmTrajectories, generate_blocks
from uavsim.world.random_streams import RandomStream, create_rng
from uavsim.world.terrain import Terrain

type _PointSampler = Callable[[np.random.Generator, int], Floats]
_FIRST_LEG_COUNT = 8  # each further batch of legs is twice as long


def build_user_trajectories(scenario: Scenario, terrain: Terrain) -> SwarmTrajectories:
    groups = [_UserGroupMotion(scenario, index) for index, group in enumerate(scenario.users) if group.count]

    def compute_positions_m(times_s: Floats) -> Floats:
        blocks_m = [group.compute_positions_m(times_s) for group in groups]
        return terrain.add_elevations(np.concatenate(blocks_m, axis=1)) if groups else np.empty((len(times_s), 0, 3))

    if scenario.has_mobile_users:
        return SwarmTrajectories(generate_blocks(compute_positions_m, scenario.mobility.step_s), is_mobile=True)
    return SwarmTrajectories(iter([compute_positions_m(np.zeros(1))]), is_mobile=False)


class _UserGroupMotion:
    """A user's position is that of its reference point, plus its offset from that point.

    The reference point is the centre of its cluster if the clusters move, and otherwise the user itself.
    """

    def __init__(self, scenario: Scenario, group_index: int) -> None:
        self._group = group = scenario.users[group_index]
        self._seed, self._group_index = scenario.seed, group_index
        self._area_m, self._radius_m = np.array(scenario.area.size_m), group.get_cluster_radius_m(scenario.area)
        self._heights_m = np.full(group.count, group.height_m)
        self._reference_indices, self._offset_track = np.arange(group.count), None
        rng, config = create_rng(scenario.seed, RandomStream.USER_POSITIONS, group_index), group.mobility
        if group.positions_m:
            points_m = np.array([(*point_m, group.height_m)[:3] for point_m in group.positions_m])
            start_m, self._heights_m = points_m[:, :2], points_m[:, 2]
        elif group.clusters is None:
            start_m = self._sample_area_points_m(rng, group.count)
        else:
            is_listed = isinstance(group.clusters, tuple)
            start_m = np.array(group.clusters) if is_listed else self._sample_centres_m(rng, group.cluster_count)
            cluster_indices = self._reference_indices % len(start_m)
            offsets_m = self._sample_offsets_m(rng, group.count)
            if config.model == "clusters":
                start_m, self._reference_indices = start_m[: group.count], cluster_indices
                self._offset_track = self._build_track(
                    offsets_m, self._sample_offsets_m, config.member_speed_mps, RandomStream.USER_OFFSETS
                )
            else:
                start_m = (start_m[cluster_indices] + offsets_m).clip(0, self._area_m)
        sample_points_m = self._sample_centres_m if self._offset_track else self._sample_area_points_m
        speed_mps = config.speed_mps if config.is_mobile else 0.0
        self._reference_track = self._build_track(start_m, sample_points_m, speed_mps, RandomStream.USER_MOBILITY)

    def compute_positions_m(self, times_s: Floats) -> Floats:
        """Return x, y and the height above the ground, by time and user."""
        positions_m = np.empty((len(times_s), self._group.count, 3))
        horizontal_m = self._reference_track(times_s)
        if self._offset_track:  # a listed centre may be closer to the border than the radius
            horizontal_m = horizontal_m.take(self._reference_indices, axis=1) + self._offset_track(times_s)
            horizontal_m = horizontal_m.clip(0, self._area_m)
        positions_m[..., :2], positions_m[..., 2] = horizontal_m, self._heights_m
        return positions_m

    def _build_track(
        self, start_m: Floats, sample_points_m: _PointSampler, speed_mps: float, stream: RandomStream
    ) -> Track:
        """Return the random waypoint motion of each row of `start_m`, as positions by time, row and axis."""
        if not speed_mps:
            return lambda times_s: np.broadcast_to(start_m, (len(times_s), *start_m.shape))

        def sample_legs(batch_index: int, last_m: Floats) -> tuple[Floats, Floats]:
            rng = create_rng(self._seed, stream, batch_index << 32 | self._group_index)
            leg_count = _FIRST_LEG_COUNT << batch_index
            waypoints_m = sample_points_m(rng, len(last_m) * leg_count).reshape(-1, leg_count, 2)
            return compute_legs(last_m, waypoints_m, speed_mps, self._group.mobility.pause_s)

        return _TrackArray(start_m, sample_legs)

    def _sample_area_points_m(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.uniform(0, self._area_m, (count, 2))

    def _sample_centres_m(self, rng: np.random.Generator, count: int) -> Floats:
        """Return uniform points whose clusters lie within the area."""
        return rng.uniform(self._radius_m, self._area_m - self._radius_m, (count, 2))

    def _sample_offsets_m(self, rng: np.random.Generator, count: int) -> Floats:
        """Return uniform points of a cluster's disc, relative to its centre."""
        area_fractions, turn_fractions = rng.random((count, 2)).T
        offsets_m = self._radius_m * np.sqrt(area_fractions) * np.exp(2j * np.pi * turn_fractions)
        return np.column_stack([offsets_m.real, offsets_m.imag])


class _TrackArray:
    """Unbounded tracks of many nodes, which are extended and interpolated together."""

    def __init__(self, start_m: Floats, sample_legs: Callable[[int, Floats], tuple[Floats, Floats]]) -> None:
        self._sample_legs, self._batch_count = sample_legs, 0
        self._knot_times_s, self._knots_m = np.zeros((len(start_m), 1)), start_m[:, np.newaxis]

    def __call__(self, times_s: Floats) -> Floats:
        while self._knot_times_s[:, -1].min() <= times_s[-1]:
            durations_s, ends_m = self._sample_legs(self._batch_count, self._knots_m[:, -1])
            end_times_s = self._knot_times_s[:, -1:] + durations_s.cumsum(axis=1)
            self._knot_times_s = np.concatenate([self._knot_times_s, end_times_s], axis=1)
            self._knots_m, self._batch_count = np.concatenate([self._knots_m, ends_m], axis=1), self._batch_count + 1
        positions_m = np.empty((len(times_s), len(self._knots_m), 2))
        _interpolate_tracks(self._knot_times_s, self._knots_m, times_s, positions_m)
        return positions_m


@compiled.entry_point
def _interpolate_tracks(knot_times_s: Floats, knots_m: Floats, times_s: Floats, positions_m: Floats) -> None:
    """Fill `positions_m` by time, node and axis. `times_s` must ascend, and precede each node's last knot."""
    for node in range(len(knots_m)):
        end = np.searchsorted(knot_times_s[node], times_s[0])
        for row in range(len(times_s)):
            while knot_times_s[node, end] <= times_s[row]:
                end += 1
            start_s = knot_times_s[node, end - 1]
            fraction = (times_s[row] - start_s) / (knot_times_s[node, end] - start_s)
            for axis in range(2):
                start_m = knots_m[node, end - 1, axis]
                positions_m[row, node, axis] = start_m + (knots_m[node, end, axis] - start_m) * fraction
