"""Training of the `ppo` policy on sampled problems and in running simulations."""

from functools import partial
from typing import Annotated

from pydantic import Field

from .environment import PlacementEnv
from .policy_file import ActorPolicy
from .ppo import QUEUE_FEATURES_KEY, PpoAgent
from .run_rollouts import MixedRolloutPPO, RunRollouts
from .scoring_trainer import ScoringConfig, ScoringPolicyTrainer
from .source import ProblemSource, RepeatingProblemSource, RunSource


class PpoTrainer(ScoringPolicyTrainer):
    """Trains the policy of the `ppo` solver. With `runs`, they supply half of the steps, and it sees queues."""

    kind = "ppo"
    episode_metric_names = ("unplaced",)
    algorithm_class = MixedRolloutPPO
    algorithm: MixedRolloutPPO

    class Options(ScoringConfig):
        penalty: Annotated[float, Field(ge=0)] = Field(1.0, description="The cost of an unplaced or late request")

    def __init__(
        self, options: Options, seed: int, steps: int, problems: ProblemSource, runs: RunSource | None = None
    ) -> None:
        self.problems = RepeatingProblemSource(problems, options.repeats)
        make_env = partial(PlacementEnv, self.problems, options.penalty, runs)
        super().__init__(options, seed, steps, options.build_ppo_arguments(make_env) | {"gamma": 1.0})
        self._runs, self._penalty = runs, options.penalty

    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        if not self._runs:
            return super().advance(until_step, seed)
        rollouts = RunRollouts(self._runs, self.export_policy, self._options.repeats, self._penalty, seed)
        self.algorithm.run_rollouts = rollouts
        return super().advance(until_step, seed) | rollouts.compute_metrics()

    def export_policy(self) -> ActorPolicy:
        return super().export_policy()._replace(metadata={QUEUE_FEATURES_KEY: True} if self._runs else {})

    def solver(self) -> PpoAgent:
        return PpoAgent(self.export_policy())
