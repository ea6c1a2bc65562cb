"""The speed of `uavsim/Swarm-v0` on edge_15uav, under random actions and with resets included.

Usage: python benchmarks/environment.py [peer] [processes]

`peer` compares steps per CPU second with mobile-env. `processes` compares steps per second of wall time in two
processes and in one, so it needs two idle cores.
"""

import statistics
import sys
import time
from contextlib import closing
from importlib.util import find_spec

import gymnasium

from uavsim.envs import SwarmVectorEnv

ROUND_COUNT = 7
SCENARIO, PEER = "edge_15uav", "mobile-medium-central-v0"
PEER_INSTALL_COMMAND = "pip install pygame-ce shapely svgpath2mpl && pip install --no-deps mobile-env"
VECTOR_STEP_COUNT = 700  # each swarm is reset at least once


def measure_steps_per_cpu_s(env, first_seed, episode_count):
    """Run whole episodes, each from its reset. Sampling the actions is part of the time."""
    step_count, start_s = 0, time.process_time()
    for seed in range(first_seed, first_seed + episode_count):
        env.reset(seed=seed)
        has_ended = False
        while not has_ended:
            has_ended, step_count = any(env.step(env.action_space.sample())[2:4]), step_count + 1
    return step_count / (time.process_time() - start_s)


def measure_steps_per_wall_s(env, seed):
    env.action_space.seed(seed)
    actions = [env.action_space.sample() for _ in range(VECTOR_STEP_COUNT)]
    start_s = time.perf_counter()
    env.reset(seed=seed)
    for action in actions:
        env.step(action)
    return env.num_envs * len(actions) / (time.perf_counter() - start_s)


def print_comparison(measurements, baseline):
    """Alternate between `measurements`, so that noise affects all equally. A first round loads the compiled code."""
    rounds = [
        {name: measure(100 * index) for name, measure in measurements.items()} for index in range(1 + ROUND_COUNT)
    ]
    for name in measurements:
        rate = statistics.median(rates[name] for rates in rounds[1:])
        ratios = [rates[name] / rates[baseline] for rates in rounds[1:]]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:36} {rate:7,.0f} /s  median ratio {statistics.median(ratios):5.2f} ({spread})")
    print()


def compare_with_peer():
    if not find_spec("mobile_env"):
        sys.exit(f"mobile-env is missing. Install it: {PEER_INSTALL_COMMAND}")
    peer = gymnasium.make(f"mobile_env:{PEER}")
    default = gymnasium.make("uavsim/Swarm-v0", scenario=SCENARIO)
    flight = gymnasium.make("uavsim/Swarm-v0", scenario=SCENARIO, actions=["velocity_mps"])
    measurements = {
        PEER: lambda seed: measure_steps_per_cpu_s(peer, seed, 1),
        "Swarm-v0": lambda seed: measure_steps_per_cpu_s(default, seed, 5),
        'Swarm-v0, actions=["velocity_mps"]': lambda seed: measure_steps_per_cpu_s(flight, seed, 5),
    }
    print("Steps per CPU second")
    print_comparison(measurements, PEER)


def compare_process_counts():
    for env_count in (2, 8):
        with (
            closing(SwarmVectorEnv(SCENARIO, env_count, process_count=1)) as one,
            closing(SwarmVectorEnv(SCENARIO, env_count, process_count=2)) as two,
            closing(
                gymnasium.make_vec("uavsim.envs:uavsim/Swarm-v0", env_count, "async", scenario=SCENARIO)
            ) as standard,
        ):
            envs = {"1 process": one, "2 processes": two, f"AsyncVectorEnv, {env_count} processes": standard}
            print(f"Steps per second of {env_count} swarms")
            measurements = {
                name: lambda seed, env=env: measure_steps_per_wall_s(env, seed) for name, env in envs.items()
            }
            print_comparison(measurements, "1 process")


if __name__ == "__main__":
    benchmarks = {"peer": compare_with_peer, "processes": compare_process_counts}
    if not set(sys.argv[1:]) <= set(benchmarks):
        sys.exit(__doc__)
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
