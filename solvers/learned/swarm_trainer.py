"""Training of the `swarm_ppo` policy in running simulations."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uavsim.arrays import compute_mean
from uavsim.problems import InputError

from .scoring_trainer import ScoringConfig, ScoringPolicyTrainer
from .source import RunSource
from .swarm import SwarmAgent
from .swarm_environment import SwarmVecEnv
from .trainer import Fraction, SmallCount

_REFERENCE_CONTROLLERS = ("follow_users", "hover")
_EVALUATION_METRICS = ("mean_latency_s", "delivered_share")


class SwarmPpoTrainer(ScoringPolicyTrainer):
    """Trains the policy of the `swarm_ppo` controller. A step is one decision of one UAV.

    `environments` counts the UAVs of a rollout, and `rollout_steps` the decisions of an episode. The reward is the
    increase of `mpc`'s latency estimate if that UAV had no links. It is large where the other UAVs do badly, so it need
    not increase: read `latency_s` in the learning curve instead.
    """

    kind = "swarm_ppo"
    episode_metric_names = ("latency_s",)

    class Options(ScoringConfig):
        entropy: Fraction = Field(0.01, description="The entropy bonus, which decays linearly to 0")
        discount: Fraction = Field(0.95, description="The discount factor per decision")
        evaluation_runs: Annotated[int, Field(ge=1, le=1000)] = Field(5, description="Held-out runs in training.json")
        repeats: SmallCount = Field(4, description="Control steps for which a decision holds")

    def __init__(self, options: Options, seed: int, steps: int, runs: RunSource) -> None:
        for scenario in runs.scenarios:
            if scenario.mobility.model != "controlled" or not scenario.num_users:
                raise InputError('must have [[users]] and mobility.model = "controlled".', "scenario")
        environment = SwarmVecEnv(runs, options.environments, options.rollout_steps, options.repeats)
        super().__init__(options, seed, steps, options.build_ppo_arguments(environment) | {"gamma": options.discount})
        self._runs, self._evaluation_run_count = runs, options.evaluation_runs

    def evaluate(self, directory: Path) -> dict[str, Any]:
        """Return the mean metrics of the policy and the reference controllers, on seeds that training never uses."""
        rng, policy = np.random.default_rng(0), self.export_policy()
        summaries: dict[str, list[dict[str, Any]]] = {name: [] for name in (self.kind, *_REFERENCE_CONTROLLERS)}
        for seed in range(self._evaluation_run_count):
            scenario = self._runs.sample_scenario(rng).model_copy(update={"seed": seed})
            for name, runs in summaries.items():
                controller = SwarmAgent(policy) if name == self.kind else name
                runs.append(self._runs.start_simulation(scenario, controller).finish().summary)
        return {
            name: {metric: _compute_mean([run[metric] for run in runs]) for metric in _EVALUATION_METRICS}
            for name, runs in summaries.items()
        }


def _compute_mean(values: list[float | None]) -> float | None:
    return compute_mean(np.array([value for value in values if value is not None]))
