"""The power consumption of the nodes: rotary-wing flight (Zeng, Xu and Zhang, 2019), computing and the radio."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.scenario.energy import EnergyConfig
from uavsim.scenario.mobility import STEPS_PER_BLOCK
from uavsim.world.mobility.trajectories import SwarmTrajectories
from uavsim.world.mobility.vectors import compute_norm, get_row
from uavsim.world.nodes import NodeAttributes


class FlightPowerCurve(NamedTuple):
    """The coefficients of the power for level flight."""

    tip_speed_squared: float
    downwash_squared: float
    profile_factor: float
    induced_w: float  # in a hover
    parasite_factor: float

    @classmethod
    def from_config(cls, config: EnergyConfig) -> Self:
        air_kg_per_m, tip_mps = config.air_kg_per_m3 * config.rotor_area_m2, config.tip_speed_mps
        downwash_mps = math.sqrt(config.weight_n / (2 * air_kg_per_m))
        return cls(
            tip_mps**2,
            downwash_mps**2,
            config.profile_drag / 8 * config.solidity * air_kg_per_m * tip_mps,
            (1 + config.induced_correction) * config.weight_n * downwash_mps,
            config.fuselage_drag / 2 * config.solidity * air_kg_per_m,
        )


@compiled.jitable
def _evaluate_curve_w(curve: FlightPowerCurve, speed_mps: Floats | float) -> Floats | float:
    """Return blade profile power + induced power + parasite power."""
    speed_squared = speed_mps * speed_mps
    profile_w = curve.profile_factor * (curve.tip_speed_squared + 3 * speed_squared)
    # The paper's √(1 + x²) − x is computed as 1 / (√(1 + x²) + x), which avoids cancellation at high speed.
    x = speed_squared / (2 * curve.downwash_squared)
    induced_w: Floats = curve.induced_w / np.sqrt(np.sqrt(1 + x * x) + x)
    return profile_w + induced_w + curve.parasite_factor * speed_squared * speed_mps


def compute_flight_power_w(config: EnergyConfig, speed_mps: Floats | float) -> Floats:
    """Return the airframe's power for level flight at `speed_mps`."""
    return np.asarray(_evaluate_curve_w(FlightPowerCurve.from_config(config), speed_mps))


def compute_relative_flight_power(config: EnergyConfig, speed_mps: Floats | float) -> Floats:
    """Return the power at `speed_mps` as a multiple of the hover power."""
    return compute_flight_power_w(config, speed_mps) / compute_flight_power_w(config, 0.0)


@compiled.entry_point
def fill_flight_power_w(curve: FlightPowerCurve, hover_w: Floats, velocity_mps: Floats, power_w: Floats) -> None:
    """Write the power of each UAV at its row of `velocity_mps` to `power_w`."""
    for uav in range(len(power_w)):
        airframe_w = _evaluate_curve_w(curve, compute_norm(get_row(velocity_mps, uav)))
        power_w[uav] = airframe_w / _evaluate_curve_w(curve, 0.0) * hover_w[uav]


def compute_send_power_w(config: EnergyConfig, transmit_power_w: Floats) -> Floats:
    return config.radio_w + transmit_power_w / config.amplifier_efficiency


def compute_activity_power_w(
    config: EnergyConfig, nodes: NodeAttributes, frequency_hz: Floats, transmit_power_w: Floats
) -> Floats:
    """Return the power for computing with all cores, sending and receiving, by activity and node, at these settings.

    It is 0 for the ground station and the sensors.
    """
    power_w = np.empty((3, len(nodes)))
    power_w[0] = nodes.compute_w * np.where(frequency_hz > 0, frequency_hz / nodes.frequency_hz, 1) ** 3
    power_w[1], power_w[2] = compute_send_power_w(config, transmit_power_w), config.radio_w
    return power_w * nodes.is_metered


@dataclass(frozen=True, eq=False)
class PowerProfile:
    """The hover power, and the battery capacity (infinite without a battery), indexed by UAV."""

    hover_w: Floats
    battery_j: Floats

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        config, group_sizes = scenario.energy, [group.count for group in scenario.uavs]
        hover_w = float(compute_flight_power_w(config, 0.0))
        values_by_group = [(group.hover_w or hover_w, group.battery_j or math.inf) for group in scenario.uavs]
        return cls(*as_read_only_array(np.repeat(np.transpose(values_by_group), group_sizes, axis=1)))


class FlightEnergyIntegrator:
    """The cumulative flight energy of each UAV at any time. Speed is constant within a mobility step."""

    def __init__(self, scenario: Scenario, trajectories: SwarmTrajectories, hover_w: Floats) -> None:
        self._config, self._trajectories, self._hover_w = scenario.energy, trajectories, hover_w
        self._step_s, self._is_mobile = scenario.mobility.step_s, trajectories.is_mobile
        step_count = math.ceil(scenario.horizon_s / self._step_s) + 2 * STEPS_PER_BLOCK if self._is_mobile else 0
        self._energy_j = np.empty((step_count + 1, len(hover_w)))  # at the start of each step, up to `_last_step`
        self._energy_j[0] = self._last_step = 0

    def compute_energy_j(self, time_s: float) -> Floats:
        if not self._is_mobile:
            return self._hover_w * time_s
        step = self._integrate_until(time_s)
        start_j, end_j = self._energy_j[step], self._energy_j[step + 1]
        return as_read_only_array(start_j + (end_j - start_j) * (time_s / self._step_s - step))

    def compute_peak_power_w(self, time_s: float, max_step_count: int) -> tuple[Floats, float]:
        """Return each UAV's peak power over at most `max_step_count` steps from `time_s`, and the steps' end time."""
        if not self._is_mobile:
            return self._hover_w, math.inf
        step = self._integrate_until(time_s)
        end_step = min(step + max_step_count, self._last_step)
        end_s = max(end_step * self._step_s, time_s + 2 * TIME_EPSILON_S)  # rounding must not give `time_s`
        return np.diff(self._energy_j[step : end_step + 1], axis=0).max(axis=0) / self._step_s, end_s

    def find_depletion_time_s(self, uav: int, energy_j: float) -> float:
        """Return the time at which `uav` has used `energy_j`, at most a value that `compute_energy_j` has returned."""
        if not self._is_mobile:
            return energy_j / self._hover_w.item(uav)
        cumulative_j = self._energy_j[: self._last_step + 1, uav]
        return float(np.interp(energy_j, cumulative_j, np.arange(len(cumulative_j)))) * self._step_s

    def _integrate_until(self, time_s: float) -> int:
        """Integrate to the end of the trajectory block that contains `time_s`, and return the step at `time_s`."""
        step = math.floor((time_s + TIME_EPSILON_S) / self._step_s)
        while (first_step := self._last_step) <= step:
            last_step = self._last_step = ((first_step + 1) // STEPS_PER_BLOCK + 1) * STEPS_PER_BLOCK - 1
            positions_m = [self._trajectories.get_positions_m(index) for index in range(first_step, last_step + 1)]
            displacements_m = np.diff(positions_m, axis=0)
            speed_mps = np.sqrt(np.einsum("sua,sua->su", displacements_m, displacements_m)) / self._step_s
            hover_ratio = compute_relative_flight_power(self._config, speed_mps)
            step_energy_j = hover_ratio * (self._hover_w * self._step_s)
            self._energy_j[first_step + 1 : last_step + 1] = self._energy_j[first_step] + step_energy_j.cumsum(axis=0)
        return step
