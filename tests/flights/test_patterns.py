"""Formation flight and the lawnmower survey."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

import uavsim


def generate_positions_m(model, uav_count=5, step_count=400, seed=0, **mobility):
    group = {"count": uav_count, "memory": "1 GB", "compute": 1e9}
    scenario = {
        "duration": 900,
        "area": {"size": [300, 100]},
        "uavs": [group],
        "mobility": {"model": model, **mobility},
    }
    return uavsim.world_of(scenario, seed=seed).trajectories.get_position_history_m(step_count)


@pytest.mark.parametrize("shape", ["v", "line", "column", "square"])
def test_formation_is_rigid_and_continuous(shape):
    positions_m = generate_positions_m("formation", 9, 1500, seed=len(shape), shape=shape, spacing=8, speed=30)
    pair_distances_m = np.array([pdist(snapshot_m) for snapshot_m in positions_m])
    assert np.ptp(pair_distances_m, axis=0).max() < 1e-5
    assert pair_distances_m.min() == pytest.approx(8, abs=1e-5)
    assert np.linalg.norm(np.diff(positions_m, axis=0), axis=2).max() <= 30 + 1e-5
    assert ((positions_m[:, 0, :2] >= 0) & (positions_m[:, 0, :2] <= (300, 100))).all()


def test_formation_heading_matches_velocity_across_leg_batches():
    mobility = {"shape": "column", "speed": 40, "turn_rate": "60 deg/s", "step": 0.25}
    positions_m = generate_positions_m("formation", 2, 6000, **mobility) @ (1, 1j, 0)
    displacements_m, forward_m = np.diff(positions_m[:, 0]), (positions_m[:, 0] - positions_m[:, 1])[1:]
    is_cruising = np.abs(displacements_m) > 9.9999
    assert is_cruising.sum() > 2000
    assert np.abs(np.angle(displacements_m[is_cruising] / forward_m[is_cruising])).max() < 1e-3


def test_formation_follows_route_with_pauses_and_turns():
    route = [[10, 10], [110, 10], [110, 60], [10, 60], [10, 10]]
    mobility = {"shape": [[0, 0], [-3, 4]], "route": route, "speed": 10, "pause": 2}
    positions_m = generate_positions_m("formation", 2, 2000, turn_rate="30 deg/s", **mobility)[..., :2]
    assert positions_m[[0, 12, 15, 20]].tolist() == [
        [[10, 10], [7, 14]],
        [[110, 10], [107, 14]],
        [[110, 10], [106, 7]],
        [[110, 60], [106, 57]],
    ]
    assert_allclose(positions_m[50:], positions_m[:-50], atol=2e-6)  # 30 s of flight, 8 of pauses and 12 of turns
    unrotated_m = generate_positions_m("formation", 2, turn_rate=0, **mobility)
    assert_allclose(unrotated_m[:, 1] - unrotated_m[:, 0], [[-3, 4, 0]] * 401, atol=2e-6)


@pytest.mark.parametrize(("uav_count", "spacing_m"), [(1, 50), (3, 20), (4, 20), (7, 500)])
def test_survey_covers_area_with_one_strip_per_uav(uav_count, spacing_m):
    positions_m = generate_positions_m("lawnmower", uav_count, 900, spacing=spacing_m, speed=1)[..., :2]
    assert (positions_m[..., 0] // (300 / uav_count) == np.arange(uav_count)).all()
    assert (positions_m[..., 1].min(), positions_m[..., 1].max()) == pytest.approx((0, 100), abs=0.5)
    points_m = np.random.default_rng(0).uniform(0, (300, 100), (300, 2))
    assert cdist(points_m, positions_m.reshape(-1, 2)).min(axis=1).max() <= math.hypot(spacing_m / 2, 0.5)


def test_survey_retraces_its_path():
    positions_m = generate_positions_m("lawnmower", 2, strip=40, speed=10)[:, 1, :2]
    expected_m = [[50, 0], [50, 100], [70, 100], [70, 0], [70, 10], [50, 0], [50, 10]]
    assert positions_m[[0, 10, 12, 22, 23, 44, 45]].tolist() == expected_m


@pytest.mark.parametrize("model", ["formation", "lawnmower"])
def test_zero_speed_gives_constant_positions(model):
    assert not np.ptp(generate_positions_m(model, speed=0), axis=0).any()


@pytest.mark.parametrize(
    ("model", "mobility", "message"),
    [
        ("formation", {"formation": "v"}, "mobility.formation.*mobility.shape"),
        ("formation", {"shape": "vee"}, 'mobility.shape: must be "v"'),
        ("formation", {"shape": [[0, 0]]}, "1 offsets for 5 UAVs"),
        ("formation", {"route": [[1, 1], [1, 1]]}, "two different points"),
        ("formation", {"route": [[1, 1], [1, 101]]}, "outside the area"),
        ("formation", {"route": [[1, 1], [1, 1.000001]]}, "legs, and the limit"),
        ("lawnmower", {"strip": 61}, "305 m wide"),
        ("lawnmower", {"spacing": 1e-9}, "legs, and the limit"),
    ],
)
def test_invalid_pattern_is_rejected(model, mobility, message):
    with pytest.raises(uavsim.InputError, match=message):
        generate_positions_m(model, **mobility)
