"""The table `control`: the settings in force after each control step."""

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.control.actions import NO_HOST
from uavsim.problems import Observation
from uavsim.results import CategoricalColumn, ResultTable
from uavsim.scenario import TIME_EPSILON_S
from uavsim.scenario.schema import OutputConfig

_COLUMNS = ("vx_mps", "vy_mps", "vz_mps", "power_w", "frequency_hz", "bandwidth_fraction")


class ControlLog:
    """Keeps the steps from `output.start` until they could fill `output.max_rows`."""

    def __init__(self, config: OutputConfig, node_count: int) -> None:
        self._start_s, self._max_step_count = config.start_s - TIME_EPSILON_S, -(-config.max_rows // node_count)
        self._times_s: list[float] = []
        self._settings: list[tuple[Floats, ...]] = []

    def is_recording(self, time_s: float) -> bool:
        return time_s >= self._start_s and len(self._times_s) < self._max_step_count

    def record_step(self, time_s: float, *settings: Floats) -> None:
        """Keep `settings`, which must not change later: one array for each of ACTION_NAMES, in that order."""
        self._times_s.append(time_s)
        self._settings.append(settings)

    def build_table(self, observation: Observation) -> ResultTable:
        """Return a row for each node at the first step, and at each step that changes one of its settings."""
        values = np.full((len(self._times_s), len(observation.labels), len(_COLUMNS) + 2), np.nan)
        if self._settings:
            velocity_mps, *scalars, offload = map(np.array, zip(*self._settings, strict=True))
            if "velocity_mps" in observation.limits.actions:
                values[:, : observation.num_uavs, :3] = velocity_mps
            values[:, :, 3:-2] = np.stack(scalars, axis=2)
            values[:, observation.sources, -2:] = np.where(offload[:, :, :1] == NO_HOST, np.nan, offload)
        is_changed = np.ones(values.shape[:2], np.bool_)
        is_changed[1:] = ~np.isclose(values[1:], values[:-1], rtol=0, atol=0, equal_nan=True).all(axis=2)
        (steps, nodes), (*columns, hosts, fractions) = np.nonzero(is_changed), values[is_changed].T
        labels = [*observation.labels, None]
        return {
            "time_s": np.array(self._times_s)[steps],
            "node": CategoricalColumn(nodes, labels),
            **dict(zip(_COLUMNS, columns, strict=True)),
            "offload_host": CategoricalColumn(np.nan_to_num(hosts, nan=NO_HOST).astype(np.int32), labels),
            "offload_fraction": fractions,
        }
