"""Link rates for candidate positions."""

import numpy as np
import pytest

import uavsim
from uavsim.world.channel.paths import GeometrySnapshot
from uavsim.world.radio import LinkBudget

RADIOS = [
    {},
    {"coding": "shannon", "environment": "urban", "range": 900},
    {"model": "3gpp", "cell": "urban_macro", "line_of_sight": "drawn", "coding": "shannon", "shadowing": {}},
    {"coding": "shannon", "fading": {}, "doppler": {}, "buildings": [{"corners": [[0, 0], [600, 600]], "height": 90}]},
    {"model": "fixed", "rate": "1 Mbps", "range": 700},
    {"model": "fixed", "rate": "1 Mbps", "range": 1},
]


@pytest.mark.parametrize("radio", RADIOS)
def test_moved_rates_equal_the_rows_and_columns_of_full_matrices(radio):
    rng, nodes = np.random.default_rng(0), np.array([0, 3, 3, 5, 6])
    scenario = uavsim.load_scenario("fire_15uav", {"radio": radio})
    budget = LinkBudget(scenario.radio, rng.uniform(0.05, 0.3, 8), np.arange(8) < 5)
    positions_m, candidates_m = (rng.uniform(0, [1500, 1500, 120], (count, 3)) for count in (8, len(nodes)))
    geometry = GeometrySnapshot(positions_m, rng.normal(0, 9, (8, 3)), sample_step=4, shadowing_positions_m=positions_m)
    stacked_m, indices = np.tile(positions_m, (len(nodes), 1, 1)), np.arange(len(nodes))
    stacked_m[indices, nodes] = candidates_m
    expected_bps = budget.compute_rates_bps(geometry._replace(positions_m=stacked_m, sample_step=None))
    send_bps, receive_bps = budget.compute_moved_rates_bps(geometry, nodes, candidates_m)
    assert expected_bps.any() == (radio.get("range") != 1)
    assert send_bps == pytest.approx(expected_bps[indices, nodes], rel=1e-12)
    assert receive_bps == pytest.approx(expected_bps[indices, :, nodes], rel=1e-12)
