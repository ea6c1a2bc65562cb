"""The `ppo` solver."""

from itertools import compress
from pathlib import Path

import numpy as np

from uavsim.problems import Assignment, InputError, PlacementProblem, oldest_first, sample_placement_problem

from .policy_file import ActorPolicy, Float32Array, read_policy
lazy from .placing import Placing
lazy from .queues import Queues, RunHistory, get_empty_queues

DEFAULT_POLICY_PATH = Path(__file__).with_name("ppo.safetensors")
STATIC_POLICY_PATH = Path(__file__).with_name("ppo_static.safetensors")
QUEUE_FEATURES_KEY = "has_queue_features"  # in a policy's metadata


def apply_relu(values: Float32Array) -> Float32Array:
    return np.maximum(values, 0, out=values)


class PpoAgent:
    """Places a problem in one pass, taking the valid action with the highest logit of `policy` at each step."""

    def __init__(self, policy: ActorPolicy) -> None:
        self._policy, self._has_queue_features = policy, bool(policy.metadata.get(QUEUE_FEATURES_KEY))
        self.takes_backlog_ends = self._has_queue_features  # the oldest requests may all be declined
        self._history: RunHistory | None = None

    def __call__(self, problem: PlacementProblem) -> Assignment:
        situation, unplaced = problem.situation, [None] * len(problem.requests)
        if not problem.requests or not problem.num_hosts:
            return unplaced
        if not (self._has_queue_features and situation and situation.is_running):
            return self._place_requests(problem, get_empty_queues() if self._has_queue_features else None)
        history = self._history
        if history is None or situation.time_s < history.time_s:  # a new run
            history = self._history = RunHistory(problem.num_hosts, situation.epoch_s)
        if history.declined_ids.issuperset(situation.numbers):
            return unplaced
        assignment = self._place_requests(problem, queues := history.read_queues(problem))
        history.declined_ids.update(compress(situation.numbers, queues.is_declined.tolist()))
        return assignment

    def _place_requests(self, problem: PlacementProblem, queues: Queues | None) -> Assignment:
        placing = Placing(problem, queues=queues)
        while not placing.done:
            logits = self._policy.compute_logits(placing.inputs, apply_relu)
            placing.choose(placing.valid_actions.item(self._select_row(problem, placing, logits)))
        return placing.assignment

    def _select_row(self, problem: PlacementProblem, placing: Placing, logits: Float32Array) -> int:
        return int(logits.argmax())


@oldest_first
class PpoSolver:
    """Place one segment at a time with a learned policy, whose shared weights apply to any swarm and model.

    Without `policy`, a run uses the shipped policy that sees queues, unless `sees_queues` is false. A static problem
    uses the shipped policy that was trained on such problems.

    Requests are taken oldest first. The policy chooses a host, then its number of layers, then the next host. Actions
    without capacity or a route are masked, and nothing searches or repairs the result. In a run it may decline a
    request that would have to queue and needs over three quarters of the time to its deadline.

    One network of two hidden layers scores every action. Its inputs are ratios of the segment's costs, the host's
    remaining capacity, the 12 nearest hosts' capacities and, in a run, backlogs, deadlines and recent arrival rates. It
    never sees another solver's answer or a forecast of the engine.

    It cannot defer or reorder requests, rarely loads weights for later ones, and ignores cores and batching in its
    estimates of waits. It was trained on hosts with one speed for all layers, so it may miss the best split under
    measured layer times.
    """

    def __init__(self, policy: Path | None = None, sees_queues: bool = True) -> None:
        if policy and not sees_queues:
            raise InputError("selects a shipped policy, so it has no effect with `policy`. Remove it.", "sees_queues")
        self._static_agent = self._run_agent = PpoAgent(read_policy(policy or STATIC_POLICY_PATH, "ppo"))
        if sees_queues and not policy:
            self._run_agent = PpoAgent(read_policy(DEFAULT_POLICY_PATH, "ppo"))
        self.takes_backlog_ends = self._run_agent.takes_backlog_ends
        self._run_agent(sample_placement_problem(np.random.default_rng(0)))  # loads the compiled code

    def __call__(self, problem: PlacementProblem) -> Assignment:
        is_running = problem.situation and problem.situation.is_running
        return (self._run_agent if is_running else self._static_agent)(problem)
