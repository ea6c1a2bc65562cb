"""Local observations: the contents of beacons, and what each UAV has heard of them."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from itertools import accumulate, pairwise, repeat
from typing import Any, cast

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.engine.control.beacon_radio import BeaconRadio
from uavsim.engine.control.local_links import LocalLinkPredictor, build_link_predictors
from uavsim.engine.engine import Engine
from uavsim.engine.scheduler import EventPriority
from uavsim.problems.control.observation import Observation
from uavsim.scenario.control import ControlConfig

# The fields of an Observation that a beacon carries for its sender. Besides these, it has its time and its link rates.
NODE_FIELDS = (
    "positions_m",
    "velocities_mps",
    "charge_j",
    "backlog_s",
    "power_w",
    "frequency_hz",
    "bandwidth_fraction",
)
SOURCE_FIELDS = ("arrived_count", "waiting_count", "unfinished_count", "oldest_age_s", "offload")
_BEACON_FIELDS = NODE_FIELDS + SOURCE_FIELDS
_RATE_INDEX = Observation._fields.index("rate_bps")


class _LocalObservation(Observation):
    """An observation whose `rate_bps` is built on first use, since every UAV's matrix would take cubic time."""

    @cached_property
    def rate_bps(self) -> Floats:
        rate_bps = cast("Floats | Callable[[], Floats]", self[_RATE_INDEX])
        return rate_bps() if callable(rate_bps) else rate_bps


def _build_rate_matrix(link_rates_bps: Floats, uav: int) -> Floats:
    """Return the matrix of the rates that `uav` knows, from `link_rates_bps` by direction, UAV and other node."""
    rate_bps = np.full((link_rates_bps.shape[2],) * 2, np.nan)
    rate_bps[uav], rate_bps[:, uav] = link_rates_bps[:, uav]
    rate_bps[uav, uav] = 0
    return as_read_only_array(rate_bps)


def _build_local_model(model: Any, link_predictor: LocalLinkPredictor) -> Any:
    local_model = copy(model)
    local_model.link_predictor = link_predictor
    return local_model


def _flatten_state(observation: Observation) -> Floats:
    return np.concatenate([getattr(observation, name) for name in _BEACON_FIELDS], axis=None)


class _StateLayout:
    """The layout of `_flatten_state`: each field's range and shape, and the node that each entry describes."""

    def __init__(self, observation: Observation) -> None:
        arrays = [getattr(observation, name) for name in _BEACON_FIELDS]
        row_nodes = [np.arange(len(observation.labels))] * len(NODE_FIELDS) + [observation.sources] * len(SOURCE_FIELDS)
        entry_nodes = (np.broadcast_to(nodes, array.T.shape).T for nodes, array in zip(row_nodes, arrays, strict=True))
        self.nodes = np.concatenate(list(entry_nodes), axis=None)
        self.is_own = self.nodes == np.arange(observation.num_uavs)[:, None]  # by UAV and entry
        self._shapes = [array.shape for array in arrays]
        self._ranges = list(pairwise(accumulate((array.size for array in arrays), initial=0)))

    def split_fields(self, states: Floats) -> dict[str, Floats]:
        """Return a view of each field in `states`, which has one flattened state for each UAV."""
        fields = zip(_BEACON_FIELDS, self._ranges, self._shapes, strict=True)
        return {name: states[:, start:stop].reshape(len(states), *shape) for name, (start, stop), shape in fields}


class BeaconExchange:
    """Fills every node's beacon from `observe()`, the global observation, at each `control.beacon_interval`."""

    def __init__(self, engine: Engine, config: ControlConfig, observe: Callable[[], Observation]) -> None:
        self._engine, self._observe = engine, observe
        self._interval_s = config.beacon_interval_s or config.interval_s
        self._radio = BeaconRadio(engine, config)
        self._link_predictors = build_link_predictors(engine.world)
        shape = engine.world.scenario.num_uavs, len(engine.world.nodes)
        self._is_self = np.eye(*shape, dtype=np.bool_)
        # The contents of each node's current beacon, and of the last one that each UAV has heard from each node.
        self._sent_time_s, self._heard_time_s = np.zeros(shape[1]), np.full(shape, -np.inf)
        self._sent_rates_bps, self._heard_rates_bps = np.zeros((2, *shape)), np.full((2, *shape), np.nan)
        self._sent_state, self._heard_states = np.zeros(0), np.zeros((shape[0], 0))  # sized by the first round
        engine.on_failure.append(self._clear_heard_beacons)
        self._schedule_round(0)

    def build_local_observations(self, observation: Observation) -> list[Observation]:
        """Return each UAV's observation. Only its own entries come from `observation`, the current global one."""
        self._receive_beacons()
        layout, uavs, is_failed = self._layout, range(observation.num_uavs), np.zeros_like(self._is_self)
        for uav in self._engine.failed_uavs:
            is_failed[uav, uav] = True
        states = as_read_only_array(np.where(layout.is_own, _flatten_state(observation), self._heard_states))
        build_rate_matrix = partial(_build_rate_matrix, self._heard_rates_bps.copy())
        fields = layout.split_fields(states)
        for link_predictor, power_w in zip(self._link_predictors, fields["power_w"], strict=True):
            link_predictor.known_power_w = power_w
        values_by_uav: dict[str, Any] = {
            **fields,
            "model": self._models,
            "uav": uavs,
            "age_s": as_read_only_array(np.where(self._is_self, 0.0, observation.time_s - self._heard_time_s)),
            "rate_bps": [partial(build_rate_matrix, uav) for uav in uavs],
            "is_failed": as_read_only_array(is_failed, np.bool_),
        }
        columns = map(values_by_uav.get, Observation._fields, map(repeat, observation), strict=True)
        return list(map(_LocalObservation._make, zip(*columns, strict=False)))

    def build_summary(self) -> dict[str, Any]:
        beacon_count = self._radio.beacon_count
        return {"beacons": beacon_count, "beacon_airtime_s": beacon_count * self._radio.airtime_s}

    def _schedule_round(self, round_index: int) -> None:
        time_s = round_index * self._interval_s
        self._engine.scheduler.schedule(time_s, EventPriority.CONTROL - 1, self._start_round, round_index)

    def _start_round(self, round_index: int) -> None:
        observation = self._observe()
        state, rate_bps, uav_count = _flatten_state(observation), observation.rate_bps, observation.num_uavs
        if round_index == 0:
            self._layout, self._sent_state = _StateLayout(observation), state
            self._heard_states = np.full((uav_count, len(state)), np.nan)
            self._models = [_build_local_model(observation.model, predictor) for predictor in self._link_predictors]
        self._receive_beacons()
        is_updated = self._radio.start_round(self._interval_s)
        self._sent_time_s[is_updated] = observation.time_s
        np.copyto(self._sent_state, state, where=is_updated[self._layout.nodes])
        np.copyto(self._sent_rates_bps, (rate_bps[:uav_count], rate_bps[:, :uav_count].T), where=is_updated)
        self._schedule_round(round_index + 1)

    def _receive_beacons(self) -> None:
        if (is_heard := self._radio.pop_receptions()) is not None:
            np.copyto(self._heard_time_s, self._sent_time_s, where=is_heard)
            np.copyto(self._heard_rates_bps, self._sent_rates_bps, where=is_heard)
            np.copyto(self._heard_states, self._sent_state, where=is_heard.take(self._layout.nodes, axis=1))

    def _clear_heard_beacons(self, uav: int) -> None:
        self._receive_beacons()
        self._heard_time_s[uav], self._heard_rates_bps[:, uav], self._heard_states[uav] = -np.inf, np.nan, np.nan
