"""Property test: results are bit-identical however a run is divided into `advance` calls."""

import numpy as np
import pytest
from comparisons import assert_results_equal
from random_scenarios import make_random_scenario

import uavsim

FAILURES = {"mean_time_between": 4, "mean_repair": 1}
MISSION_CASES = {
    "batteries": {"duration": 10, "placement.solver": "nearest", "uavs.0.battery": "120 J"},
    "federated_10uav": {"federated.train": False, "federated.rounds": 2, "failures": FAILURES},
    "split_buoys": {"duration": 12, "failures": FAILURES},
    "staged_rescue": {"duration": 6, "failures": FAILURES},
}


def run_user_process(simulation, rng, log):
    """Submit transfers and computations with timeouts, at multiples of 0.1 s so that events coincide."""
    env, node_count = simulation.env, simulation.scenario.num_uavs + 1
    while True:
        yield env.timeout(rng.integers(1, 5) / 10)
        source, target = rng.integers(node_count, size=2).tolist()
        with simulation.send(source, target, 1e5 * rng.integers(20)) as transfer:
            yield transfer | env.timeout(0.4)
        computation = yield simulation.compute(target, rng.integers(4) / 10)
        log.append((env.now, repr(transfer.value), repr(computation), simulation.get_link_graph().number_of_edges()))


def run_with_pauses(scenario, overrides, pause_times_s, has_user_process):
    simulation, log = uavsim.Simulation(scenario, overrides=overrides), []
    if has_user_process:
        simulation.env.process(run_user_process(simulation, np.random.default_rng(0), log))
    for until_s in pause_times_s:
        simulation.advance(until_s)
    return simulation.finish(), log


def check_pause_invariance(scenario, overrides, seed):
    rng, has_user_process = np.random.default_rng(seed), bool(seed % 2)
    expected, expected_log = run_with_pauses(scenario, overrides, [], has_user_process)
    # Pause at random times, exactly at events, and just before and after them.
    event_times_s = rng.choice([0.0, *expected.table("activity").end_s, *expected.table("energy").time_s], 30)
    offsets_s = rng.choice([0, 0, -2e-9, -1e-9, -5e-10, 5e-10, 1e-9], 30)
    pause_times_s = np.concatenate([rng.uniform(0, expected.summary["end_s"], 30), event_times_s + offsets_s])
    result, log = run_with_pauses(scenario, overrides, np.sort(pause_times_s.clip(0)).tolist(), has_user_process)
    assert log == expected_log
    assert bool(log) == has_user_process
    assert_results_equal(result, expected)


@pytest.mark.parametrize("seed", range(40))
def test_pauses_do_not_change_a_random_inference_run(seed):
    check_pause_invariance(make_random_scenario(seed), {"drain": 2}, seed)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("scenario", MISSION_CASES)
def test_pauses_do_not_change_a_run_of_any_mission(scenario, seed):
    check_pause_invariance(scenario, MISSION_CASES[scenario] | {"seed": seed}, seed)
