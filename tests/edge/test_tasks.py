"""Generic tasks and their drawn sizes, against closed forms and queueing theory."""

import numpy as np
import pytest
from scipy import stats
from support import make_edge_scenario, make_task_requests, simulate_requests

import uavsim
from uavsim.errors import InputError
from uavsim.missions.inference.arrivals import RequestArrivals
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.workload import build_workload
from uavsim.scenario import load_scenario

UNIFORM_TASK = {"input": ["1 Mbit", "3 Mbit"], "cycles_per_bit": [500, 1500], "result_ratio": 0.1}


def make_poisson_stream(task, rate_per_s, source="user0", **keys):
    return {"source": source, "task": task, "arrivals": "poisson", "rate": rate_per_s, "deliver_to": "source", **keys}


def sample_arrivals(streams, **tables):
    return RequestArrivals.sample_from_scenario(load_scenario(make_edge_scenario(requests=streams, **tables)))


@pytest.mark.parametrize(
    ("hosts", "deliver_to", "expected_s"),
    [
        (["source"], "source", 2.0),
        (["source"], "ground", 2.0 + 2 * 0.05),
        ([0], "source", 0.2 + 0.4 + 0.05),
        ([0], "ground", 0.2 + 0.4 + 0.05),
        (["source"], "user1", 2.0 + 2 * 0.05),
    ],
)
def test_latency_matches_closed_form(hosts, deliver_to, expected_s):
    stream = make_task_requests([0], deliver_to=deliver_to, result_size="0.5 Mbit")
    (row,) = simulate_requests(
        make_edge_scenario(requests=[stream]), solver="fixed", overrides={"placement.options.hosts": hosts}
    )
    assert row["latency_s"] == pytest.approx(expected_s) == row["planned_s"]
    assert (row["model"], row["source"], row["input_bits"], row["cycles"]) == ("task", "user0", 2e6, 2e9)


def test_task_uses_one_core_at_the_frequency_and_is_not_batched():
    uav = {"frequency": "4 GHz", "compute": "1000 GMAC/s", "cores": 2, "positions": [[100, 0, 0]]}
    uav |= {"batching": {"max_size": 8, "marginal_cost": 0}}
    scenario = make_edge_scenario(uavs=[uav], requests=[make_task_requests([0, 0, 0], 0, deliver_to="source")])
    assert [row["latency_s"] for row in simulate_requests(scenario, solver="local")] == pytest.approx([0.5, 0.5, 1])


@pytest.mark.parametrize("solver", ["local", "nearest", "earliest_finish", "greedy", "queue_aware"])
def test_each_task_takes_the_time_of_its_drawn_size(solver):
    scenario = make_edge_scenario(duration=100, drain=500, requests=[make_poisson_stream(UNIFORM_TASK, 1)])
    scenario["radio"]["medium"] = "ideal"
    table = uavsim.run(scenario, solver=solver).table("requests")
    is_local = table.hosts.astype(str) == "user0"
    compute_s = table.cycles / np.where(is_local, 1e9, 5e9)
    transfer_s = np.where(is_local, 0, 1.1 * table.input_bits / 1e7)
    assert table.cycles.nunique() == len(table) > 50
    assert table.compute_s.to_numpy() == pytest.approx(compute_s.to_numpy())
    assert table.planned_s.to_numpy() == pytest.approx((compute_s + transfer_s).to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("input_size", "second_moment"), [({"exponential": "1 Mbit"}, 2), (["0 bit", "2 Mbit"], 4 / 3)], ids=["MM1", "MG1"]
)
def test_local_queue_matches_lindley_recursion_and_pollaczek_khinchine(input_size, second_moment):
    stream = make_poisson_stream({"input": input_size, "cycles_per_bit": 100}, 5)
    table = uavsim.run(make_edge_scenario(duration=1000, epoch=100, requests=[stream]), solver="local").table(
        "requests"
    )
    end_s, expected_s = 0.0, []
    for arrival_s, cycles in zip(table.arrival_s, table.cycles, strict=True):
        end_s = max(end_s, arrival_s) + cycles / 1e9
        expected_s.append(end_s - arrival_s)
    assert table.latency_s.tolist() == pytest.approx(expected_s, abs=1e-8)
    assert table.latency_s.mean() == pytest.approx(0.1 + 5 * 0.01 * second_moment / (2 * (1 - 0.5)), rel=0.1)


def test_sizes_follow_their_distributions_independently():
    task = {"input": {"exponential": "1 Mbit"}, "cycles": [1e9, "3 Gcycles"], "result_ratio": 0.25}
    arrivals = sample_arrivals([make_poisson_stream(task, 100, "users")])
    assert stats.kstest(arrivals.input_bits, stats.expon(scale=1e6).cdf).pvalue > 0.01
    assert stats.kstest(arrivals.cycles, stats.uniform(1e9, 2e9).cdf).pvalue > 0.01
    assert np.abs(arrivals.result_bits - arrivals.input_bits / 4).max() <= 0.5
    gaps_s = np.diff(arrivals.times_s, prepend=0)
    assert np.abs(np.corrcoef([arrivals.input_bits, arrivals.cycles, gaps_s]) - np.eye(3)).max() < 0.06


def test_samples_do_not_depend_on_other_settings():
    stream = make_poisson_stream(UNIFORM_TASK, 2, "users")
    arrivals = sample_arrivals([stream])
    longer_arrivals = sample_arrivals([stream], duration=50, uavs=[{"count": 4, "frequency": "1 GHz"}])
    constant_arrivals = sample_arrivals([stream | {"task": {"input": "1 Mbit", "cycles": 1}}])
    count = len(arrivals.times_s)
    assert arrivals.times_s.tolist() == longer_arrivals.times_s[:count].tolist() == constant_arrivals.times_s.tolist()
    assert arrivals.cycles.tolist() == longer_arrivals.cycles[:count].tolist()
    assert set(arrivals.cycles.tolist()).isdisjoint(sample_arrivals([stream], seed=1).cycles.tolist())


def test_oversized_tasks_do_not_block_their_stream():
    stream = make_poisson_stream({"input": "1 kbit", "cycles": {"exponential": 1e9}}, 1)
    scenario = make_edge_scenario(duration=200, requests=[stream], placement={"compute_window": 0.3})
    table = uavsim.run(scenario, solver="greedy").table("requests")
    is_oversized = table.cycles > 0.3 * 5e9
    assert is_oversized.sum() > 20
    assert set(table.reason[is_oversized]) == {"compute_window"}
    assert set(table.status[~is_oversized]) == {"completed"}


def test_stored_scenario_reproduces_the_run(tmp_path):
    task = {"input": {"exponential": "1 Mbit"}, "cycles_per_bit": [100, 200], "name": "video"}
    streams = [make_poisson_stream(task, 1, [0, "User1"]), make_task_requests([1], deliver_to="user1")]
    result = uavsim.run(make_edge_scenario(requests=streams), solver="nearest", out=tmp_path / "run", plots=False)
    assert list(result.summary["by_model"]) == ["video", "task"]
    assert uavsim.run(tmp_path / "run" / "scenario.toml").table("requests").equals(result.table("requests"))


def test_workload_has_the_means_of_each_source():
    streams = [make_poisson_stream(UNIFORM_TASK, 3, "users", deadline=2), make_task_requests([1] * 20, "user1")]
    scenario = load_scenario(make_edge_scenario(requests=streams))
    workload = build_workload(scenario, HostResources.from_scenario(scenario), [2, 3])
    assert workload.rate_per_s.tolist() == [3, 4]
    assert workload.result_bits.tolist() == [2e5, 1.5e5]
    assert (workload.destination.tolist(), workload.deadline_s.tolist()) == ([2, 3], [2, 2])
    assert workload.compute_s == pytest.approx(np.array([[0.4, np.inf, 2, np.inf], [0.4, np.inf, np.inf, np.inf]]))


@pytest.mark.parametrize(
    ("keys", "error_key", "message"),
    [
        ({"model": "alexnet"}, "task", "together with `model`"),
        ({"task": None}, "model", "without a `task`"),
        ({"task": {"input": "1 Mbit"}}, "task.cycles_per_bit", "is missing"),
        ({"task": {"input": 1000, "cycles": 1}}, "task.input", "requires a unit"),
        ({"task": {"input": "0 bit", "cycles_per_bit": 1}}, "task.input", "must be positive"),
        ({"task": {"input": ["2 Mbit", "1 Mbit"], "cycles": 1}}, "task.input", "Swap"),
        ({"task": {"input": {"mean": "1 Mbit"}, "cycles": 1}}, "task.input", "exponential = mean"),
        ({"task": {"input": "1 Mbit", "cycles": 1, "cycles_per_bit": 1}}, "task.cycles", "Remove one"),
        ({"task": {"input": "1 Mbit", "cycles_per_bit": -5}}, "task.cycles_per_bit", "must be positive"),
        ({"task": {"input": "1 Tbit", "cycles_per_bit": 1e9}}, "task.cycles_per_bit", "largest task"),
        ({"input_size": "1 Mbit"}, "input_size", "task.input"),
        ({"task": UNIFORM_TASK, "result_size": "1 bit"}, "result_size", "result_ratio"),
        ({"source": "user2"}, "source", "user0 to user1"),
        ({"source": 2}, "source", "no UAV 2"),
        ({"source": ["users", "user0"]}, "source", "duplicates"),
        ({"source": "phone"}, "source", "a UAV index, a user"),
        ({"deliver_to": "user7"}, "deliver_to", "no user7"),
        ({"deliver_to": "users"}, "deliver_to", '"ground", "source" or a user'),
    ],
)
def test_invalid_stream_names_its_key(keys, error_key, message):
    with pytest.raises(InputError, match=message) as error_info:
        load_scenario(make_edge_scenario(requests=[make_task_requests([0]) | keys]))
    assert error_info.value.key == f"requests.0.{error_key}"
