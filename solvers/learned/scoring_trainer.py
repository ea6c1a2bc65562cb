"""Training, with sb3-contrib's MaskablePPO, of a policy that scores each valid action with shared weights."""

from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from sb3_contrib import MaskablePPO
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import Tensor, nn

from uavsim.learning.loop import use_single_thread

from .policy_file import ActorPolicy
from .trainer import Fraction, PolicyTrainer, PositiveFraction, PpoConfig, SmallCount, export_actor


class _ActorCritic(nn.Module):
    """The actor scores each valid action with shared weights. The critic uses softmax and mean pooling."""

    def __init__(self, option_count: int, context_count: int, width: int) -> None:
        super().__init__()
        input_size = option_count + context_count
        self.actor = nn.Sequential(*create_mlp(input_size, 1, [width, width]))
        self.critic = nn.Sequential(*create_mlp(option_count + input_size, 1, [2 * width, 2 * width]))
        for network, output_gain in ((self.actor, 0.01), (self.critic, 0.1)):
            network.apply(partial(BasePolicy.init_weights, gain=2**0.5))
            BasePolicy.init_weights(network[-1], output_gain)

    def forward(self, observation: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        logits, options = self.forward_actor(observation), observation["options"]
        mask = options[:, :, 0]
        weights = torch.stack([logits.detach().softmax(dim=1), mask / mask.sum(dim=1, keepdim=True)], dim=1)
        return logits, self.critic(torch.cat([(weights @ options).flatten(1), observation["context"]], dim=1))

    def forward_actor(self, observation: dict[str, Tensor]) -> Tensor:
        options = observation["options"]
        samples, actions = options[:, :, 0].nonzero(as_tuple=True)  # skips the masked actions, which are the majority
        logits = self.actor(torch.cat([options[samples, actions], observation["context"][samples]], dim=1))
        return torch.full(options.shape[:2], -1e8).index_put((samples, actions), logits[:, 0])

    def forward_critic(self, observation: dict[str, Tensor]) -> Tensor:
        return self.forward(observation)[1]


class _IdentityExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any) -> None:
        super().__init__(observation_space, features_dim=1)

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        return observation


class ScoringConfig(PpoConfig):
    """The hyperparameters of PPO, with the defaults of `ppo`."""

    environments: SmallCount = Field(128, description="Parallel environments")
    rollout_steps: Annotated[int, Field(ge=2, le=1024)] = Field(32, description="Steps per environment between updates")
    epochs: Annotated[int, Field(ge=1, le=100)] = Field(3, description="Passes over a rollout in each update")
    gae_lambda: Fraction = Field(0.9, description="As in stable-baselines3")
    entropy: Fraction = Field(0.03, description="The entropy bonus, which decays linearly to 0")
    repeats: SmallCount = Field(4, description="Episodes per sampled problem, and runs per sampled scenario")
    learning_rate: PositiveFraction = Field(2e-3, description="The learning rate, which decays linearly to 0")


class ScoringPolicyTrainer(PolicyTrainer):
    """`arguments` are those of MaskablePPO. An observation has a `context`, and a row of `options` for each action.

    The first feature of a row is 1 if the action is valid, and otherwise 0. The actor's activation is ReLU.
    """

    algorithm_class: ClassVar[type[MaskablePPO]] = MaskablePPO

    @use_single_thread()
    def __init__(self, options: ScoringConfig, seed: int, steps: int, arguments: dict[str, Any]) -> None:
        self._options, self._total_steps = options, steps
        policy_arguments = {"features_extractor_class": _IdentityExtractor}
        self.algorithm = self.algorithm_class(
            "MultiInputPolicy", seed=seed, policy_kwargs=policy_arguments, **arguments
        )
        torch.manual_seed(seed)  # the initial weights must not depend on the default networks, which are discarded
        space = arguments["env"].observation_space
        self._network = _ActorCritic(space["options"].shape[1], space["context"].shape[0], options.width)
        policy: Any = self.algorithm.policy
        policy.mlp_extractor, policy.action_net, policy.value_net = self._network, nn.Identity(), nn.Identity()
        policy.optimizer = torch.optim.Adam(policy.parameters(), eps=1e-5, fused=True)

    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        """Train one round. The learning rate and the entropy bonus decay linearly to zero over all rounds."""
        decay_factor = max(0.0, 1 - (self.algorithm.num_timesteps + until_step) / (2 * self._total_steps))
        self.algorithm.lr_schedule = lambda _: decay_factor * self._options.learning_rate
        self.algorithm.ent_coef = decay_factor * self._options.entropy
        return super().advance(until_step, seed)

    def export_policy(self) -> ActorPolicy:
        return export_actor(self._network.actor, {})
