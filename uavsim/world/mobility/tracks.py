"""Piecewise-linear tracks between timestamped points, and the random waypoint model."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from uavsim.arrays import Floats
from uavsim.scenario import Scenario
from uavsim.scenario.mobility import MobilityConfig
from uavsim.world.mobility.initial_positions import compute_bounding_boxes_m
from uavsim.world.random_streams import RandomStream, create_rng

type Track = Callable[[Floats], Floats]
"""Returns positions at an array of times. The times must not decrease from one call to the next."""

LEGS_PER_BATCH = 64


def interpolate_positions(knot_times_s: Floats, coordinates: Iterable[Floats], times_s: Floats) -> Floats:
    return np.stack([np.interp(times_s, knot_times_s, values) for values in coordinates], axis=1)


class LazyTrack:
    """An unbounded track. `generate_segments(last_point)` returns the next segments' durations and end points."""

    def __init__(self, start: Floats, generate_segments: Callable[[Floats], tuple[Floats, Floats]] | None) -> None:
        self._generate_segments = generate_segments
        self._knot_times_s, self._points = np.zeros(1), start[np.newaxis]

    def __call__(self, times_s: Floats) -> Floats:
        positions = interpolate_positions(self._knot_times_s, self._points.T, times_s)
        while self._generate_segments and (is_pending := times_s > self._knot_times_s[-1]).any():
            durations_s, end_points = self._generate_segments(self._points[-1])
            self._knot_times_s = self._knot_times_s[-1] + np.concatenate([[0], durations_s.cumsum()])
            self._points = np.vstack([self._points[-1], end_points])
            positions[is_pending] = interpolate_positions(self._knot_times_s, self._points.T, times_s[is_pending])
        return positions


def build_random_waypoint_tracks(scenario: Scenario, initial_m: Floats) -> list[Track]:
    """Return a track for each UAV, which repeatedly flies to a uniform point of its bounding box and pauses."""
    config, tracks = scenario.mobility, list[Track]()
    for uav, box_m in enumerate(zip(*compute_bounding_boxes_m(scenario, initial_m), strict=True)):
        sample_legs = partial(_sample_legs, config, create_rng(scenario.seed, RandomStream.MOBILITY, uav), box_m)
        tracks.append(LazyTrack(initial_m[uav], sample_legs if config.speed_mps else None))
    return tracks


def _sample_legs(
    config: MobilityConfig, rng: np.random.Generator, box_m: tuple[Floats, Floats], start_m: Floats
) -> tuple[Floats, Floats]:
    return compute_legs(start_m, rng.uniform(*box_m, size=(LEGS_PER_BATCH, 3)), config.speed_mps, config.pause_s)


def compute_legs(start_m: Floats, waypoints_m: Floats, speed_mps: float, pause_s: float) -> tuple[Floats, Floats]:
    """Return the duration and the end point of each straight leg and each pause. Leading axes are further nodes."""
    path_m = np.concatenate([start_m[..., np.newaxis, :], waypoints_m], axis=-2)
    durations_s = np.repeat(np.linalg.norm(np.diff(path_m, axis=-2), axis=-1) / speed_mps, 2, axis=-1)
    durations_s[..., 1::2] = pause_s
    return durations_s, np.repeat(waypoints_m, 2, axis=-2)  # each waypoint ends a flight and a pause
