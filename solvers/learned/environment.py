"""The Gymnasium environment for the placement problem."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from uavsim.problems import Assignment, Bools, InputError, evaluate

from .features import MAX_FEATURE_MAGNITUDE, Features
from .placing import Placing, count_actions, count_features
from .queues import get_empty_queues
from .source import ProblemSource, RunSource

type Observation = dict[str, Features]
_MAX_SAMPLE_COUNT = 1000


class PlacementEnv(gymnasium.Env[Observation, np.int64]):
    """An episode places one sampled problem. Actions alternately select a host and the number of layers that it runs.

    The rewards of an episode sum to −log(cost / lower bound) − `penalty` × unplaced requests. The cost is the
    evaluator's cost plus a fixed cost per unplaced request, and the lower bound is a constant of the problem.
    With `runs`, the spaces also cover their hosts, their models and the queue features, which are zero here.

    `observation["options"]` has a row of features for each action. Its first entry is 1 where the action is valid, and
    masked rows are zero. `observation["context"]` has the features that all actions share; the one at index 12 is 0
    when the action is a host, and 1 when it is a layer count. The index after the last host skips the request.
    """

    def __init__(self, problems: ProblemSource, penalty: float = 1.0, runs: RunSource | None = None) -> None:
        self._problems, self._penalty, self._queues = problems, penalty, get_empty_queues() if runs else None
        sources: list[ProblemSource | RunSource] = [problems, runs] if runs else [problems]
        max_layer_count = max(len(model.layers) for source in sources for model in source.models)
        self._action_count = count_actions(max(max(source.host_counts) for source in sources), max_layer_count)
        self.action_space = spaces.Discrete(self._action_count)
        bounds = -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE
        option_count, context_count = count_features(runs is not None)
        self.observation_space: spaces.Space[Any] = spaces.Dict(
            options=spaces.Box(*bounds, (self._action_count, option_count)),
            context=spaces.Box(*bounds, (context_count,)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        """Sample problems until one has a step with more than one valid action."""
        super().reset(seed=seed)
        for _ in range(_MAX_SAMPLE_COUNT):
            self.problem = self._problems.sample_problem(self.np_random)
            self._placing, self._score = Placing(self.problem, self._action_count, self._queues), 0.0
            if not self._placing.done:
                return self._get_observation(), {}
        reason = f"none of {_MAX_SAMPLE_COUNT} sampled problems has more than one valid action."
        raise InputError(f"{reason} Add UAVs, or check their routes.")

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action`. A masked action leaves the current request unplaced."""
        placing, previous_score = self._placing, self._score
        if placing.done:
            raise gymnasium.error.ResetNeeded("the episode has terminated: call reset()")
        placing.choose(int(action))
        cost_ratio = placing.estimated_cost / placing.cost_lower_bound
        self._score = -math.log(cost_ratio) - self._penalty * placing.unplaced_count
        info: dict[str, Any] = {}
        if placing.done:
            evaluation = evaluate(self.problem, placing.assignment)
            info = {"cost": evaluation.cost, "unplaced": evaluation.unplaced}
        return self._get_observation(), self._score - previous_score, placing.done, False, info

    def action_masks(self) -> Bools:
        """Return the mask of valid actions. sb3-contrib requires this method name."""
        return self._placing.mask

    @property
    def assignment(self) -> Assignment:
        return self._placing.assignment

    def _get_observation(self) -> Observation:
        return {"options": self._placing.options.copy(), "context": self._placing.context.copy()}
