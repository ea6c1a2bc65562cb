"""Periodic sampling of each UAV's energy, and the resulting tables and summary entries."""

import math
from typing import Any

import numpy as np

from uavsim.arrays import Floats, replace_infinity_with_nan
from uavsim.engine.energy.batteries import BatteryMonitor
from uavsim.engine.energy.meter import ENERGY_COMPONENTS, EnergyMeter, PostRunEnergyIntegrator
from uavsim.engine.engine import Engine
from uavsim.engine.scheduler import EventPriority
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S, Scenario

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT, _TARGET_ROW_COUNT = 4, 50, 2_000  # for the default interval


class EnergyRecorder:
    """Samples energy over `energy.window`, and at least until `duration`. Create it before the engine runs."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._scenario, self._meter = engine, engine.world.scenario, EnergyMeter(engine)
        self._has_batteries = bool(np.isfinite(self._meter.power_profile.battery_j).any())
        if self._has_batteries:
            BatteryMonitor(engine, self._meter)
        self._interval_s = self._scenario.energy.interval_s or _compute_default_interval_s(self._scenario)
        self._times_s, self._samples_j = [0.0], [np.zeros((len(ENERGY_COMPONENTS), self._scenario.num_uavs))]
        self._uav_slice, self._user_slice = slice(self._scenario.num_uavs), slice(engine.world.user_indices.start, None)
        self._user_energy_j = np.zeros((2, self._scenario.num_users))  # for computing and radio, at the last sample
        self._window_end_s = self._scenario.energy.get_window_end_s(self._scenario)
        self._next_sample_index, self._energy_by_end_j, self._drain_energy_j = 1, math.nan, 0.0
        engine.scheduler.schedule(self._next_sample_s, EventPriority.MOVEMENT, self._handle_timer)

    def read_energy_j(self) -> Floats:
        """Return the energy that each node has consumed up to now, the drain included. The ground station has 0."""
        flight_j, compute_j, radio_j = self._meter.compute_consumed_energy_j(self._engine.now_s)
        return np.asarray(flight_j + compute_j + radio_j)

    def read_uav_components_j(self) -> Floats:
        """Return the energy up to now, the drain included, by entry of ENERGY_COMPONENTS and UAV."""
        return self._compute_uav_energy_j(self._engine.now_s)

    def compute_charge_j(self) -> Floats:
        """Return the current charge by UAV, which is infinite without a battery, and constant after the window."""
        if not self._has_batteries:
            return self._meter.power_profile.battery_j
        if self._is_window_closed:
            return self._convert_to_charge_j(self._samples_j[-1])
        return self._convert_to_charge_j(self._compute_uav_energy_j(self._engine.now_s))

    def build_user_columns(self) -> ResultTable:
        self._record_final_samples()
        return dict(zip(ENERGY_COMPONENTS[1:], self._user_energy_j, strict=True))

    def build_tables(self) -> tuple[ResultTable, ResultTable]:
        """Return the energy columns of `uavs.csv`, and `energy.csv` with the cumulative energy by time and UAV."""
        self._record_final_samples()
        samples_j, times_s, uavs = np.stack(self._samples_j, axis=1), self._times_s, np.arange(self._scenario.num_uavs)
        uav_columns = dict(zip(ENERGY_COMPONENTS, self._samples_j[-1], strict=True))
        table = {"time_s": np.repeat(times_s, len(uavs)), "uav": np.tile(uavs, len(times_s))}
        table |= zip(ENERGY_COMPONENTS, samples_j.reshape(len(ENERGY_COMPONENTS), -1), strict=True)
        if self._has_batteries:
            uav_columns["charge_j"] = replace_infinity_with_nan(self._convert_to_charge_j(self._samples_j[-1]))
            uav_columns["empty_s"] = replace_infinity_with_nan(self._meter.depletion_times_s)
            table["charge_j"] = replace_infinity_with_nan(
                self._convert_to_charge_j(samples_j, np.array(times_s)[:, None])
            ).ravel()
        return uav_columns, table

    def build_summary(self) -> dict[str, Any]:
        self._record_final_samples()
        totals_j, depletion_times_s = self._samples_j[-1].sum(axis=1).tolist(), self._meter.depletion_times_s
        has_battery = np.isfinite(battery_j := self._meter.power_profile.battery_j)
        charge_fractions = self._convert_to_charge_j(self._samples_j[-1])[has_battery] / battery_j[has_battery]
        compute_j, radio_j = self._user_energy_j.sum(axis=1).tolist()
        user_totals_j = {"user_energy_j": compute_j + radio_j, "user_compute_j": compute_j, "user_radio_j": radio_j}
        return {
            "energy_j": sum(totals_j),
            **dict(zip(ENERGY_COMPONENTS, totals_j, strict=True)),
            "drain_energy_j": self._drain_energy_j,
            "energy_by_end_j": self._energy_by_end_j,
            "lifetime_s": float(depletion_times_s.min()) if depletion_times_s.min() < math.inf else None,
            "empty_batteries": int(np.isfinite(depletion_times_s).sum()) if self._has_batteries else None,
            "least_charge_share": float(charge_fractions.min()) if self._has_batteries else None,
            **(user_totals_j if self._scenario.num_users else {}),
        }

    @property
    def _next_sample_s(self) -> float:
        return min(self._next_sample_index * self._interval_s, self._window_end_s)

    @property
    def _is_window_closed(self) -> bool:
        return self._engine.now_s > self._window_end_s + TIME_EPSILON_S

    def _compute_uav_energy_j(self, time_s: float) -> Floats:
        return self._meter.compute_consumed_energy_j(time_s)[:, self._uav_slice].copy()

    def _convert_to_charge_j(self, consumed_j: Floats, time_s: Floats | float = math.inf) -> Floats:
        charge_j = np.maximum(self._meter.power_profile.battery_j - consumed_j.sum(axis=0), 0)
        return np.where(self._meter.depletion_times_s < time_s, 0.0, charge_j)

    def _handle_timer(self, _: object) -> None:
        self._record_periodic_sample()
        if self._times_s[-1] < self._window_end_s:
            self._engine.scheduler.schedule(self._next_sample_s, EventPriority.MOVEMENT, self._handle_timer)

    def _record_sample(self, time_s: float) -> None:
        if len(self._times_s) > 1 and self._times_s[-1] >= time_s - TIME_EPSILON_S:
            del self._times_s[-1], self._samples_j[-1]
        self._times_s.append(time_s)
        energy_j = self._meter.compute_consumed_energy_j(time_s)
        self._samples_j.append(energy_j[:, self._uav_slice].copy())
        self._user_energy_j = energy_j[1:, self._user_slice]

    def _record_periodic_sample(self) -> None:
        """Record the next sample. The default interval grows geometrically after twice `duration`."""
        self._record_sample(time_s := self._next_sample_s)
        is_long_drain = self._scenario.energy.interval_s is None and time_s > 2 * self._scenario.duration_s
        self._next_sample_index += self._next_sample_index // 4 if is_long_drain else 1

    def _record_final_samples(self) -> None:
        """Record the final samples on the first call. Flight energy accrues until `duration` if the run ends early."""
        if not math.isnan(self._energy_by_end_j):
            return
        end_s, duration_s = self._engine.now_s, self._scenario.duration_s
        if self._is_window_closed:
            self._energy_by_end_j = float(self._compute_uav_energy_j(end_s).sum())
            self._drain_energy_j = self._energy_by_end_j - float(self._samples_j[-1].sum())
            return
        if end_s:
            self._record_sample(end_s)
        self._energy_by_end_j = float(self._samples_j[-1].sum())
        if end_s < duration_s and not self._engine.is_aborted:
            integrator = PostRunEnergyIntegrator(self._engine, self._meter)
            while self._next_sample_s < duration_s:
                integrator.integrate_until(self._next_sample_s)
                self._record_periodic_sample()
            integrator.integrate_until(duration_s)
            self._record_sample(duration_s)


def _compute_default_interval_s(scenario: Scenario) -> float:
    """Return the default sampling interval: a multiple of the epoch, so each interval has the same decision count."""
    if (epoch_count := scenario.duration_s / scenario.epoch_s) < _MIN_SAMPLE_COUNT:
        return scenario.epoch_s * (epoch_count / _MIN_SAMPLE_COUNT)
    sample_count = max(_MIN_SAMPLE_COUNT, min(_MAX_SAMPLE_COUNT, _TARGET_ROW_COUNT // scenario.num_uavs))
    return scenario.epoch_s * math.ceil(epoch_count / sample_count)
