"""`follow_users`, and its clustering."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
from uavsim_solvers.control.clustering import cluster_points

import uavsim

TASK = {"input": "100 kbit", "cycles_per_bit": 100, "result_ratio": 0.1}


def make_scenario(uav_count, user_positions_m, rates_per_s=None, **tables):
    requests = [
        {"source": f"user{user}", "arrivals": "periodic", "rate": rate_per_s, "task": TASK}
        for user, rate_per_s in enumerate(rates_per_s or [1] * len(user_positions_m))
    ]
    return {
        "duration": 120,
        "warm_up": 110,
        "area": {"size": 2000},
        "uavs": [{"count": uav_count, "altitude": 100, "memory": "1 GB", "frequency": "5 GHz"}],
        "users": [{"positions": user_positions_m}],
        "mobility": {"model": "controlled"},
        "control": {"controller": "follow_users", "offloading": "balanced", "max_acceleration": 5, "max_speed": 30},
        "radio": {"coding": "shannon", "bandwidth": "1 MHz"},
        "requests": requests,
    } | tables


def get_final_positions_m(result):
    return result.table("positions").groupby("uav").last()[["x_m", "y_m", "z_m"]].to_numpy()


def test_uavs_stop_over_traffic_weighted_centroids():
    scenario = make_scenario(2, [[100, 100], [500, 100], [1500, 1700], [1500, 1900]], [3, 1, 1, 1])
    positions_m = get_final_positions_m(uavsim.run(scenario))
    assert np.array(sorted(positions_m.tolist())) == pytest.approx(np.array([[200, 100, 100], [1500, 1800, 100]]))


def test_spare_uavs_hold_their_positions():
    positions = uavsim.run(make_scenario(5, [[100, 100], [500, 100]])).table("positions")
    assert (positions.groupby("uav").x_m.nunique() > 1).sum() == 2


@pytest.mark.parametrize(
    ("uav_count", "user_positions_m", "radio"),
    [
        (4, [[1200, 1200], [1250, 1200], [1200, 1250], [1300, 1300]], {"range": 500}),
        (1, [[600, 600]], {"range": 500}),  # no UAV over the user has a route
        (6, [[1500, 100], [1550, 100], [100, 1200], [150, 1200]], {"range": 600}),
        (3, [[1000, 400], [1050, 400], [300, 900]], {"environment": "urban"}),  # short links to the ground only
    ],
)
def test_relays_connect_distant_users_to_ground(uav_count, user_positions_m, radio):
    scenario = make_scenario(uav_count, user_positions_m, radio=radio, drain=10)
    assert uavsim.run(scenario).summary["delivered_share"] == 1
    assert uavsim.run(scenario, overrides={"control.options.keep_route": False}).summary["delivered_share"] < 0.6


def test_spare_uav_replaces_failed_relay():
    scenario = make_scenario(4, [[1200, 0]], radio={"range": 500})
    scenario["uavs"][0]["positions"] = [[400, 0], [800, 0], [1200, 0], [1000, 1500]]
    simulation = uavsim.Simulation(scenario | {"failures": {"events": [{"uav": 1, "at": 20}]}})
    for time_s, has_route in ((19, True), (25, False), (100, True)):
        simulation.advance(time_s)
        assert nx.has_path(simulation.get_link_graph(), "user0", "ground") == has_route


@pytest.mark.parametrize(("spread_m", "expected_range_m"), [(0, (49, 51)), (400, (150, 500))])
def test_altitude_increases_with_cluster_size(spread_m, expected_range_m):
    scenario = make_scenario(1, [[500 - spread_m, 500], [500 + spread_m, 500]])
    result = uavsim.run(scenario, overrides={"uavs.0.altitude": [50, 500], "radio.environment": "urban"})
    assert expected_range_m[0] < get_final_positions_m(result)[0, 2] < expected_range_m[1]


def test_clustering_is_close_to_brute_force_optimum():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(20):
        points_m, weights = rng.uniform(0, 1000, (7, 2)), rng.uniform(1, 3, 7)
        membership = np.array(list(product(range(3), repeat=7)))[:, None] == np.arange(3)[:, None]
        masses, moments = membership @ weights, membership * weights @ points_m
        costs = weights @ (points_m**2).sum(axis=1) - ((moments**2).sum(axis=2) / np.maximum(masses, 1e-9)).sum(axis=1)
        centres_m = cluster_points(points_m, weights, 3, rng.uniform(0, 1000, (3, 2))) @ points_m
        ratios.append(weights @ ((points_m[:, None] - centres_m) ** 2).sum(axis=2).min(axis=1) / costs.min())
    assert np.median(ratios) == pytest.approx(1)
    assert max(ratios) < 1.5
