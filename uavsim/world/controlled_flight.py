"""The flight of UAVs that follow velocity commands, integrated as the simulation's clock advances."""

import math
from collections.abc import Callable

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.errors import InputError
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.scenario.control import ControlConfig
from uavsim.world.energy import FlightPowerCurve, PowerProfile, compute_relative_flight_power, fill_flight_power_w
from uavsim.world.mobility.initial_positions import compute_bounding_boxes_m, sample_separated_positions_m
from uavsim.world.mobility.trajectories import POSITION_DECIMALS
from uavsim.world.mobility.vectors import add_scaled, get_row, set_row
from uavsim.world.mobility.velocity_limits import (
    ALTITUDE_LIMIT,
    CLIP_TOLERANCE_MPS,
    LIMIT_NAMES,
    VelocityProblem,
    clip_velocities,
)
from uavsim.world.terrain import Terrain

_POSITION_SCALE = 10.0**POSITION_DECIMALS
_SEPARATION_MARGIN_M = 4 / _POSITION_SCALE  # so that rounded positions keep the separation too
_MAX_TERRAIN_ITERATIONS = 8


class ControlledFlight:
    """A velocity is chosen at the start of each mobility step, and is constant within it. No later position exists.

    This class has the methods of both `SwarmTrajectories` and `FlightEnergyIntegrator`.
    """

    def __init__(self, scenario: Scenario, config: ControlConfig, terrain: Terrain) -> None:
        self._terrain, self._config, self._step_s = terrain, config, scenario.mobility.step_s
        uav_count, self._is_flat = scenario.num_uavs, terrain.window is None
        start_m = sample_separated_positions_m(scenario, config.min_separation_m, is_horizontal=not self._is_flat)
        lower_m, upper_m = compute_bounding_boxes_m(scenario, start_m)
        self.min_altitude_m, self.max_altitude_m = as_read_only_array([lower_m[:, 2], upper_m[:, 2]])
        start_m = np.round(terrain.add_elevations(start_m), POSITION_DECIMALS) + 0.0
        max_change_mps = (config.max_acceleration_mps2 or math.inf) * self._step_s
        self._problem = VelocityProblem(
            step_s=self._step_s,
            max_change_mps=min(max_change_mps, 4 * config.max_speed_mps + 1),
            separation_m=config.min_separation_m and config.min_separation_m + _SEPARATION_MARGIN_M,
            vertical_weight=float(self._is_flat),
            max_speed_mps=np.full(uav_count, config.max_speed_mps),
            lower_m=lower_m,
            upper_m=upper_m,
            is_flying=np.ones(uav_count, np.bool_),
            position_m=start_m,
            previous_mps=np.zeros_like(start_m),
            command_mps=np.zeros_like(start_m),
            velocity_mps=np.zeros_like(start_m),
            is_clipped=np.zeros((uav_count, len(LIMIT_NAMES)), np.bool_),
            reach_m=np.zeros(uav_count),
            neighbours=np.zeros(uav_count, np.int64),
        )
        self._clip_counts = np.zeros((uav_count, len(LIMIT_NAMES)), np.int64)
        self._history_m = np.empty((math.ceil(scenario.horizon_s / self._step_s) + 2, uav_count, 3))
        self._history_m[0], self._read_only_history_m = start_m, as_read_only_array(self._history_m.view())
        self._curve = FlightPowerCurve.from_config(scenario.energy)
        self._hover_w = PowerProfile.from_scenario(scenario).hover_w
        # Each term of the power has its maximum either at rest or at the maximum speed.
        self._peak_w = self._hover_w * (1 + compute_relative_flight_power(scenario.energy, config.max_speed_mps))
        self._get_now_s: Callable[[], float] | None = None
        self._step, self._is_planned = 0, False
        # The current step. `_flown_mps` includes the climb that the terrain forces, and a failure cuts `_moving_s`.
        self._flown_mps = self._problem.velocity_mps if self._is_flat else np.zeros((uav_count, 3))
        self._moving_s = np.full(uav_count, self._step_s)
        self._start_j, self._power_w = np.zeros((2, uav_count))

    @property
    def command_mps(self) -> Floats:
        return as_read_only_array(self._problem.command_mps.copy())

    def start(self, get_now_s: Callable[[], float]) -> None:
        """Follow the clock of a simulation. Until then, the time is 0."""
        if self._get_now_s:
            raise RuntimeError("a controlled flight belongs to one simulation: create a World for each")
        self._get_now_s = get_now_s

    def set_command(self, velocity_mps: Floats) -> None:
        """Command a velocity by UAV for each step that starts from now on."""
        self._prepare_change()
        self._problem.command_mps[:] = velocity_mps

    def stop_uav(self, uav: int) -> None:
        """Stop a failed UAV at its current position, where it is no obstacle."""
        elapsed_s = self._prepare_change()
        self._problem.is_flying[uav], self._problem.previous_mps[uav] = False, 0
        if elapsed_s:
            self._start_j[uav] += (self._power_w[uav] - self._hover_w[uav]) * elapsed_s
            self._moving_s[uav], self._power_w[uav] = min(self._moving_s[uav], elapsed_s), self._hover_w[uav]

    def resume_uav(self, uav: int) -> None:
        """Let a repaired UAV follow its command, from rest, in each step that starts from now on."""
        self._prepare_change()
        self._problem.is_flying[uav] = True

    def count_clips(self) -> Ints:
        """Return the number of started steps in which a limit changed the command, by UAV and entry of LIMIT_NAMES."""
        is_started = self._advance_to_now() > 0
        return self._clip_counts + self._problem.is_clipped * is_started

    def get_positions_m(self, step: int) -> Floats:
        if step > self._step:
            if step * self._step_s > (now_s := self._now_s) + 100 * TIME_EPSILON_S:
                reason = f'is "controlled", so the positions at {step * self._step_s:g} s are unknown at {now_s:g} s.'
                raise InputError(f"{reason} Advance a uavsim.Simulation to that time first.", "mobility.model")
            self._advance_to_step(step)
        positions_m: Floats = self._read_only_history_m[step]
        return positions_m

    def get_position_history_m(self, last_step: int) -> Floats:
        self.get_positions_m(last_step)
        return self._read_only_history_m[: last_step + 1]

    def compute_energy_j(self, time_s: float) -> Floats:
        """Return the flight energy by UAV up to `time_s`, which is now or, with the UAVs hovering, after the run."""
        elapsed_s, after_s = self._advance_to_now(), time_s - self._now_s
        energy_j = self._start_j + self._power_w * elapsed_s if elapsed_s else self._start_j.copy()
        return energy_j + self._hover_w * after_s if after_s else energy_j

    def compute_peak_power_w(self, time_s: float, max_step_count: int) -> tuple[Floats, float]:
        """Return the current step's power or, for more steps, a bound under any command, and the time that it ends."""
        if max_step_count > 1 and self._is_flat:  # a slope can force a UAV beyond the maximum speed
            return self._peak_w, math.inf
        self._advance_to_now()
        self._plan_step()
        peak_w = self._power_w if max_step_count == 1 else np.maximum(self._power_w, self._peak_w)
        return peak_w, max((self._step + 1) * self._step_s, time_s + 2 * TIME_EPSILON_S)

    def find_depletion_time_s(self, uav: int, energy_j: float) -> float:
        now_s = self._now_s
        return now_s + (energy_j - self.compute_energy_j(now_s).item(uav)) / self._hover_w.item(uav)

    @property
    def _now_s(self) -> float:
        return self._get_now_s() if self._get_now_s else 0.0

    def _prepare_change(self) -> float:
        """Return the elapsed time of the current step. If that is 0, the step will be planned again."""
        elapsed_s = self._advance_to_now()
        self._is_planned = elapsed_s > 0
        return elapsed_s

    def _advance_to_now(self) -> float:
        """Return the elapsed time of the current step. If that is not 0, the step is planned."""
        now_s = self._now_s
        self._advance_to_step(math.floor((now_s + TIME_EPSILON_S) / self._step_s))
        if (elapsed_s := now_s - self._step * self._step_s) <= TIME_EPSILON_S:
            return 0.0
        self._plan_step()
        return elapsed_s

    def _advance_to_step(self, step: int) -> None:
        problem = self._problem
        while self._step < step:
            self._plan_step()
            self._step, self._is_planned = self._step + 1, False
            _end_step(problem, self._flown_mps, self._moving_s, self._history_m[self._step], self._clip_counts)
            self._start_j += self._power_w * self._step_s

    def _plan_step(self) -> None:
        if not self._is_planned:
            self._is_planned = True
            if self._is_flat:
                clip_velocities(self._problem)
            else:
                self._clip_velocities_over_terrain()
            fill_flight_power_w(self._curve, self._hover_w, self._flown_mps, self._power_w)

    def _clip_velocities_over_terrain(self) -> None:
        """Climb or descend as the altitude range at the step's end requires, and slow down to keep the speed limit."""
        problem, max_speed_mps, flown_mps = self._problem, self._config.max_speed_mps, self._flown_mps
        start_m, problem.max_speed_mps[:] = problem.position_m, max_speed_mps
        problem.lower_m[:, 2], problem.upper_m[:, 2] = self._compute_z_range_m(start_m)
        for _ in range(_MAX_TERRAIN_ITERATIONS):
            clip_velocities(problem)
            end_m, flown_mps[:] = start_m + problem.velocity_mps * self._step_s, problem.velocity_mps
            forced_m = (end_m[:, 2].clip(*self._compute_z_range_m(end_m)) - end_m[:, 2]) * problem.is_flying
            flown_mps[:, 2] += forced_m / self._step_s
            speed_mps = np.linalg.norm(flown_mps, axis=1)
            is_too_fast: Bools = speed_mps > max_speed_mps * (1 + 1e-12)
            if not is_too_fast.any():
                break
            planned_mps = np.minimum(np.linalg.norm(problem.velocity_mps, axis=1), problem.max_speed_mps)
            problem.max_speed_mps[is_too_fast] = (
                0.999 * (planned_mps * max_speed_mps)[is_too_fast] / speed_mps[is_too_fast]
            )
        problem.is_clipped[:, ALTITUDE_LIMIT] |= np.abs(forced_m) > CLIP_TOLERANCE_MPS * self._step_s

    def _compute_z_range_m(self, points_m: Floats) -> tuple[Floats, Floats]:
        ground_m = self._terrain.compute_elevations_m(points_m)
        return ground_m + self.min_altitude_m, ground_m + self.max_altitude_m


@compiled.entry_point
def _end_step(problem: VelocityProblem, flown_mps: Floats, moving_s: Floats, rounded_m: Floats, counts: Ints) -> None:
    """Move the UAVs to the end of the step, write their rounded positions, and count the step's clips."""
    for uav in range(len(moving_s)):
        set_row(
            problem.position_m,
            uav,
            add_scaled(get_row(problem.position_m, uav), get_row(flown_mps, uav), moving_s[uav]),
        )
        for axis in range(3):
            rounded_m[uav, axis] = np.rint(problem.position_m[uav, axis] * _POSITION_SCALE) / _POSITION_SCALE + 0.0
            problem.previous_mps[uav, axis] = (
                problem.velocity_mps[uav, axis] if moving_s[uav] == problem.step_s else 0.0
            )
        for limit in range(len(LIMIT_NAMES)):
            counts[uav, limit] += problem.is_clipped[uav, limit]
        moving_s[uav] = problem.step_s
