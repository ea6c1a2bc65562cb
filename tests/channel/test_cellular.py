"""The 3GPP models against values calculated from the reports' tables, and against ns-3's reference values."""

import math

import numpy as np
import pytest

from uavsim.world.radio import compute_link_rates_bps

MAST_HEIGHTS_M = {"rural": 35, "urban_macro": 25, "urban_micro": 10}


@pytest.fixture
def compute_mast_loss_db(make_world, compute_loss_db):
    def compute_ground_link_loss_db(cell, positions_m, line_of_sight, seed=0, **radio):
        radio = {"model": "3gpp", "cell": cell, "line_of_sight": line_of_sight, "frequency": "2 GHz"} | radio
        world = make_world(positions_m, radio, ground={"position": [0, 0, MAST_HEIGHTS_M[cell]]}, seed=seed)
        return compute_loss_db(world)[:-1, -1]

    return compute_ground_link_loss_db


@pytest.mark.parametrize(
    ("cell", "height_m", "los_db", "nlos_db"),
    [
        ("rural", 100, 3 * 20.3 + 38.462, 3 * 24.4 - 12 + 38.462),
        ("rural", 250, 3 * 20 + 38.462, 3 * 20 + 38.462),  # both lower bounds apply
        ("urban_macro", 100, 28 + 3 * 22 + 6.021, 3 * 32 - 17.5 + 38.462),
        ("urban_micro", 100, 30.9 + 3 * 21.25 + 6.021, 32.4 + 3 * 28 + 6.021),
    ],
)
def test_aerial_loss_at_1_km(compute_mast_loss_db, cell, height_m, los_db, nlos_db):
    positions_m = [[math.sqrt(1000**2 - (height_m - MAST_HEIGHTS_M[cell]) ** 2), 0, height_m]]
    assert compute_mast_loss_db(cell, positions_m, "always") == pytest.approx([los_db], abs=0.001)
    assert compute_mast_loss_db(cell, positions_m, "never") == pytest.approx([nlos_db], abs=0.001)


@pytest.mark.parametrize(
    ("cell", "line_of_sight", "expected_db_by_distance"),
    [
        ("rural", "always", {10: 77.3784, 100: 87.2965, 1000: 108.5577, 10_000: 140.3896}),
        ("rural", "never", {10: 77.3784, 100: 95.7718, 1000: 133.5223, 5000: 160.5169}),
        ("urban_macro", "always", {10: 72.9380, 100: 86.2362, 1000: 109.7252, 5000: 137.6794}),
        ("urban_macro", "never", {10: 82.5131, 100: 106.1356, 1000: 144.7641, 5000: 172.0753}),
        ("urban_micro", "always", {10: 69.8591, 100: 88.4122, 1000: 119.3114, 5000: 147.2696}),
        ("urban_micro", "never", {10: 76.7563, 100: 107.9432, 1000: 143.1886, 5000: 167.8617}),
    ],
)
def test_terrestrial_loss_matches_ns3_tr_38901_values(
    compute_mast_loss_db, cell, line_of_sight, expected_db_by_distance
):
    positions_m = [[distance_m, 0, 1.5] for distance_m in expected_db_by_distance]
    actual_db = compute_mast_loss_db(cell, positions_m, line_of_sight, frequency="5 GHz")
    assert actual_db == pytest.approx(list(expected_db_by_distance.values()), abs=0.001)


@pytest.mark.parametrize(
    ("cell", "height_m", "distance_m", "los_probability"),
    [
        ("rural", 1.5, 1010, math.exp(-1)),
        ("rural", 20, 2000, 0.5977),  # d1 = 155.4 m and p1 = 3,490 m
        ("rural", 41, 9000, 1),
        ("urban_macro", 1.5, 63, 0.5485),
        ("urban_macro", 20, 200, 0.3258),  # 0.12805 at street level, times 2.5438
        ("urban_macro", 100, 200, 1),
        ("urban_macro", 100, 2200, 0.6691),  # d1 = 220 m and p1 = 4,800 m
        ("urban_macro", 101, 2200, 1),
        ("urban_micro", 1.5, 36, 0.6839),
        ("urban_micro", 100, 1000, 0.2544),  # d1 = 155.2 m and p1 = 467.0 m
    ],
)
def test_mean_loss_is_weighted_by_los_probability(compute_mast_loss_db, cell, height_m, distance_m, los_probability):
    mean_db, los_db, nlos_db = (
        compute_mast_loss_db(cell, [[distance_m, 0, height_m]], mode)[0] for mode in ("mean", "always", "never")
    )
    assert (nlos_db - mean_db) / (nlos_db - los_db) == pytest.approx(los_probability, abs=2e-4)


def make_ring_positions_m(height_m, radius_m=1000):
    angles_rad = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    return np.column_stack([radius_m * np.cos(angles_rad), radius_m * np.sin(angles_rad), np.full(60, height_m)])


def test_sampled_los_frequency_matches_los_probability(compute_mast_loss_db):
    sampled_db = np.concatenate(
        [compute_mast_loss_db("urban_micro", make_ring_positions_m(100), "drawn", seed) for seed in range(50)]
    )
    los_db, nlos_db = (
        compute_mast_loss_db("urban_micro", make_ring_positions_m(100), mode)[0] for mode in ("always", "never")
    )
    is_los = np.isclose(sampled_db, los_db)
    assert (is_los | np.isclose(sampled_db, nlos_db)).all()
    assert is_los.mean() == pytest.approx(0.2544, abs=0.03)


@pytest.mark.parametrize(
    ("cell", "height_m", "line_of_sight", "std_db"),
    [
        ("rural", 100, "always", 2.651),
        ("rural", 30, "never", 6),
        ("rural", 5, "never", 8),
        ("urban_macro", 100, "always", 2.398),
        ("urban_macro", 10, "always", 4),
        ("urban_micro", 50, "always", 3.033),
        ("urban_micro", 200, "always", 2),
        ("urban_micro", 50, "never", 8),
    ],
)
def test_shadowing_std_defaults_to_3gpp_value(compute_mast_loss_db, cell, height_m, line_of_sight, std_db):
    baseline_db, unit_std_db, default_std_db = (
        compute_mast_loss_db(cell, make_ring_positions_m(height_m), line_of_sight, shadowing=config)
        for config in (None, {"spread": 1}, {})
    )
    assert default_std_db - baseline_db == pytest.approx(std_db * (unit_std_db - baseline_db), rel=2e-4)


def test_air_links_use_free_space_and_sensor_links_use_3gpp(make_world, compute_excess_db):
    world = make_world([[500, 0, 50], [0, 900, 50]], {"model": "3gpp"})
    assert compute_excess_db(world)[0, 1] == pytest.approx(0, abs=1e-9)
    positions_m = np.array([[500.0, 0, 50], [0, 0, 0], [1000, 0, 0]])
    is_airborne = np.array([True, False, False])
    rates_bps = compute_link_rates_bps(world.scenario.radio, positions_m, np.full(3, 0.1), is_airborne)
    assert rates_bps[0, 1] == rates_bps[0, 2] == world.links(0).rate_bps[0, 2] > rates_bps[1, 2] > 0
