"""The options and episodes that the Gymnasium and PettingZoo environments share."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.envs.agent_actions import AgentActions
from uavsim.envs.episodes import EpisodeRunner
from uavsim.envs.features import FeatureEncoder, Features
from uavsim.envs.steps import REWARD_FUNCTIONS, RewardFunction, Step
from uavsim.errors import InputError, format_suggestion
from uavsim.scenario import ScenarioSource
lazy from uavsim.envs.rendering import FrameRenderer

METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class EnvCore:
    """The state that all environments share. They pass their keywords to this class.

    Args:
        scenario: As in `uavsim.run`. A scenario without `[control]` gets that table's defaults.
        overrides: As in `uavsim.run`. To steer the UAVs of any scenario, pass `{"mobility": {"model": "controlled"}}`.
        actions: The agent's actions, by default `velocity_mps` and `offload` where they apply. The scenario's
            controller, `control.offloading` or solver decides the others. A controller is skipped if these cover its
            attribute `action_names`.
        discrete: Whether the action space is a `MultiDiscrete` rather than a `Box`. By default it is if `offload` is
            the only action.
        reward: The name of a reward, or a function of a `Step`. The default is `latency`, or `rate` without requests.
        observation: A function from an `Observation` to an array, in place of the default vector. With an agent for
            each UAV, it also receives that UAV's index.
        include_result: Whether the last `info` has the `result`. Otherwise only `get_result` builds the tables.
        render_mode: With "rgb_array", `render` returns a top view of 640 × 640 pixels.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        *,
        overrides: Mapping[str, Any] | None = None,
        actions: Sequence[str] | str | None = None,
        discrete: bool | None = None,
        reward: str | RewardFunction | None = None,
        observation: Callable[..., Any] | None = None,
        include_result: bool = False,
        render_mode: Literal["rgb_array"] | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f'must be "rgb_array" or None, not {render_mode!r}.', "render_mode")
        if not (observation is None or callable(observation)):
            hint = 'For local observations, pass overrides={"control.observation": "local"}.'
            raise InputError(f"must be a function, not {observation!r:.60}. {hint}", "observation")
        self.runner = runner = EpisodeRunner(scenario, overrides, actions)
        self.is_discrete = runner.actions == ("offload",) if discrete is None else discrete
        self.render_mode, self._observe, self._include_result = render_mode, observation, include_result
        self._reward_function = _select_reward(reward, has_requests=len(runner.observation.sources) > 0)
        runner.samples_energy = callable(reward) or reward == "latency_energy"
        self._encoder = FeatureEncoder(runner.scenario, runner.observation)
        self._shape: tuple[int, ...] | None = None  # of the result of `_observe`
        self.peers: Ints = np.empty((0, 0), np.int64)  # of the latest `observe_agents`

    @cached_property
    def agent_actions(self) -> AgentActions:
        return AgentActions(self.runner, self.is_discrete)

    def create_observation_space(self, shape: tuple[int, ...]) -> spaces.Space[Any]:
        bound = _MAX_FLOAT32 if self._observe else 1
        return spaces.Box(-bound, bound, shape, np.float32)

    def encode_state(self) -> Features:
        return self._encoder.encode_swarm(self.runner.observation)

    def observe_swarm(self) -> Features:
        return self._convert_features(self._observe(self.runner.observation)) if self._observe else self.encode_state()

    def observe_agents(self) -> Features:
        """Return a row for each UAV, from its local observation if the scenario has those."""
        observations = list(self.runner.control.local_observations)
        features, self.peers = self._encoder.encode_agents(observations)
        if observe := self._observe:
            return np.stack([self._convert_features(observe(item, uav)) for uav, item in enumerate(observations)])
        return features

    def step_agents(self, actions: Sequence[Any]) -> Step:
        self.runner.check_running()
        self.runner.control.set_local_commands(self.agent_actions.decode_actions(actions, self.peers))
        return self.runner.step()

    def compute_reward(self, step: Step) -> float | Floats:
        """Return the reward of the swarm, or one for each UAV."""
        value = self._reward_function(step)
        if type(value) is float and math.isfinite(value):
            return value
        rewards = np.asarray(value, np.float64)
        if rewards.shape not in ((), (step.after.num_uavs,)) or not np.isfinite(rewards).all():
            reason = f"returned {value!r:.60} at {step.after.time_s:g} s. Return a finite number, or one for each UAV."
            raise InputError(reason, "reward")
        return rewards

    def build_info(self) -> dict[str, Any]:
        runner = self.runner
        info: dict[str, Any] = {"time_s": runner.observation.time_s}
        if runner.has_ended:
            info |= runner.build_totals() | ({"result": runner.get_result()} if self._include_result else {})
        return info

    def render_frame(self) -> NDArray[np.uint8] | None:
        return self._renderer.draw_frame(self.runner.simulation, self.runner.observation) if self.render_mode else None

    @cached_property
    def _renderer(self) -> FrameRenderer:
        return FrameRenderer(self.runner.scenario, self.runner.observation)

    def _convert_features(self, value: Any) -> Features:
        features = np.array(value, np.float32, ndmin=1)
        self._shape = self._shape or features.shape
        if features.shape != self._shape:
            reason = f"the shape {features.shape}, and earlier {self._shape}. Return one shape."
        elif not np.isfinite(features).all():
            reason = f"NaN or infinity in entry {np.isfinite(features).argmin()}. Replace unknown values with a number."
        else:
            return features
        raise InputError(f"at {self.runner.observation.time_s:g} s, the function returned {reason}", "observation")


def _select_reward(reward: str | RewardFunction | None, has_requests: bool) -> RewardFunction:
    if callable(reward):
        return reward
    name = ("latency" if has_requests else "rate") if reward is None else reward
    if name not in REWARD_FUNCTIONS:
        raise InputError(f'there is no reward "{name}". {format_suggestion(str(name), REWARD_FUNCTIONS)}', "reward")
    if name != "rate" and not has_requests:
        raise InputError(f'"{name}" requires [[requests]]. Use "rate", or a function.', "reward")
    return REWARD_FUNCTIONS[name]
