"""`uavsim/Swarm-v0`: the Gymnasium environment in which one agent controls the swarm."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from uavsim.arrays import Bools
from uavsim.envs.core import METADATA, EnvCore
from uavsim.envs.features import Features
from uavsim.envs.steps import Step
from uavsim.envs.swarm_actions import SwarmActions
from uavsim.errors import ControllerError
from uavsim.problems import Observation
from uavsim.results import RunResult
from uavsim.scenario import ScenarioSource


class SwarmEnv(gymnasium.Env[Features, Any]):
    """An episode is a run, and a step is one control interval.

    Under `control.observation = "local"`, observations and actions are those of the PettingZoo agents, concatenated.
    `options` are the keywords of `EnvCore`.
    """

    metadata = METADATA

    def __init__(self, scenario: ScenarioSource = "edge_15uav", **options: Any) -> None:
        self._core = core = EnvCore(scenario, **options)
        self.runner, self.render_mode = core.runner, core.render_mode
        assert self.runner.scenario.control
        self._is_local = self.runner.scenario.control.observation == "local"
        self._swarm_actions = SwarmActions(self.runner, core.is_discrete)
        self._layout = core.agent_actions.layout if self._is_local else self._swarm_actions.layout
        self.action_space = self._layout.create_space(self._layout.row_count)
        self.observation_space = core.create_observation_space(self._observe().shape)

    @property
    def observation(self) -> Observation:
        """The global observation of the current step, as a controller receives it."""
        return self.runner.observation

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Features, dict[str, Any]]:
        super().reset(seed=seed)
        self.runner.reset(seed)
        return self._observe(), self._build_info() | {"seed": self.runner.simulation.scenario.seed}

    def step(self, action: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        """`action` is an element of `action_space`, or a dictionary in physical units, as a controller returns."""
        reward, runner = self._core.compute_reward(self._apply_action(action)), self.runner
        reward, is_truncated = reward if isinstance(reward, float) else float(reward.mean()), runner.is_truncated
        return self._observe(), reward, runner.has_ended and not is_truncated, is_truncated, self._build_info()

    def action_masks(self) -> Bools:
        """Return whether each alternative is valid, in the form that sb3-contrib's MaskablePPO takes."""
        return self._compute_masks().ravel()

    def get_result(self) -> RunResult:
        """Return what `uavsim.run` returns, for the latest episode that has ended."""
        return self.runner.get_result()

    def render(self) -> Any:
        return self._core.render_frame()

    def _observe(self) -> Features:
        return self._core.observe_agents().ravel() if self._is_local else self._core.observe_swarm()

    def _apply_action(self, action: Any) -> Step:
        if type(action) is not np.ndarray and isinstance(action, Mapping):
            return self.runner.step(action)
        if not self._is_local:
            self.runner.check_running()
            self.runner.control.set_commands(self._swarm_actions.decode_action(action))
            return self.runner.step()
        shape = self.observation.num_uavs, self._layout.size
        if np.shape(action) not in (shape, self.action_space.shape):
            expected = f"{self.action_space.shape}, with {shape[1]} entries for {' and '.join(self.runner.actions)}"
            raise ControllerError(f"the action must have the shape {expected} of each UAV, not {np.shape(action)}")
        return self._core.step_agents(list(np.reshape(action, shape)))

    def _compute_masks(self) -> Bools:
        core = self._core
        return core.agent_actions.compute_masks(core.peers) if self._is_local else self._swarm_actions.compute_masks()

    def _build_info(self) -> dict[str, Any]:
        info = self._core.build_info()
        if self._core.is_discrete:
            info["action_mask"] = self._layout.split_masks(self._compute_masks())
        return info
