"""The flat action of one UAV. Its size does not depend on the size of the swarm."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.engine.control.actions import NO_HOST, Command
from uavsim.envs.action_layout import ActionLayout, ChoiceBlock, ValueBlock
from uavsim.envs.episodes import EpisodeRunner
from uavsim.envs.features import NEIGHBOUR_COUNT, USER_COUNT
from uavsim.envs.swarm_actions import HOST_BLOCK, build_value_block

_USER_FRACTION_BLOCK, _ACCEPT_BLOCK = "offload fraction", "offload acceptance"
_OWNER = ["UAV {}"]
_FIRST_USER_PEER = 1 + NEIGHBOUR_COUNT


class AgentActions:
    """A UAV selects the host of its own requests among itself and its peers, and accepts or declines its nearest users.

    `peers` are those of `FeatureEncoder.encode_agents`.
    """

    def __init__(self, runner: EpisodeRunner, is_discrete: bool) -> None:
        self._runner, observation = runner, runner.observation
        self._uavs, sources = np.arange(observation.num_uavs), observation.sources
        # Both are indexed by node, and have a last entry for the peer −1.
        self._is_host = np.isin(np.arange(len(observation.labels) + 1), observation.hosts)
        self._source_indices = np.full(len(observation.labels) + 1, -1)
        self._source_indices[sources] = np.arange(len(sources))
        self._names = [name for name in runner.actions if name != "offload"]
        value_blocks = [
            build_value_block(name, _OWNER, self._uavs[:, None], observation.limits) for name in self._names
        ]
        choice_blocks = []
        if "offload" in runner.actions and sources.min() < observation.num_uavs:
            value_blocks.append(ValueBlock("offload", _OWNER))
            choice_blocks.append(ChoiceBlock(HOST_BLOCK, _OWNER, 1 + _FIRST_USER_PEER))
        if "offload" in runner.actions and sources.max() >= observation.num_uavs:
            users = [f"UAV {{}} for its user {rank}" for rank in range(USER_COUNT)]
            value_blocks.append(ValueBlock(_USER_FRACTION_BLOCK, users))
            choice_blocks.append(ChoiceBlock(_ACCEPT_BLOCK, users, 2))
        self.layout = ActionLayout(value_blocks, choice_blocks, is_discrete, observation.num_uavs)

    def decode_actions(self, actions: Sequence[Any], peers: Ints) -> dict[int, Mapping[str, Command]]:
        """Return each UAV's commands. An entry of `actions` is flat, or has the form that a controller returns."""
        runner, flat_actions = self._runner, np.zeros((len(actions), self.layout.size))
        commands: dict[int, Mapping[str, Command]] = {}
        for uav, action in enumerate(actions):
            if isinstance(action, Mapping):
                runner.check_action_names(action)
                commands[uav] = runner.control.parser.parse_action(action, uav)
            else:
                flat_actions[uav] = self.layout.convert_action(action, uav)
        arrays = self.layout.decode_actions(flat_actions.ravel())
        values = {name: arrays[name] if name == "velocity_mps" else arrays[name][:, 0] for name in self._names}
        offload = self._build_offload(arrays, peers) if "offload" in runner.actions else None
        for uav in range(len(actions)):
            if uav not in commands:
                entry = slice(uav, uav + 1)
                commands[uav] = uav_commands = {name: Command(entry, array[entry]) for name, array in values.items()}
                if offload is not None:
                    (indices,) = (offload[uav, :, 1] > -np.inf).nonzero()
                    uav_commands["offload"] = Command(indices, offload[uav, indices])
        return dict(sorted(commands.items()))

    def compute_masks(self, peers: Ints) -> Bools:
        """Return a row for each UAV, which permits the hosts and the sources among its peers."""
        is_source = self._source_indices[peers[:, _FIRST_USER_PEER:]] >= 0
        masks = {
            HOST_BLOCK: self._is_host[self._list_hosts(peers)],
            _ACCEPT_BLOCK: np.stack([np.ones_like(is_source), is_source], axis=2),
        }
        return self.layout.join_masks(masks)

    def _list_hosts(self, peers: Ints) -> Ints:
        return np.column_stack([self._uavs, peers[:, :_FIRST_USER_PEER]])

    def _build_offload(self, arrays: Mapping[str, Any], peers: Ints) -> Floats:
        """Return (host, fraction) by UAV and source. The fraction is −inf where the UAV sends no command."""
        observation, uavs = self._runner.observation, self._uavs
        offload = np.full((len(uavs), len(observation.sources) + 1, 2), -np.inf)  # the last row is for the index −1
        offload[:, :-1][observation.offload[:, 0] == uavs[:, None]] = NO_HOST, 0  # an acceptance lasts for one step
        if HOST_BLOCK in arrays:
            hosts = self._list_hosts(peers)[uavs, arrays[HOST_BLOCK][:, 0]]
            rows = np.column_stack([np.where(self._is_host[hosts], hosts, uavs), arrays["offload"]])
            offload[uavs, self._source_indices[uavs]] = rows
        if _ACCEPT_BLOCK in arrays:
            indices = np.where(arrays[_ACCEPT_BLOCK], self._source_indices[peers[:, _FIRST_USER_PEER:]], -1)
            offload[uavs[:, None], indices, 0] = uavs[:, None]
            offload[uavs[:, None], indices, 1] = arrays[_USER_FRACTION_BLOCK]
        return offload[:, :-1]
