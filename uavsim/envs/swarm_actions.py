"""The flat action of one agent that controls the whole swarm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.engine.control.actions import NO_HOST, Command
from uavsim.envs.action_layout import ActionLayout, ChoiceBlock, ValueBlock
from uavsim.envs.episodes import EpisodeRunner
from uavsim.jit import compiled
from uavsim.problems import ControlLimits

HOST_BLOCK = "offload host"
_MIN_FREQUENCY_RATIO = 0.1


def build_value_block(name: str, owners: Sequence[str], nodes: Ints, limits: ControlLimits) -> ValueBlock:
    """Return the block of the action `name`. `nodes` gives the node of a scalar by row and entry."""
    if name == "velocity_mps":
        return ValueBlock(name, owners, 3, -limits.max_speed_mps, limits.max_speed_mps)
    if name == "power_w":
        return ValueBlock(name, owners, upper=limits.max_power_w[nodes])
    if name == "frequency_hz":
        max_hz = limits.max_frequency_hz[nodes]
        return ValueBlock(name, owners, lower=_MIN_FREQUENCY_RATIO * max_hz, upper=max_hz)
    return ValueBlock(name, owners)


class SwarmActions:
    """A source selects itself (choice 0), a UAV, or the ground station if that computes."""

    def __init__(self, runner: EpisodeRunner, is_discrete: bool) -> None:
        self._runner, observation = runner, runner.observation
        sources, uav_count = observation.sources, observation.num_uavs
        self._shared_hosts = observation.hosts[observation.hosts <= observation.ground_index]
        self._is_source_host = np.isin(sources, observation.hosts)
        own_hosts = np.where(self._is_source_host, sources, NO_HOST)
        self._hosts = np.column_stack([own_hosts, np.tile(self._shared_hosts, (len(sources), 1))]).copy(order="C")
        labels = [f"UAV {uav}" for uav in range(uav_count)] + list(map(str, observation.labels[uav_count:]))
        owners = {"velocity_mps": labels[:uav_count], "offload": [labels[source] for source in sources]}
        nodes, limits = np.arange(len(labels)), observation.limits
        value_blocks = [build_value_block(name, owners.get(name, labels), nodes, limits) for name in runner.actions]
        host_block = ChoiceBlock(HOST_BLOCK, owners["offload"], self._hosts.shape[1])
        self.layout = ActionLayout(value_blocks, [host_block] if "offload" in runner.actions else [], is_discrete)

    def decode_action(self, action: Any) -> dict[str, Command]:
        arrays, commands = self.layout.decode_actions(self.layout.convert_action(action)), {}
        for name in self._runner.actions:
            values = arrays[name].reshape(-1, 3) if name == "velocity_mps" else arrays[name][0]
            if name == "offload":
                fractions, values = values, np.empty((len(values), 2))
                _fill_offload(values, self._hosts, arrays[HOST_BLOCK][0], fractions)
            commands[name] = Command(slice(len(values)), values)
        return commands

    def compute_masks(self) -> Bools:
        """Return one row, which permits the hosts that a source can reach, as far as failures have been detected."""
        observation, is_valid = self._runner.observation, np.empty(self._hosts.shape, np.bool_)
        failed_uavs = frozenset(np.flatnonzero(observation.is_failed).tolist())
        links = self._runner.simulation.world.links(observation.time_s, failed_uavs)
        s_per_bit = links.get_routing_trees(self._shared_hosts).s_per_bit[:, observation.sources].T
        is_valid[:, 1:] = (s_per_bit < np.inf) & ~observation.is_failed[self._shared_hosts]
        is_valid[:, 0] = self._is_source_host | ~is_valid[:, 1:].any(axis=1)
        return self.layout.join_masks({HOST_BLOCK: is_valid})


@compiled.entry_point
def _fill_offload(offload: Floats, hosts: Ints, choices: Ints, fractions: Floats) -> None:
    for source in range(len(offload)):
        offload[source, 0], offload[source, 1] = hosts[source, choices[source]], fractions[source]
