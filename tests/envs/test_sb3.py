"""Training with stable-baselines3."""

import gymnasium
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import VecMonitor
from swarms import ENV_OPTIONS, FAILURES, SHORT

import uavsim
from uavsim.envs import make_parallel_env
from uavsim.envs.sb3 import SharedPolicyVecEnv


def train_briefly(algorithm, env):
    model = algorithm("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, seed=0, device="cpu")
    initial_weights = model.policy.parameters_to_vector()
    model.learn(16)
    assert np.isfinite(weights := model.policy.parameters_to_vector()).all()
    assert (weights != initial_weights).any()
    return model


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("algorithm", "name"), [(PPO, "default"), (MaskablePPO, "offload"), (MaskablePPO, "local")])
def test_checker_passes_and_ppo_trains(algorithm, name):
    env = gymnasium.make("uavsim/Swarm-v0", **ENV_OPTIONS[name])
    check_env(env)
    assert len(train_briefly(algorithm, env).ep_info_buffer) == 1


@pytest.mark.parametrize(("algorithm", "actions"), [(PPO, None), (MaskablePPO, ["offload"])])
def test_swarms_of_different_sizes_share_a_policy(algorithm, actions):
    envs = [
        make_parallel_env(name, overrides=SHORT | FAILURES, actions=actions) for name in ("edge_3uav", "edge_15uav")
    ]
    assert len(train_briefly(algorithm, VecMonitor(SharedPolicyVecEnv(envs))).ep_info_buffer) == 18


def test_ended_swarm_is_reset_and_reports_its_last_observation():
    def make_env(duration_s):
        options = {"actions": "velocity_mps", "observation": lambda item, uav: [item.time_s, uav]}
        return make_parallel_env("edge_3uav", overrides={"duration": duration_s, "drain": 0}, **options)

    env = SharedPolicyVecEnv([make_env(1), make_env(5)])
    env.seed(10)
    env.reset()
    assert [info["seed"] for info in env.reset_infos] == [10] * 3 + [11] * 3
    observations, _, has_ended, infos = env.step(np.zeros((6, 3)))
    assert has_ended.tolist() == [True] * 3 + [False] * 3
    assert observations[:, 0].tolist() == [0] * 3 + [1] * 3
    assert (infos[2]["terminal_observation"].tolist(), infos[2]["TimeLimit.truncated"]) == ([1, 2], True)


def test_one_environment_cannot_be_listed_twice():
    with pytest.raises(uavsim.InputError, match="its own make_parallel_env call"):
        SharedPolicyVecEnv([make_parallel_env("edge_3uav")] * 2)
