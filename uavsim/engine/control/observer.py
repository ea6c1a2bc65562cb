"""Construction of the global observation, which holds neither the future nor an undetected failure."""

import math

import numpy as np

from uavsim.arrays import Bools, Floats, as_read_only_array
from uavsim.engine.control.detection import apply_detection_delay
from uavsim.engine.control.model import WorldModel
from uavsim.engine.control.task_port import TaskPort, TaskState
from uavsim.engine.energy.recorder import EnergyRecorder
from uavsim.engine.engine import Engine
from uavsim.problems import ControlLimits, Observation
from uavsim.scenario.control import ControlConfig


def _build_limits(engine: Engine, config: ControlConfig, model: WorldModel, has_sources: bool) -> ControlLimits:
    world, scenario = engine.world, engine.world.scenario
    is_applicable = {
        "velocity_mps": world.flight is not None,
        "power_w": True,
        "frequency_hz": bool(model.cycles_per_s.any()),
        "bandwidth_fraction": scenario.radio.medium == "ofdma",
        "offload": has_sources,
    }
    if flight := world.flight:
        altitudes_m = np.array([flight.min_altitude_m, flight.max_altitude_m])
    else:
        altitudes_m = np.array([group.altitude_m for group in scenario.list_groups_by_uav()]).T
    min_altitude_m, max_altitude_m = as_read_only_array(altitudes_m)
    return ControlLimits(
        actions=tuple(name for name in is_applicable if is_applicable[name]),
        max_speed_mps=config.max_speed_mps,
        max_acceleration_mps2=config.max_acceleration_mps2 or math.inf,
        min_separation_m=config.min_separation_m,
        area_m=scenario.area.size_m,
        min_altitude_m=min_altitude_m,
        max_altitude_m=max_altitude_m,
        max_power_w=as_read_only_array(world.nodes.transmit_power_w.copy()),
        max_frequency_hz=model.cycles_per_s,
    )


class Observer:
    """Reads the engine without changing it. `task_state` is the read of the mission for the latest observation."""

    def __init__(self, engine: Engine, config: ControlConfig, energy: EnergyRecorder, port: TaskPort | None) -> None:
        self._engine, self._world, self._energy, self._port = engine, engine.world, energy, port
        scenario, node_count = engine.world.scenario, len(engine.world.nodes)
        self._uav_count = scenario.num_uavs
        self._has_batteries = any(group.battery_j for group in scenario.uavs)
        self._zeros = as_read_only_array(np.zeros(node_count))
        self._unlimited_charge_j = as_read_only_array(np.full(node_count, np.inf))
        self._no_failures: Bools = as_read_only_array(self._zeros, np.bool_)
        self.task_state = TaskState(self._zeros, self._zeros, *[self._zeros[:0]] * (len(TaskState._fields) - 2))
        self.previous_observation: Observation | None = None  # of the last control step that has ended
        self._offload, self._offload_hosts = as_read_only_array(np.zeros((0, 2))), np.zeros(0, np.int64)
        model = WorldModel(engine, port)
        sources = port.source_nodes if port else np.zeros(0, np.int64)
        is_host = model.cycles_per_s > 0
        if port:
            is_host[:] = False
            is_host[port.host_nodes] = is_host[port.source_nodes[port.is_source_host]] = True
        self.limits = _build_limits(engine, config, model, len(sources) > 0)
        self._constant_fields = (
            config.interval_s,
            self._uav_count,
            engine.world.ground_index,
            as_read_only_array(engine.world.user_indices, np.int64),
            engine.world.nodes.labels,
            self.limits,
            model,
            as_read_only_array(sources.copy(), np.int64),
            as_read_only_array(np.flatnonzero(is_host), np.int64),
        )

    def build_observation(self) -> Observation:
        engine, world, now_s = self._engine, self._world, self._engine.now_s
        tasks = self.task_state = self._port.read_state() if self._port else self.task_state
        observation = Observation(
            now_s,
            *self._constant_fields,
            None,
            self._zeros,
            world.positions_m(now_s),
            world.get_velocities_mps(now_s),
            engine.links.rate_bps,
            self._no_failures,
            self._read_charge_j(),
            tasks.backlog_s,
            as_read_only_array(world.transmit_power_w),
            as_read_only_array(np.fmax(engine.frequency_hz, 0)),
            engine.bandwidth_fraction,
            tasks.arrived_count,
            tasks.waiting_count,
            tasks.unfinished_count,
            tasks.oldest_age_s,
            self.get_offload(),
        )
        return (
            apply_detection_delay(observation, engine, self.previous_observation) if engine.failed_uavs else observation
        )

    def get_offload(self) -> Floats:
        if (port := self._port) and port.offload_hosts is not self._offload_hosts:
            self._offload_hosts = port.offload_hosts
            self._offload = as_read_only_array((port.offload_hosts, port.offload_fractions)).T
        return self._offload

    def _read_charge_j(self) -> Floats:
        if not self._has_batteries:
            return self._unlimited_charge_j
        charge_j = self._unlimited_charge_j.copy()
        charge_j[: self._uav_count] = self._energy.compute_charge_j()
        return as_read_only_array(charge_j)
