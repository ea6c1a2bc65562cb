"""The positions of the UAVs or the users at every mobility step."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.scenario import Scenario
from uavsim.scenario.mobility import STEPS_PER_BLOCK
from uavsim.world.mobility.carate import generate_carate_blocks
from uavsim.world.mobility.initial_positions import compute_grid_positions_m, sample_initial_positions_m
from uavsim.world.mobility.patterns import (
    build_formation_trajectory,
    build_lawnmower_tracks,
    compute_formation_extent_m,
)
from uavsim.world.mobility.tracks import Track, build_random_waypoint_tracks
from uavsim.world.terrain import FLAT_TERRAIN, Terrain
lazy from uavsim.world.mobility.traces import load_trace_tracks

POSITION_DECIMALS = 6  # whole micrometres round-trip through positions.csv, so a replayed flight is identical


class SwarmTrajectories:
    """The positions by mobility step, generated on demand."""

    def __init__(self, block_iterator: Iterator[Floats], *, is_mobile: bool) -> None:
        self.is_mobile, self._block_iterator = is_mobile, block_iterator
        self._blocks_m: list[Floats] = []

    def get_positions_m(self, step: int) -> Floats:
        """Return each node's x, y and z at `step`."""
        block_index, row = divmod(step if self.is_mobile else 0, STEPS_PER_BLOCK)
        while len(self._blocks_m) <= block_index:
            block_m = np.round(next(self._block_iterator), POSITION_DECIMALS) + 0.0  # the addition turns -0.0 into 0.0
            self._blocks_m.append(as_read_only_array(block_m))
        positions_m: Floats = self._blocks_m[block_index][row]
        return positions_m

    def get_position_history_m(self, last_step: int) -> Floats:
        """Return the positions up to `last_step` inclusive, by step, node and axis. Static nodes have one step."""
        self.get_positions_m(last_step)
        return np.concatenate(self._blocks_m)[: last_step + 1]


def build_trajectories(scenario: Scenario, terrain: Terrain = FLAT_TERRAIN) -> SwarmTrajectories:
    model, step_s = scenario.mobility.model, scenario.mobility.step_s
    if model == "trace":
        tracks = load_trace_tracks(scenario, terrain)  # their z includes the terrain's elevation
        return SwarmTrajectories(generate_blocks(_stack_tracks(tracks), step_s), is_mobile=True)
    if model in ("random_waypoint", "lawnmower"):
        build_tracks = build_lawnmower_tracks if model == "lawnmower" else build_random_waypoint_tracks
        blocks = generate_blocks(_stack_tracks(build_tracks(scenario, sample_initial_positions_m(scenario))), step_s)
    elif model == "formation":
        extent_m, radius_m = compute_formation_extent_m(scenario)
        terrain.extend_coverage(extent_m, f"the formation, which extends {radius_m:,.0f} m from its route")
        blocks = generate_blocks(build_formation_trajectory(scenario, sample_initial_positions_m(scenario)), step_s)
    elif model == "carate":
        blocks = generate_carate_blocks(scenario, sample_initial_positions_m(scenario))
    else:
        positions_m = compute_grid_positions_m(scenario) if model == "grid" else sample_initial_positions_m(scenario)
        blocks = iter([positions_m[np.newaxis]])
    return SwarmTrajectories(map(terrain.add_elevations, blocks), is_mobile=scenario.mobility.is_mobile)


def _stack_tracks(tracks: list[Track]) -> Callable[[Floats], Floats]:
    return lambda times_s: np.stack([track(times_s) for track in tracks], axis=1)


def generate_blocks(compute_positions_m: Callable[[Floats], Floats], step_s: float) -> Iterator[Floats]:
    for first_step in count(0, STEPS_PER_BLOCK):
        yield compute_positions_m(np.arange(first_step, first_step + STEPS_PER_BLOCK, dtype=np.float64) * step_s)
