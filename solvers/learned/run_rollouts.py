"""PPO's experience from running simulations.

A request's outcome is known only long after its actions, so no environment step can return its reward. Whole runs are
therefore simulated with a sampling copy of the policy, and their steps join the rollout buffer before each update.

An action's return is arsinh(1 − the request's blamed cost / its estimated latency). Advantages are scaled to one
standard deviation for each scenario. Of the steps whose best logit leads by 5 or more, a random fifth is kept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO

from uavsim.problems import Floats, InputError, PlacementProblem

from .credit import compute_blamed_costs_s, compute_request_costs_s
from .placing import Placing
from .policy_file import ActorPolicy, Float32Array
from .ppo import PpoAgent
from .source import RunSource

type Steps = dict[str, NDArray[Any]]  # by name of an observation key or of a rollout buffer's array; indexed by step
# A step whose best logit leads by this much has almost no gradient, so only a fraction of such steps is recorded.
_CERTAIN_LOGIT_GAP, _CERTAIN_STEP_FRACTION = 5.0, 0.2
_MAX_EMPTY_SAMPLE_COUNT = 100


class _SamplingAgent(PpoAgent):
    """Samples its actions from the policy's distribution, and records them."""

    def __init__(self, policy: ActorPolicy, rng: np.random.Generator) -> None:
        super().__init__(policy)
        self._rng = rng
        self.steps: list[tuple[Float32Array, int, int, float]] = []  # inputs, row, request ID, estimated latency

    def _select_row(self, problem: PlacementProblem, placing: Placing, logits: Float32Array) -> int:
        assert problem.situation is not None
        row = int((logits + self._rng.gumbel(size=logits.shape)).argmax())
        second_logit, first_logit = np.sort(logits[:, 0])[-2:]
        if first_logit - second_logit < _CERTAIN_LOGIT_GAP or self._rng.random() < _CERTAIN_STEP_FRACTION:
            request_id = problem.situation.numbers[placing.request_index]
            self.steps.append((placing.inputs.copy(), row, request_id, placing.estimate_latency_s()))
        return row


class RunRollouts:
    """The runs of one round. Each sampled scenario runs `repeat_count` times with equal arrivals and failures."""

    def __init__(
        self, runs: RunSource, export_policy: Callable[[], ActorPolicy], repeat_count: int, penalty: float, seed: int
    ) -> None:
        self._runs, self._export_policy, self._repeat_count, self._penalty = runs, export_policy, repeat_count, penalty
        self._rng = np.random.default_rng([seed, 1])
        self._unused_steps: list[Steps] = []
        self._returns: list[Floats] = []
        self._on_time_shares: list[float] = []

    def compute_metrics(self) -> dict[str, float]:
        mean_return = float(np.concatenate(self._returns).mean())
        return {"run_reward": mean_return, "run_on_time_share": float(np.mean(self._on_time_shares))}

    def take_steps(self, network: Any, step_count: int) -> Steps:
        """Return `step_count` random steps. The remaining steps of their runs serve the next updates."""
        groups, empty_count = self._unused_steps, 0
        while sum(len(group["actions"]) for group in groups) < step_count:
            if steps := self._simulate_scenario(network):
                groups.append(steps)
            elif (empty_count := empty_count + 1) == _MAX_EMPTY_SAMPLE_COUNT:
                reason = f"{empty_count} sampled runs have no request with more than one valid action."
                raise InputError(f"{reason} Add UAVs or requests, or check their routes.", "runs")
        steps = {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}
        used, unused = np.split(self._rng.permutation(len(steps["actions"])), [step_count])
        self._unused_steps = [{name: array[unused] for name, array in steps.items()}]
        return {name: array[used] for name, array in steps.items()}

    def _simulate_scenario(self, network: Any) -> Steps:
        scenario, policy = self._runs.sample_scenario(self._rng), self._export_policy()
        agents = [_SamplingAgent(policy, self._rng) for _ in range(self._repeat_count)]
        outcomes = [self._runs.simulate_requests(scenario, agent) for agent in agents]
        if not (steps := [step for agent in agents for step in agent.steps]):
            return {}
        (arrivals_s, deadlines_s, _), latencies_s = outcomes[0], np.array([outcome[2] for outcome in outcomes])
        durations_s, costs_s = compute_request_costs_s(
            arrivals_s, deadlines_s, latencies_s, scenario.horizon_s, self._penalty
        )
        blamed_costs_s = compute_blamed_costs_s(arrivals_s, durations_s, costs_s)
        inputs, rows, request_ids, estimates_s = zip(*steps, strict=True)
        repeats = np.repeat(np.arange(len(agents)), [len(agent.steps) for agent in agents])
        returns = np.arcsinh(1 - blamed_costs_s[repeats, request_ids] / estimates_s)  # logarithmic for outliers
        self._returns.append(returns)
        self._on_time_shares.append((latencies_s <= deadlines_s).mean())
        return _evaluate_steps(network, inputs, np.array(rows), returns.astype(np.float32))


def _evaluate_steps(
    network: Any, inputs: tuple[Float32Array, ...], actions: NDArray[Any], returns: Float32Array
) -> Steps:
    """Return the arrays of a rollout buffer. An action is an index into its step's valid actions, which come first."""
    action_count, option_count = network.observation_space["options"].shape
    masks = np.arange(action_count) < np.array([len(rows) for rows in inputs])[:, None]
    options = np.zeros((*masks.shape, option_count), np.float32)
    options[masks] = np.concatenate(inputs)[:, :option_count]
    observations = {"options": options, "context": np.array([rows[0, option_count:] for rows in inputs])}
    with torch.no_grad():
        tensors = {name: torch.from_numpy(array) for name, array in observations.items()}
        values, log_probs, _ = network.evaluate_actions(tensors, torch.from_numpy(actions), masks)
    estimates = {"values": values.numpy()[:, 0], "log_probs": log_probs.numpy(), "returns": returns}
    advantages = returns - estimates["values"]
    advantages /= advantages.std() + 1e-3  # scenarios in overload would otherwise dominate
    return observations | estimates | {"actions": actions[:, None], "action_masks": masks, "advantages": advantages}


class MixedRolloutPPO(MaskablePPO):
    """MaskablePPO whose updates also use as many steps of `run_rollouts`, if it is set, as of its environments."""

    run_rollouts: RunRollouts | None = None

    def train(self) -> None:
        buffer: Any = self.rollout_buffer
        if self.run_rollouts:
            steps = self.run_rollouts.take_steps(self.policy, self.n_steps * self.n_envs)
            steps["advantages"] *= buffer.advantages.std() / (steps["advantages"].std() + 1e-8)  # equal influence
            for name, array in steps.items():
                arrays = buffer.observations if name in buffer.observations else vars(buffer)
                arrays[name] = np.concatenate([arrays[name], array.reshape(arrays[name].shape)], axis=1)
            buffer.n_envs *= 2
            self.num_timesteps += self.n_steps * self.n_envs
        super().train()
        buffer.n_envs = self.n_envs
