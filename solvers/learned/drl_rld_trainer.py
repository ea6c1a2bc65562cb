"""Training of the DRL-RLD agent: the paper's environment, and stable-baselines3's PPO with the paper's Table 2."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Self

import gymnasium
import torch
from pydantic import Field
from stable_baselines3 import PPO
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Categorical, Independent

from uavsim.learning.loop import use_single_thread
from uavsim.problems import Assignment, InfeasibleError, InputError, Ints, PlacementProblem, evaluate

from .drl_rld import DrlRldAgent, DrlRldSpec
from .policy_file import ActorPolicy, Float32Array
from .source import ProblemSource, RepeatingProblemSource
from .trainer import Fraction, PolicyTrainer, PositiveFraction, PpoConfig, export_actor

MAX_OUTPUT_COUNT = 100_000


def build_drl_rld_spec(problems: ProblemSource) -> DrlRldSpec:
    for name, values in (("swarm size", problems.host_counts), ("model", problems.models), ("area", problems.grids)):
        if len(values) > 1:
            reason = f"has {len(values)} {name}s, but drl_rld supports only one {name}. Use one {name}, or train ppo."
            raise InputError(reason, "scenario")
    (host_count,), (model,), (grid,) = problems.host_counts, problems.models, problems.grids
    if (output_count := host_count * len(model.layers) * problems.max_request_count) > MAX_OUTPUT_COUNT:
        reason = f"requires {output_count:,} outputs (hosts × layers × requests); the limit is {MAX_OUTPUT_COUNT:,}."
        raise InputError(f"{reason} Decrease problems.0.requests.", "scenario")
    return DrlRldSpec(host_count, model.name, len(model.layers), problems.max_request_count, grid[:2], grid[2:])


class DrlRldEnv(gymnasium.Env[Float32Array, Ints]):
    """An episode is `episode_steps` allocations in one formation, with one set of failed UAVs.

    The reward is equation 16: `reward_scale` divided by the evaluator's cost, or zero if any constraint is violated.
    """

    def __init__(self, problems: ProblemSource, episode_steps: int = 2, reward_scale: float = 1.0) -> None:
        self._problems, self._episode_steps, self._reward_scale = problems, episode_steps, reward_scale
        self._spec = spec = build_drl_rld_spec(problems)
        self.action_space = gymnasium.spaces.MultiDiscrete([spec.hosts] * (spec.requests * spec.layers))
        self.observation_space = gymnasium.spaces.Box(0, 1, (spec.state_size,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Float32Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.problem = self._problems.sample_problem(self.np_random)
        self._step_count = self._violation_count = 0
        self._idle_state = self._spec.build_idle_state(self.problem)
        return self._idle_state.copy(), {}

    def step(self, action: Ints) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        allocation = self._spec.decode_action(self.problem.requests, action)
        try:
            reward = self._reward_scale / max(evaluate(self.problem, [hosts for _, hosts in allocation]).cost, 1e-9)
        except InfeasibleError:
            reward = 0.0
            self._violation_count += 1
        self._step_count += 1
        terminated = self._step_count >= self._episode_steps
        info = {"violation_share": self._violation_count / self._step_count} if terminated else {}
        return self._spec.build_state(self._idle_state, self.problem, allocation), reward, terminated, False, info


class _VectorizedMultiCategorical(CategoricalDistribution):
    """Equivalent to MultiCategoricalDistribution with equal sizes, but without its Python loop over the layers."""

    def proba_distribution(self, action_logits: torch.Tensor) -> Self:
        logits = action_logits.view(len(action_logits), -1, self.action_dim)
        self._per_layer = Categorical(logits=logits, validate_args=False)
        self.distribution = Independent(self._per_layer, 1, validate_args=False)  # type: ignore[assignment]
        return self

    def mode(self) -> torch.Tensor:
        return torch.argmax(self._per_layer.logits, dim=2)


def _build_optimizer(policy: ActorCriticPolicy, actor_lr: float, critic_lr: float) -> torch.optim.Adam:
    """Return Adam with separate learning rates for the actor and the critic, as in Table 2."""

    def restore_learning_rates(*_: Any) -> None:  # before each update, PPO sets all parameter groups to one rate
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = actor_lr, critic_lr

    actor_parameters = [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()]
    critic_parameters = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
    optimizer = torch.optim.Adam([{"params": actor_parameters}, {"params": critic_parameters}], eps=1e-5, fused=True)
    optimizer.register_step_pre_hook(restore_learning_rates)
    return optimizer


class DrlRldTrainer(PolicyTrainer):
    """Trains the policy of the `drl_rld` solver."""

    kind = "drl_rld"
    episode_metric_names = ("violation_share",)

    class Options(PpoConfig):
        discount: Fraction = Field(0.99, description="The discount factor")
        actor_learning_rate: PositiveFraction = Field(3e-4, description="As in Table 2")
        critic_learning_rate: PositiveFraction = Field(1e-3, description="As in Table 2")
        episode_steps: Annotated[int, Field(ge=1)] = Field(
            2, description="Allocations per episode. With 1, `discount` has no effect"
        )
        reward_scale: Annotated[float, Field(gt=0, le=1e12)] = Field(
            1.0, description="A in equation 16. Best near a random allocation's latency"
        )

    @use_single_thread()
    def __init__(self, options: Options, seed: int, steps: int, problems: ProblemSource) -> None:
        self._spec = build_drl_rld_spec(problems)
        self.problems = RepeatingProblemSource(problems, options.repeats)
        make_env = partial(DrlRldEnv, self.problems, options.episode_steps, options.reward_scale)
        arguments = options.build_ppo_arguments(make_env)
        arguments["policy_kwargs"] = {"net_arch": [options.width, options.width]}
        self.algorithm = PPO("MlpPolicy", gamma=options.discount, seed=seed, **arguments)
        policy = self.algorithm.policy
        policy.action_dist = _VectorizedMultiCategorical(self._spec.hosts)
        policy.optimizer = _build_optimizer(policy, options.actor_learning_rate, options.critic_learning_rate)

    def export_policy(self) -> ActorPolicy:
        policy = self.algorithm.policy
        return export_actor([*policy.mlp_extractor.policy_net, policy.action_net], asdict(self._spec))

    def solver(self) -> Callable[[PlacementProblem], Assignment]:
        return DrlRldAgent(self.export_policy())
