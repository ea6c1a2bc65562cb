"""Cases for the keys of the `control` table, except those of local observations."""

from control.swarm import make_swarm_scenario
from scenario.key_case import KeyCase, prefix_keys

_SOURCE = """
def approach_partner(observation, gain: float = 1.0):
    return {"velocity_mps": gain * (observation.uav_positions_m[::-1] - observation.uav_positions_m)}
"""
CASES = [
    KeyCase(
        "controlled flight",
        make_swarm_scenario(),
        {"control.controller": "converge.py:approach_partner"},
        prefix_keys("control", controller="hover", options={"gain": 0.01}, interval=0.5, offloading="balanced")
        | prefix_keys("control", max_speed=5, max_acceleration=2, min_separation=150),
    ),
]


def write_inputs(directory):
    (directory / "converge.py").write_text(_SOURCE)
