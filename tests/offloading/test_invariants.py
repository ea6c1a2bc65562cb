"""Invariants of offloading, on seeded random scenarios with random actions and failures."""

import os

import numpy as np
import pandas as pd
import pytest
from random_scenarios import make_random_scenario

import uavsim
from uavsim.engine.jobs import LATENCY_COMPONENTS

SEEDS = range(int(os.environ.get("UAVSIM_TEST_SCENARIOS", "40")))


def make_offloading_scenario(seed):
    """Return a random inference scenario, with two users and with generic tasks in most streams."""
    rng, scenario = np.random.default_rng([seed, 1]), make_random_scenario(seed)
    user = {"count": 1, "frequency": "2 GHz"} | ({"memory": "1 MB"} if rng.random() < 0.3 else {})
    scenario["users"] = [user, {"count": 1}]
    scenario["control"] = {
        "interval": rng.choice([0.3, 1]).item(),
        "offloading": str(rng.choice(["solver", "balanced"])),
    }
    scenario["placement"]["solver"] = str(rng.choice(["queue_aware", "greedy", "earliest_finish"]))
    scenario["drain"] = 20
    for stream in scenario["requests"]:
        if rng.random() < 0.8:
            sizes = (
                {"input": ["1 Mbit", "3 Mbit"], "cycles": [1e9, 6e9]}
                if rng.random() < 0.5
                else {"input": "2 Mbit", "cycles": 2e9}
            )
            stream["task"] = sizes | {"name": stream.pop("model"), "divisible": bool(rng.random() < 0.8)}
            del scenario["models"][stream["task"]["name"]]
            stream.pop("input_size", None)
            stream["result_size"] = "1 Mbit"
        if "sensing_range" not in stream and rng.random() < 0.5:
            stream["source"] = "users"
    return scenario


def make_random_controller(seed):
    rng = np.random.default_rng([seed, 2])

    def select_action(observation):
        sources = observation.sources
        hosts = np.where(rng.random(len(sources)) < 0.15, -1, rng.integers(observation.num_uavs, size=len(sources)))
        fractions = rng.choice([0, 0.5, 1, 1, *rng.random(3)], len(sources))
        frequency_hz = rng.choice([0.5, 1]) * observation.limits.max_frequency_hz[0]
        return {"offload": np.column_stack([hosts, fractions]), "frequency_hz": {0: frequency_hz}}

    return select_action


@pytest.fixture(scope="module", params=SEEDS)
def finished_run(request):
    simulation = uavsim.Simulation(
        make_offloading_scenario(request.param), controller=make_random_controller(request.param)
    )
    states = []
    while observation := simulation.advance_to_control():
        states.append((observation.time_s, simulation.task_port.read_state()))
        nodes = simulation.adapter.kernel.nodes
        assert (nodes["reserved_bytes"] <= nodes["memory_bytes"]).all()
        assert (nodes["segment_count"] >= 0).all()
    return simulation, simulation.finish(), states


def test_each_request_ends_once_and_its_components_sum_to_its_latency(finished_run):
    simulation, result, _ = finished_run
    rows, records = result.table("requests"), simulation.mission.current_run.dispatcher.records
    ended_ids = records.finished_request_ids[: records.finished_count]
    assert sorted(ended_ids) == rows.index[rows["status"] != "unfinished"].tolist()
    assert (rows["reason"].isna() == rows["latency_s"].notna()).all()
    delivered_rows = rows[rows["latency_s"].notna()]
    components_s = delivered_rows[list(LATENCY_COMPONENTS)]
    assert (components_s >= -1e-9).all(axis=None)
    assert components_s.sum(axis=1).to_numpy() == pytest.approx(delivered_rows["latency_s"].to_numpy(), abs=1e-8)
    assert delivered_rows[["hosts", "planned_s"]].notna().all(axis=None)


def test_only_the_scenario_can_end_a_request_undelivered(finished_run):
    _, result, _ = finished_run
    rows, activity = result.table("requests"), result.table("activity")
    outages = activity[activity["kind"] == "outage"]
    last_ends_s = activity[activity["kind"] != "outage"].groupby("tag")["end_s"].max()
    streams = {stream.model_name: stream for stream in result.scenario.requests}
    for row in rows.itertuples():
        stream, failures_s = streams[row.model], outages.loc[outages["node"].astype(object) == row.source, "start_s"]
        if row.status == "failed":
            assert len(failures_s) or result.scenario.failures.recovery == "none"
        elif row.status == "dropped":
            assert stream.queue == "newest" if row.reason == "superseded" else stream.deadline_s
        elif stream.deliver_to == "source" and row.status in ("completed", "late"):
            assert not failures_s.between(row.arrival_s, row.arrival_s + row.latency_s - 1e-8).any()
        if stream.on_deadline == "cancel":
            assert row.status not in ("late", "unfinished")
            assert last_ends_s.get(row.request, 0) <= row.arrival_s + stream.deadline_s + 1e-8


def test_reservations_and_records_are_all_released(finished_run):
    simulation, result, _ = finished_run
    kernel, rows = simulation.adapter.kernel, result.table("requests")
    offloaded_count = (rows["offload_fraction"].notna() & (rows["status"] == "unfinished")).sum()
    assert kernel.nodes["segment_count"].sum() <= 2 * offloaded_count
    if not result.summary["unfinished"]:
        assert not any(kernel.nodes[name].any() for name in ("reserved_bytes", "reserved_work", "assigned_s"))
        assert kernel.header[["job_count", "step_count", "plan_count"]].item() == (0, 0, 0)


def test_task_state_agrees_with_the_requests_table_and_excludes_the_future(finished_run):
    simulation, result, states = finished_run
    rows, port = result.table("requests"), simulation.task_port
    arrivals_s, is_delivered = rows["arrival_s"].to_numpy(), rows["latency_s"].notna().to_numpy()
    ends_s = np.where(
        rows["status"] == "unfinished", np.inf, simulation.mission.current_run.dispatcher.records.rows["end_s"]
    )
    assert ends_s[is_delivered] == pytest.approx((rows["arrival_s"] + rows["latency_s"])[is_delivered].to_numpy())
    for time_s, state in [*states, (result.summary["end_s"], port.read_state())]:
        has_arrived, has_ended = arrivals_s < time_s - 1e-9, ends_s < time_s + 1e-8
        assert state.arrived_count.sum() == pytest.approx(has_arrived.sum())
        # An empty result that is sent in this instant is delivered after the control step.
        earlier_s, current_s = (rows["latency_s"][mask & has_arrived] for mask in (ends_s < time_s - 1e-8, has_ended))
        assert earlier_s.count() <= state.delivered_count.sum() <= current_s.count()
        assert earlier_s.sum() - 1e-6 <= state.latency_sum_s.sum() <= current_s.sum() + 1e-6
        integral_s = (np.minimum(ends_s, time_s) - arrivals_s)[has_arrived].sum()
        assert state.unfinished_integral_s.sum() == pytest.approx(integral_s, abs=1e-6)
        min_age_s = (time_s - arrivals_s)[has_arrived & ~has_ended].max(initial=0)
        assert min_age_s <= state.oldest_age_s.max() <= (time_s - arrivals_s)[ends_s > time_s - 1e-8].max(initial=0)
        assert (state.waiting_count <= state.unfinished_count).all()


@pytest.mark.parametrize("medium", ["ideal", "half_duplex", "csma", "ofdma"])
@pytest.mark.parametrize(
    "policy", [{}, {"queue": "newest"}, {"deadline": 0.7, "on_deadline": "cancel", "deliver_to": "source"}]
)
@pytest.mark.parametrize("host", [1, "ground"])
def test_whole_tasks_give_the_tables_of_the_fixed_solver(medium, policy, host):
    task = {"input": ["0.1 Mbit", "2 Mbit"], "cycles_per_bit": 500, "result_ratio": 0.1}
    streams = [{"arrivals": "poisson", "rate": 1.5}, {"arrivals": "periodic", "rate": 1}]
    scenario = {
        "duration": 8,
        "area": {"size": 200},
        "ground": {"frequency": "5 GHz", "memory": "1 GB", "delay": 0.05},
        "uavs": [{"count": 3, "memory": "1 GB", "frequency": "2 GHz", "cores": 2}],
        "users": [{"count": 3}],
        "mobility": {"model": "random_waypoint", "speed": 20, "step": 0.4},
        "radio": {"medium": medium} | ({} if medium == "csma" else {"coding": "shannon", "bandwidth": "1 MHz"}),
        "requests": [{"source": "users", "task": task} | policy | stream for stream in streams],
        "placement": {"solver": "fixed", "options": {"hosts": [host]}},
        "control": {},
    }
    expected = uavsim.run(scenario)
    result = uavsim.run(scenario, controller=lambda _: {"offload": {f"user{user}": (host, 1) for user in range(3)}})
    assert result.summary["decisions"] == 0 < result.summary["completed"]
    for name in ("requests", "uavs", "users"):
        tables = (run.table(name).drop(columns="offload_fraction", errors="ignore") for run in (result, expected))
        pd.testing.assert_frame_equal(*tables, check_categorical=False, atol=1e-9)
