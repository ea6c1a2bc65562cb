"""Application of validated commands to the engine and the mission, within the limits."""

import math

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.control.actions import NO_HOST, Command
from uavsim.engine.control.task_port import TaskPort
from uavsim.engine.engine import Engine
from uavsim.jit import compiled
from uavsim.problems import ControlLimits

MIN_FREQUENCY_RATIO = 1e-3  # of the configured frequency. At 0, a computation would have no end time
CLIP_METRICS = {
    "power_w": "power_clips",
    "frequency_hz": "frequency_clips",
    "bandwidth_fraction": "bandwidth_clips",
    "offload": "offload_clips",
}
_TOLERANCE = 1e-6  # a limit that is rounded to float32 is clipped, but not counted


@compiled.entry_point
def _clip_values(values: Floats, min_ratio: float, max_values: Floats) -> int:
    """Clip `values` in place to between `min_ratio` and 1 times `max_values`. Return the number of clipped values."""
    clip_count = 0
    for index, max_value in enumerate(max_values):
        value = values[index]
        if not math.isnan(value):
            values[index] = min(max(value, min_ratio * max_value), max_value)
            if max_value and abs(values[index] - value) > _TOLERANCE * max_value:
                clip_count += 1
    return clip_count


class Actuator:
    """Clips and counts every value except the velocities, which the world clips at each mobility step."""

    def __init__(self, engine: Engine, limits: ControlLimits, port: TaskPort | None) -> None:
        self._engine, self._port, self._nodes = engine, port, np.arange(len(limits.max_power_w))
        self._zero_velocity_mps = np.zeros((engine.world.ground_index, 3))
        source_count = len(port.source_nodes) if port else 0
        self._hosts, self._fractions = np.full(source_count, NO_HOST), np.zeros(source_count)
        self._max_values = {
            "power_w": limits.max_power_w.copy(),
            "frequency_hz": limits.max_frequency_hz.copy(),
            "bandwidth_fraction": np.ones(len(self._nodes)),
            "offload": np.ones(source_count),
        }
        self.clip_counts = dict.fromkeys(CLIP_METRICS.values(), 0)

    def get_velocity_mps(self) -> Floats:
        """Return the commands in force by UAV, which `Engine.set_velocity` can also change between control steps."""
        return flight.command_mps if (flight := self._engine.world.flight) else self._zero_velocity_mps

    def apply_command(self, name: str, command: Command) -> None:
        engine, (indices, values) = self._engine, command
        if name == "velocity_mps":
            velocity_mps = self.get_velocity_mps().copy()
            velocity_mps[indices] = values
            engine.set_velocity(velocity_mps)
            return
        if name == "offload":
            self._hosts[indices], values = values[:, 0], values[:, 1].copy()
        max_values, min_ratio = self._max_values[name][indices], MIN_FREQUENCY_RATIO * (name == "frequency_hz")
        self.clip_counts[CLIP_METRICS[name]] += _clip_values(values, min_ratio, max_values)
        if name == "offload":
            assert self._port
            self._fractions[indices] = values
            self._port.set_offload(self._hosts, self._fractions)
            return
        values_by_node = dict(zip(self._nodes[indices].tolist(), values.tolist(), strict=True))
        if name == "power_w":
            engine.set_transmit_power(values_by_node)
        elif name == "frequency_hz":
            engine.set_frequency({node: value for node, value in values_by_node.items() if value})
        else:
            engine.set_bandwidth_fraction(
                {node: None if math.isnan(value) else value for node, value in values_by_node.items()}
            )
