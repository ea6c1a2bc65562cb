"""The removal of undetected failures from an observation."""

from typing import Any

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.engine.engine import Engine
from uavsim.problems import Observation
from uavsim.scenario import TIME_EPSILON_S

_MIN_STEP_FRACTION = 0.01  # over less of a step, rounded positions give no reliable velocity


def apply_detection_delay(observation: Observation, engine: Engine, previous: Observation | None) -> Observation:
    """Mark the detected failures in `observation`. Any other failed UAV keeps its links, velocity and flight power.

    Its load is extrapolated from `previous`, the observation of the last control step.
    """
    world, now_s, scenario = engine.world, observation.time_s, engine.world.scenario
    latest_s = now_s - scenario.failures.detection_s + TIME_EPSILON_S
    detected_uavs = frozenset(uav for uav in engine.failed_uavs if engine.last_failure_s[uav] <= latest_s)
    is_failed = np.zeros(len(observation.labels), np.bool_)
    is_failed[list(detected_uavs)] = True
    rate_bps = world.links(now_s, detected_uavs).rate_bps
    observation = observation._replace(is_failed=as_read_only_array(is_failed, np.bool_), rate_bps=rate_bps)
    if not (hidden_uavs := sorted(engine.failed_uavs - detected_uavs)):
        return observation
    if previous:
        observation = _extrapolate_load(observation, previous, hidden_uavs)
    if world.flight:  # other flights do not depend on failures
        observation = _extrapolate_flights(observation, engine, hidden_uavs)
    power_w = observation.model.compute_flight_power_w(
        np.linalg.norm(observation.velocities_mps[: scenario.num_uavs], axis=1)
    )
    charge_j, metered_s = observation.charge_j.copy(), min(now_s, scenario.energy.get_window_end_s(scenario))
    for uav in hidden_uavs:
        charge_j[uav] = max(0.0, charge_j[uav] - power_w[uav] * max(0.0, metered_s - engine.last_failure_s[uav]))
    return observation._replace(charge_j=as_read_only_array(charge_j))


def _extrapolate_load(observation: Observation, previous: Observation, uavs: list[int]) -> Observation:
    elapsed_s, is_hidden_source = observation.time_s - previous.time_s, np.isin(observation.sources, uavs)
    backlog_s = observation.backlog_s.copy()
    backlog_s[uavs] = np.maximum(previous.backlog_s[uavs] - elapsed_s, 0)
    estimates = {
        "waiting_count": previous.waiting_count,
        "unfinished_count": previous.unfinished_count,
        "oldest_age_s": previous.oldest_age_s + elapsed_s * (previous.unfinished_count > 0),
    }
    source_arrays: dict[str, Any] = {
        name: as_read_only_array(np.where(is_hidden_source, estimate, getattr(observation, name)))
        for name, estimate in estimates.items()
    }
    return observation._replace(backlog_s=as_read_only_array(backlog_s), **source_arrays)


def _extrapolate_flights(observation: Observation, engine: Engine, uavs: list[int]) -> Observation:
    world, limits, step_s = engine.world, observation.limits, engine.world.scenario.mobility.step_s
    positions_m, velocities_mps = observation.positions_m.copy(), observation.velocities_mps.copy()
    for uav in uavs:
        failure_step = world.get_mobility_step(engine.last_failure_s[uav])
        if step_count := world.get_mobility_step(observation.time_s) - failure_step:
            start_s = failure_step * step_s
            velocities_mps[uav] = _get_velocity_at_failure_mps(engine, uav, start_s)
            x_m, y_m, z_m = world.positions_m(start_s)[uav] + velocities_mps[uav] * step_count * step_s
            positions_m[uav, :2] = np.clip((x_m, y_m), 0, limits.area_m)
            ground_m = float(world.terrain.compute_elevations_m(positions_m[uav : uav + 1])[0])
            positions_m[uav, 2] = np.clip(
                z_m, ground_m + limits.min_altitude_m[uav], ground_m + limits.max_altitude_m[uav]
            )
    has_moved = (positions_m != observation.positions_m).any(axis=1)
    is_changed = (has_moved[:, None] | has_moved) & ~(observation.is_failed[:, None] | observation.is_failed)
    rate_bps = np.where(is_changed, observation.model.predict_rates_bps(positions_m), observation.rate_bps)
    return observation._replace(
        positions_m=as_read_only_array(positions_m),
        velocities_mps=as_read_only_array(velocities_mps),
        rate_bps=as_read_only_array(rate_bps),
    )


def _get_velocity_at_failure_mps(engine: Engine, uav: int, start_s: float) -> Floats:
    """Return the velocity of `uav` in the mobility step from `start_s`, in which it failed, or in the step before."""
    step_s = engine.world.scenario.mobility.step_s
    if (step_fraction := (engine.last_failure_s[uav] - start_s) / step_s) < _MIN_STEP_FRACTION:
        return np.asarray(engine.world.get_velocities_mps(start_s)[uav])
    return np.asarray(engine.world.get_velocities_mps(start_s + step_s)[uav] / step_fraction)
