"""The training environment of `swarm_ppo`: running simulations, with one row of a vectorised environment per UAV."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from uavsim.problems import Floats, Ints

from ..control.latency import LatencyEstimator
from ..control.scene import Scene
from .policy_file import Float32Array
from .source import RunSource
from .swarm_features import CONTEXT_FEATURE_COUNT, MOVE_COUNT, OPTION_FEATURE_COUNT, compute_features, decode_actions

_REWARD_SCALE = 0.2  # in tasks. Larger rewards, as for the only route of a user, grow logarithmically


def compute_difference_rewards(scene: Scene) -> Floats:
    """Return by UAV how much the estimated number of unfinished tasks would increase without that UAV's links."""
    rate_bps, estimator = scene.observation.rate_bps, LatencyEstimator(scene)
    rewards, candidate_rates_bps = np.zeros(scene.observation.num_uavs), np.zeros((2, 2, len(rate_bps)))
    for uav in scene.uavs.tolist():
        candidate_rates_bps[:, 0] = rate_bps[uav], rate_bps[:, uav]
        cost, cost_without_uav = estimator.estimate_costs(rate_bps, uav, candidate_rates_bps)
        rewards[uav] = cost_without_uav - cost
    return rewards


class _Episode:
    """One simulation, whose first `agent_count` UAVs are agents. The others hold their positions."""

    def __init__(self, simulation: Any, max_agent_count: int) -> None:
        self._simulation, self.scene = simulation, Scene(simulation.advance_to_control())
        self.agent_count = min(self.scene.observation.num_uavs, max_agent_count)
        self.has_ended = False

    def advance(self, actions: Ints, step_count: int) -> Floats:
        """Fly toward the waypoints of `actions` for `step_count` control steps, and return the agents' rewards."""
        waypoints = decode_actions(self.scene, np.pad(actions, (0, self.scene.observation.num_uavs - len(actions))))
        for _ in range(step_count):
            self._simulation.control.set_action({"velocity_mps": waypoints.compute_velocities_mps(self.scene)})
            if (observation := self._simulation.advance_to_control()) is None:
                self.has_ended = True
                break
            self.scene = Scene(observation)
        return compute_difference_rewards(self.scene)[: self.agent_count]

    def compute_mean_latency_s(self) -> float:
        """Return the mean time that the tasks have spent in the system so far, delivered or not."""
        state = self._simulation.task_port.read_state()
        return float(state.unfinished_integral_s.sum() / max(state.arrived_count.sum(), 1))


class SwarmVecEnv(VecEnv):
    """Fills `agent_count` rows with the UAVs of sampled scenarios. All episodes are truncated together."""

    def __init__(self, runs: RunSource, agent_count: int, episode_steps: int, repeat_count: int) -> None:
        self._runs, self._episode_steps, self._repeat_count = runs, episode_steps, repeat_count
        self._rng = np.random.default_rng(0)
        action_count = MOVE_COUNT + max(scenario.num_users for scenario in runs.scenarios)
        self._shapes = {"options": (action_count, OPTION_FEATURE_COUNT), "context": (CONTEXT_FEATURE_COUNT,)}
        boxes = {name: spaces.Box(-np.inf, np.inf, shape) for name, shape in self._shapes.items()}
        super().__init__(agent_count, spaces.Dict(list(boxes.items())), spaces.Discrete(action_count))

    def reset(self) -> dict[str, Float32Array]:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
            self._reset_seeds()
        self._episodes: list[tuple[slice, _Episode]] = []
        self._step_count = row = 0
        while row < self.num_envs:
            simulation = self._runs.start_simulation(self._runs.sample_scenario(self._rng), "hover")
            episode = _Episode(simulation, self.num_envs - row)
            self._episodes.append((slice(row, row := row + episode.agent_count), episode))
        return self._build_observations()

    def step_async(self, actions: Ints) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        rewards = np.zeros(self.num_envs, np.float32)
        for rows, episode in self._episodes:
            rewards[rows] = episode.advance(self._actions[rows], self._repeat_count)
        rewards[:] = _REWARD_SCALE * np.arcsinh(rewards / _REWARD_SCALE)
        observations, self._step_count = self._build_observations(), self._step_count + 1
        if self._step_count < self._episode_steps and not any(episode.has_ended for _, episode in self._episodes):
            return observations, rewards, np.zeros(self.num_envs, bool), [{}] * self.num_envs
        latency_s = np.mean([episode.compute_mean_latency_s() for _, episode in self._episodes])
        infos = [
            {"TimeLimit.truncated": True, "latency_s": latency_s}
            | {"terminal_observation": {name: values[row] for name, values in observations.items()}}
            for row in range(self.num_envs)
        ]
        return self.reset(), rewards, np.ones(self.num_envs, bool), infos

    def _build_observations(self) -> dict[str, Float32Array]:
        """Pad the options with zeros. An option's first feature is its mask."""
        observations = {name: np.zeros((self.num_envs, *shape), np.float32) for name, shape in self._shapes.items()}
        for rows, episode in self._episodes:
            options, context = compute_features(episode.scene, np.arange(episode.agent_count))
            observations["options"][rows, : options.shape[1]], observations["context"][rows] = options, context
        self._action_masks = observations["options"][:, :, 0] > 0
        return observations

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # stable-baselines3 reads `render_mode`, and tests for `action_masks`

    def set_attr(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def env_method(self, *args: Any, **kwargs: Any) -> list[Any]:
        """MaskablePPO calls only `action_masks`."""
        return list(self._action_masks)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._episodes = []
