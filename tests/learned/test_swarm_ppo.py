"""The features, rewards and training of `swarm_ppo`."""

import numpy as np
import pytest
from support import train_and_interrupt
from uavsim_solvers.control.scene import Scene
from uavsim_solvers.learned.swarm import SwarmAgent
from uavsim_solvers.learned.swarm_environment import compute_difference_rewards
from uavsim_solvers.learned.swarm_features import MOVE_COUNT, compute_features

import uavsim
from uavsim.training import check_recipe
from uavsim.training.recipe import load_recipe
from uavsim.training.trainers import build_trainer

RECIPE = {
    "kind": "swarm_ppo",
    "steps": 1440,
    "rounds": 2,
    "scenario": "edge_3uav",
    "options": {"environments": 12, "rollout_steps": 8, "minibatches": 4, "learning_rate": 0.01, "evaluation_runs": 1},
}


def observe_at(time_s, overrides):
    simulation = uavsim.Simulation("edge_3uav", overrides=overrides)
    while (observation := simulation.advance_to_control()).time_s < time_s:
        pass
    return observation


def test_user_features_are_invariant_to_translation_rotation_and_uav_order():
    observation = observe_at(4, {"uavs.0.count": 4})
    rotation = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    nodes = np.r_[2, 0, 3, 1, 4 : len(observation.labels)]
    moved_observation = observation._replace(
        positions_m=observation.positions_m[nodes] @ rotation + [700, -300, 0],
        velocities_mps=observation.velocities_mps[nodes] @ rotation,
    )
    expected_options, expected_context = compute_features(Scene(observation), nodes[:4])
    options, context = compute_features(Scene(moved_observation), np.arange(4))
    assert options[:, MOVE_COUNT:] == pytest.approx(expected_options[:, MOVE_COUNT:], abs=1e-4)
    assert context == pytest.approx(expected_context, abs=1e-4)


def test_difference_reward_is_zero_for_redundant_uav():
    overrides = {"uavs.0.positions": [[500, 500], [900, 900], [0, 0]], "users": [{"positions": [[510, 500]]}]}
    assert (compute_difference_rewards(Scene(observe_at(0, overrides))) > 1e-9).tolist() == [True, False, False]


def test_training_decreases_latency():
    trainer, *_ = build_trainer(load_recipe(RECIPE, {"scenario.uavs.0.count": 6, "options.repeats": 6}))

    def simulate_latency_s():
        controller, overrides = SwarmAgent(trainer.export_policy()), {"duration": 60}
        results = [uavsim.run("edge_3uav", controller=controller, seed=seed, overrides=overrides) for seed in range(3)]
        return np.mean([result.summary["mean_latency_s"] for result in results])

    untrained_latency_s = simulate_latency_s()
    trainer.advance(RECIPE["steps"], seed=0)
    assert simulate_latency_s() < 0.8 * untrained_latency_s


def test_resumed_training_writes_same_policy(tmp_path):
    recipe, overrides = RECIPE | {"steps": 128}, {"scenario.duration": 10}  # shorter than an episode
    uavsim.train(recipe, overrides=overrides, out=tmp_path / "whole", plots=False)
    train_and_interrupt(recipe, 1, overrides=overrides, out=tmp_path / "resumed")
    uavsim.train(recipe, overrides=overrides, out=tmp_path / "resumed", plots=False)
    assert len({path.read_bytes() for path in tmp_path.glob("*/policy.safetensors")}) == 1


def test_scenario_without_users_is_rejected():
    with pytest.raises(uavsim.InputError, match=r"scenario: must have \[\[users\]\]"):
        check_recipe(RECIPE | {"scenario": "crowded_15uav"})


def test_shipped_policy_is_close_to_follow_users():
    policy_s, follow_users_s, hover_s = (
        np.mean([uavsim.run("edge_15uav", controller=name, seed=seed).summary["mean_latency_s"] for seed in (1, 2)])
        for name in ("swarm_ppo", "follow_users", "hover")
    )
    assert policy_s < min(1.03 * follow_users_s, 2 / 3 * hover_s)
