"""The scenarios of the placement benchmark, and their runs with each solver at its best compute window."""

import math
from typing import NamedTuple

import pandas as pd
from rich.progress import track

import uavsim
from uavsim.problems import InputError

SEEDS = (1, 2, 3)
TUNING_SEED = 0
COMPUTE_WINDOWS = ("none", "2 s", "0.5 s", "0.125 s")
QUEUE_SEEING_SOLVERS = ("queue_aware", "parallel", "earliest_finish", "ppo")
METRICS = ("mean_latency_s", "p95_latency_s", "on_time_share", "delivered_share", "mean_solve_s")


class Entrant(NamedTuple):
    label: str
    solver: str
    overrides: dict


def define_swarm(duration_s, uavs, requests, **tables):
    return {"duration": duration_s, "drain": "60 s", "uavs": uavs, "requests": requests, **tables}


def define_uavs(count, gmacs_per_s, memory="4 GB", **keys):
    return {"count": count, "compute": f"{gmacs_per_s} GMAC/s", "memory": memory, **keys}


def define_stream(model, source, rate_per_s, deadline_s, **keys):
    keys = {"arrivals": "poisson", "rate": f"{rate_per_s} /s", "deadline": deadline_s} | keys
    return {"model": model, "source": source, **keys}


JPEG = {"input_size": "50 kB"}
FIRE_OVERRIDES = {"duration": "15 s", "failures.events": [{"uav": 12, "at": 5.3}, {"uav": 13, "at": 5.3, "until": 10}]}
ONE_KILOHERTZ = {"radio.coding": "shannon", "radio.medium": "half_duplex", "radio.bandwidth": "1 kHz"}
BATCHING = {"max_size": 8, "marginal_cost": 0.3}
SCENARIOS = {
    "crowded": ("crowded_15uav", {"duration": "10 s"}),
    "crowded, 1 kHz": ("crowded_15uav", {"duration": "1 s", "drain": "3 h", "mobility.speed": 0} | ONE_KILOHERTZ),
    "fire": ("fire_15uav", FIRE_OVERRIDES),
    "fire, ground server": (
        "fire_15uav",
        FIRE_OVERRIDES | {"ground.compute": "200 GMAC/s", "ground.memory": "32 GB"},
    ),
    "cameras": ("cameras_12uav", {"duration": "4 s", "failures.events": [{"uav": 8, "at": 1}, {"uav": 9, "at": 2}]}),
    "overload": (define_swarm(6, [define_uavs(4, 11.2)], [define_stream("alexnet", 0, 75, 0.4, **JPEG)]), {}),
    "tight memory": (
        define_swarm(
            12,
            [define_uavs(6, 11.2, "300 MB")],
            [define_stream("alexnet", [0, 1], 10, 0.5, **JPEG), define_stream("resnet50", 2, 4, 1.5, **JPEG)],
        ),
        {},
    ),
    "mixed": (
        define_swarm(
            8,
            [define_uavs(6, 11.2), define_uavs(1, 44.8)],
            [define_stream("mobilenetv2", [0, 1], 20, 0.1, **JPEG), define_stream("vgg16", 2, 4, 4, **JPEG)],
        ),
        {},
    ),
    "mixed, overload": (
        define_swarm(
            6,
            [define_uavs(5, 11.2), define_uavs(1, 44.8)],
            [define_stream("alexnet", [0, 1], 25, 0.3, **JPEG), define_stream("resnet50", [2, 3], 12, 1.5, **JPEG)],
        ),
        {},
    ),
    "batching": (
        define_swarm(
            4,
            [define_uavs(4, 11.2), define_uavs(1, 200, batching=BATCHING)],
            [define_stream("resnet50", [0, 1, 2, 3], 22, 0.5, **JPEG)],
        ),
        {},
    ),
    "drl_rld": ("drl_rld", {}),
}
# `cpsat` and `highs` would repeat the results of `ilp`, which under load needs seconds or more per decision.
# `search` and `genetic` need many seconds per run where many requests wait.
SLOW_SOLVER_SCENARIOS = {
    "cpsat": (),
    "highs": (),
    "ilp": ("crowded", "drl_rld"),
    "search": tuple(SCENARIOS.keys() - {"mixed, overload"}),
    "genetic": ("crowded", "crowded, 1 kHz", "fire", "fire, ground server", "cameras", "drl_rld"),
}


def list_entrants(solvers, scenario_label, drl_rld_policy):
    entrants = [
        Entrant(name, name, {}) for name in solvers if scenario_label in SLOW_SOLVER_SCENARIOS.get(name, SCENARIOS)
    ]
    entrants.append(Entrant("earliest_finish, skip_late", "earliest_finish", {"placement.options.skip_late": True}))
    if drl_rld_policy and scenario_label == "drl_rld":
        entrants.append(Entrant("drl_rld", "drl_rld", {"placement.options.policy": drl_rld_policy}))
    return entrants


def run_trial(scenario_label, entrant, seed, window):
    """Return the summary of one run, or None if the solver or the window does not apply to the scenario."""
    scenario, overrides = SCENARIOS[scenario_label]
    overrides = overrides | entrant.overrides | ({"placement.compute_window": window} if window else {})
    try:
        return uavsim.run(scenario, solver=entrant.solver, seed=seed, overrides=overrides).summary
    except InputError as error:
        if entrant.solver in QUEUE_SEEING_SOLVERS:
            raise
        if seed == SEEDS[0]:
            print(f"Skipping {entrant.label} in {scenario_label}: {error}")
        return None


def select_compute_window(scenario_label, entrant):
    """Return the window with the most requests on time at TUNING_SEED, and then the lowest mean latency."""
    if entrant.solver in QUEUE_SEEING_SOLVERS or scenario_label == "drl_rld":  # that scenario has the paper's window
        return None
    scores = {
        window: (-summary["on_time_share"], summary["mean_latency_s"] or math.inf)
        for window in COMPUTE_WINDOWS
        if (summary := run_trial(scenario_label, entrant, TUNING_SEED, window))
    }
    return min(scores, key=scores.get, default=None)


def run_simulations(solvers, drl_rld_policy, scenario_labels=SCENARIOS):
    trials = [
        (label, entrant) for label in scenario_labels for entrant in list_entrants(solvers, label, drl_rld_policy)
    ]
    rows = []
    for label, entrant in track(trials, "Simulations"):
        window = select_compute_window(label, entrant)
        keys = {"scenario": label, "solver": entrant.label, "compute_window": window or "default"}
        rows += [
            keys | {"seed": seed} | {metric: summary[metric] for metric in METRICS}
            for seed in SEEDS
            if (summary := run_trial(label, entrant, seed, window))
        ]
    return pd.DataFrame(rows)
