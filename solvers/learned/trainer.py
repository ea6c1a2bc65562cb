"""The base class of the policy trainers, which runs stable-baselines3's PPO one round at a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from uavsim.learning.loop import export_state, restore_state, use_single_thread
from uavsim.problems import InputError

from .policy_file import ActorPolicy, write_policy
from .source import RepeatingProblemSource

PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
SmallCount = Annotated[int, Field(ge=1, le=1024)]


class PpoConfig(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    """The hyperparameters of PPO, with the defaults of `drl_rld`."""

    environments: SmallCount = Field(64, description="Parallel environments")
    rollout_steps: Annotated[int, Field(ge=2, le=1024)] = Field(16, description="Steps per environment between updates")
    minibatches: SmallCount = Field(8, description="Minibatches in each pass over a rollout")
    epochs: Annotated[int, Field(ge=1, le=100)] = Field(8, description="Passes over a rollout in each update")
    width: SmallCount = Field(64, description="Units in each of the actor's two hidden layers")
    clip_range: PositiveFraction = Field(0.2, description="As in stable-baselines3")
    gae_lambda: Fraction = Field(0.95, description="As in stable-baselines3")
    entropy: Fraction = Field(0.0, description="The entropy bonus")
    repeats: SmallCount = Field(16, description="Episodes per sampled problem, and runs per sampled scenario")

    def build_ppo_arguments(self, make_env: Callable[[], gymnasium.Env[Any, Any]] | VecEnv) -> dict[str, Any]:
        """Return the keyword arguments of stable-baselines3's PPO, with `make_env` as a vectorised environment."""
        batch_size = self.environments * self.rollout_steps // self.minibatches
        if self.rollout_steps % self.minibatches or batch_size < 2:
            reason = f"must divide rollout_steps ({self.rollout_steps}) and leave at least 2 steps per minibatch"
            raise InputError(f"{reason}, not {self.minibatches}.", "options.minibatches")
        return {
            "env": make_env if isinstance(make_env, VecEnv) else DummyVecEnv([make_env] * self.environments),
            "n_steps": self.rollout_steps,
            "batch_size": batch_size,
            "n_epochs": self.epochs,
            "clip_range": self.clip_range,
            "gae_lambda": self.gae_lambda,
            "ent_coef": self.entropy,
            "device": "cpu",
        }


class PolicyTrainer(ABC):
    """A trainer for `uavsim train`. Each round is seeded separately, so resuming does not change the result."""

    kind: ClassVar[str]
    episode_metric_names: ClassVar[tuple[str, ...]]  # keys of an episode's final `info`
    algorithm: OnPolicyAlgorithm
    problems: RepeatingProblemSource | None = None

    @abstractmethod
    def export_policy(self) -> ActorPolicy: ...

    @use_single_thread()
    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        """Train until the first update at or after `until_step`, and return means over the finished episodes."""
        algorithm, running_rewards = self.algorithm, np.zeros(self.algorithm.n_envs)
        metrics: dict[str, list[float]] = {name: [] for name in ("reward", *self.episode_metric_names)}

        def record_step(step_locals: dict[str, Any], _globals: dict[str, Any]) -> bool:
            running_rewards[:] += step_locals["rewards"]
            for index in np.flatnonzero(step_locals["dones"]):
                for name, values in metrics.items():
                    values.append(running_rewards[index] if name == "reward" else step_locals["infos"][index][name])
                running_rewards[index] = 0
            return True  # False would abort the training

        assert algorithm.env is not None
        algorithm.set_logger(Logger(None, []))  # the default logger creates a temporary directory
        algorithm.set_random_seed(seed)
        algorithm.set_env(algorithm.env, force_reset=True)  # each round starts new episodes, on new problems
        if self.problems:
            self.problems.cached_problems.clear()
        step_count = until_step - algorithm.num_timesteps
        algorithm.learn(step_count, record_step, log_interval=10**9, reset_num_timesteps=False)
        means = {name: float(np.mean(values)) if values else np.nan for name, values in metrics.items()}
        return {"step": algorithm.num_timesteps, "episodes": len(metrics["reward"])} | means

    def state(self) -> dict[str, NDArray[Any]]:
        return export_state(self._get_checkpoint_components()) | {"step": np.array([self.algorithm.num_timesteps])}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        # Checkpoints of uavsim 0.1.0 have a slash between a parameter's index and the name of its moment.
        arrays = {re.sub(r"^(optimiser/\d+)/", r"\1.", key): array for key, array in state.items()}
        restore_state(self._get_checkpoint_components(), arrays)
        self.algorithm.num_timesteps = int(state["step"][0])

    def _get_checkpoint_components(self) -> dict[str, torch.nn.Module | torch.optim.Optimizer]:
        return {"network": self.algorithm.policy, "optimiser": self.algorithm.policy.optimizer}

    def write(self, directory: Path, recipe_text: str) -> None:
        write_policy(directory / "policy.safetensors", self.kind, self.export_policy(), recipe_text)


def export_actor(modules: Iterable[torch.nn.Module], metadata: dict[str, Any]) -> ActorPolicy:
    """Copy the linear layers among `modules` into a policy that runs without torch."""
    layers = [(module.weight.detach(), module.bias.detach()) for module in modules if type(module) is torch.nn.Linear]
    return ActorPolicy([(weight.numpy().T.copy(), bias.numpy().copy()) for weight, bias in layers], metadata)
