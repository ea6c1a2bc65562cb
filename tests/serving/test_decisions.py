"""When the solver is called and what it is offered: wake-ups, backlog windows and the decision cache."""

import os
from unittest.mock import create_autospec

import pytest
from comparisons import assert_tables_equal
from random_scenarios import make_random_scenario
from serving.scenarios import arrive_at, make_serving_scenario, place_on, simulate_column
from uavsim_solvers.baselines.prescribed import FixedSolver, place_locally

import uavsim
from uavsim.engine.kernel_adapter import KernelAdapter
from uavsim.problems import backlog_ends, in_order, oldest_first, prescribed

ONE_REQUEST_MEMORY = {"memory": "10.5 MB"}
MARKERS = [lambda solver: solver, oldest_first, backlog_ends, in_order]
MARKER_NAMES = ["unmarked", "oldest_first", "backlog_ends", "in_order"]


@pytest.mark.parametrize(
    ("decide", "waits_s"), [("arrival", [0, 0.1, 0]), ("epoch_and_arrival", [0, 0.3, 0.5]), ("epoch", [0.8, 1.8, 2.5])]
)
def test_decision_times(decide, waits_s):
    keys = {"host": ONE_REQUEST_MEMORY, "placement": {"decide": decide}}
    assert simulate_column("wait_s", arrive_at(0.2, 0.2, 0.5), **keys) == waits_s


def test_repair_triggers_a_decision():
    failures = {"events": [{"uav": 1, "at": 0.1, "until": 0.55}], "detection": 0}
    keys = {"uav_count": 2, "placement": place_on(1), "failures": failures}
    assert simulate_column("wait_s", arrive_at(0.2), **keys) == [0.35 + 0.05]  # the repaired UAV loads the weights


@pytest.mark.parametrize("mark", MARKERS, ids=MARKER_NAMES)
@pytest.mark.parametrize("memory", ["10.5 MB", "35 MB"])
def test_backlog_windows_lose_no_request_and_keep_the_host_busy(mark, memory):
    streams = [{"arrivals": "poisson", "rate": 50}, arrive_at(*[1] * 300)]
    scenario = make_serving_scenario(*streams, host={"memory": memory}, duration=2, drain=100)
    rows = uavsim.run(scenario, solver=mark(lambda problem: place_locally(problem))).table("requests")
    expected_s = rows["arrival_s"][0] + 0.1 * (rows["request"] + 1)
    assert (rows["arrival_s"] + rows["latency_s"]).tolist() == pytest.approx(expected_s.tolist())


@pytest.mark.parametrize("mark", MARKERS, ids=MARKER_NAMES)
def test_long_backlog_is_placed_at_once_when_its_host_returns(mark):
    scenario = make_serving_scenario(
        {"arrivals": "periodic", "rate": 100},
        uav_count=2,
        duration=4,
        drain=999,
        failures={"events": [{"uav": 1, "at": 0, "until": 4.5}], "detection": 0},
    )
    rows = uavsim.run(scenario, solver=mark(lambda problem: FixedSolver([1])(problem))).table("requests")
    assert (rows["arrival_s"] + rows["wait_s"] - rows["load_s"]).tolist() == pytest.approx([4.5] * 400)


@pytest.mark.parametrize("mark", MARKERS, ids=MARKER_NAMES)
def test_offers_do_not_grow_with_the_backlog(mark):
    def simulate_max_offer_count(duration_s):
        stream = {"arrivals": "periodic", "rate": 100, "deliver_to": "ground"}
        radio = {"model": "fixed", "rate": "10 Mbit/s", "range": 50}
        scenario = make_serving_scenario(stream, radio=radio, duration=duration_s, drain=0)
        result = uavsim.run(scenario, solver=mark(lambda problem: place_locally(problem)))
        return result.table("decisions")["requests"].max()

    assert simulate_max_offer_count(8) == simulate_max_offer_count(4)


def simulate_with_call_count(scenario, mark):
    problems = []

    def place_alternately(problem):
        problems.append(problem)
        hosts = {name: [1, 0, 2][: len(model["layers"])] for name, model in scenario["models"].items()}
        return FixedSolver(hosts)(problem)

    return uavsim.run(scenario, solver=mark(place_alternately)), len(problems)


@pytest.mark.parametrize("seed", range(30))
def test_decision_cache_changes_no_result(seed):
    scenario = make_random_scenario(seed) | {"drain": 2}
    scenario["placement"] |= {"compute_window": "none", "look_ahead": 0}
    (result, _), (expected, _) = (simulate_with_call_count(scenario, mark) for mark in (prescribed, in_order))
    assert_tables_equal(result, expected)


@pytest.mark.parametrize("seed", range(int(os.environ.get("UAVSIM_TEST_SCENARIOS", "8"))))
def test_arrival_batches_change_no_result(seed):
    scenario = make_random_scenario(seed) | {"duration": 4, "drain": 2}
    scenario["placement"] |= {"decide": "arrival", "compute_window": "none", "look_ahead": 0}
    scenario["failures"] = {"events": [{"uav": 1, "at": 2.5, "until": 3}]}
    scenario["uavs"][0] |= {"compute": "100 GMAC/s", "memory": ["3 GB", "100 GB"][seed % 2]}
    scenario |= {"mobility": {}, "radio": scenario["radio"] | {"range": 999}}
    scenario["requests"] = [
        {"model": "a", "source": 0, "arrivals": "periodic", "rate": 50, "deadline": 1},  # coincides with steps' ends
        {"model": "b", "source": [1, 2], "arrivals": "poisson", "rate": 10, "deliver_to": "source"},
    ]
    (result, _), (expected, _) = (simulate_with_call_count(scenario, mark) for mark in (prescribed, in_order))
    assert_tables_equal(result, expected)


def test_arrival_batches_end_at_a_pause(monkeypatch):
    schedule_plan_job = create_autospec(KernelAdapter.schedule_plan_job, side_effect=KernelAdapter.schedule_plan_job)
    monkeypatch.setattr(KernelAdapter, "schedule_plan_job", schedule_plan_job)
    scenario = make_serving_scenario({"arrivals": "periodic", "rate": 20}, duration=2)
    simulation = uavsim.Simulation(scenario, solver="local")
    simulation.advance(0.275)
    assert schedule_plan_job.call_args.args[-1] == pytest.approx(0.25)
    assert_tables_equal(simulation.finish(), uavsim.run(scenario, solver="local"))


def test_decision_cache_saves_solver_calls():
    scenario = make_serving_scenario(arrive_at(*range(10)), uav_count=2)
    assert [simulate_with_call_count(scenario, mark)[1] for mark in (prescribed, in_order)] == [1, 10]
