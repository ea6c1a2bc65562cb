"""The Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from comparisons import assert_tables_equal
from gymnasium.utils.env_checker import check_env
from support import make_line_scenario, make_timed_requests
from swarms import ENV_OPTIONS, FAILURES, LOCAL, SHORT

import uavsim
from uavsim.envs import SwarmVectorEnv
from uavsim.errors import ControllerError


def make_env(scenario="edge_3uav", overrides=SHORT, **options):
    return gymnasium.make("uavsim/Swarm-v0", scenario=scenario, overrides=overrides, **options).unwrapped


def run_episode(env, seed, select_action=None):
    """Return each step's action, observation, reward, flags and info."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    steps = []
    while not (steps and any(steps[-1][3:5])):
        action = select_action(env.observation) if select_action else env.action_space.sample()
        steps.append((action, *env.step(action)))
    return steps


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ENV_OPTIONS)
def test_checker_passes_and_observations_stay_in_their_space(name):
    env = make_env(**ENV_OPTIONS[name])
    check_env(env, skip_render_check=name != "default")
    steps = run_episode(env, 1)
    assert all(step[1] in env.observation_space and np.isfinite(step[2]) for step in steps)
    assert steps[-1][3:5] == (False, True)
    assert env.observation.is_failed.any()


def test_episode_equals_the_run_of_a_controller_with_the_same_actions():
    env = make_env(overrides=SHORT | FAILURES)
    actions = [step[0].astype(float) for step in run_episode(env, 5)]

    def replay_actions(observation):
        velocities, fractions, scores = np.split(actions[round(observation.time_s)], [9, 18])
        choices = scores.reshape(9, 4).argmax(axis=1)
        hosts = np.where(choices == 0, observation.sources, choices - 1)
        offload = np.column_stack([hosts, (fractions + 1) / 2])
        return {"velocity_mps": 20 * velocities.reshape(3, 3), "offload": offload}

    expected = uavsim.run("edge_3uav", controller=replay_actions, seed=5, overrides=SHORT | FAILURES)
    assert expected.summary["completed"] > 20
    assert_tables_equal(env.get_result(), expected)


def test_scenario_controller_sets_the_other_actions():
    def fly_east(observation):
        return {"velocity_mps": np.tile([5.0, 0, 0], (3, 1)), "power_w": {"user0": 0.05}}

    env = make_env(overrides=SHORT | {"control.controller": fly_east}, actions="power_w", include_result=True)
    steps = run_episode(env, 2, lambda _: {"power_w": {"user0": 0.05}})
    assert ["result" in step[-1] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert_tables_equal(steps[-1][-1]["result"], uavsim.run("edge_3uav", controller=fly_east, seed=2, overrides=SHORT))


def test_reset_without_a_seed_continues_the_seeded_sequence():
    env = make_env()
    sequences = [[env.reset(seed=seed)[1]["seed"], *(env.reset()[1]["seed"] for _ in range(2))] for seed in (3, 4, 3)]
    assert sequences[0] == sequences[2]
    assert sequences[0][0] == 3
    assert len({*sequences[0], *sequences[1]}) == 6


def test_rewards_sum_to_the_totals_of_the_tables():
    for reward, column, sign in (("latency", "latency_s", -1), ("on_time", "is_on_time", 1)):
        env = make_env(overrides={"duration": 8, "drain": 100}, reward=reward)
        steps = run_episode(env, 1)
        requests = env.get_result().table("requests").assign(is_on_time=lambda table: table.status == "completed")
        assert steps[-1][-1]["delivered_count"] == len(requests)
        assert sum(step[2] for step in steps) == pytest.approx(sign * requests[column].sum() / 9)


def test_dropping_requests_lowers_the_latency_reward():
    returns = []
    for on_deadline in ("finish", "cancel"):
        overrides = SHORT | {"requests.0.deadline": 0.01, "requests.0.on_deadline": on_deadline}
        returns.append(sum(step[2] for step in run_episode(make_env(overrides=overrides, actions="velocity_mps"), 1)))
    assert returns[1] < returns[0] < 0


def test_reward_and_observation_functions_replace_the_defaults():
    env = make_env(reward=lambda step: -step.energy_j[:3].sum(), observation=lambda item: item.uav_positions_m)
    steps = run_episode(env, 1)
    summary = env.get_result().summary
    assert steps[-1][1] == pytest.approx(env.observation.uav_positions_m)
    assert sum(step[2] for step in steps) == pytest.approx(-summary["energy_j"] - summary["drain_energy_j"])


def test_masks_exclude_a_failed_host_only_after_its_detection():
    env = make_env(overrides=SHORT | FAILURES, actions=["offload"])
    steps = run_episode(env, 1)
    is_permitted = [bool(step[-1]["action_mask"][9][1]) for step in steps[:6]]  # UAV 0 for user0, at 1 to 6 s
    assert is_permitted == [True, True, False, False, True, True]
    assert (np.concatenate(steps[-1][-1]["action_mask"]) == env.action_masks()).all()


def test_mission_that_completes_early_terminates():
    federated = {"train": False, "rounds": 1, "samples": [10, 10], "model_size": "1 Mbit", "sample_size": "1 kbit"}
    scenario = {key: make_line_scenario(2)[key] for key in ("duration", "uavs", "radio")}
    scenario["federated"] = federated | {"work_per_sample": "1 GMAC", "local_epochs": 1}
    steps = run_episode(make_env(scenario, {}, actions="power_w"), 0)
    assert len(steps) < 20
    assert steps[-1][3:5] == (True, False)


def test_scenario_without_arrivals_has_zero_reward():
    env = make_env(make_line_scenario(2, requests=[make_timed_requests([])]), {})
    assert {step[2] for step in run_episode(env, 0)} == {0}


@pytest.mark.parametrize(
    ("options", "action", "message"),
    [
        ({}, np.where(np.arange(54) == 7, np.nan, 0), r"velocity_mps of UAV 2 \(entry 7 .* not NaN"),
        ({}, np.where(np.arange(54) == 53, np.inf, 0), "offload host of user8"),
        ({}, np.zeros(5), r"shape \(54,\), not \(5,\): 9 for velocity_mps of UAV 0 to UAV 2, 9 for offload"),
        ({}, "hover", "not 'hover'"),
        ({}, {"velocity_mps": [[0, 0, 0], [0, np.nan, 0], [0, 0, 0]]}, "velocity_mps of UAV 1"),
        ({}, {"power_w": [0, 0, 0]}, "has 'power_w', but this environment has actions"),
        ({"actions": "offload"}, np.full(18, 4), "offload host of user0 .* from 0 to 3, not 4"),
        ({"overrides": LOCAL, "actions": "velocity_mps"}, [0, 0, 0, 0, np.nan, 0, 0, 0, 0], "velocity_mps of UAV 1"),
        ({"overrides": LOCAL, "actions": "velocity_mps"}, [0, 0], "3 entries for velocity_mps of each UAV"),
    ],
)
def test_invalid_action_is_named_and_leaves_the_episode_usable(options, action, message):
    env = make_env(**options)
    env.reset(seed=0)
    with pytest.raises((ControllerError, uavsim.InputError), match=message):
        env.step(action)
    assert env.step(env.action_space.sample())[-1]["time_s"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": ["velocity"]}, 'Did you mean "velocity_mps"'),
        ({"scenario": "fire_15uav", "overrides": {}, "actions": ["velocity_mps"]}, 'mobility.model = "controlled"'),
        ({"reward": "latenci"}, 'Did you mean "latency"'),
        ({"observation": "local"}, "control.observation"),
        ({"observation": lambda _: [0, np.nan]}, "NaN or infinity in entry 1"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(uavsim.InputError, match=message):
        make_env(**options)


def test_frames_show_the_movement():
    env = make_env(render_mode="rgb_array")
    env.reset(seed=0)
    first_frame = env.render()
    assert (env.render() == first_frame).all()
    for _ in range(4):
        env.step({"velocity_mps": np.full((3, 3), 10)})
    assert first_frame.shape == (640, 640, 3)
    assert (env.render() != first_frame)[100:].any()  # below the time


def test_vector_env_equals_gymnasiums_across_resets_and_errors():
    options = {"scenario": "edge_3uav", "overrides": {"duration": 3, "drain": 1}, "num_envs": 3}
    envs = SwarmVectorEnv(process_count=2, **options), gymnasium.make_vec("uavsim/Swarm-v0", **options)
    try:
        np.testing.assert_equal(*(env.reset(seed=7) for env in envs))
        for _ in range(9):
            actions = envs[0].action_space.sample()
            np.testing.assert_equal(*(env.step(actions) for env in envs))
        assert_tables_equal(*(env.call("get_result")[2] for env in envs))
        envs[0].reset()
        actions[2, 4] = np.nan
        with pytest.raises(ControllerError, match="velocity_mps of UAV 1"):
            envs[0].step(actions)
        np.testing.assert_equal(*(env.reset(seed=1) for env in envs))
    finally:
        envs[0].close()


@pytest.mark.parametrize(("actions", "expected_count"), [(["velocity_mps"], 0), (["offload"], 1)])
def test_controller_is_skipped_if_the_agent_has_all_its_actions(actions, expected_count):
    times_s = []

    def record_call(observation):
        times_s.append(observation.time_s)

    record_call.action_names = ("velocity_mps",)
    env = make_env(overrides={"control.controller": record_call}, actions=actions)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert len(times_s) == expected_count


def test_height_feature_is_relative_to_the_terrain():
    env = make_env("hills_15uav", {"duration": 1, "placement.solver": "local"})
    features, _ = env.reset(seed=0)
    base_z_m = env.observation.model.compute_elevations_m([[350, 350]])
    assert base_z_m > 100
    assert features[2 : 16 * 12 : 12] == pytest.approx((env.observation.positions_m[:, 2] - base_z_m) / 750, abs=1e-6)


def test_height_feature_spans_altitudes_above_half_of_the_area():
    uavs = {"uavs.0.altitude": [100, 800], "uavs.0.positions": [[0, 0, 200], [50, 0, 600], [100, 0, 800]]}
    features, _ = make_env(overrides=SHORT | uavs).reset(seed=0)
    assert features[2:36:12].tolist() == [0.25, 0.75, 1]
