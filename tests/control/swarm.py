"""A small controlled scenario in which every action applies, and controllers for it."""

import numpy as np


def make_swarm_scenario(**tables):
    """Return UAVs 0 and 1, the ground as node 2, and user0 and user1 as nodes 3 and 4.

    A task has 1 Mbit and 1e9 cycles: 1 s on a user, and 0.25 s on a UAV.
    """
    task = {"input": "1 Mbit", "cycles_per_bit": 1000, "divisible": True}
    positions_m = [[100, 100, 50], [300, 100, 50]]
    return {
        "duration": 5,
        "drain": 3,
        "area": {"size": 500},
        "uavs": [{"memory": "1 GB", "frequency": "4 GHz", "positions": positions_m}],
        "users": [{"frequency": "1 GHz", "positions": [[100, 50], [300, 50]]}],
        "mobility": {"model": "controlled"},
        "control": {},
        "radio": {"coding": "shannon", "medium": "ofdma", "bandwidth": "1 MHz", "power": "100 mW"},
        "placement": {"solver": "greedy"},
        "requests": [{"source": "users", "task": task, "arrivals": "poisson", "rate": 1}],
    } | tables


def sample_action(observation, rng):
    """Return random values for every action, of which some exceed their limits."""
    node_count, source_count = len(observation.labels), len(observation.sources)
    hosts = rng.integers(-1, observation.num_uavs, source_count)
    return {
        "velocity_mps": rng.normal(0, 10, (observation.num_uavs, 3)),
        "power_w": rng.uniform(0.02, 0.12, node_count),
        "frequency_hz": rng.uniform(0.3, 1.2, node_count) * observation.limits.max_frequency_hz,
        "bandwidth_fraction": rng.uniform(0.1, 0.5, node_count),
        "offload": np.column_stack([hosts, rng.uniform(0, 1.2, source_count)]),
    }


def sample_timed_action(observation):
    """Like `sample_action`, as a function of the time alone."""
    return sample_action(observation, np.random.default_rng(round(1000 * observation.time_s)))
