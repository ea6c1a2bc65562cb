"""The PettingZoo parallel environment, with an agent for each UAV."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from uavsim.arrays import Bools
from uavsim.envs.core import METADATA, EnvCore
from uavsim.envs.features import Features
from uavsim.errors import ControllerError
from uavsim.results import RunResult
from uavsim.scenario import ScenarioSource

type ByAgent[T] = dict[str, T]


class ParallelSwarmEnv(ParallelEnv):  # type: ignore[misc]
    """The agents are "uav_0", "uav_1" and so on. `options` are the keywords of EnvCore.

    PettingZoo cannot revive an agent, so a failed UAV stays in `agents`, and its actions are ignored until its repair.
    """

    metadata: ClassVar[dict[str, Any]] = METADATA | {"name": "uavsim_swarm_v0", "is_parallelizable": True}

    def __init__(self, scenario: ScenarioSource, **options: Any) -> None:
        self._core = core = EnvCore(scenario, **options)
        self.runner, self.render_mode = core.runner, core.render_mode
        self.possible_agents = [f"uav_{uav}" for uav in range(self.runner.scenario.num_uavs)]
        self.agents: list[str] = []
        self._layout, shape = core.agent_actions.layout, core.observe_agents().shape[1:]
        self.observation_spaces = {agent: core.create_observation_space(shape) for agent in self.possible_agents}
        self.action_spaces = {agent: self._layout.create_space() for agent in self.possible_agents}
        self.state_space = spaces.Box(-1, 1, self.state().shape, np.float32)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent[Features], ByAgent[dict[str, Any]]]:
        self.runner.reset(seed)
        self.agents = self.possible_agents.copy()
        observations = self._index_by_agent(self._core.observe_agents())
        return observations, self._build_infos(seed=self.runner.simulation.scenario.seed)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent[Features], ByAgent[float], ByAgent[bool], ByAgent[bool], ByAgent[dict[str, Any]]]:
        """Each action is an element of its agent's space, or a dictionary. An agent without one keeps its settings."""
        runner, agents = self.runner, self.possible_agents
        if not self.agents:
            raise RuntimeError("no episode is in progress. Call reset() before step()")
        if not isinstance(actions, Mapping) or not actions.keys() <= self.action_spaces.keys():
            actual = list(actions.keys() - agents) if isinstance(actions, Mapping) else actions
            raise ControllerError(f"actions must be a dictionary by agent, uav_0 to {agents[-1]}, not {actual!r:.60}")
        step = self._core.step_agents([actions.get(agent, {}) for agent in agents])
        rewards = np.broadcast_to(self._core.compute_reward(step), len(agents)).tolist()
        if runner.has_ended:
            self.agents = []
        return (
            self._index_by_agent(self._core.observe_agents()),
            self._index_by_agent(rewards),
            dict.fromkeys(agents, runner.has_ended and not runner.is_truncated),
            dict.fromkeys(agents, runner.is_truncated),
            self._build_infos(),
        )

    def state(self) -> Features:
        """Return the default observation of `uavsim/Swarm-v0`. It is global, so use it only to train a critic."""
        return self._core.encode_state()

    def action_masks(self) -> Bools:
        """Return a row for each of `possible_agents`, in the form that sb3-contrib's MaskablePPO takes."""
        return self._core.agent_actions.compute_masks(self._core.peers)

    def get_result(self) -> RunResult:
        """Return what `uavsim.run` returns, for the latest episode that has ended."""
        return self.runner.get_result()

    def render(self) -> Any:
        return self._core.render_frame()

    def _index_by_agent(self, rows: Any) -> ByAgent[Any]:
        return dict(zip(self.possible_agents, rows, strict=True))

    def _build_infos(self, **entries: Any) -> ByAgent[dict[str, Any]]:
        info = self._core.build_info() | entries
        if not self._core.is_discrete:
            return {agent: info.copy() for agent in self.possible_agents}
        return self._index_by_agent(
            info | {"action_mask": self._layout.split_masks(row[None])} for row in self.action_masks()
        )
