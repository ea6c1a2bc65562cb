"""Reinforcement learning environments. Importing this package registers `uavsim/Swarm-v0` with Gymnasium."""

from typing import Any

from uavsim.errors import require_extra
lazy from uavsim.envs.episodes import EpisodeRunner
lazy from uavsim.envs.parallel_env import ParallelSwarmEnv
lazy from uavsim.envs.steps import Step
lazy from uavsim.envs.swarm_env import SwarmEnv
lazy from uavsim.envs.vector_env import SwarmVectorEnv
lazy from uavsim.scenario import ScenarioSource

with require_extra("envs", "uavsim.envs"):
    import gymnasium

__all__ = ["EpisodeRunner", "ParallelSwarmEnv", "Step", "SwarmEnv", "SwarmVectorEnv", "make_parallel_env"]

gymnasium.register("uavsim/Swarm-v0", "uavsim.envs.swarm_env:SwarmEnv")


def make_parallel_env(scenario: ScenarioSource = "edge_15uav", **options: Any) -> ParallelSwarmEnv:
    """Return the PettingZoo environment with an agent for each UAV. `options` are those of `uavsim/Swarm-v0`."""
    with require_extra("envs", "make_parallel_env"):
        return ParallelSwarmEnv(scenario, **options)
