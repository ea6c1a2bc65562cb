"""Recorded flights over a slope with a ridge: each reference level gives the right z, and none may pass underground."""

import json

import numpy as np
import pytest
from terrain_files import ORIGIN, convert_to_degrees, write_geotiff

import uavsim
from uavsim.errors import InputError


def compute_ground_m(x_m, y_m):
    return 500 + 0.1 * x_m + np.maximum(0, 100 - abs(y_m - 500))


@pytest.fixture
def load_flight(tmp_path, make_world):
    """Return a function that loads a flight file, and returns the UAV's positions at each second."""

    def load_positions_m(text, name="flight.csv", overrides=None):
        (tmp_path / name).write_text(text)
        keys = {"uavs.0.positions": None, "mobility.file": tmp_path / name, "duration": 100} | (overrides or {})
        world = make_world(write_geotiff(tmp_path / "dem.tif", compute_ground_m), overrides=keys)
        return world.trajectories.get_position_history_m(100)[:, 0]

    return load_positions_m


def make_log(height_column, rows, is_geodetic=False):
    """Return a log with a row every 20 s, from rows of x, y and the height."""
    lines = [f"time,{'lon,lat' if is_geodetic else 'x,y'},{height_column}"]
    for index, (x_m, y_m, height_m) in enumerate(rows):
        position = convert_to_degrees([x_m, y_m]) if is_geodetic else (x_m, y_m)
        lines.append(f"{20 * index},{position[0]},{position[1]},{height_m}")
    return "\n".join(lines)


@pytest.mark.parametrize("is_geodetic", [False, True])
@pytest.mark.parametrize(
    ("column", "z_above", "heights_m"),
    [
        *((column, None, [510, 600]) for column in ("z", "altitude", "altitude_msl")),
        *((column, None, [0, 90]) for column in ("height", "height_above_takeoff(m)")),
        ("agl", None, [0, 60]),
        ("z", "ground", [0, 60]),
        ("altitude", "takeoff", [0, 90]),
        ("height", "sea", [510, 600]),
    ],
)
def test_reference_levels(load_flight, column, z_above, heights_m, is_geodetic):
    log = make_log(column, [(100, 0, heights_m[0]), (400, 0, heights_m[1])], is_geodetic)
    positions_m = load_flight(log, overrides={"mobility.columns.z_above": z_above} if z_above else {})
    np.testing.assert_allclose(positions_m[[0, 10, 20]], [[100, 0, 510], [250, 0, 555], [400, 0, 600]], atol=0.05)


@pytest.mark.parametrize(("column", "overrides"), [("agl", {}), ("battery", {"uavs.0.altitude": 30})])
def test_heights_above_ground_follow_ridge_between_rows(load_flight, column, overrides):
    x_m, y_m, z_m = load_flight(make_log(column, [(0, 300, 30), (0, 700, 30)]), overrides=overrides).T
    np.testing.assert_allclose(z_m, compute_ground_m(x_m, y_m) + 30, atol=0.01)


def test_stationary_log_with_many_rows(load_flight):
    np.testing.assert_allclose(load_flight(make_log("agl", [(0, 0, 30)] * 2000))[:, 2], 530, atol=0.01)


@pytest.mark.parametrize(
    ("log", "overrides", "message"),
    [
        (make_log("z", [(0, 0, 550), (0, 300, 550), (0, 500, 550)]), {}, r"flight.csv: line 4 is 50\.0 m below"),
        (make_log("height", [(0, 300, 50), (0, 500, 50)], True), {}, r"line 3 is 50\.0 m below"),
        (
            make_log("z", [(0, 0, 550), (0, 300, 550), (0, 700, 550)]),
            {},
            "the flight from line 3 to line 4 is .* below",
        ),
        (make_log("z", [(0, 0, 550), (-400, 0, 550)]), {}, "does not cover the flight in flight.csv: x = -400 m"),
        (make_log("agl", [(0, 0, 9), (9, 0, 9)], True), {"terrain.origin": None}, r"starts at \[46.5, 7.5\]"),
        (make_log("agl", [(0, 0, 9), (9, 0, 9)], True), {"mobility.origin": [46, 7]}, "differs from terrain.origin"),
        (make_log("agl", [(0, 0, 9), (9, 0, 9)], True), {"mobility.origin": [*ORIGIN, 9]}, "has a third number"),
    ],
    ids=["row", "takeoff", "leg", "outside", "no origin", "two origins", "origin's elevation"],
)
def test_invalid_flight_is_refused(load_flight, log, overrides, message):
    with pytest.raises(InputError, match=message):
        load_flight(log, overrides=overrides)


@pytest.mark.parametrize(("frame", "altitude_m", "expected_z_m"), [(3, 80, 580), (0, 580, 580), (10, 50, 580)])
def test_plan_frames_and_landing(load_flight, frame, altitude_m, expected_z_m):
    location = convert_to_degrees([300, 0])[::-1].tolist()
    items = [
        {"command": 16, "frame": frame, "params": [20, 0, 0, 0, *location, altitude_m]},
        {"command": 21, "frame": 3, "params": [0, 0, 0, 0, *location, 0]},
    ]
    plan = {"mission": {"items": items, "plannedHomePosition": [*ORIGIN, 507], "hoverSpeed": 10}}
    positions_m = load_flight(json.dumps(plan), "flight.plan")
    np.testing.assert_allclose(positions_m[[0, 45, 100], 2], [500, expected_z_m, 530], atol=0.01)


def test_positions_of_run_over_terrain_are_replayed(tmp_path):
    overrides = {"duration": 20, "uavs.0.altitude": 1}
    result = uavsim.run("hills_15uav", solver="greedy", overrides=overrides, out=tmp_path, plots=False)
    replay_overrides = {"mobility": {"file": tmp_path / "positions.csv"}, "uavs.0.altitude": None}
    replayed_world = uavsim.world_of(result.scenario, overrides=replay_overrides)
    np.testing.assert_array_equal(replayed_world.positions_m(17), uavsim.world_of(result.scenario).positions_m(17))
