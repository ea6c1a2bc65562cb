"""The `swarm_ppo` controller."""

from pathlib import Path

import numpy as np

from uavsim.problems import Action, Observation

from ..control.scene import Scene
from .policy_file import ActorPolicy, read_policy
from .ppo import apply_relu
lazy from .swarm_features import compute_features, decode_actions

DEFAULT_POLICY_PATH = Path(__file__).with_name("swarm_ppo.safetensors")


class SwarmAgent:
    """Takes each UAV's action with the highest logit of `policy`. Without users, every UAV holds its position."""

    problem_kind = "control"
    action_names = ("velocity_mps",)

    def __init__(self, policy: ActorPolicy) -> None:
        self._policy = policy

    def __call__(self, observation: Observation) -> Action:
        scene, actions = Scene(observation), np.zeros(observation.num_uavs, np.int64)
        if len(scene.users):
            uavs = scene.uavs if observation.uav is None else np.array([observation.uav])
            options, context = compute_features(scene, uavs)
            inputs = np.concatenate([options, context[:, None].repeat(options.shape[1], axis=1)], axis=2)
            actions[uavs] = self._policy.compute_logits(inputs, apply_relu)[:, :, 0].argmax(axis=1)
        return {"velocity_mps": decode_actions(scene, actions).compute_velocities_mps(scene)}


class SwarmPpoController(SwarmAgent):
    """Fly each UAV to the waypoint that a learned policy selects. Its shared weights apply to any swarm size.

    A waypoint is the UAV's own position, one of six moves of 40 m, or a user to fly over, at the present altitude. One
    network of two hidden layers scores them all. It sees each waypoint's distance and, within 40, 120 and 360 m of it,
    the users' traffic and the other UAVs' courses. It sees no link prediction, and no ground station, so it keeps no
    route to the ground.

    Args:
        policy: A policy file from `uavsim train`, in place of the shipped one.
    """

    def __init__(self, policy: Path | None = None) -> None:
        super().__init__(read_policy(policy or DEFAULT_POLICY_PATH, "swarm_ppo"))
