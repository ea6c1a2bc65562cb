"""The energy that each UAV and user has consumed, from the flights and the engine's usage totals."""

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.engine.engine import Engine, NodeUsage
from uavsim.engine.kernel.queries import read_usage
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world.controlled_flight import ControlledFlight
from uavsim.world.energy import FlightEnergyIntegrator, PowerProfile, compute_activity_power_w

ENERGY_COMPONENTS = ("flight_j", "compute_j", "radio_j")


class EnergyMeter:
    """Computes energy on demand from usage totals, so that it adds no per-job overhead. A failed UAV consumes none."""

    def __init__(self, engine: Engine) -> None:
        world, scenario = engine.world, engine.world.scenario
        self._engine, self._uav_slice = engine, slice(scenario.num_uavs)
        self.power_profile = PowerProfile.from_scenario(scenario)
        self.flight_energy = (
            world.trajectories
            if isinstance(world.trajectories, ControlledFlight)
            else FlightEnergyIntegrator(scenario, world.trajectories, self.power_profile.hover_w)
        )
        self.depletion_times_s = np.full(scenario.num_uavs, np.inf)
        self._outage_flight_j = np.zeros(scenario.num_uavs)  # the part of `flight_energy` within past outages
        self._flight_cap_j = np.full(scenario.num_uavs, np.inf)  # during an outage, the flight energy at its start
        self.activity_power_w = self._compute_activity_power_w()
        self._offsets_j = np.zeros_like(self.activity_power_w)  # corrects for the usage at earlier settings
        self._usage = np.zeros((len(NodeUsage._fields), len(world.nodes)))
        engine.on_power_change.append(self._update_activity_power)
        engine.on_frequency_change.append(self._update_activity_power)
        engine.on_failure.append(lambda uav: self.stop_flight(uav, engine.now_s))
        engine.on_repair.append(lambda uav: self.resume_flight(uav, engine.now_s))

    @property
    def is_flying(self) -> Bools:
        return np.isinf(self._flight_cap_j)

    def compute_consumed_energy_j(self, time_s: float) -> Floats:
        """Return the energy by component and node up to `time_s`, which may exceed `now_s` only after the run."""
        energy_j, flight_j = np.zeros(self._offsets_j.shape), self.flight_energy.compute_energy_j(time_s)
        _fill_flight_energy_j(flight_j, self._outage_flight_j, self._flight_cap_j, energy_j)
        _fill_workload_energy_j(self._read_usage(), self.activity_power_w, self._offsets_j, energy_j)
        return energy_j

    def compute_workload_power_w(self) -> Floats:
        """Return the power that each UAV consumes for its running computations and hops."""
        usage, (compute_w, send_w, receive_w) = NodeUsage(*self._read_usage()), self.activity_power_w
        radio_w = usage.outgoing_hop_count * send_w + usage.incoming_hop_count * receive_w
        power_w: Floats = usage.running_computation_count * compute_w + radio_w
        return power_w[self._uav_slice]

    def stop_flight(self, uav: int, time_s: float) -> None:
        self._flight_cap_j[uav] = self.compute_consumed_energy_j(time_s)[0, uav]

    def resume_flight(self, uav: int, time_s: float) -> None:
        if self._flight_cap_j[uav] < np.inf and self.depletion_times_s[uav] == np.inf:
            self._outage_flight_j[uav] = self.flight_energy.compute_energy_j(time_s)[uav] - self._flight_cap_j[uav]
            self._flight_cap_j[uav] = np.inf

    def stop_depleted_uavs(self, time_s: float) -> None:
        """Stop each UAV whose battery is depleted by `time_s`, at its depletion time. No job may be running."""
        flight_j, compute_j, radio_j = self.compute_consumed_energy_j(time_s)[:, self._uav_slice]
        flight_budget_j = self.power_profile.battery_j - compute_j - radio_j
        for uav in np.flatnonzero(self.is_flying & (flight_j >= flight_budget_j)).tolist():
            total_flight_j = flight_budget_j[uav] + self._outage_flight_j[uav]
            self.depletion_times_s[uav] = self.flight_energy.find_depletion_time_s(uav, total_flight_j)
            self._flight_cap_j[uav] = flight_budget_j[uav]

    def _read_usage(self) -> Floats:
        """Return the rows of `NodeUsage`, whose first three are the times of the activities, until the next call."""
        self._usage.fill(0)
        read_usage(self._engine.adapter.kernel, self._usage, self._engine.now_s)
        return self._usage

    def _compute_activity_power_w(self) -> Floats:
        world, frequency_hz = self._engine.world, self._engine.frequency_hz
        return compute_activity_power_w(world.scenario.energy, world.nodes, frequency_hz, world.transmit_power_w)

    def _update_activity_power(self) -> None:
        power_w = self._compute_activity_power_w()
        self._offsets_j += self._read_usage()[:3] * (self.activity_power_w - power_w)
        self.activity_power_w = power_w


@compiled.entry_point
def _fill_flight_energy_j(flight_j: Floats, outage_j: Floats, cap_j: Floats, energy_j: Floats) -> None:
    for uav in range(len(flight_j)):
        energy_j[0, uav] = min(flight_j[uav] - outage_j[uav], cap_j[uav])


@compiled.entry_point
def _fill_workload_energy_j(times_s: Floats, power_w: Floats, offsets_j: Floats, energy_j: Floats) -> None:
    for node in range(energy_j.shape[1]):
        energy_j[1, node] = times_s[0, node] * power_w[0, node] + offsets_j[0, node]
        energy_j[2, node] = (
            times_s[1, node] * power_w[1, node] + times_s[2, node] * power_w[2, node] + offsets_j[1, node]
        )


class PostRunEnergyIntegrator:
    """Continues flight, scheduled outages and battery depletion after the engine has stopped."""

    def __init__(self, engine: Engine, meter: EnergyMeter) -> None:
        self._meter, start_s, outages = meter, engine.now_s + TIME_EPSILON_S, engine.world.outages
        events = [(time_s, is_repair, uav) for uav, *span_s in outages for is_repair, time_s in enumerate(span_s)]
        self._outage_events = sorted((event for event in events if event[0] > start_s), reverse=True)

    def integrate_until(self, time_s: float) -> None:
        while self._outage_events and self._outage_events[-1][0] <= time_s:
            event_s, is_repair, uav = self._outage_events.pop()
            self._meter.stop_depleted_uavs(event_s)
            (self._meter.resume_flight if is_repair else self._meter.stop_flight)(uav, event_s)
        self._meter.stop_depleted_uavs(time_s)
