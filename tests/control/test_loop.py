"""The timing of control steps, and what their observations hold."""

import numpy as np
import pytest
from comparisons import assert_results_equal
from control.swarm import make_swarm_scenario, sample_timed_action
from scenario.key_case import FEDERATED, INFERENCE

import uavsim
from uavsim.problems import ACTION_NAMES

RANDOM_FAILURES = {"mean_time_between": 4, "mean_repair": 1}


def list_observations(scenario, controller=sample_timed_action, **keywords):
    return list(iter(uavsim.Simulation(scenario, controller=controller, **keywords).advance_to_control, None))


def extract_arrays(observation):
    return {name: value for name, value in observation._asdict().items() if isinstance(value, np.ndarray)}


def test_controller_is_called_at_each_interval_until_the_run_ends():
    times_s = []
    scenario = make_swarm_scenario(duration=1, drain=0, control={"interval": 0.25})
    summary = uavsim.run(scenario, controller=lambda observation: times_s.append(observation.time_s)).summary
    assert times_s == [0, 0.25, 0.5, 0.75]
    assert (summary["controller"], summary["control_steps"]) == ("<lambda>", 4)
    assert summary["control_s"] > 0


@pytest.mark.parametrize("scenario", [INFERENCE, FEDERATED])
def test_hover_changes_no_table_of_any_mission(scenario):
    expected, actual = uavsim.run(scenario), uavsim.run(scenario, controller="hover")
    for name in expected.tables.keys() - {"decisions"}:
        frame = expected.table(name).drop(columns="solve_s", errors="ignore")
        assert actual.table(name)[frame.columns].equals(frame), name


@pytest.mark.parametrize("seed", range(3))
def test_pausing_and_external_actions_change_no_result(seed):
    scenario = make_swarm_scenario(seed=seed, failures=RANDOM_FAILURES)
    expected = uavsim.run(scenario, controller=sample_timed_action)

    simulation = uavsim.Simulation(scenario, controller=sample_timed_action)
    for time_s in (0, 0.3, 1, 2.7):
        simulation.advance(time_s)
    assert simulation.advance_to_control().time_s == 3
    assert_results_equal(simulation.finish(), expected)

    simulation = uavsim.Simulation(scenario, controller=lambda observation: 1 / 0, external_actions=ACTION_NAMES)
    while observation := simulation.advance_to_control():
        simulation.control.set_action(sample_timed_action(observation))
    assert_results_equal(simulation.finish(), expected)


def test_controller_sets_only_the_actions_that_are_not_external():
    action = {"velocity_mps": [[5, 0, 0]] * 2, "power_w": [0.01, 0.02]}
    _, observation, *_ = list_observations(make_swarm_scenario(), lambda _: action, external_actions=["velocity_mps"])
    assert observation.power_w[:2].tolist() == [0.01, 0.02]
    assert not observation.velocities_mps.any()


def test_pausing_keeps_the_order_of_a_users_process():
    def simulate_user_process(is_paused):
        def compute_periodically():
            while True:
                yield simulation.env.timeout(1)
                simulation.set_frequency({0: 3e9})
                simulation.compute(0, 0.2)

        simulation = uavsim.Simulation(make_swarm_scenario(), controller=sample_timed_action)
        simulation.env.process(compute_periodically())
        while is_paused and simulation.advance_to_control():
            pass
        return simulation.finish()

    assert_results_equal(simulate_user_process(is_paused=True), simulate_user_process(is_paused=False))


def test_observations_are_read_only_and_stay_valid():
    simulation = uavsim.Simulation(make_swarm_scenario(failures=RANDOM_FAILURES), controller=sample_timed_action)
    pairs = []
    while observation := simulation.advance_to_control():
        arrays = extract_arrays(observation) | extract_arrays(observation.limits)
        assert [name for name, array in arrays.items() if array.flags.writeable] == []
        pairs.append((arrays, {name: array.copy() for name, array in arrays.items()}))
    for arrays, copies in pairs:
        np.testing.assert_equal(arrays, copies)


@pytest.mark.parametrize("seed", range(6))
def test_observations_do_not_depend_on_the_future(seed):
    """Two scenarios have equal arrivals and failures before `split_s`, and other ones and durations after it."""
    rng = np.random.default_rng(seed)
    split_s = int(rng.integers(1, 5))
    early_times_s, early_failure_s = sorted(rng.uniform(0, split_s, 8).tolist()), rng.uniform(0, split_s)

    def record_views():
        scenario = make_swarm_scenario(seed=seed, duration=int(rng.integers(7, 12)))
        times_s = early_times_s + sorted(rng.uniform(split_s, 7, rng.integers(1, 20)).tolist())
        scenario["requests"][0] |= {"arrivals": "times", "times": times_s, "rate": None, "deadline": 2}
        scenario["users"][0]["mobility"] = "random_waypoint"
        scenario["uavs"][0]["battery"] = "1 Wh"
        scenario["radio"] |= {"fading": {}, "shadowing": {}}
        events = [{"uav": 0, "at": early_failure_s, "until": split_s + rng.uniform(0.01, 1)}]
        scenario["failures"] = {"events": [*events, {"uav": 1, "at": split_s + rng.uniform(0.01, 1)}]}
        simulation, views = uavsim.Simulation(scenario, controller=sample_timed_action), []
        while observation := simulation.advance_to_control():
            rates_bps = observation.model.predict_rates_bps(observation.positions_m + 10)
            views.append(extract_arrays(observation) | {"predicted_rate_bps": rates_bps})
        return views

    first_views, second_views = record_views(), record_views()
    np.testing.assert_equal(first_views[: split_s + 1], second_views[: split_s + 1])
    with pytest.raises(AssertionError):
        np.testing.assert_equal(first_views[:7], second_views[:7])


@pytest.mark.parametrize("failure_s", [1.25, 1.75, 2])
def test_failure_is_hidden_until_it_is_detected(failure_s):
    """The tolerance is for the processor's 0.8 mW, since only the flight power is extrapolated."""

    def fly_diagonally(observation):
        return {"velocity_mps": [[4, 3, 0], [0, 0, 0]]}

    scenario = make_swarm_scenario()
    scenario["uavs"][0]["battery"] = "1 Wh"
    scenario["uavs"][0]["frequency"] = "200 MHz"  # so UAV 0 computes its own task from 0 to 5 s
    scenario["requests"][0] |= {"source": 0, "arrivals": "times", "times": [0], "rate": None}
    scenario["placement"]["solver"] = "local"
    expected = list_observations(scenario, fly_diagonally)
    actual = list_observations(
        scenario | {"failures": {"events": [{"uav": 0, "at": failure_s}], "detection": 1.5}}, fly_diagonally
    )
    for observation, unfailed_observation in zip(actual[:5], expected, strict=False):
        if observation.time_s < failure_s + 1.5:
            for name, array in extract_arrays(observation).items():
                np.testing.assert_allclose(array, getattr(unfailed_observation, name), 1e-6, err_msg=name)
        else:
            assert observation.is_failed.tolist() == [True, False, False, False, False]
            assert not observation.rate_bps[0].any()


def test_model_matches_the_simulation():
    scenario = make_swarm_scenario(duration=2, drain=0)
    simulation = uavsim.Simulation(scenario, controller=lambda _: {"velocity_mps": [[0, 10, 0], [0, 0, 0]]})
    first = simulation.advance_to_control()
    target_m = first.positions_m + np.outer(np.arange(5) == 0, [0, 10, 0])
    predicted_bps = first.model.predict_rates_bps(target_m)
    moved_bps = first.model.predict_moved_rates_bps(first.positions_m, [0], target_m[:1])
    second = simulation.advance_to_control()
    np.testing.assert_allclose(predicted_bps, second.rate_bps)
    np.testing.assert_allclose(moved_bps[:, 0, 1:], [second.rate_bps[0, 1:], second.rate_bps[1:, 0]])
    flight_j = simulation.finish().table("uavs").flight_j
    np.testing.assert_allclose(2 * first.model.compute_flight_power_w(np.array([10, 0])), flight_j)
    np.testing.assert_allclose(first.model.capacitance, [1e-28, 1e-28, 0, 1e-28, 1e-28])
    assert first.model.workload.compute_s[0].tolist() == [0.25, 0.25, np.inf, 1, np.inf]


def test_each_local_controller_decides_only_for_its_own_uav():
    calls = []

    class Controller:
        def __init__(self, rng):
            self.identifier = rng.integers(2**60)

        def __call__(self, observation):
            calls.append((observation.time_s, observation.uav, self.identifier))
            power_w = np.full(5, 0.01 * (observation.uav + 1))
            offload = {"user0": (observation.uav, 1), "user1": (0, 0.5) if observation.uav else None}
            return {"velocity_mps": [0, observation.uav, 0], "power_w": power_w, "offload": offload}

    scenario = make_swarm_scenario(control={"observation": "local"}, failures={"events": [{"uav": 1, "at": 1.9}]})
    observation = list_observations(scenario, Controller)[1]
    assert observation.velocities_mps[:2, 1].tolist() == [0, 1]
    assert observation.power_w.tolist() == [0.01, 0.02, 0.1, 0.1, 0.1]
    assert observation.offload[:, 0].tolist() == [0, -1]  # user0 is nearer to UAV 0, and UAV 0 did not accept user1
    assert [call[:2] for call in calls[:6]] == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (3, 0)]
    assert len({call[1:] for call in calls}) == len({call[2] for call in calls}) == 2


def test_velocity_of_one_uav_keeps_the_commands_of_set_velocity():
    simulation = uavsim.Simulation(make_swarm_scenario(), controller=lambda _: {"velocity_mps": {0: [1, 0, 0]}})
    simulation.set_velocity([[0, 0, 0], [0, 2, 0]])
    simulation.advance(until_s=4)
    assert simulation.world.positions_m(4)[:2].tolist() == [[104, 100, 50], [300, 108, 50]]
    assert simulation.finish().table("control").vy_mps[:2].tolist() == [0, 2]
