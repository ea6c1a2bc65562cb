"""Saved runs shared by the plot and report tests."""

import pytest
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim

SPECIAL_NAMES = ["<b>$x_1$&=1+1", "</script>", "_x", "=1+1", "007"]


@pytest.fixture(scope="session")
def fire_directory(tmp_path_factory):
    """The directory of a run with moving UAVs, two models, a warm-up, failures and undelivered requests."""
    overrides = {
        "duration": "30 s",
        "warm_up": "4 s",
        "failures.events": [],
        "failures.mean_time_between": "10 s",
        "failures.mean_repair": "3 s",
    }
    return uavsim.run("fire_15uav", solver="greedy", overrides=overrides, out=tmp_path_factory.mktemp("fire")).directory


@pytest.fixture(scope="session")
def special_names_run(tmp_path_factory):
    """The directory of a run whose model names resemble markup, formulas or numbers, and those names."""
    scenario = make_line_scenario(
        models={name: {"input": "2 Mbit", "layers": [make_layer()]} for name in SPECIAL_NAMES},
        requests=[make_timed_requests([time_s], model=name) for time_s, name in enumerate(SPECIAL_NAMES)],
    )
    return uavsim.run(scenario, out=tmp_path_factory.mktemp("special_names")).directory, SPECIAL_NAMES


def fly_east(_):
    return {"velocity_mps": [30, 0, 0]}


@pytest.fixture(scope="session")
def controlled_directory(tmp_path_factory):
    """A UAV flies east at its limit of 20 m/s, and serves a still and a moving user. All four nodes send beacons."""
    scenario = {
        "seed": 1,
        "duration": 10,
        "area": {"size": [400, 400]},
        "uavs": [{"positions": [[100, 100, 50]], "memory": "1 GB", "frequency": "5 GHz"}],
        "users": [
            {"positions": [[200, 50]], "frequency": "1 GHz"},
            {"positions": [[250, 150]], "frequency": "1 GHz", "mobility": {"model": "random_waypoint", "speed": 5}},
        ],
        "mobility": {"model": "controlled"},
        "control": {"observation": "local", "offloading": "balanced"},
        "requests": [{"source": "users", "task": {"input": "1 Mbit", "cycles_per_bit": 1000, "divisible": True}}],
    }
    return uavsim.run(scenario, controller=fly_east, out=tmp_path_factory.mktemp("controlled")).directory
