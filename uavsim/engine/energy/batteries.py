"""Permanent failure of each UAV at the time its battery is depleted, if that is within `energy.window`."""

import math

import numpy as np

from uavsim.engine.energy.meter import EnergyMeter
from uavsim.engine.engine import Engine
from uavsim.engine.scheduler import EventPriority
from uavsim.scenario import TIME_EPSILON_S
from uavsim.scenario.mobility import STEPS_PER_BLOCK

_JOB_COUNT_MARGIN = 32
_MIN_SLEEP_S = 1e-3
_MIN_SLEEP_FRACTION = 0.01  # of the estimated time to the next depletion


class BatteryMonitor:
    """Sleeps until the earliest possible depletion. Close to a depletion, it polls after every instant."""

    def __init__(self, engine: Engine, meter: EnergyMeter) -> None:
        self._engine, self._meter, self._scenario = engine, meter, engine.world.scenario
        self._predicted_depletion_s = np.full(self._scenario.num_uavs, np.inf)  # infinite unless `_is_polling`
        self._timer_s, self._is_polling = math.inf, False
        self._window_end_s = self._scenario.energy.get_window_end_s(self._scenario)
        self._schedule_timer(0.0)
        engine.on_repair.append(lambda _: self._start_polling())
        engine.on_power_change.append(self._start_polling)
        engine.on_frequency_change.append(self._start_polling)

    def _schedule_timer(self, time_s: float) -> None:
        is_before_pending_timer = time_s < self._timer_s - TIME_EPSILON_S / 2
        if is_before_pending_timer and time_s <= self._window_end_s + TIME_EPSILON_S:
            self._timer_s = time_s
            self._engine.scheduler.schedule(time_s, EventPriority.FAILURE - 1, self._fail_depleted_uavs, time_s)

    def _fail_depleted_uavs(self, timer_s: float) -> None:
        if timer_s == self._timer_s:
            self._timer_s = math.inf
        now_s = self._engine.now_s
        for uav in np.flatnonzero(self._predicted_depletion_s <= now_s + TIME_EPSILON_S).tolist():
            self._meter.depletion_times_s[uav], self._predicted_depletion_s[uav] = now_s, math.inf
            self._engine.fail_uav(uav, is_permanent=True)
        self._start_polling()

    def _start_polling(self) -> None:
        if not self._is_polling:
            self._is_polling = True
            self._engine.scheduler.on_instant_end.append(self._predict_depletion)

    def _stop_polling(self) -> None:
        self._predicted_depletion_s[:], self._is_polling = np.inf, False
        self._engine.scheduler.on_instant_end.remove(self._predict_depletion)

    def _predict_depletion(self) -> None:
        """Schedule the next depletion check. The workload is constant from this call until the next instant."""
        if self._engine.now_s > self._window_end_s + TIME_EPSILON_S:
            self._stop_polling()
            return
        meter, now_s, uavs = self._meter, self._engine.now_s, slice(self._scenario.num_uavs)
        consumed_j = meter.compute_consumed_energy_j(now_s)[:, uavs].sum(axis=0)
        charge_j = np.where(meter.is_flying, np.maximum(meter.power_profile.battery_j - consumed_j, 0), np.inf)
        flight_w, step_end_s = meter.flight_energy.compute_peak_power_w(now_s, 1)
        self._predicted_depletion_s = now_s + charge_j / (flight_w + meter.compute_workload_power_w())
        depletion_s = float(self._predicted_depletion_s.min())
        compute_w, hop_power_w, _ = meter.activity_power_w[:, uavs]
        max_hop_count = 2 if self._scenario.radio.medium == "csma" else 1  # sending and receiving are averages there
        if self._scenario.radio.medium == "ideal":  # hops overlap, so only the job count bounds the hop count
            max_hop_count = 2 * self._engine.adapter.job_count + _JOB_COUNT_MARGIN
            self._engine.job_count_trigger = max_hop_count, self._start_polling
        peak_w, peak_end_s = meter.flight_energy.compute_peak_power_w(now_s, STEPS_PER_BLOCK)
        sleep_s = float((charge_j / (peak_w + compute_w + max_hop_count * hop_power_w)).min())
        if sleep_s > max(_MIN_SLEEP_S, _MIN_SLEEP_FRACTION * (min(depletion_s, self._window_end_s) - now_s)):
            self._stop_polling()
            self._schedule_timer(min(now_s + sleep_s, peak_end_s))
        else:
            self._schedule_timer(min(depletion_s, step_end_s))
