"""Invariants of every inference run, on seeded random scenarios with failures."""

import os
from collections import Counter

import numpy as np
import pytest
from random_plans import CODEC, make_plan_scenario, make_plan_solver
from random_scenarios import SOLVERS, make_random_scenario
from uavsim_solvers.baselines.prescribed import place_locally

import uavsim
from uavsim.engine.jobs import LATENCY_COMPONENTS
from uavsim.problems import Room

SEEDS = range(int(os.environ.get("UAVSIM_TEST_SCENARIOS", "60")))
RUNS = [*(f"hosts-{seed}" for seed in SEEDS), *(f"plans-{seed}" for seed in SEEDS[: len(SEEDS) // 4])]
REASONS_BY_STATUS = {
    "dropped": {"deadline", "superseded", "no_route", "no_memory", "compute_window", "solver_declined"},
    "failed": {"host_failed"},
    "missed": {"not_sensed"},
    "unfinished": {"run_ended", "no_route", "no_memory", "compute_window", "solver_declined"},
}


def check_memory_accounting(kernel, scenario):
    nodes, weights = kernel.nodes[: scenario.num_uavs], kernel.weights[: scenario.num_uavs]
    overlap_bytes = np.minimum(weights["loaded_stop"], weights["reserved_stop"])
    overlap_bytes -= np.maximum(weights["loaded_start"], weights["reserved_start"])
    cached_bytes = weights["loaded_stop"] - weights["loaded_start"] - overlap_bytes.clip(0)
    reserved_bytes = weights["reserved_stop"] - weights["reserved_start"]
    assert (weights["reservation_count"] >= 0).all()
    assert (nodes["cached_bytes"] == cached_bytes.sum(axis=1)).all()
    assert (nodes["reserved_bytes"] >= reserved_bytes.sum(axis=1)).all()
    assert (nodes["reserved_bytes"] + nodes["cached_bytes"] <= scenario.uavs[0].memory_bytes).all()
    if not has_plans(scenario):
        assert (reserved_bytes == weights["size_bytes"] * (weights["reservation_count"] > 0)).all()


def has_plans(scenario):
    return scenario.requests[0].min_accuracy is not None


def find_max_overlap(intervals_s):
    """Return the maximum number of half-open intervals that contain one time."""
    changes = sorted(
        (time_s, change) for interval_s in intervals_s for time_s, change in zip(interval_s, (1, -1), strict=True)
    )
    return max(np.cumsum([change for _, change in changes]), default=0)


@pytest.fixture(scope="module", params=RUNS)
def finished_run(request):
    seed = int(request.param.partition("-")[2])
    if request.param.startswith("plans"):
        simulation = uavsim.Simulation(make_plan_scenario(seed), solver=make_plan_solver(seed))
    else:
        simulation = uavsim.Simulation(make_random_scenario(seed))
    for until_s in np.arange(0.05, 8, 0.25):
        simulation.advance(until_s)
        check_memory_accounting(simulation.adapter.kernel, simulation.scenario)
    return simulation, simulation.finish()


def test_each_request_has_one_row_whose_components_sum_to_its_latency(finished_run):
    _, result = finished_run
    rows, summary = result.table("requests"), result.summary
    assert rows["request"].tolist() == list(range(summary["requests"]))
    assert Counter(rows["status"]) == Counter({status: summary[status] for status in rows["status"]})
    for stream in result.scenario.requests:
        arrivals_s = rows.loc[rows["model"] == stream.model, "arrival_s"]
        source_count = sum(other.config is stream for other in result.scenario.list_streams())
        if stream.arrivals == "per_epoch":
            assert arrivals_s.tolist() == np.arange(0, 8, result.scenario.epoch_s).repeat(2 * source_count).tolist()
        stream_rows = rows[(rows["model"] == stream.model) & rows["latency_s"].notna()]
        is_late = stream_rows["latency_s"] > (stream.deadline_s or np.inf) + 1e-9
        assert (is_late == (stream_rows["status"] == "late")).all()
    delivered_rows = rows[rows["status"].isin(["completed", "late"])]
    assert rows["latency_s"].count() == len(delivered_rows)
    components_s = delivered_rows[list(LATENCY_COMPONENTS)]
    assert (components_s >= 0).all(axis=None)
    assert components_s.sum(axis=1).to_numpy() == pytest.approx(delivered_rows["latency_s"].to_numpy(), abs=1e-8)


def test_request_has_a_reason_if_and_only_if_it_is_undelivered(finished_run):
    _, result = finished_run
    rows, streams = result.table("requests"), {stream.model: stream for stream in result.scenario.requests}
    assert (rows["reason"].isna() == rows["latency_s"].notna()).all()
    assert Counter(rows["reason"].dropna()) == +Counter(result.summary["reasons"])
    assert not (rows["load_s"] > rows["wait_s"] + 1e-9).any()
    for row in rows[rows["reason"].notna()].itertuples():
        assert row.reason in REASONS_BY_STATUS[row.status]
        if row.reason == "superseded":
            assert streams[row.model].queue == "newest"
            assert ((rows["model"] == row.model) & (rows["source"] == row.source))[row.request + 1 :].any()
        elif row.status == "dropped":
            assert row.arrival_s + streams[row.model].deadline_s <= result.summary["end_s"] + 1e-9


def test_no_work_follows_a_cancellation_or_the_failure_of_a_destination(finished_run):
    _, result = finished_run
    rows, activity = result.table("requests"), result.table("activity")
    outages, last_ends_s = (
        activity[activity["kind"] == "outage"],
        activity[activity["kind"] != "outage"].groupby("tag")["end_s"].max(),
    )
    for stream in result.scenario.requests:
        for row in rows[rows["model"] == stream.model].itertuples():
            if stream.on_deadline == "cancel":
                assert row.status != "late"
                assert last_ends_s.get(row.request, 0) <= row.arrival_s + stream.deadline_s + 1e-8
            if stream.deliver_to == "source" and row.status in ("completed", "late"):
                failures_s = outages.loc[outages["node"] == row.source, "start_s"]
                assert not failures_s.between(row.arrival_s, row.arrival_s + row.latency_s - 1e-8).any()


def test_reservations_stay_within_memory_and_are_all_released(finished_run):
    simulation, result = finished_run
    dispatcher = simulation.mission.current_run.dispatcher
    assert result.table("uavs")["peak_memory_bytes"].max() <= result.scenario.uavs[0].memory_bytes
    kernel = simulation.adapter.kernel
    assert not any(kernel.nodes[name].any() for name in ("reserved_bytes", "reserved_work", "segment_count"))
    assert not kernel.weights["reservation_count"].any()
    assert not dispatcher.interrupted_requests
    assert dispatcher.records.unfinished_count == result.summary["unfinished"]
    if not result.summary["unfinished"]:
        assert kernel.header[["job_count", "step_count", "plan_count"]].item() == (0, 0, 0)


def test_each_request_ends_once_and_no_work_follows_its_end(finished_run):
    simulation, result = finished_run
    records, rows = simulation.mission.current_run.dispatcher.records, result.table("requests")
    ended_ids = sorted(records.finished_request_ids[: records.finished_count].tolist())
    assert ended_ids == rows.loc[rows["status"] != "unfinished", "request"].tolist()
    last_ends_s = result.table("activity").query("kind != 'outage'").groupby("tag", observed=True)["end_s"].max()
    assert all(last_ends_s.get(index, 0) <= records.rows["end_s"][index] + 1e-8 for index in ended_ids)


def test_failed_uavs_are_idle_and_resources_are_used_exclusively(finished_run):
    _, result = finished_run
    activity = result.table("activity")
    outages, steps = activity[activity["kind"] == "outage"], activity[activity["kind"] != "outage"]
    for outage in outages.itertuples():
        uav_steps = steps[(steps["node"] == outage.node) | (steps["peer"] == outage.node)]
        assert ((uav_steps["end_s"] <= outage.start_s) | (uav_steps["start_s"] >= outage.end_s)).all()
    intervals_by_resource, medium = {}, result.scenario.radio.medium
    for row in steps.itertuples():
        radios = {"half_duplex": [row.node, row.peer], "shared": [row.node, row.peer], "ideal": []}.get(
            medium, [row.node]
        )
        requests = [] if has_plans(result.scenario) else [("request", row.tag)]
        for resource in [*requests, *[("radio", node) for node in radios if row.kind == "hop"]]:
            intervals_by_resource.setdefault(resource, []).append((row.start_s, row.end_s))
    assert all(find_max_overlap(intervals_s) <= 1 for intervals_s in intervals_by_resource.values())
    for node, node_rows in steps[steps["kind"] == "compute"].groupby("node", observed=True):
        host = result.scenario.ground if node == "ground" else result.scenario.uavs[0]
        max_count = host.core_count * (host.batching.max_size if host.batching else 1)
        assert find_max_overlap(zip(node_rows["start_s"], node_rows["end_s"], strict=True)) <= max_count


def test_activity_table_matches_request_and_uav_tables(finished_run):
    _, result = finished_run
    activity, rows, uavs = map(result.table, ("activity", "requests", "uavs"))
    activity["duration_s"] = activity["end_s"] - activity["start_s"]
    (group,) = result.scenario.uavs
    for uav in uavs.itertuples():
        uav_rows = activity[activity["node"] == uav.uav]
        assert uav.down_s == pytest.approx(uav_rows.loc[uav_rows["kind"] == "outage", "duration_s"].sum())
        computations = uav_rows[uav_rows["kind"] == "compute"]
        max_core_s = min_core_s = computations["duration_s"].sum()
        if group.batching:  # the rows of a batch have one start time, which other cores' batches may share
            min_core_s = computations.groupby("start_s")["duration_s"].max().sum()
            max_core_s = min(max_core_s, group.core_count * min_core_s)
        assert min_core_s - 1e-9 <= uav.busy_s * group.core_count <= max_core_s + 1e-9
    completed_steps, delivered_rows = activity[activity["outcome"] == "done"], rows[rows["latency_s"].notna()]
    for row in delivered_rows.itertuples():
        request_steps = completed_steps[completed_steps["tag"] == row.request]
        assert (request_steps["kind"] == "hop").sum() == row.hops
        assert request_steps["end_s"].max() == pytest.approx(row.arrival_s + row.latency_s)
        compute_s = request_steps.loc[request_steps["kind"] == "compute", "duration_s"].sum()
        model = result.scenario.models[row.model]
        layers = model.layers
        if has_plans(result.scenario):  # `compute_s` is that of the critical path
            assert row.compute_s <= compute_s + 1e-9
            if row.variant == "c":
                layers = result.scenario.models["c"].layers
            elif row.exit == "early":
                layers = layers[: model.exits["early"].after + 1]
        else:
            assert row.compute_s == pytest.approx(compute_s)
        assert compute_s >= sum(layer.macs for layer in layers) / 20e9 - 1e-9


def test_accuracy_follows_from_the_answer_and_satisfies_the_minimum(finished_run):
    _, result = finished_run
    rows, models = result.table("requests").dropna(subset="latency_s"), result.scenario.models
    assert ("accuracy" in rows) == has_plans(result.scenario)
    for stream in result.scenario.requests if has_plans(result.scenario) else ():
        for row in rows[rows["model"] == stream.model].itertuples():
            network = models["b"].exits["early"] if row.exit == "early" else models["c" if row.variant == "c" else "a"]
            loss = str(row.codecs).count("lossy") * CODEC["accuracy_loss"]
            assert row.accuracy == pytest.approx(network.accuracy - loss)
            assert row.accuracy >= stream.min_accuracy - 1e-9


def place_on_source_or_neighbour(problem):
    """Place each request whole, on its source or else on the next UAV."""
    room, assignment = Room(problem), []
    for request in problem.requests:
        candidates = ([(request.source + offset) % problem.num_uavs] * len(request.model.layers) for offset in (0, 1))
        assignment.append(next((hosts for hosts in candidates if room.take(request, hosts)), None))
    return assignment


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_no_placeable_request_waits_for_a_decision(seed):
    """Decisions at further times would place any request that a missing wake-up has left waiting."""
    overrides = {"placement.decide": "arrival", "placement.look_ahead": 0, "placement.compute_window": "none"}
    overrides |= {"placement.sees_failures": True, "duration": 5, "drain": 0}
    is_probing, probe_assignments = False, []

    def place_and_record(problem):
        assignment = place_on_source_or_neighbour(problem)
        probe_assignments.extend(assignment * is_probing)
        return assignment

    simulation = uavsim.Simulation(make_random_scenario(seed), solver=place_and_record, overrides=overrides)
    for until_s in np.arange(0.0123, 5, 0.0471):
        simulation.advance(until_s)
        is_probing = True
        simulation.mission.current_run.controller.schedule_decision()
        simulation.advance(until_s + 1e-8)
        is_probing = False
        assert not any(probe_assignments), f"at {until_s} s"


@pytest.mark.parametrize("seed", SEEDS[:30])
def test_single_request_on_static_swarm_takes_planned_time_plus_wait(seed):
    streams = [{"model": "a", "source": 0, "arrivals": "times", "times": [0.3]}]
    overrides = {
        "mobility": None,
        "failures": None,
        "requests": streams,
        "duration": 30,
        "radio.range": 150,
        "area.size": 160,
        "ground.position": [80, 0],
        "uavs.0.memory": "1 GB",
    }
    result = uavsim.run(make_random_scenario(seed), solver=SOLVERS[seed % len(SOLVERS)], overrides=overrides)
    (row,) = result.table("requests").itertuples()
    if row.status == "completed":
        tolerance = 1e-3 if result.scenario.radio.medium == "csma" else 1e-6  # plans ignore the rounding to frames
        assert row.latency_s == pytest.approx(row.planned_s + row.wait_s - row.load_s, rel=tolerance)
    else:
        assert uavsim.world_of(result.scenario).links(0).find_route(0, result.scenario.num_uavs) is None


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_saved_scenario_reproduces_identical_files(seed, tmp_path):
    uavsim.run(make_random_scenario(seed), out=tmp_path / "first", plots=False)
    uavsim.run(tmp_path / "first" / "scenario.toml", out=tmp_path / "second", plots=False)
    for name in ("requests.csv", "uavs.csv", "positions.csv", "activity.csv", "links.csv", "scenario.toml"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "second" / name).read_bytes()


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_arrivals_positions_and_outages_are_independent_of_solver(seed):
    def export_world_tables(solver):
        result = uavsim.run(make_random_scenario(seed), solver=solver, overrides={"drain": 0})
        outages = result.table("activity").query("kind == 'outage'")[["start_s", "end_s", "node"]]
        arrivals = result.table("requests")[["arrival_s", "model", "source"]]
        return [frame.to_csv(index=False) for frame in (arrivals, result.table("positions"), outages.round(8))]

    assert export_world_tables("random") == export_world_tables("local") == export_world_tables("queue_aware")


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_passing_backlog_prefix_matches_passing_full_backlog(seed):
    streams = [{"model": name, "source": "hot_cells", "arrivals": "poisson", "rate": 60} for name in "ab"]
    scenario = make_random_scenario(seed) | {"requests": streams, "duration": 1.5, "drain": 1}
    partial_result = uavsim.run(scenario, solver="local")
    full_result = uavsim.run(scenario, solver=lambda problem: place_locally(problem))
    assert partial_result.table("requests").equals(full_result.table("requests"))
