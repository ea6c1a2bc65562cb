"""The solver `parallel` in runs and on static problems."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support import make_line_scenario, make_timed_requests, simulate_requests
from uavsim_solvers.parallel import ParallelSolver
from uavsim_solvers.parallel.search import PlanSearch
from uavsim_solvers.queue_aware import QueueAwareSolver

import uavsim
from uavsim.problems import decide_placement, splits_layers

INT8 = {"models.vgg16.codecs.int8.width": "8 bit"}
VGG16_S = 15_470_264_320 / 11.2e9


def run_swarm(solver="parallel", times_s=(0,), stream=None, overrides=None):
    """Run VGG16 requests at `times_s` on the 15 UAVs of `parallel_15uav`."""
    requests = [make_timed_requests(list(times_s), model="vgg16") | (stream or {})]
    overrides = {"requests": requests, "duration": times_s[-1] + 1} | (overrides or {})
    return uavsim.run("parallel_15uav", solver=solver, overrides=overrides)


def sample_arrivals_s(rate_per_s, count):
    return np.random.default_rng(0).exponential(1 / rate_per_s, count).cumsum().tolist()


@pytest.mark.parametrize(
    ("bandwidth", "codecs", "min_speedup"),
    [("20 MHz", {}, 2.3), ("80 MHz", {}, 4), ("20 MHz", INT8, 3.5), ("80 MHz", INT8, 5.5)],
)
def test_vgg16_speedup_on_15_uavs(bandwidth, codecs, min_speedup):
    result = run_swarm(overrides={"radio.bandwidth": bandwidth} | codecs)
    assert VGG16_S / result.summary["mean_latency_s"] >= min_speedup


@pytest.mark.parametrize("baseline", ["queue_aware", "modnn", "deepthings", "coedge"])
def test_latency_is_below_baseline_under_load(baseline):
    times_s = sample_arrivals_s(3, 12)
    latency_s, baseline_s = (run_swarm(name, times_s).summary["mean_latency_s"] for name in ("parallel", baseline))
    assert latency_s < baseline_s


def test_request_waits_instead_of_delaying_the_one_in_progress():
    def simulate_latencies_s(times_s):
        stream = {"model": "vgg16", "source": 0, "arrivals": "times", "times": times_s}
        overrides = {"uavs.0.count": 2, "duration": 3, "requests": [stream]}
        return uavsim.run("parallel_15uav", overrides=overrides).table("requests")["latency_s"].tolist()

    (idle_s,), latencies_s = simulate_latencies_s([0]), simulate_latencies_s([0, 0.3])
    assert latencies_s == pytest.approx([idle_s, 2 * idle_s - 0.3], rel=0.03)


def test_burst_of_chains_does_not_starve_a_split_request():
    requests = run_swarm(times_s=[0] + [0.05] * 45).table("requests")
    assert len(requests["hosts"][0].split()) > 1
    assert requests["latency_s"][0] < VGG16_S / 2


@pytest.mark.parametrize(("rate_per_s", "max_ratio"), [(10, 1), (30, 1.01)])
def test_latency_near_and_above_capacity_is_that_of_queue_aware_or_less(rate_per_s, max_ratio):
    times_s = sample_arrivals_s(rate_per_s, 150)
    latency_s, chain_s = (
        run_swarm(solver, times_s, overrides={"drain": 60}).summary["mean_latency_s"]
        for solver in ("parallel", "queue_aware")
    )
    assert latency_s < max_ratio * chain_s


def test_without_gain_the_chains_are_those_of_queue_aware_and_searches_are_rare(monkeypatch):
    search_calls, find_plan = [], PlanSearch.find_plan
    monkeypatch.setattr(PlanSearch, "find_plan", lambda *arguments: search_calls.append(1) or find_plan(*arguments))
    requests, expected_requests = (
        uavsim.run("cameras_12uav", solver=solver, overrides={"duration": 10, "failures.events": []}).table("requests")
        for solver in ("parallel", "queue_aware")
    )
    assert requests[["hosts", "latency_s"]].equals(expected_requests[["hosts", "latency_s"]])
    assert 0 < len(search_calls) < len(requests) / 8


def test_splits_less_as_load_rises():
    results = [run_swarm(times_s=sample_arrivals_s(rate_per_s, 30)) for rate_per_s in (0.2, 10)]
    light_count, heavy_count = (result.table("requests")["hosts"].str.split().str.len().mean() for result in results)
    assert heavy_count < light_count / 2


def test_slow_link_gives_the_chain_of_queue_aware():
    overrides = {"radio": {"model": "fixed", "rate": "100 kbit/s"}}
    latency_s, chain_s = (
        run_swarm(solver, overrides=overrides).summary["mean_latency_s"] for solver in ("parallel", "queue_aware")
    )
    assert latency_s == chain_s


def test_cores_of_one_uav_share_a_request():
    result = run_swarm(overrides={"uavs.0.count": 1, "uavs.0.cores": 4})
    assert VGG16_S <= result.summary["mean_latency_s"] < 1.15 * VGG16_S  # one core takes 4 × VGG16_S


def test_meets_deadline_that_no_chain_meets():
    stream = {"deadline": "0.6 s", "on_deadline": "cancel"}
    shares = [run_swarm(name, (0, 1, 2), stream).summary["on_time_share"] for name in ("parallel", "queue_aware")]
    assert shares == [1, 0]


def test_shards_a_layer_that_fits_on_no_host():
    overrides = {"uavs.0.memory": "200 MB"}  # the first dense layer has 411 MB
    assert run_swarm(overrides=overrides).summary["delivered_share"] == 1


@pytest.mark.parametrize(("min_accuracy", "expected_accuracy"), [(0.75, 0.8), (0.65, 0.7), (0.5, 0.6)])
def test_chooses_the_fastest_exit_within_min_accuracy(min_accuracy, expected_accuracy):
    head = {"compute": "1 MMAC", "memory": "1 MB"}
    exits = {"first": head | {"after": 2, "accuracy": 0.6}, "second": head | {"after": 7, "accuracy": 0.7}}
    overrides = {"models.vgg16": {"accuracy": 0.8, "exits": exits}}
    result = run_swarm(stream={"min_accuracy": min_accuracy}, overrides=overrides)
    assert result.summary["mean_accuracy"] == pytest.approx(expected_accuracy)


def test_codec_losses_stay_within_min_accuracy():
    overrides = {"models.vgg16": {"accuracy": 0.8, "codecs": {"int8": {"width": "8 bit", "accuracy_loss": 0.01}}}}
    result = run_swarm(stream={"min_accuracy": 0.78}, overrides=overrides)
    assert result.summary["mean_accuracy"] == pytest.approx(0.78)


def test_static_problem_is_split():
    problems = []
    run_swarm(lambda problem: problems.append(replace(problem, situation=None)) or [None])
    objective_s, chain_s = (
        decide_placement(solver(np.random.default_rng(0)), problems[0]).evaluation.objective_s
        for solver in (ParallelSolver, QueueAwareSolver)
    )
    assert objective_s < chain_s / 3


def test_plain_layer_costs_are_placed_as_by_queue_aware():
    scenario = make_line_scenario(
        3, requests=[make_timed_requests([0, 0, 0, 0, 0.1, 0.2])], placement={"decide": "arrival"}
    )
    rows, expected_rows = (simulate_requests(scenario, solver=name) for name in ("parallel", "queue_aware"))
    assert [(row["hosts"], row["latency_s"]) for row in rows] == [
        (row["hosts"], row["latency_s"]) for row in expected_rows
    ]


def test_plain_layer_costs_do_not_load_the_search():
    code = (
        "import sys, uavsim; uavsim.run('throughput', solver='parallel', overrides={'duration': 1});"
        "print([name for name in sys.modules if name.startswith('uavsim_solvers.parallel')])"
    )
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert output.strip() == "['uavsim_solvers.parallel']"


def test_links_of_earlier_decisions_are_released():
    solver, networks = ParallelSolver(np.random.default_rng(0)), weakref.WeakSet()

    @splits_layers
    def record_network(problem):
        networks.add(problem.network)
        return solver(problem)

    requests = [make_timed_requests([source], model="alexnet", source=source) for source in range(12)]
    run_swarm(record_network, [12], overrides={"requests": requests, "mobility.model": "carate"})
    gc.collect()
    assert 1 <= len(networks) <= 4
