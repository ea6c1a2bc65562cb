"""The PettingZoo environment."""

import numpy as np
import pytest
from comparisons import assert_tables_equal
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.utils import parallel_to_aec
from swarms import ENV_OPTIONS, FAILURES, LOCAL, SHORT

import uavsim
from uavsim.envs import make_parallel_env
from uavsim.errors import ControllerError

TWO_UAVS = SHORT | {
    "uavs.0.count": 2,
    "uavs.0.positions": [[100, 100, 100], [400, 100, 100]],
    "uavs.0.altitude": None,
    "users": [{"positions": [[100, 100], [400, 100]], "frequency": "1 GHz"}],
    "control.offloading": "solver",
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ENV_OPTIONS)
def test_checkers_pass(name):
    parallel_api_test(make_parallel_env(**ENV_OPTIONS[name]))
    parallel_seed_test(lambda: make_parallel_env(**ENV_OPTIONS[name]))


@pytest.mark.parametrize("name", ["default", "local"])
def test_turn_based_checkers_pass(name):
    def make_env():
        return parallel_to_aec(make_parallel_env(**ENV_OPTIONS[name]))

    api_test(make_env(), num_cycles=20)
    seed_test(make_env, num_cycles=20)


def test_episode_equals_the_run_of_local_controllers_with_the_same_actions():
    overrides, actions = SHORT | FAILURES | LOCAL, np.random.default_rng(0).uniform(-1, 1, (12, 3, 3))
    env = make_parallel_env("edge_3uav", overrides=overrides, actions=["velocity_mps"])
    env.reset(seed=4)
    while env.agents:
        assert env.agents == ["uav_0", "uav_1", "uav_2"]
        env.step(dict(zip(env.agents, actions[round(env.runner.observation.time_s)], strict=True)))

    def replay_actions(observation):
        return {"velocity_mps": 20 * actions[round(observation.time_s), observation.uav]}

    assert_tables_equal(
        env.get_result(), uavsim.run("edge_3uav", controller=replay_actions, seed=4, overrides=overrides)
    )


def test_user_selects_the_accepting_uav_with_the_fastest_link():
    env = make_parallel_env("edge_3uav", overrides=TWO_UAVS, actions=["offload"])
    env.reset(seed=0)
    assert env.action_masks()[0, 30:].tolist() == [True] * 4 + [True, False] * 4
    accept_all, accept_none = [4] * 6 + [1] * 6, [0] * 12
    accept_second = np.outer([2, 1], [0, 1, 0, 0, 0, 0]).ravel()  # half of each task of the second nearest user
    for actions, expected in (
        ((accept_all, accept_all), [[0, 1], [1, 1]]),
        ((accept_all, accept_none), [[0, 1], [0, 1]]),
        ((accept_none, accept_second), [[1, 0.5], [-1, 0]]),
    ):
        env.step(dict(zip(env.agents, actions, strict=True)))
        assert env.runner.observation.offload.tolist() == expected


def test_detected_failure_releases_the_accepted_users():
    failures = {"failures": {"detection": 1, "events": [{"uav": 0, "at": 0.5}]}}
    env = make_parallel_env("edge_3uav", overrides=TWO_UAVS | failures, actions=["offload"])
    env.reset(seed=0)
    for expected_hosts in ([0, 0], [0, 0], [-1, -1]):
        env.step({"uav_0": [4] * 6 + [1] * 6, "uav_1": [0] * 12})
        assert env.runner.observation.offload[:, 0].tolist() == expected_hosts


def test_local_observation_does_not_depend_on_an_unheard_uav():
    rows_by_mode = {}
    for mode in ("local", "global"):
        rows_by_mode[mode] = []
        for speed in (0, 1):
            overrides = TWO_UAVS | {"radio.range": 150, "control.observation": mode, "requests.0.deliver_to": "source"}
            env = make_parallel_env("edge_3uav", overrides=overrides, actions=["velocity_mps"])
            env.reset(seed=0)
            rows_by_mode[mode].append([env.step({"uav_1": [speed, 0, 0]})[0]["uav_0"] for _ in range(5)])
    assert np.array_equal(*rows_by_mode["local"])
    assert not np.array_equal(*rows_by_mode["global"])


def test_functions_give_each_agent_its_own_observation_and_reward():
    options = {
        "observation": lambda item, uav: item.positions_m[uav],
        "reward": lambda step: step.after.positions_m[:2, 0],
    }
    env = make_parallel_env("edge_3uav", overrides=TWO_UAVS, **options)
    env.reset(seed=0)
    observations, rewards, *_ = env.step({})
    assert observations["uav_1"].tolist() == [400, 100, 100]
    assert rewards == {"uav_0": 100, "uav_1": 400}


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"uav_1": [0, np.nan, 0]}, "velocity_mps of UAV 1 .* not NaN"),
        ({"uav_2": [0, 0]}, r"shape \(3,\), not \(2,\): 3 for velocity_mps of UAV 2"),
        ({"uav_2": {"velocity_mps": [0, np.nan, 0]}}, "velocity_mps of UAV 2"),
        ({"uav_2": None}, r"shape \(3,\), not None"),
        ({"uav_3": [0, 0, 0]}, "uav_0 to uav_2, not .*uav_3"),
    ],
)
def test_invalid_action_names_the_agent(actions, message):
    env = make_parallel_env("edge_3uav", actions=["velocity_mps"])
    env.reset()
    with pytest.raises(ControllerError, match=message):
        env.step(actions)
