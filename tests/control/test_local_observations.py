"""Local observations hold what a UAV has heard, with its age, and nothing else."""

import numpy as np
import pytest
from control.swarm import make_swarm_scenario
from support import make_line_scenario

import uavsim

NODE_FIELDS = (
    "positions_m",
    "velocities_mps",
    "charge_j",
    "backlog_s",
    "power_w",
    "frequency_hz",
    "bandwidth_fraction",
)
SOURCE_FIELDS = ("arrived_count", "waiting_count", "unfinished_count", "oldest_age_s", "offload")
CONSTANT_FIELDS = ("interval_s", "num_uavs", "ground_index", "user_indices", "labels", "limits", "sources", "hosts")
INF = np.inf


def record_observations(scenario, select_action=lambda _: {}):
    """Return the global observation and the local ones of each control step."""
    simulation, steps = uavsim.Simulation(scenario), []
    while observation := simulation.advance_to_control():
        steps.append((observation, list(simulation.control.local_observations)))
        simulation.control.set_action(select_action(observation))
    return steps


def make_chain_scenario(control=None, **tables):
    """Return three UAVs on a line from the ground station. Each node has links to the adjacent ones only."""
    radio = {"model": "fixed", "rate": "10 Mbit/s", "range": 150}
    return make_line_scenario(3, radio=radio, requests=[], control={"observation": "local"} | (control or {}), **tables)


def make_random_scenario(seed, medium):
    """Return UAVs and users that move in and out of range, with failures, batteries and tasks."""
    return {
        "seed": seed,
        "duration": 12,
        "area": {"size": [400, 400]},
        "ground": {"position": [200, 200, 0]},
        "uavs": [{"count": 4, "altitude": 50, "memory": "1 GB", "frequency": "2 GHz", "battery": "50 Wh"}],
        "users": [{"count": 3, "frequency": "1 GHz", "mobility": {"model": "random_waypoint", "speed": 20}}],
        "mobility": {"model": "controlled", "step": 0.25},
        "radio": {"medium": medium, "range": 220},
        "failures": {"mean_time_between": 8, "mean_repair": 2},
        "control": {"observation": "local", "interval": 0.5, "max_speed": 60},
        "requests": [
            {"source": "users", "task": {"input": "4 Mbit", "cycles_per_bit": 200}, "arrivals": "poisson", "rate": 2}
        ],
    }


def make_random_policy(seed):
    rng = np.random.default_rng(seed)

    def select_action(observation):
        uav_count, source_count = observation.num_uavs, len(observation.sources)
        return {
            "velocity_mps": rng.uniform(-40, 40, (uav_count, 3)) * (1, 1, 0),
            "power_w": rng.uniform(0.02, 0.1, len(observation.labels)),
            "frequency_hz": rng.uniform(1e9, 2e9, uav_count),
            "offload": np.column_stack([rng.integers(uav_count, size=source_count), rng.random(source_count)]),
        }

    return select_action


def test_every_field_of_an_observation_is_classified():
    other_fields = ("time_s", "uav", "model", "age_s", "rate_bps", "is_failed")
    assert set(uavsim.problems.Observation._fields) == {*NODE_FIELDS, *SOURCE_FIELDS, *CONSTANT_FIELDS, *other_fields}


@pytest.mark.parametrize(("beacon_interval_s", "age_s"), [(1, 1), (0.25, 0.25), (2, 2)])
def test_uavs_on_a_line_hear_their_neighbours_only(beacon_interval_s, age_s):
    steps = record_observations(make_chain_scenario({"beacon_interval": beacon_interval_s}))
    assert [np.isfinite(observation.age_s).sum() for observation in steps[0][1]] == [1, 1, 1]
    expected_ages_s = [[0, age_s, INF, age_s], [age_s, 0, age_s, INF], [INF, age_s, 0, INF]]
    assert [observation.age_s.tolist() for observation in steps[6][1]] == expected_ages_s
    observation, nan = steps[6][1][2], np.nan
    np.testing.assert_array_equal(observation.positions_m[:, 0], [nan, 200, 300, nan])
    np.testing.assert_array_equal(observation.rate_bps[[1, 2]], [[nan, nan, 1e7, nan], [nan, 1e7, 0, nan]])
    assert not any(getattr(observation, name).flags.writeable for name in (*NODE_FIELDS, "age_s", "rate_bps"))


def test_failure_shows_only_as_age_and_the_repaired_uav_has_forgotten():
    steps = record_observations(make_chain_scenario(failures={"events": [{"uav": 1, "at": 2.75, "until": 5.75}]}))
    assert [local[0].age_s[1] for _, local in steps[2:9]] == [1, 1, 2, 3, 4, 1, 1]
    assert [local[1].age_s[0] for _, local in steps[2:9]] == [1, INF, INF, INF, INF, 1, 1]
    assert steps[5][0].is_failed[1]
    assert not any(local[uav].is_failed.any() for _, local in steps for uav in (0, 2))
    assert (steps[5][1][0].rate_bps[0, 1], steps[5][0].rate_bps[0, 1]) == (1e7, 0)


def test_beacon_is_heard_over_the_links_at_its_end():
    """Beacons take 2 s. UAV 0 is in range of the ground until 1 s, and UAV 1 from 1 s on."""
    scenario = make_chain_scenario(
        {"beacon_rate": "400 bit/s", "beacon_interval": 0.1},
        area={"size": [500, 500]},
        ground={"position": [0, 0, 50]},
        uavs=[{"memory": "1 GB", "compute": "1 GMAC/s", "positions": [[135, 0, 50], [0, 165, 50]]}],
        mobility={"model": "controlled"},
    )
    _, local = record_observations(scenario, lambda _: {"velocity_mps": [[20, 0, 0], [0, -20, 0]]})[3]
    assert [np.isfinite(observation.age_s[2]) for observation in local] == [False, True]
    assert 2 < local[1].age_s[2] <= 3


@pytest.mark.parametrize(
    ("seed", "medium"), list(enumerate(["csma", "sinr", "ofdma", "half_duplex", "shared", "ideal"]))
)
def test_each_value_is_the_true_one_at_its_age_and_the_rest_is_nan(seed, medium):
    steps = record_observations(make_random_scenario(seed, medium), make_random_policy(seed))
    truth_by_time, ages_s = {truth.time_s: truth for truth, _ in steps}, set()
    for observation in (observation for _, local in steps for observation in local):
        uav, expected_rates_bps = observation.uav, np.full(observation.rate_bps.shape, np.nan)
        for node, age_s in enumerate(observation.age_s):
            ages_s.add(age_s)
            truth = truth_by_time[observation.time_s - age_s] if age_s < INF else None
            rows = dict.fromkeys(NODE_FIELDS, node) | dict.fromkeys(SOURCE_FIELDS, observation.sources == node)
            for name, row in rows.items():
                values = getattr(observation, name)[row]
                expected = getattr(truth, name)[row] if truth else values * np.nan
                assert np.array_equal(values, expected, equal_nan=True), name
            if truth:
                expected_rates_bps[[uav, node], [node, uav]] = truth.rate_bps[[uav, node], [node, uav]]
        assert np.array_equal(observation.rate_bps, expected_rates_bps, equal_nan=True)
    assert {0, 0.5, 1, INF} < ages_s


@pytest.mark.parametrize(("seed", "medium"), list(enumerate(["csma", "ofdma", "half_duplex"])))
def test_unheard_node_does_not_change_any_observation(seed, medium):
    """UAV 4 is far from the other nodes. Its position, flight, settings and failure differ between the runs."""

    def record_with_distant_uav(position_m, failure_s, scale):
        scenario, select_action = make_random_scenario(seed, medium), make_random_policy(seed)
        near_uavs = scenario["uavs"][0] | {"positions": [[150, 150], [250, 150], [150, 250], [300, 300]]}
        scenario["uavs"] = [near_uavs, near_uavs | {"count": 1, "positions": [position_m]}]
        scenario["users"] = [{"frequency": "1 GHz", "positions": [[100, 200], [300, 200], [200, 400]]}]
        scenario["area"]["size"], scenario["radio"]["doppler"] = [5000, 5000], {}
        scenario["failures"] = {"events": [{"uav": 4, "at": failure_s}]}

        def select_scaled_action(observation):
            action = select_action(observation)
            action["offload"][:, 0] %= 4
            for name in ("velocity_mps", "power_w", "frequency_hz"):
                action[name][4] *= scale
            return action

        return [
            observation for _, local in record_observations(scenario, select_scaled_action) for observation in local[:4]
        ]

    positions_m = np.random.default_rng(seed).uniform(20, 120, (9, 3))
    runs = record_with_distant_uav([3000, 3000], 9, 1), record_with_distant_uav([4000, 2000], 4, 0.6)
    assert np.isfinite(runs[0][20].age_s).sum() > 2
    for observations in zip(*runs, strict=True):
        for name in (*NODE_FIELDS, *SOURCE_FIELDS, "age_s", "rate_bps", "is_failed"):
            assert np.array_equal(*(getattr(observation, name) for observation in observations), equal_nan=True), name
        assert np.array_equal(*(observation.model.predict_rates_bps(positions_m) for observation in observations))


def test_local_arrays_have_the_types_and_shapes_of_global_ones():
    truth, (observation, *_) = record_observations(make_random_scenario(0, "csma") | {"duration": 1})[1]
    for name in (*NODE_FIELDS, *SOURCE_FIELDS, "age_s", "rate_bps", "is_failed"):
        array, expected = getattr(observation, name), getattr(truth, name)
        assert (array.dtype, array.shape, array.flags.c_contiguous) == (expected.dtype, expected.shape, True), name


def test_detected_failure_releases_the_accepted_users():
    def accept_user(observation):
        return {"offload": {f"user{observation.uav}": (observation.uav, 1)}}

    failures = {"detection": 1, "events": [{"uav": 0, "at": 1.5}]}
    scenario = make_swarm_scenario(control={"observation": "local"}, failures=failures)
    observations = list(iter(uavsim.Simulation(scenario, controller=accept_user).advance_to_control, None))
    assert [item.offload[:, 0].tolist() for item in observations[1:5]] == [[0, 1], [0, 1], [0, 1], [-1, 1]]
