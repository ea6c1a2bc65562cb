"""A placement as a sequence of actions: for each request a host, its layer count, the next host, and so on."""

import numpy as np

from uavsim.problems import Bools, PlacementProblem

from ..common.packed import UNPLACED, pack_problem
from .features import CONTEXT_FEATURE_COUNT, OPTION_FEATURE_COUNT
from .queue_features import QUEUE_CONTEXT_FEATURE_COUNT, QUEUE_OPTION_FEATURE_COUNT
from .queues import Queues, get_empty_queues
from .transitions import FIRST_STEP, PROGRESS, apply_action, create_state


def count_actions(host_count: int, layer_count: int) -> int:
    return max(host_count + 1, layer_count)


def count_features(has_queue_features: bool) -> tuple[int, int]:
    """Return the number of features of each action, and of the context."""
    return (
        OPTION_FEATURE_COUNT + has_queue_features * QUEUE_OPTION_FEATURE_COUNT,
        CONTEXT_FEATURE_COUNT + has_queue_features * QUEUE_CONTEXT_FEATURE_COUNT,
    )


class Placing:
    """A partial placement of `problem`. Valid actions are feasible. A sole valid action is applied automatically.

    A request that is skipped or has no valid action stays unplaced, as do later equal requests.
    `estimated_cost` starts at `cost_lower_bound`, the cost if each layer ran on its fastest host and only results
    were sent. It ends at the evaluator's cost plus a penalty for each unplaced request.
    With `queues`, the queue features follow the others, and in a run a skip declines only the current request.
    """

    def __init__(self, problem: PlacementProblem, action_count: int = 0, queues: Queues | None = None) -> None:
        self._problem, self._queues = pack_problem(problem), queues or get_empty_queues()
        action_count = action_count or count_actions(problem.num_hosts, self._problem.bits.shape[1] - 1)
        option_count, context_count = count_features(queues is not None)
        self.options = np.zeros((action_count, option_count), np.float32)
        self.context = np.zeros(context_count, np.float32)
        self._inputs = np.empty((action_count, option_count + context_count), np.float32)
        self._actions, self._progress = np.empty(action_count, np.int64), np.zeros(1, PROGRESS)
        self._state = create_state(self._problem, self._queues, self.options, self.context, self._progress)
        self._advance(FIRST_STEP)

    def choose(self, option: int) -> None:
        """Apply `option`: alternately a host index and a layer count minus 1. A masked `option` skips the request."""
        if self.done:
            raise ValueError("the placement is done, so there is no action to choose")
        if not 0 <= option < len(self.options):
            raise IndexError(f"option must be in the range 0 to {len(self.options) - 1}, not {option}")
        self._advance(int(option))

    def _advance(self, action: int) -> None:
        count = apply_action(
            self._problem, self._state, self._queues, self._progress, action, self._inputs, self._actions
        )
        self.done, self.valid_actions = not count, self._actions[:count]
        self.inputs = self._inputs[:count]  # by valid action: its row of `options`, followed by `context`

    @property
    def mask(self) -> Bools:
        return self.options[:, 0] > 0

    @property
    def assignment(self) -> list[list[int] | None]:
        """The hosts of each request that is completely placed."""
        layer_counts, paths = self._problem.layer_counts.tolist(), self._state.placement.tolist()
        return [
            None if UNPLACED in (hosts := path[: layer_counts[model]]) else hosts
            for model, path in zip(self._problem.model_indices.tolist(), paths, strict=True)
        ]

    @property
    def request_index(self) -> int:
        return int(self._progress["request"][0])

    @property
    def unplaced_count(self) -> int:
        return int(self._progress["unplaced_count"][0])

    @property
    def estimated_cost(self) -> float:
        return float(self._progress["estimated_cost"][0])

    @property
    def cost_lower_bound(self) -> float:
        return float(self._progress["cost_lower_bound"][0])

    def estimate_latency_s(self) -> float:
        """Return a rough latency of the current request in a run, which does not depend on the next action."""
        (progress,) = self._progress
        return float(self._queues.age_s[progress["request"]] + progress["ready_s"] + progress["scale"])
