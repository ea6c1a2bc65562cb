"""`check_controller`, which tests a controller in short simulations."""

from collections.abc import Iterator, Mapping
from typing import Any
from warnings import warn

import numpy as np

from uavsim.engine.simulation import Simulation
from uavsim.errors import ControllerError
from uavsim.problems.registry import SolverReference, load_solver
from uavsim.results import CategoricalColumn


def check_controller(
    controller: SolverReference, options: Mapping[str, Any] | None = None, *, strict: bool = False
) -> int:
    """Run `controller` twice in each of several scenarios and return their count, or raise ControllerError.

    It must return valid actions, and equal actions for equal seeds. A centralised controller need not handle
    local observations, so a violation under them is only a warning, unless `strict` is set.
    """
    load_solver(controller, options, kind="control", key="controller")
    passed_count = 0
    for seed, (description, scenario) in enumerate(_generate_scenarios()):
        scenario["control"] |= {"controller": controller, "options": dict(options or {})}
        try:
            if _record_settings(scenario, seed) != _record_settings(scenario, seed):
                raise ControllerError("two runs with the same seed differ. Use the `rng` argument for all sampling")
        except ControllerError as error:
            message = f"in a scenario with {description}: {error}"
            if strict or scenario["control"]["observation"] == "global":
                raise ControllerError(message) from error.__cause__
            warn(f"the controller requires global observations: {message}", stacklevel=3)
        else:
            passed_count += 1
    return passed_count


def _record_settings(scenario: Mapping[str, Any], seed: int) -> list[bytes]:
    columns = Simulation(scenario, seed=seed).finish().tables["control"].values()
    return [
        np.asarray(column.codes if isinstance(column, CategoricalColumn) else column).tobytes() for column in columns
    ]


def _generate_scenarios() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "3 UAVs and 6 users", _build_scenario(3, 6)
    yield "1 UAV and 1 user", _build_scenario(1, 1)
    yield "2 UAVs and 9 users", _build_scenario(2, 9)
    yield "12 UAVs and 4 users", _build_scenario(12, 4)
    yield "no users", _build_scenario(3, 0)
    outages = [{"uav": 0, "at": 1.2, "until": 4.5}, {"uav": 2, "at": 2.8}]
    yield "failed UAVs", _build_scenario(4, 5) | {"failures": {"events": outages}}
    yield (
        "only failed UAVs",
        _build_scenario(2, 3) | {"failures": {"events": [{"uav": uav, "at": 1} for uav in (0, 1)]}},
    )
    yield 'observation = "local"', _build_scenario(4, 5, "local") | {"failures": {"events": outages}}


def _build_scenario(uav_count: int, user_count: int, observation: str = "global") -> dict[str, Any]:
    """Return a scenario in which every action applies."""
    users = {"count": user_count, "frequency": "1 GHz", "mobility": "random_waypoint"}
    task = {"input": "500 kbit", "cycles_per_bit": 500, "divisible": True}
    return {
        "duration": 6,
        "drain": 1,
        "area": {"size": 600},
        "uavs": [
            {"count": uav_count, "altitude": [60, 120], "memory": "4 GB", "frequency": "5 GHz", "battery": "50 Wh"}
        ],
        "users": [users] if user_count else [],
        "mobility": {"model": "controlled"},
        "control": {"max_acceleration": 5, "min_separation": 5, "observation": observation},
        "radio": {"coding": "shannon", "medium": "ofdma", "bandwidth": "1 MHz"},
        "placement": {"solver": "greedy"},
        "requests": [{"source": "users" if user_count else "all", "task": task, "arrivals": "poisson", "rate": 1}],
    }
