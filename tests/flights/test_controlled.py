"""Controlled flight: closed forms for positions and energy, and the limits under random commands."""

import itertools
import math

import numpy as np
import pytest
from flight_power import compute_zeng_power_w
from scenario.key_case import FEDERATED, HARDWARE
from terrain_files import ORIGIN, write_geotiff

import uavsim
from uavsim.errors import InputError

CLIP_NAMES = ("speed_clips", "acceleration_clips", "separation_clips", "area_clips", "altitude_clips")
ROUNDING_M = 2e-6  # of a distance between positions in whole micrometres


def build_document(positions, duration=10, *, altitude=40, step=None, size=1000, uav=(), **control):
    start = {"count": positions} if isinstance(positions, int) else {"positions": positions}
    return {
        "duration": duration,
        "area": {"size": size},
        "uavs": [{"altitude": altitude, **start, **HARDWARE, **dict(uav)}],
        "mobility": {"model": "controlled", "step": step},
        "control": control,
    }


def fly_command(document, command):
    """Run with the velocities `command(time_s, positions_m)`. Return the positions by step and UAV, and the result."""
    simulation = uavsim.Simulation(document)
    step_s, uav_count, history_m = simulation.scenario.mobility.step_s, simulation.scenario.num_uavs, []
    for step in range(round(document["duration"] / step_s) + 1):
        simulation.advance(step * step_s)
        history_m.append(simulation.world.positions_m(step * step_s)[:uav_count])
        if not simulation.is_finished:
            velocity_mps = command(step * step_s, history_m[-1]) if callable(command) else command
            simulation.set_velocity(np.array(velocity_mps, dtype=float))
    return np.array(history_m), simulation.finish()


def get_clip_counts(result):
    return {name: result.summary[name] for name in CLIP_NAMES if result.summary[name]}


def compute_min_distance_m(history_m):
    """Return the least distance of any pair at any time, with straight flight between the steps."""
    first, second = np.triu_indices(history_m.shape[1], 1)
    offsets_m = history_m[:, first] - history_m[:, second]
    start_m, change_m = offsets_m[:-1], np.diff(offsets_m, axis=0)
    fractions = (-np.vecdot(start_m, change_m) / np.vecdot(change_m, change_m).clip(min=1e-30)).clip(0, 1)
    return np.linalg.norm(start_m + fractions[..., None] * change_m, axis=-1).min()


@pytest.mark.parametrize("step_s", [1, 0.1])
def test_constant_command_gives_straight_flight_and_zeng_energy(step_s):
    history_m, result = fly_command(build_document([[100, 200, 30]], altitude=[20, 100], step=step_s), [[3, -4, 1 / 3]])
    times_s = np.arange(len(history_m))[:, None] * step_s
    assert history_m[:, 0] == pytest.approx([100, 200, 30] + times_s * [3, -4, 1 / 3], abs=1e-6)
    assert result.summary["flight_j"] == pytest.approx(10 * compute_zeng_power_w(math.hypot(5, 1 / 3)))
    assert get_clip_counts(result) == {}


@pytest.mark.parametrize("scale", [10, 1e300])
def test_speed_limit_keeps_direction(scale):
    history_m, result = fly_command(build_document([[0, 0]], max_speed=10), [[3 * scale, 4 * scale, 0]])
    assert history_m[-1, 0] == pytest.approx([60, 80, 40])
    assert get_clip_counts(result) == {"speed_clips": 10}


def test_acceleration_limit_gives_arithmetic_speeds():
    history_m, result = fly_command(build_document([[0, 0]], max_acceleration=2, step=0.5), [[7, 0, 0]])
    speeds_mps = np.minimum(np.arange(1, 21), 7)
    assert history_m[1:, 0, 0] == pytest.approx(0.5 * speeds_mps.cumsum())
    assert result.summary["flight_j"] == pytest.approx(0.5 * sum(map(compute_zeng_power_w, speeds_mps)))
    assert get_clip_counts(result) == {"acceleration_clips": 6}


def test_uav_slides_along_border_and_ceiling():
    history_m, result = fly_command(build_document([[75, 0, 40]], altitude=[20, 47], size=100), [[10, 5, 2]])
    assert history_m[:, 0] == pytest.approx(
        np.minimum([75, 0, 40] + np.arange(11)[:, None] * [10, 5, 2], [100, 100, 47])
    )
    assert get_clip_counts(result) == {"area_clips": 8, "altitude_clips": 7}


def test_uav_brakes_as_late_as_possible_before_border():
    history_m, _ = fly_command(build_document([[0, 0]], 16, size=100, max_acceleration=2), [[10, 0, 0]])
    assert np.diff(history_m[:, 0, 0]) == pytest.approx([2, 4, 6, 8, *[10] * 6, 8, 6, 4, 2, 0, 0], abs=1e-5)


def test_command_within_step_applies_from_next_step():
    simulation = uavsim.Simulation(build_document([[0, 0]]))
    simulation.advance(2.5)
    simulation.set_velocity([[4, 0, 0]])
    simulation.advance(5)
    assert [simulation.world.positions_m(time_s)[0, 0] for time_s in range(6)] == [0, 0, 0, 0, 4, 8]


def test_future_positions_are_refused():
    with pytest.raises(InputError, match="positions at 3 s are unknown at 0 s"):
        uavsim.world_of(build_document(2)).positions_m(3)


def test_step_defaults_to_control_interval_and_must_divide_it():
    assert uavsim.world_of(build_document(1, interval=2.5)).link_step_s == 2.5
    with pytest.raises(InputError, match=r"mobility\.step.*whole fraction of control\.interval"):
        uavsim.world_of(build_document(1, step=2))


@pytest.mark.parametrize("acceleration", [None, 2])
@pytest.mark.parametrize("y_m", [0, 500])
def test_head_on_uavs_pass_each_other(acceleration, y_m):
    document = build_document([[400, y_m], [600, y_m]], 40, min_separation=10, max_acceleration=acceleration)
    history_m, result = fly_command(document, [[10, 0, 0], [-10, 0, 0]])
    assert 10 <= compute_min_distance_m(history_m) < 15
    assert (np.diff(history_m[..., 0], axis=0) * [1, -1] > -0.1).all()  # neither retreats
    assert history_m[-1, :, 0] - history_m[-2, :, 0] == pytest.approx([10, -10])
    assert history_m[-1, 0, 0] > 650
    assert result.summary["separation_clips"] > 0


@pytest.mark.parametrize("y_m", [0, 1000])
def test_hovering_uav_is_passed_and_not_displaced(y_m):
    history_m, result = fly_command(
        build_document([[0, y_m], [55, y_m]], 20, min_separation=10), [[10, 0, 0], [0, 0, 0]]
    )
    assert (history_m[:, 1] == [55, y_m, 40]).all()
    assert history_m[-1, 0, 0] > 100
    assert result.tables["uavs"]["separation_clips"][1] == 0


@pytest.mark.parametrize("acceleration", [None, 2])
def test_formation_at_exact_separation_is_not_slowed(acceleration):
    column = [[100 + 10 * index, 100] for index in (2, 0, 3, 1)]
    limited_m, result = fly_command(
        build_document(column, min_separation=10, max_acceleration=acceleration), [[17.3, 1, 0]] * 4
    )
    free_m, _ = fly_command(build_document(column, max_acceleration=acceleration), [[17.3, 1, 0]] * 4)
    assert (limited_m == free_m).all()
    assert result.summary["separation_clips"] == 0


def test_fast_uavs_that_pass_at_safe_distance_are_not_clipped():
    _, result = fly_command(build_document([[400, 500], [590, 510.1]], min_separation=10), [[20, 0, 0], [-20, 0, 0]])
    assert get_clip_counts(result) == {}


@pytest.mark.parametrize(
    ("seed", "acceleration", "step_s", "altitude"),
    [(seed, *case) for seed, case in enumerate(itertools.product([None, 1, 6], [1, 0.25], [40, [30, 60]]))],
)
def test_random_commands_keep_all_limits(seed, acceleration, step_s, altitude):
    limits = {"max_speed": 15, "max_acceleration": acceleration, "min_separation": 12}
    document = build_document(12, 100 * step_s, altitude=altitude, step=step_s, size=120, **limits) | {"seed": seed}
    rng = np.random.default_rng(seed)
    targets_m = rng.uniform([-30, -30, 20], [150, 150, 70], (5, 12, 3))
    targets_m[2] = [60, 60, 45]

    def select_velocities_mps(time_s, positions_m):
        return targets_m[int(time_s / step_s) // 21] - positions_m + rng.normal(0, 5, (12, 3))

    history_m, result = fly_command(document, select_velocities_mps)
    velocities_mps = np.diff(history_m, axis=0, prepend=history_m[:1]) / step_s
    speeds_mps = np.linalg.norm(velocities_mps[1:], axis=2)
    assert 1 < speeds_mps.mean() < speeds_mps.max() <= 15 + ROUNDING_M / step_s
    changes_mps = np.linalg.norm(np.diff(velocities_mps, axis=0), axis=2)
    assert changes_mps.max() <= (acceleration or math.inf) * step_s + 2 * ROUNDING_M / step_s
    assert 12 <= compute_min_distance_m(history_m) < 12.1
    assert (history_m >= [0, 0, np.min(altitude)]).all()
    assert (history_m <= [120, 120, np.max(altitude)]).all()
    assert result.summary["flight_j"] == pytest.approx(step_s * sum(map(compute_zeng_power_w, speeds_mps.ravel())))


def test_start_within_separation_is_refused_or_sampled_again():
    with pytest.raises(InputError, match=r"control\.min_separation.*UAVs 0 and 2 start 5 m apart"):
        uavsim.world_of(build_document([[0, 0], [50, 50], [3, 4]], min_separation=10))
    with pytest.raises(InputError, match=r"control\.min_separation.*random positions"):
        uavsim.world_of(build_document(30, size=20, min_separation=10))
    positions_m = uavsim.world_of(build_document(30, size=100, min_separation=12)).positions_m(0)[:30]
    assert compute_min_distance_m(np.array([positions_m] * 2)) >= 12


def test_failed_uav_stops_at_once_is_no_obstacle_and_restarts_from_rest():
    document = build_document([[100, 0], [80, 0]], min_separation=10)
    document["failures"] = {"events": [{"uav": 0, "at": 2.5, "until": 6.5}]}
    history_m, result = fly_command(document, [[10, 0, 0]] * 2)
    assert history_m[:, 0, 0].tolist() == [100, 110, 120, 125, 125, 125, 125, 125, 135, 145, 155]
    assert history_m[:, 1, 0].tolist() == list(range(80, 181, 10))
    expected_j = 5.5 * compute_zeng_power_w(10) + 0.5 * compute_zeng_power_w(0)
    assert result.tables["uavs"]["flight_j"][0] == pytest.approx(expected_j)


def test_uav_repaired_within_step_hovers_until_its_end():
    document = build_document([[0, 0]], 4) | {"failures": {"events": [{"uav": 0, "at": 1.25, "until": 1.5}]}}
    history_m, result = fly_command(document, [[8, 0, 0]])
    assert history_m[:, 0, 0].tolist() == [0, 8, 10, 18, 26]
    assert result.summary["flight_j"] == pytest.approx(3.25 * compute_zeng_power_w(8) + 0.5 * compute_zeng_power_w(0))


def test_battery_is_depleted_at_exact_time_after_speed_change():
    document = build_document([[0, 0]], 30, max_speed=40, uav={"battery": "3 kJ"})
    history_m, result = fly_command(document, lambda time_s, _: [[10 if time_s < 12 else 40, 0, 0]])
    fast_s = (3000 - 12 * compute_zeng_power_w(10)) / compute_zeng_power_w(40)
    assert result.summary["lifetime_s"] == pytest.approx(12 + fast_s, abs=1e-8)
    assert history_m[-1, 0, 0] == pytest.approx(120 + 40 * fast_s)


def test_positions_file_replays_flight(tmp_path):
    rng, radio = np.random.default_rng(0), {"radio": {"coding": "shannon"}, "users": [{"count": 2}]}
    _, result = fly_command(build_document(3) | radio, lambda *_: rng.normal(0, 8, (3, 3)))
    result.write_files(tmp_path)
    trace = {"mobility": {"file": str(tmp_path / "positions.csv")}, "uavs": [{"count": 3, **HARDWARE}]}
    replay = uavsim.run({"duration": 10, "area": {"size": 1000}} | trace | radio)
    assert replay.summary["flight_j"] == pytest.approx(result.summary["flight_j"])
    assert (replay.tables["links"]["rate_bps"] == result.tables["links"]["rate_bps"]).all()


def compute_hills_m(x_m, y_m):
    return 500 + 40 * np.sin(x_m / 60) + 20 * np.cos(y_m / 45)


@pytest.mark.parametrize(("altitude", "acceleration"), [(30, None), ([20, 60], None), (30, 4), ([20, 60], 4)])
def test_limits_hold_over_terrain(altitude, acceleration, tmp_path):
    write_geotiff(tmp_path / "hills.tif", compute_hills_m)
    document = build_document(6, 60, altitude=altitude, size=300, min_separation=15, max_acceleration=acceleration)
    document |= {"terrain": {"file": str(tmp_path / "hills.tif"), "origin": ORIGIN}}
    document["users"] = [{"count": 4, "height": 2, "mobility": "random_waypoint"}]
    targets_m = np.random.default_rng(1).uniform([0, 0, 450], [300, 300, 650], (7, 6, 3))
    history_m, result = fly_command(document, lambda time_s, positions_m: targets_m[int(time_s) // 10] - positions_m)
    heights_m = history_m[..., 2] - compute_hills_m(history_m[..., 0], history_m[..., 1])
    assert (heights_m.min(), heights_m.max()) == pytest.approx((np.min(altitude), np.max(altitude)), abs=0.4)
    assert compute_min_distance_m(history_m) >= 15
    speeds_mps = np.linalg.norm(np.diff(history_m, axis=0), axis=2)
    assert 5 < speeds_mps.mean() < speeds_mps.max() <= 20 + ROUNDING_M
    assert result.summary["flight_j"] == pytest.approx(sum(map(compute_zeng_power_w, speeds_mps.ravel())))
    users = result.tables["user_positions"]
    assert users["z_m"] - compute_hills_m(users["x_m"], users["y_m"]) == pytest.approx(2, abs=0.4)


def test_level_command_stays_level_until_terrain_rises(tmp_path):
    write_geotiff(tmp_path / "slope.tif", lambda x_m, _: 500 + x_m / 2)
    document = build_document([[0, 50, 50]], altitude=[20, 100], size=300)
    document["terrain"] = {"file": str(tmp_path / "slope.tif"), "origin": ORIGIN}
    history_m, result = fly_command(document, [[9, 0, 0]])
    assert history_m[:, 0, 2] == pytest.approx(np.maximum(550, 520 + 4.5 * np.arange(11)), abs=0.01)
    assert get_clip_counts(result) == {"altitude_clips": 4}


def test_doppler_and_predictions_use_velocity_of_last_step():
    def compute_rates_bps(simulation):
        simulation.advance(4)
        predicted_links = simulation.world.predict_links(4, frozenset(), 3)
        return simulation.links.rate_bps[0, 1], predicted_links.rate_bps[0, 1]

    radio = {"radio": {"coding": "shannon", "doppler": {}}}
    controlled = uavsim.Simulation(build_document([[10, 0]]) | radio)
    controlled.set_velocity([[15, 0, 0]])
    mobility = {"model": "formation", "speed": 15, "route": [[10, 0], [900, 0]]}
    generated = uavsim.Simulation(build_document(1) | radio | {"mobility": mobility, "control": None})
    assert compute_rates_bps(controlled) == pytest.approx(compute_rates_bps(generated), rel=1e-12)


def test_candidate_rates_equal_rates_after_flight():
    simulation = uavsim.Simulation(build_document([[10, 0], [200, 0]]) | {"radio": {"coding": "shannon"}})
    positions_m = np.array([[10, 50, 40], [200, 0, 40], [0, 0, 0.0]])
    predicted_bps = simulation.world.predict_rates_bps(positions_m, 0)
    moved_bps = simulation.world.predict_moved_rates_bps(np.array([0]), positions_m[:1], 0)
    simulation.set_velocity([[0, 10, 0], [0, 0, 0]])
    simulation.advance(5)
    assert predicted_bps == pytest.approx(simulation.links.rate_bps)
    assert moved_bps[0, 0] == pytest.approx(simulation.links.rate_bps[0])


@pytest.mark.parametrize("mission", ["federated", "staged"])
def test_other_missions_fly_commands_and_hover_after_they_end(mission):
    document = FEDERATED if mission == "federated" else "staged_rescue"
    overrides = {"mobility": {"model": "controlled"}, "uavs.0.battery": "1000 Wh", "failures": None, "duration": 50}
    simulation = uavsim.Simulation(document, overrides=overrides)
    uav_count, duration_s = simulation.scenario.num_uavs, simulation.scenario.duration_s
    simulation.set_velocity(np.tile([0.01, 0, 0], (uav_count, 1)))
    summary = simulation.finish().summary
    flown_s = min(summary["end_s"], duration_s)
    expected_j = flown_s * compute_zeng_power_w(0.01) + (duration_s - flown_s) * compute_zeng_power_w(0)
    assert summary["flight_j"] == pytest.approx(uav_count * expected_j, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "overrides", "key"),
    [
        ("federated_10uav", {}, "federated.window"),
        ("fire_15uav", {"failures": {"count": 1, "at": 5}}, "failures.count"),
    ],
)
def test_keys_that_need_future_positions_are_refused(name, overrides, key):
    with pytest.raises(InputError, match='"controlled"') as error:
        uavsim.world_of(name, overrides=overrides | {"mobility": {"model": "controlled"}})
    assert error.value.key == key
