"""The look-ahead model of an observation, on the world's own functions."""

from functools import cached_property

import numpy as np

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.engine.control.task_port import TaskPort
from uavsim.engine.engine import Engine
from uavsim.problems import Workload
from uavsim.world.energy import PowerProfile, compute_relative_flight_power


class WorldModel:
    """Implements ControlModel. Links have the transmit powers and the shadowing of the engine's current time."""

    def __init__(self, engine: Engine, task_port: TaskPort | None) -> None:
        self._engine, self._task_port = engine, task_port
        self._world, self._scenario = engine.world, engine.world.scenario
        self.link_predictor = engine.world  # a local observation has a copy of the model, with its own predictor
        self.medium = str(self._scenario.radio.medium)
        self.cycles_per_s = as_read_only_array(np.fmax(self._world.nodes.frequency_hz, 0))

    @cached_property
    def workload(self) -> Workload:
        if self._task_port:
            return self._task_port.workload
        empty = np.zeros(0)
        compute_s = np.zeros((0, len(self.cycles_per_s)))
        return Workload(empty, empty, empty, empty, empty.astype(np.bool_), empty.astype(np.int64), empty, compute_s)

    @cached_property
    def core_count(self) -> Ints:
        scenario = self._scenario
        configs = [*scenario.list_groups_by_uav(), scenario.ground, *scenario.sensors, *scenario.list_groups_by_user()]
        return as_read_only_array([getattr(config, "core_count", 1) for config in configs], np.int64)

    @cached_property
    def capacitance(self) -> Floats:
        nodes = self._world.nodes
        return as_read_only_array(np.fmax(nodes.compute_w / (self.core_count * nodes.frequency_hz**3), 0))

    def predict_rates_bps(self, positions_m: Floats) -> Floats:
        return self.link_predictor.predict_rates_bps(self._validate_positions(positions_m), self._engine.now_s)

    def predict_moved_rates_bps(self, positions_m: Floats, nodes: Ints, candidates_m: Floats) -> Floats:
        nodes, candidates_m = np.asarray(nodes, np.int64), np.asarray(candidates_m, np.float64)
        if candidates_m.shape != (len(nodes), 3) or ((nodes < 0) | (nodes >= len(self.cycles_per_s))).any():
            raise ValueError(f"nodes must be node indices, and candidates_m must have the shape ({len(nodes)}, 3)")
        base_positions_m = self._validate_positions(positions_m)
        return self.link_predictor.predict_moved_rates_bps(nodes, candidates_m, self._engine.now_s, base_positions_m)

    def compute_flight_power_w(self, speed_mps: Floats | float) -> Floats:
        return compute_relative_flight_power(self._scenario.energy, np.asarray(speed_mps, np.float64)) * self._hover_w

    def compute_elevations_m(self, points_m: Floats) -> Floats:
        return self._world.terrain.compute_elevations_m(np.asarray(points_m, np.float64))

    @cached_property
    def _hover_w(self) -> Floats:
        return PowerProfile.from_scenario(self._scenario).hover_w

    def _validate_positions(self, positions_m: Floats) -> Floats:
        array, shape = np.asarray(positions_m, np.float64), (len(self.cycles_per_s), 3)
        if array.shape[-2:] != shape:
            raise ValueError(f"positions_m must have the shape {shape}, with a row for every node, not {array.shape}")
        return array
