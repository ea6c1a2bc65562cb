"""`mpc` against a grid search over full simulations."""

import numpy as np
import pytest

import uavsim

USER_M, GROUND_M = np.array([800.0, 700.0]), np.array([300.0, 400.0])
SETTLING_TIME_S = 70
GROUND_SERVER = {"ground.frequency": "20 GHz", "ground.memory": "8 GB", "uavs.0.frequency": "0.5 GHz"}
ALTITUDE_RANGE_M = [40, 400]
GEOMETRIES = {
    "large result": {"requests.0.task.result_ratio": 0.6, "radio.environment": "suburban"},
    "weak UAV transmitter": {"requests.0.task.result_ratio": 1, "uavs.0.power": "30 mW"},
    "relay to a server": GROUND_SERVER | {"users.0.power": "20 mW", "radio.environment": "suburban"},
    "free altitude": GROUND_SERVER | {"uavs.0.altitude": ALTITUDE_RANGE_M, "uavs.0.power": "1 W"},
    "divisible task": {
        "requests.0.task.result_ratio": 2,
        "requests.0.task.divisible": True,
        "users.0.frequency": "0.2 GHz",
        "radio.environment": "suburban",
    },
}


def make_scenario(position_m, controller, warm_up_s):
    """Return a scenario with one UAV, and one user that sends a task every 2 s. The user's own link is slow."""
    return {
        "duration": warm_up_s + 2,
        "drain": 20,
        "warm_up": warm_up_s,
        "area": {"size": 1000},
        "ground": {"position": GROUND_M.tolist()},
        "uavs": [{"positions": [position_m], "altitude": 100, "memory": "8 GB", "frequency": "10 GHz"}],
        "users": [{"positions": [USER_M.tolist()]}],
        "mobility": {"model": "controlled"},
        "control": {"controller": controller, "offloading": "balanced", "max_acceleration": 5},
        "radio": {"coding": "shannon", "bandwidth": "1 MHz", "noise_density": "-155 dBm/Hz", "environment": "urban"},
        "requests": [
            {"source": "users", "arrivals": "periodic", "rate": 0.5, "task": {"input": "1 Mbit", "cycles_per_bit": 500}}
        ],
    }


def simulate_hovering_s(overrides, point_m, altitude_m):
    scenario = make_scenario([*point_m.tolist(), float(altitude_m)], "hover", 0)
    return uavsim.run(scenario, overrides=overrides).summary["mean_latency_s"] or np.inf


def search_grid_s(overrides):
    """Return the least latency in the vertical plane through the user and the ground, which is one of symmetry."""
    min_altitude_m, max_altitude_m = overrides.get("uavs.0.altitude", [100, 100])
    fractions, altitudes_m = np.linspace(0, 1, 11), np.linspace(min_altitude_m, max_altitude_m, 5)
    for fraction_step, altitude_step_m in ((0.025, 30), (0.006, 10), (0, 0)):
        latency_s, fraction, altitude_m = min(
            (simulate_hovering_s(overrides, USER_M + fraction * (GROUND_M - USER_M), altitude_m), fraction, altitude_m)
            for fraction in fractions
            for altitude_m in np.unique(altitudes_m)
        )
        fractions = fraction + fraction_step * np.arange(-2, 3)
        altitudes_m = np.clip(altitude_m + altitude_step_m * np.arange(-1, 2), min_altitude_m, max_altitude_m)
    return latency_s


@pytest.mark.parametrize("overrides", GEOMETRIES.values(), ids=GEOMETRIES)
def test_latency_is_within_2_percent_of_best_hovering_point(overrides):
    best_s = search_grid_s(overrides)
    result = uavsim.run(make_scenario([900, 100, 100], "mpc", SETTLING_TIME_S), overrides=overrides)
    assert simulate_hovering_s(overrides, USER_M, 100) > 1.05 * best_s
    assert result.summary["mean_latency_s"] == pytest.approx(best_s, rel=0.02)


def test_energy_weight_makes_uav_loiter_at_lower_power_than_hovering():
    scenario = make_scenario([*USER_M.tolist(), 100], "mpc", 30)
    hovering, loitering = (
        uavsim.run(scenario, overrides={"control.options.energy_weight": weight}).summary for weight in (0.0, 0.001)
    )
    assert loitering["energy_j"] < 0.95 * hovering["energy_j"]
    assert hovering["mean_latency_s"] < loitering["mean_latency_s"] < 1.1 * hovering["mean_latency_s"]
