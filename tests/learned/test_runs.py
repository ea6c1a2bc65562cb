"""`ppo` in the running simulation: its queue features, its credit assignment and its training."""

import math

import numpy as np
import pandas as pd
import pytest
from support import make_layer, train_and_interrupt
from uavsim_solvers.learned.credit import compute_blamed_costs_s, compute_request_costs_s
from uavsim_solvers.learned.features import MAX_FEATURE_MAGNITUDE, OPTION_FEATURE_COUNT
from uavsim_solvers.learned.placing import count_features
from uavsim_solvers.learned.policy_file import ActorPolicy
from uavsim_solvers.learned.ppo import PpoAgent
from uavsim_solvers.learned.queue_features import DECLINE_FEATURE_INDEX

import uavsim
from uavsim import InputError
from uavsim.training import Runs, check_recipe, train

REGRET_FEATURE_INDEX, PROCESSOR_WAIT_FEATURE_INDEX = 6, OPTION_FEATURE_COUNT + 1
# Each second, UAV 0 receives four requests that take 0.1 s each.
BATCH_SCENARIO = {
    "duration": 2,
    "uavs": [{"count": 4, "memory": "1 GB", "compute": "10 GMAC/s"}],
    "area": {"size": "50 m"},
    "mobility": {"model": "static"},
    "models": {"net": {"input": "1 kbit", "layers": [make_layer("1 GMAC", "1 kbit")]}},
    "requests": [{"model": "net", "source": 0, "count": 4}],
}


class RecordingAgent(PpoAgent):
    """A linear policy with `weights` by feature index or, with `rng`, a uniformly random one."""

    def __init__(self, weights, rng=None):
        matrix = np.zeros((sum(count_features(True)), 1), np.float32)
        matrix[list(weights), 0] = list(weights.values())
        super().__init__(ActorPolicy([(matrix, np.zeros(1, np.float32))], {"has_queue_features": True}))
        self.inputs, self._rng = [], rng

    def _select_row(self, problem, placing, logits):
        self.inputs.append(placing.inputs.copy())
        return self._rng.integers(len(logits)) if self._rng else logits.argmax()


def test_processor_wait_feature_counts_the_earlier_requests_of_a_decision():
    agent = RecordingAgent({})  # always selects UAV 0
    uavsim.run(BATCH_SCENARIO, solver=agent)
    waits = np.expm1([inputs[0, PROCESSOR_WAIT_FEATURE_INDEX] for inputs in agent.inputs[:4]])
    assert waits == pytest.approx([0, 1, 2, 3], rel=0.02)  # in units of the 0.1 s on an idle host


def test_declined_requests_stay_unplaced_and_do_not_block_later_ones():
    """One UAV finishes 10 requests per second on time. The other 90 that arrive stay in the backlog for 0.9 s."""
    stream = {"model": "net", "source": 0, "arrivals": "periodic", "rate": "100 /s", "deadline": "0.9 s"}
    overrides = {"duration": 4, "uavs.0.count": 1, "requests": [stream]}
    summary = uavsim.run(BATCH_SCENARIO, solver=RecordingAgent({DECLINE_FEATURE_INDEX: 1}), overrides=overrides).summary
    assert summary["completed"] == pytest.approx(46, abs=1)
    assert (summary["late"], summary["reasons"]["solver_declined"]) == (0, 400 - summary["completed"])


def test_idle_swarm_never_declines_a_request():
    agent, overrides = RecordingAgent({DECLINE_FEATURE_INDEX: 1}), {"requests.0.count": 1, "requests.0.deadline": 0.05}
    assert uavsim.run(BATCH_SCENARIO, solver=agent, overrides=overrides).summary["late"] == 2


def test_reused_agent_forgets_the_previous_run():
    agent = RecordingAgent({DECLINE_FEATURE_INDEX: 1, REGRET_FEATURE_INDEX: -1})
    overrides = {"uavs.0.count": 1, "requests.0.deadline": 0.3}
    assert uavsim.run(BATCH_SCENARIO, solver=agent, overrides=overrides).summary["completed"] == 4
    assert uavsim.run(BATCH_SCENARIO, solver=agent).summary["completed"] == 8


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        ("fire_15uav", {"failures.events": [{"uav": uav, "at": 0.4} for uav in range(8)], "radio.range": "400 m"}),
        ("fire_15uav", {"placement.energy_weight": 1, "ground.compute": "200 GMAC/s", "ground.memory": "8 GB"}),
        ("cameras_12uav", {"failures": None, "radio.medium": "ideal"}),
        ("edge_3uav", {"control": None, "mobility": {"model": "static"}}),
    ],
)
def test_random_actions_are_feasible_and_features_are_bounded_in_runs(scenario, overrides):
    agent = RecordingAgent({}, np.random.default_rng(0))
    uavsim.run(scenario, solver=agent, overrides=overrides | {"duration": 2})
    assert np.abs(np.concatenate(agent.inputs)).max() <= MAX_FEATURE_MAGNITUDE


def test_late_and_undelivered_requests_cost_the_miss_penalty():
    deadlines_s, latencies_s = np.array([1, 1, 1, 5, math.inf]), np.array([[0.5, 2, 9, math.nan, math.nan]])
    durations_s, costs_s = compute_request_costs_s(np.full(5, 2.0), deadlines_s, latencies_s, end_s=10, penalty=2)
    assert durations_s.tolist() == [[0.5, 2, 3, 5, 8]]
    assert costs_s.tolist() == [[0.5, 2 + 4, 3 + 4, 5 + 5, 8 + 5]]  # the mean deadline is 2 s


def test_request_is_blamed_only_for_the_excess_cost_of_requests_in_its_window():
    costs_s = np.array([[1.0, 5.0, 3.0], [1.0, 3.0, 1.0]])
    blamed_costs_s = compute_blamed_costs_s(np.array([0.0, 1.0, 5.0]), costs_s, costs_s)
    assert blamed_costs_s == pytest.approx(np.array([[1 + 1 / 4, 5 + 1, 3], [1 - 1 / 4, 3 - 1, 1]]))


def test_runs_follow_their_weights_and_never_use_small_seeds():
    runs, rng = Runs(BATCH_SCENARIO, {}, {"weight": 3, "vary": {"uavs.0.count": [5, 6]}}), np.random.default_rng(0)
    scenarios = [runs.sample_scenario(rng) for _ in range(400)]
    assert np.bincount([scenario.num_uavs for scenario in scenarios])[4:] == pytest.approx([100, 150, 150], abs=30)
    assert min(scenario.seed for scenario in scenarios) >= 2**32


@pytest.fixture
def run_recipe(make_recipe):
    return make_recipe("ppo", scenario=BATCH_SCENARIO, runs=[{}], steps=1024, evaluation={"problems": 0})


def test_training_in_runs_learns_to_avoid_queues_and_resumes_exactly(run_recipe, tmp_path):
    """Without queues, the optimum is to run all four requests on their source, with a mean latency of 0.25 s."""
    result = train(run_recipe, out=tmp_path / "whole", plots=False)
    policy_path = result.directory / "policy.safetensors"
    summary = uavsim.run(BATCH_SCENARIO, solver="ppo", overrides={"placement.options.policy": policy_path}).summary
    assert summary["mean_latency_s"] < 0.11
    train_and_interrupt(run_recipe, 2, out=tmp_path / "resumed")
    train(tmp_path / "resumed/recipe.toml", out=tmp_path / "resumed", plots=False)
    assert (tmp_path / "resumed/policy.safetensors").read_bytes() == policy_path.read_bytes()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"runs.0.vary": {"radio.bandwith": [1]}}, 'runs.0.vary.radio.bandwith: .* "bandwidth"'),
        ({"runs.0.weight": 0}, "runs.0.weight: must be greater than 0"),
        ({"kind": "drl_rld"}, 'runs: has no effect with kind = "drl_rld"'),
    ],
)
def test_invalid_runs_error_names_the_key(run_recipe, overrides, message):
    with pytest.raises(InputError, match=message):
        check_recipe(run_recipe, overrides=overrides)


def test_runs_without_alternative_actions_are_rejected(run_recipe, monkeypatch):
    monkeypatch.setattr("uavsim_solvers.learned.run_rollouts._MAX_EMPTY_SAMPLE_COUNT", 2)
    with pytest.raises(InputError, match="runs: 2 sampled runs have no request with more than one valid action"):
        train(run_recipe, overrides={"runs.0.vary": {"uavs.0.count": [1]}})


@pytest.mark.parametrize("scenario", ["fire_15uav", "crowded_15uav"])
def test_shipped_policy_is_close_to_queue_aware(scenario):
    overrides = {"duration": 15, "failures": None}
    ppo, queue_aware = (
        pd.DataFrame(uavsim.run(scenario, solver=solver, seed=seed, overrides=overrides).summary for seed in (1, 2, 3))
        for solver in ("ppo", "queue_aware")
    )
    assert ppo["mean_latency_s"].mean() < 1.15 * queue_aware["mean_latency_s"].mean()
    assert ppo["on_time_share"].mean() > 0.99
