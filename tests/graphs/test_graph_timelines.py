"""Hand-computed timelines of requests that fork and join."""

import pytest
from graphs.strip_swarm import (
    add_exchanged_strips,
    add_fused_strips,
    list_activity,
    make_scenario,
    make_solver,
    run_plans,
)

import uavsim
from uavsim.engine.graph_forecast import GraphForecaster, GraphSubmission
from uavsim.engine.job_graph import JobGraph
from uavsim.problems import plan, splits_layers

HALF_DUPLEX = {"model": "fixed", "rate": "10 Mbit/s", "medium": "half_duplex"}


def add_shards(builder):
    return builder.add_segment(0, 2).add_shards([1, 2])


def test_fused_strips_form_a_diamond():
    """A strip of 6 rows needs 8 rows of input, and computes 7 + 6."""
    (row,), result = run_plans(make_scenario(), add_fused_strips)
    assert list_activity(result, "compute") == [(0, 2.7, 3.1), (1, 0.8, 2.1), (2, 0.8, 2.1)]
    assert (row.latency_s, row.planned_s, row.compute_s, row.transfer_s) == pytest.approx((3.3, 3.3, 1.7, 1.6))
    assert (row.hosts, row.hops) == ("1 2 0", 5)
    assert result.table("activity")["part"].value_counts().to_dict() == {0: 3, 1: 3}


def test_components_are_those_of_the_critical_path():
    """The second strip waits 0.8 s for the source's radio."""
    (row,), result = run_plans(make_scenario(radio=HALF_DUPLEX, placement={"delay": 0.5}), add_fused_strips)
    assert list_activity(result, "compute") == [(0, 4.0, 4.4), (1, 1.3, 2.6), (2, 2.1, 3.4)]
    assert (row.latency_s, row.wait_s, row.queue_s, row.compute_s) == pytest.approx((4.6, 0.5, 0.8, 1.7))


def test_halo_exchange_takes_the_planned_critical_path():
    (row,), result = run_plans(make_scenario(), add_exchanged_strips)
    assert list_activity(result, "compute")[1:3] == [(1, 0.7, 1.3), (1, 1.4, 2.0)]
    assert (row.latency_s, row.planned_s) == pytest.approx((3.2, 3.2))


def test_ground_delay_follows_the_transfer_of_a_strip():
    ground = {"compute": "10 GMAC/s", "memory": "1 GB", "delay": 0.25}
    (row,), _ = run_plans(make_scenario(ground=ground), lambda builder: builder.add_strips([1, 4], 2).add_segment(0))
    assert (row.latency_s, row.planned_s, row.transfer_s) == pytest.approx((3.55, 3.55, 1.85))


def test_shard_reserves_and_loads_its_fraction_of_the_weights():
    scenario = make_scenario(times_s=[0, 10], uav={"load_rate": "100 MB/s"}, placement={"cold_start": True})
    (first, second), result = run_plans(scenario, add_shards)
    assert (first.load_s, first.latency_s, first.planned_s) == pytest.approx((0.2 + 0.5, 4.6, 4.6))
    assert (second.load_s, second.latency_s, second.planned_s) == pytest.approx((0, 3.9, 3.9))
    assert result.table("uavs")["peak_memory_bytes"][1] == 50e6 + (12e6 + 1e6) / 8


def test_layer_that_exceeds_every_host_runs_only_under_a_solver_that_splits_layers():
    scenario = make_scenario(uav={"memory": "60 MB"})
    with pytest.raises(uavsim.InputError, match="layer 2 of net exceeds the capacity of every UAV"):
        uavsim.run(scenario, solver=make_solver(add_shards))
    assert uavsim.run(scenario, solver=splits_layers(make_solver(add_shards))).summary["completed"] == 1


def test_shard_leaves_the_other_weights_of_its_layer_cached():
    def add_whole_layer(builder):
        return builder.add_segment(0, 2).add_segment(1)

    scenario = make_scenario(times_s=[0, 6, 12, 18], uav={"load_rate": "100 MB/s"}, placement={"cold_start": True})
    rows, _ = run_plans(scenario, add_shards, add_whole_layer, add_shards, add_whole_layer)
    assert [row.load_s for row in rows] == pytest.approx([0.7, 0.5, 0, 0])


def test_only_equal_strips_form_a_batch():
    def add_swapped_strips(builder):
        return builder.add_strips([2, 1], 2).add_segment(0)

    scenario = make_scenario(times_s=[0, 0, 0], uav={"batching": {"max_size": 4, "marginal_cost": 0}})
    _, result = run_plans(scenario, add_fused_strips, add_swapped_strips, add_fused_strips)
    assert [item[1:] for item in list_activity(result, "compute") if item[0] == 1] == [(0.8, 2.1)] * 2 + [(2.1, 3.4)]


def test_running_strip_follows_a_change_of_frequency():
    uav = {"frequency": "1 GHz"}
    simulation = uavsim.Simulation(make_scenario(uav=uav), solver=make_solver(add_fused_strips))
    simulation.advance(1.1)
    simulation.set_frequency({2: 0.5e9})
    assert simulation.finish().table("requests")["latency_s"].tolist() == pytest.approx([3.3 + 1.0])


def test_cancellation_stops_every_branch_at_the_deadline():
    (row,), result = run_plans(make_scenario(stream={"deadline": 1.5, "on_deadline": "cancel"}), add_fused_strips)
    assert (row.status, row.reason) == ("dropped", "deadline")
    assert list_activity(result, "compute") == [(1, 0.8, 1.5, "cancelled"), (2, 0.8, 1.5, "cancelled")]


def test_newer_frame_replaces_only_a_graph_without_running_work():
    scenario = make_scenario(times_s=[0, 0.1, 0.2], stream={"queue": "newest"}, radio=HALF_DUPLEX)
    rows, result = run_plans(scenario, add_fused_strips)
    assert [row.status for row in rows] == ["completed", "dropped", "completed"]
    assert rows[1].reason == "superseded"
    assert 1 not in result.table("activity")["tag"].tolist()


def test_solver_sees_the_pending_tasks_and_forecasts_a_graph():
    observations, solve_plan = [], make_solver(add_fused_strips)

    def solve_and_forecast(problem):
        assignment, situation = solve_plan(problem), problem.situation
        if situation.time_s == 1.5:
            view, graph = situation.copy_kernel(), plan(problem, problem.requests[0], assignment[0]).graph
            submission = GraphSubmission(JobGraph.from_task_graph(graph, view.layer_offsets), 1)
            ends_s = GraphForecaster().run_forecast(view.scratch, [submission], 1.5)["end_s"].tolist()
            observations.extend([situation.under_way, situation.processor_backlog_s, ends_s])
        return assignment

    rows = uavsim.run(make_scenario(times_s=[0, 1.5], radio=HALF_DUPLEX), solver=solve_and_forecast).table("requests")
    (active,), backlog_s, ends_s = observations
    assert [active.graph.task_list[task].node for task in active.pending_tasks] == [0, 1, 2, 1, 2, 0, 0]
    assert backlog_s.tolist() == pytest.approx([0.4, 0.6, 1.3, 0])
    assert ends_s == pytest.approx((rows["arrival_s"] + rows["latency_s"]).tolist())
