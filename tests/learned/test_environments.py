"""Problem sampling and the Gymnasium environments."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.distributions import MultiCategoricalDistribution
from torch import Generator, randn
from uavsim_solvers.learned.drl_rld_trainer import DrlRldEnv, _VectorizedMultiCategorical
from uavsim_solvers.learned.environment import PlacementEnv
from uavsim_solvers.learned.features import MAX_FEATURE_MAGNITUDE
from uavsim_solvers.learned.placing import Placing

from uavsim import InputError
from uavsim.problems import InfeasibleError, MatrixNetwork, evaluate, sample_placement_problem
from uavsim.training import Problems
from uavsim.training.evaluation import sample_held_out_problems


def sample_problems(problems, sample_count=60):
    rng = np.random.default_rng(0)
    return [problems.sample_problem(rng) for _ in range(sample_count)]


def test_formations_and_failures_are_random_and_sources_never_fail():
    samples = sample_problems(Problems("drl_rld"))
    assert len({problem.situation.positions_m.tobytes() for problem in samples}) == len(samples)
    assert {int((problem.budget == 0).sum()) for problem in samples} == {0, 1, 2}
    assert all(problem.budget[request.source] for problem in samples for request in problem.requests)


def test_samples_follow_the_distribution_weights_and_keys(make_recipe):
    distribution = {"weight": 3, "requests": [2, 3], "busy": 1.0, "resumed": 1.0, "vary": {"uavs.0.count": [6, 7]}}
    samples = sample_problems(Problems(make_recipe("ppo")["scenario"], {}, distribution), 200)
    varied_samples = [problem for problem in samples if problem.num_hosts > 4]
    assert len(varied_samples) == pytest.approx(150, abs=20)
    assert {(problem.num_hosts, len(problem.requests)) for problem in varied_samples} == set(product((6, 7), (2, 3)))
    assert all((problem.memory_bytes < 700e6).all() for problem in varied_samples)
    assert {request.model.first_layer for problem in varied_samples for request in problem.requests} == {0, 1, 2}


def test_held_out_problems_are_disjoint_from_training_problems():
    problems = Problems("drl_rld")
    formations = {problem.situation.positions_m.tobytes() for problem in sample_held_out_problems(problems, 30)}
    assert not formations & {problem.situation.positions_m.tobytes() for problem in sample_problems(problems, 30)}


@pytest.mark.parametrize(("env_class", "scenario"), [(PlacementEnv, "fire_15uav"), (DrlRldEnv, "drl_rld")])
def test_environment_passes_the_gymnasium_checker(env_class, scenario):
    check_env(env_class(Problems(scenario)), skip_render_check=True)


def test_rewards_sum_to_the_negative_log_cost_ratio(make_recipe):
    """The lower bound is the single request's 0.3 s of computation plus the fastest delivery of its 1000 bits."""
    env = PlacementEnv(Problems(make_recipe("ppo")["scenario"], {"failed": 0}))
    for seed in range(20):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        total_reward, terminated = 0.0, False
        while not terminated:
            _, reward, terminated, _, info = env.step(env.action_space.sample(env.action_masks().astype(np.int8)))
            total_reward += reward
        cost = evaluate(env.problem, env.assignment).cost
        assert info == {"cost": cost, "unplaced": 0}
        assert total_reward == pytest.approx(-math.log(cost / (0.3 + 1000 * env.problem.ground_s_per_bit.min())))


def test_masked_action_leaves_the_request_unplaced_with_the_lowest_reward(make_recipe):
    env = PlacementEnv(Problems(make_recipe("ppo")["scenario"], {"failed": 1}))
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(int(env.problem.budget.argmin()))
    assert (terminated, info["unplaced"], env.assignment) == (True, 1, [None])
    assert reward < -math.log(40e6 * env.problem.link_s_per_bit[np.isfinite(env.problem.link_s_per_bit)].max() / 0.3)


@pytest.mark.parametrize("seed", range(4))
def test_random_valid_actions_are_feasible_and_features_are_bounded(seed):
    rng, placed_count = np.random.default_rng(seed), 0
    for index in range(100):
        problem = sample_placement_problem(
            rng,
            int(rng.integers(1, 7)),
            5,
            int(rng.integers(1, 7)),
            has_ground_host=index % 2 == 0,
            has_resident_weights=seed >= 2,
            has_destinations=seed % 2 == 1,
        )
        if index % 5 == 0:
            problem = replace(problem, budget=np.full(problem.num_hosts, np.inf))
        placing = Placing(problem)
        while not placing.done:
            assert np.abs(placing.options).max() <= MAX_FEATURE_MAGNITUDE
            assert np.abs(placing.context).max() <= MAX_FEATURE_MAGNITUDE
            placing.choose(int(rng.choice(np.flatnonzero(placing.mask))))
        assert evaluate(problem, placing.assignment).unplaced == placing.unplaced_count
        placed_count += 5 - placing.unplaced_count
    assert placed_count > 100


def enumerate_reachable_placements(problem, actions=()):
    placing = Placing(problem)
    for action in actions:
        placing.choose(action)
    if placing.done:
        return {tuple(placing.assignment[0] or ())}
    return set().union(
        *(enumerate_reachable_placements(problem, (*actions, int(action))) for action in np.flatnonzero(placing.mask))
    )


def is_feasible(problem, allocation):
    try:
        evaluate(problem, allocation)
    except InfeasibleError:
        return False
    return True


def test_masks_allow_exactly_the_feasible_placements(make_recipe):
    for problem in sample_problems(Problems(make_recipe("ppo")["scenario"], {"busy": 0.5}), 8):
        feasible_placements = {hosts for hosts in product(range(4), repeat=3) if is_feasible(problem, [hosts])}
        assert enumerate_reachable_placements(problem) - {()} == feasible_placements


def test_masks_allow_exactly_the_feasible_placements_with_resident_weights():
    rng, feasible_count = np.random.default_rng(0), 0
    for _ in range(60):
        problem = sample_placement_problem(rng, 3, 1, 4, has_resident_weights=True, has_destinations=True)
        # The masks require a route from every host of a request to its destination, as a connected network has.
        problem = replace(problem, network=MatrixNetwork.from_node_rates(np.full((4, 4), 1e9)))
        paths = product(range(3), repeat=len(problem.requests[0].model.layers))
        feasible_placements = {hosts for hosts in paths if is_feasible(problem, [hosts])}
        assert enumerate_reachable_placements(problem) - {()} == feasible_placements
        feasible_count += len(feasible_placements)
    assert feasible_count > 100


def test_busy_hosts_reserve_resident_layers_within_their_used_memory(make_recipe):
    scenario = make_recipe("ppo")["scenario"] | {"placement": {"weights": "resident", "cold_start": True}}
    samples = sample_problems(Problems(scenario, {"busy": 1.0, "failed": 0}))
    assert {count for problem in samples for count in problem.is_reserved.sum(axis=1).tolist()} == {0, 1, 2}
    for problem in samples:
        assert (300e6 * problem.is_reserved.sum(axis=1) + problem.memory_bytes <= 700e6).all()
        assert ((problem.costs(problem.requests[0].model).load_s.T == 0) == problem.is_reserved).all()


def test_reset_rejects_problems_without_alternative_actions(make_recipe, monkeypatch):
    monkeypatch.setattr("uavsim_solvers.learned.environment._MAX_SAMPLE_COUNT", 5)
    with pytest.raises(InputError, match="more than one valid action"):
        PlacementEnv(Problems(make_recipe("ppo")["scenario"], {"vary": {"radio.range": ["1 m"]}})).reset(seed=0)


def test_drl_rld_reward_is_inverse_latency_or_zero_on_violation(make_recipe):
    scenario = make_recipe("drl_rld")["scenario"] | {"radio": {"model": "fixed", "rate": "10 Mbit/s"}}
    env = DrlRldEnv(Problems(scenario, {"failed": 1}), episode_steps=3, reward_scale=7.0)
    env.reset(seed=0)
    failed_uav, operational_uav = int(env.problem.budget.argmin()), int(np.flatnonzero(env.problem.budget)[-1])
    state, reward, *_ = env.step(np.array([0, 0, operational_uav]))
    assert reward == pytest.approx(7 / (0.3 + 0.1 + 0.0001))
    host_features = state[: 4 * 8].reshape(4, 8)
    assert host_features[0] == pytest.approx(
        [0.5, 0.5, 6 / 7, 1, 1, 1, 1, 0]
    )  # cell, usage, capacity, operable, layers
    assert not host_features[failed_uav, 2:].any()
    assert state[32:34] == pytest.approx([0.1, 0.1])
    assert np.flatnonzero(state[34:]).tolist() == [12]
    assert env.step(np.array([0, 0, 0]))[1:3] == (0, False)  # exceeds the memory of host 0
    assert env.step(np.array([0, 0, failed_uav]))[1:] == (0, True, False, {"violation_share": 2 / 3})


def test_vectorized_distribution_matches_multi_categorical():
    logits = randn(6, 12, generator=Generator().manual_seed(0))
    actual, expected = (
        distribution.proba_distribution(logits)
        for distribution in (_VectorizedMultiCategorical(4), MultiCategoricalDistribution([4] * 3))
    )
    actions = expected.sample()
    assert actual.log_prob(actions).allclose(expected.log_prob(actions))
    assert actual.entropy().allclose(expected.entropy())
    assert actual.mode().equal(expected.mode())
