"""A stable-baselines3 VecEnv in which all agents of several parallel environments share one policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uavsim.envs.parallel_env import ParallelSwarmEnv
from uavsim.errors import InputError, require_extra

with require_extra("torch", "uavsim.envs.sb3"):
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn


class SharedPolicyVecEnv(VecEnv):
    """Has a row for each UAV of each of `envs`, which may differ in size. A swarm is reset when its episode ends."""

    def __init__(self, envs: ParallelSwarmEnv | Sequence[ParallelSwarmEnv]) -> None:
        self.envs = [envs] if isinstance(envs, ParallelSwarmEnv) else list(envs)
        if not self.envs or len(set(self.envs)) < len(self.envs):
            raise InputError("must be one or more environments, each from its own make_parallel_env call.", "envs")
        self._rows = [(env, uav) for env in self.envs for uav in range(len(env.possible_agents))]
        first_spaces, *other_spaces = ((env.observation_space("uav_0"), env.action_space("uav_0")) for env in self.envs)
        if different_spaces := next((spaces for spaces in other_spaces if spaces != first_spaces), None):
            raise InputError(f"must have equal spaces, but have {first_spaces} and {different_spaces}.", "envs")
        super().__init__(len(self._rows), *first_spaces)

    def reset(self) -> VecEnvObs:
        results = [env.reset(seed) for env, seed in zip(self.envs, self._seeds, strict=False)]
        self._reset_seeds()
        self.reset_infos = [info for _, infos in results for info in infos.values()]
        return np.array([row for observations, _ in results for row in observations.values()])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rows, actions = [], iter(self._actions)
        for env in self.envs:
            observations, rewards, _, truncations, infos = env.step({agent: next(actions) for agent in env.agents})
            if has_ended := not env.agents:
                for agent, info in infos.items():
                    info |= {"terminal_observation": observations[agent], "TimeLimit.truncated": truncations[agent]}
                observations, _ = env.reset()
            rows += [(observations[agent], rewards[agent], has_ended, infos[agent]) for agent in env.agents]
        columns = list(zip(*rows, strict=True))
        return np.array(columns[0]), np.array(columns[1], np.float32), np.array(columns[2]), list(columns[3])

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [env.render() for env in self.envs]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._rows[index][0], attr_name) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for index in self._get_indices(indices):
            setattr(self._rows[index][0], attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Call the method once for each swarm. A row gets its own part of `action_masks`, and other results whole."""
        rows = [self._rows[index] for index in self._get_indices(indices)]
        results = {env: getattr(env, method_name)(*args, **kwargs) for env in dict(rows)}
        return [results[env][uav] if method_name == "action_masks" else results[env] for env, uav in rows]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
