"""Paths, scenario builders and a CLI runner for tests."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import uavsim
from uavsim.cli import main

REPOSITORY_ROOT = Path(__file__).parent.parent
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGE_PATHS = {"README": REPOSITORY_ROOT / "README.md"} | {
    path.relative_to(DOCS_DIRECTORY).with_suffix("").as_posix(): path for path in sorted(DOCS_DIRECTORY.rglob("*.md"))
}
INPUTS_DIRECTORY = REPOSITORY_ROOT / "scenarios" / "inputs"
FIRE_SCENARIO_PATH = REPOSITORY_ROOT / "scenarios" / "fire_15uav.toml"
CASES_DIRECTORY = REPOSITORY_ROOT / "tests" / "cases"
PROBLEMS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "problems"
PAPER_PLACEMENT = {"decide": "epoch", "compute_window": 1, "weights": "per_request"}


def make_layer(compute="1 GMAC", output="2 Mbit", memory="10 MB"):
    return {"memory": memory, "compute": compute, "output": output}


def make_line_scenario(uav_count=1, layers=None, **tables):
    """Return a scenario with UAVs 100 m apart on a line from the ground station. A layer takes 0.1 s, a hop 0.2 s.

    `placement` has the papers' settings, unless it is given others.
    """
    positions_m = [[100 * (uav + 1), 0, 0] for uav in range(uav_count)]
    scenario = {
        "duration": 20,
        "uavs": [{"memory": "1 GB", "compute": "10 GMAC/s", "positions": positions_m}],
        "radio": {"model": "fixed", "rate": "10 Mbit/s"},
        "models": {"net": {"input": "2 Mbit", "layers": layers or [make_layer()]}},
        "requests": [make_timed_requests([0])],
        "placement": {"solver": "local"},
    } | tables
    return scenario | {"placement": PAPER_PLACEMENT | scenario["placement"]}


def make_timed_requests(times_s, source=0, **keys):
    return {"model": "net", "source": source, "arrivals": "times", "times": times_s, **keys}


def simulate_requests(scenario, **kwargs):
    """Run `scenario`, and return the rows of its requests table as dictionaries."""
    return uavsim.run(scenario, **kwargs).table("requests").to_dict("records")


def compute_free_space_loss_db(positions_m):
    """Return the loss at 2.4 GHz between each pair of `positions_m`, with NaN on the diagonal."""
    distance_m = np.linalg.norm(positions_m[:, None] - positions_m, axis=2).clip(min=1)
    np.fill_diagonal(distance_m, np.nan)
    return 20 * np.log10(4 * np.pi * distance_m * 2.4e9 / 299_792_458)


def invoke_cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def make_edge_scenario(**tables):
    """Return a 5 GHz UAV that relays between the ground station, user0 (1 GHz) and user1, which does not compute."""
    return {
        "duration": 20,
        "uavs": [{"frequency": "5 GHz", "positions": [[100, 0, 0]]}],
        "users": [{"frequency": "1 GHz", "positions": [[200, 0]]}, {"positions": [[100, 120]]}],
        "radio": {"model": "fixed", "rate": "10 Mbit/s", "range": 125},
    } | tables


def make_task_requests(times_s, source="user0", **keys):
    """Return a stream of tasks with 2 Mbit and 2e9 cycles."""
    task = {"input": "2 Mbit", "cycles_per_bit": 1000}
    return {"task": task, "source": source, "arrivals": "times", "times": times_s} | keys


def train_and_interrupt(recipe, round_count, **kwargs):
    """Train `recipe`, and interrupt it as Ctrl-C would after round number `round_count`."""
    round_numbers = itertools.count(1)

    def interrupt_training(progress_fraction):
        if next(round_numbers) == round_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        uavsim.train(recipe, progress=interrupt_training, **kwargs)
