"""Short runs whose expected timeline is calculated from the model. A layer takes 0.1 s, a hop 0.2 s."""

import numpy as np
import pytest
from support import make_layer, make_line_scenario, make_timed_requests, simulate_requests

import uavsim

SHORT_RANGE_RADIO = {"model": "fixed", "rate": "10 Mbit/s", "range": 150}  # only neighbours have a link
TIME_COLUMNS = ("latency_s", "wait_s", "queue_s", "compute_s", "transfer_s", "lost_s")


def simulate_timeline(scenario, kinds=("compute", "hop")):
    rows = uavsim.run(scenario).table("activity").round(9).replace(np.nan, None).itertuples()
    return [(row.start_s, row.end_s, row.node, row.peer, row.tag, row.outcome) for row in rows if row.kind in kinds]


def get_times_s(row):
    return tuple(round(row[name], 9) for name in TIME_COLUMNS)


def make_preference_solver(*preferences):
    """Return a solver that places each layer on the first of its `preferences` that has a compute budget."""

    def solve_problem(problem):
        return [
            [next(host for host in hosts if problem.budget[host]) for hosts in preferences[request.model.first_layer :]]
            for request in problem.requests
        ]

    return solve_problem


def write_trace_tables(tmp_path, *rows):
    path = tmp_path / "trace.csv"
    path.write_text("time_s,uav,x_m,y_m,z_m\n" + "\n".join(",".join(map(str, (*row, 0))) for row in rows))
    uavs = [{"count": len({row[1] for row in rows}), "memory": "1 GB", "compute": "10 GMAC/s"}]
    return {"mobility": {"model": "trace", "file": path}, "uavs": uavs}


def test_half_duplex_relay_serves_hops_in_fifo_order():
    assert simulate_timeline(
        make_line_scenario(2, radio=SHORT_RANGE_RADIO, requests=[make_timed_requests([0, 0], source=1)])
    ) == [
        (0.0, 0.1, 1, None, 0, "done"),
        (0.1, 0.2, 1, None, 1, "done"),
        (0.1, 0.3, 1, 0, 0, "done"),
        (0.3, 0.5, 1, 0, 1, "done"),  # queued at 0.2 s, so it precedes request 0's second hop
        (0.5, 0.7, 0, "ground", 0, "done"),
        (0.7, 0.9, 0, "ground", 1, "done"),
    ]


@pytest.mark.parametrize(
    ("medium", "source", "start_s"), [("half_duplex", 2, 0.1), ("shared", 2, 0.3), ("shared", 3, 0.1)]
)
def test_shared_medium_blocks_nodes_in_range_of_sender_or_receiver(medium, source, start_s):
    """UAV 0 sends to the ground. Hop 2 → 1 has an endpoint within range of UAV 0, and hop 3 → 2 does not."""
    scenario = make_line_scenario(
        4,
        radio=SHORT_RANGE_RADIO | {"medium": medium},
        requests=[make_timed_requests([0]), make_timed_requests([0], source=source)],
    )
    assert next(hop[0] for hop in simulate_timeline(scenario, ["hop"]) if hop[4] == 1) == start_s


def test_processor_breaks_ties_by_request_id():
    """Request 1's input reaches UAV 0 at 0.2 s, in the instant in which request 0 is placed again on UAV 0."""
    scenario = make_line_scenario(
        3,
        [make_layer("3 GMAC", memory="1 GB")],
        requests=[make_timed_requests([0], source=0), make_timed_requests([0], source=1)],
        failures={"events": [{"uav": 2, "at": 0.1}], "detection": 0.1},
    )
    scenario["uavs"][0]["memory"] = "2 GB"

    def solve_problem(problem):
        return [[2], [0]] if len(problem.requests) == 2 else [[0]]

    rows = simulate_requests(scenario, solver=solve_problem)
    assert [row["queue_s"] for row in rows] == pytest.approx([0, 0.3])


def test_computation_ending_at_failure_time_completes_despite_rounding():
    """In floating point, the end time 0.2 + 0.1 exceeds the failure time 0.3."""
    placement = {"solver": "fixed", "options": {"hosts": [1]}}
    scenario = make_line_scenario(2, placement=placement, failures={"events": [{"uav": 1, "at": 0.3}]})
    assert simulate_timeline(scenario, ["compute"]) == [(0.2, 0.3, 1, None, 0, "done")]


def test_deadline_applies_after_delivery_and_before_decision_in_same_instant():
    requests = [
        make_timed_requests([0], deadline=0.3),
        make_timed_requests([0.5], deadline=0.5),
        make_timed_requests([2], deadline=0.29),
    ]
    rows = simulate_requests(make_line_scenario(requests=requests))
    assert [row["status"] for row in rows] == ["completed", "dropped", "late"]


def test_aborted_hop_is_retransmitted_on_new_route(tmp_path):
    trace_tables = write_trace_tables(tmp_path, (0, 0, 140, 0), (1, 0, 200, 0), (0, 1, 100, 0))
    (row,) = simulate_requests(
        make_line_scenario(layers=[make_layer(output="20 Mbit")], radio=SHORT_RANGE_RADIO, **trace_tables)
    )
    assert (get_times_s(row), row["hops"], row["restarts"]) == ((5.0, 0, 0, 0.1, 4.0, 0.9), 2, 0)


def test_result_waits_for_route(tmp_path):
    trace_tables = write_trace_tables(tmp_path, (0, 0, 100, 0), (1, 0, 400, 0), (2, 0, 400, 0), (3, 0, 100, 0))
    (row,) = simulate_requests(
        make_line_scenario(layers=[make_layer(output="20 Mbit")], radio=SHORT_RANGE_RADIO, **trace_tables)
    )
    assert get_times_s(row) == (5.0, 2.0, 0, 0.1, 2.0, 0.9)


def test_unroutable_request_releases_reservations_at_epoch(tmp_path):
    """UAV 0 leaves the range during its transfer to UAV 1, whose memory the second request needs."""
    trace_tables = write_trace_tables(
        tmp_path, (0, 0, 200, 0), (1, 0, 900, 0), (4, 0, 900, 0), (5, 0, 200, 0), (0, 1, 100, 0)
    )
    layers = [make_layer(output="15 Mbit"), make_layer(memory="1 GB")]
    models = {"net": {"input": "1 Mbit", "layers": layers}, "other": {"input": "1 Mbit", "layers": layers[1:]}}
    placement = {"solver": "fixed", "options": {"hosts": {"net": [0, 1], "other": [1]}}}
    requests = [make_timed_requests([0]), make_timed_requests([1], source=1, model="other")]
    first_row, second_row = simulate_requests(
        make_line_scenario(
            radio=SHORT_RANGE_RADIO, models=models, requests=requests, placement=placement, **trace_tables
        )
    )
    assert (get_times_s(first_row), first_row["hosts"], first_row["restarts"]) == (
        (6.8, 4.0, 0, 0.2, 1.7, 0.9),
        "0 1",
        1,
    )
    assert second_row["wait_s"] == 0


def test_next_relay_failure_causes_no_restart():
    failures = {"events": [{"uav": 0, "at": 0.2, "until": 0.5}]}
    (row,) = simulate_requests(
        make_line_scenario(2, radio=SHORT_RANGE_RADIO, requests=[make_timed_requests([0], source=1)], failures=failures)
    )
    assert (get_times_s(row), row["restarts"]) == ((0.9, 0.3, 0, 0.1, 0.4, 0.1), 0)


def test_result_lost_on_relay_is_retransmitted_from_its_host():
    failures = {"events": [{"uav": 0, "at": 0.4, "until": 0.5}], "detection": 0.25}
    (row,) = simulate_requests(
        make_line_scenario(2, radio=SHORT_RANGE_RADIO, requests=[make_timed_requests([0], source=1)], failures=failures)
    )
    assert (get_times_s(row), row["restarts"]) == ((1.05, 0, 0, 0.1, 0.6, 0.35), 1)


def test_current_step_completes_when_later_host_fails():
    scenario = make_line_scenario(
        3, [make_layer("6 GMAC"), make_layer()], failures={"events": [{"uav": 1, "at": 0.1}], "detection": 0.2}
    )
    (row,) = simulate_requests(scenario, solver=make_preference_solver([0], [1, 2]))
    assert (get_times_s(row), row["hosts"], row["restarts"]) == ((1.1, 0, 0, 0.7, 0.4, 0), "0 2", 1)


def test_request_restarts_from_source_when_previous_host_also_fails():
    failures = {"events": [{"uav": 1, "at": 0.55}, {"uav": 2, "at": 0.55}], "detection": 0.2}
    (row,) = simulate_requests(
        make_line_scenario(3, [make_layer(), make_layer()], failures=failures),
        solver=make_preference_solver([1, 0], [2, 0]),
    )
    assert (get_times_s(row), row["hosts"]) == ((1.15, 0, 0, 0.3, 0.6, 0.25), "1 0")


def test_second_failure_extends_detection_wait():
    failures = {"events": [{"uav": 2, "at": 0.55}, {"uav": 1, "at": 0.7}], "detection": 0.2}
    (row,) = simulate_requests(
        make_line_scenario(3, [make_layer(), make_layer()], failures=failures),
        solver=make_preference_solver([1, 0], [2, 0]),
    )
    assert get_times_s(row) == (1.3, 0, 0, 0.3, 0.6, 0.4)


def test_repaired_uav_has_no_tensors():
    failures = {"events": [{"uav": 0, "at": 0.3, "until": 0.4}]}
    rows = simulate_requests(make_line_scenario(requests=[make_timed_requests([0.2, 0.35, 0.5])], failures=failures))
    assert [row["status"] for row in rows] == ["failed", "failed", "completed"]


@pytest.mark.parametrize(
    ("failure_s", "sees_failures", "lost_s", "restart_count"),
    [(0.8, True, 0.3, 1), (0.2, True, 0, 0), (0.2, False, 0.5, 1)],
)
def test_placement_on_failed_uav_is_lost(failure_s, sees_failures, lost_s, restart_count):
    scenario = make_line_scenario(
        2, requests=[make_timed_requests([1])], failures={"events": [{"uav": 1, "at": failure_s}]}
    )
    (row,) = simulate_requests(
        scenario, solver=make_preference_solver([1, 0]), overrides={"placement.sees_failures": sees_failures}
    )
    assert (get_times_s(row), row["restarts"]) == ((0.3 + lost_s, 0, 0, 0.1, 0.2, lost_s), restart_count)


def test_decision_at_detection_covers_only_interrupted_requests():
    scenario = make_line_scenario(
        2, requests=[make_timed_requests([0, 0.1])], failures={"events": [{"uav": 1, "at": 0.1}]}
    )
    assert [row["wait_s"] for row in simulate_requests(scenario, solver=make_preference_solver([1, 0]))] == [0, 0.9]


def test_decision_takes_effect_after_delay():
    (row,) = simulate_requests(make_line_scenario(placement={"solver": "local", "delay": "0.25 s"}))
    assert get_times_s(row) == (0.55, 0.25, 0, 0.1, 0.2, 0)
    result = uavsim.run(make_line_scenario(placement={"solver": "local", "delay": "measured"}))
    assert result.summary["mean_wait_s"] == pytest.approx(result.summary["solve_s"])


def test_ground_delay_does_not_occupy_processor():
    ground = {"compute": "100 GMAC/s", "memory": "1 GB", "delay": "0.5 s"}
    rows = simulate_requests(
        make_line_scenario(ground=ground, requests=[make_timed_requests([0, 0])]), solver="offload"
    )
    assert [get_times_s(row) for row in rows] == [(0.71, 0, 0, 0.01, 0.7, 0), (0.91, 0, 0.2, 0.01, 0.7, 0)]
    assert (rows[0]["hosts"], rows[0]["planned_s"]) == ("ground", pytest.approx(0.71))


def test_hot_cells_use_nearest_operational_uav_in_round_robin_order():
    scenario = make_line_scenario(
        3,
        area={"size": [400, 10], "cells": [4, 1], "hot_cells": [[0, 0], [3, 0]]},
        requests=[make_timed_requests([0, 0, 2, 2], source="hot_cells", sensing_range=60)],
        failures={"events": [{"uav": 0, "at": 1}]},
    )
    rows = uavsim.run(scenario).table("requests")
    assert rows["status"].tolist() == ["completed", "completed", "missed", "completed"]
    assert rows["source"].dropna().tolist() == [0, 2, 2]


def test_run_ends_after_drain_and_counts_partial_work():
    result = uavsim.run(
        make_line_scenario(
            layers=[make_layer("10 GMAC")], duration=0.5, drain=0.25, requests=[make_timed_requests([0, 0, 9])]
        )
    )
    assert result.table("requests")["status"].tolist() == ["unfinished"] * 2
    assert (result.summary["end_s"], result.summary["mean_latency_s"], result.summary["utilisation"]) == (0.75, None, 1)


def test_warm_up_requests_are_excluded_from_summary_only():
    result = uavsim.run(make_line_scenario(requests=[make_timed_requests([0, 0, 0, 5])], warm_up=0.25, duration=10.25))
    assert (result.summary["requests"], len(result.table("requests"))) == (1, 4)
    assert (result.summary["mean_latency_s"], result.summary["utilisation"]) == pytest.approx((0.3, 0.15 / 10))


def test_rates_exclude_drain_and_count_requests_by_delivery_time():
    requests = [{"model": "net", "source": 0, "count": 2}, make_timed_requests([0], source=1)]
    scenario = make_line_scenario(2, radio=SHORT_RANGE_RADIO | {"range": 100}, requests=requests)
    summary = uavsim.run(scenario, overrides={"uavs.0.positions.1.0": 999}).summary
    assert (summary["unfinished"], summary["throughput_per_s"], summary["utilisation"]) == (1, 2, pytest.approx(0.1))
    overloaded_scenario = make_line_scenario(requests=[{"model": "net", "source": 0, "count": 20}], warm_up=10, drain=0)
    assert uavsim.run(overloaded_scenario).summary["throughput_per_s"] == 5


def test_interrupted_unroutable_request_resumes_before_epoch():
    scenario = make_line_scenario(
        3,
        [make_layer(), make_layer()],
        radio=SHORT_RANGE_RADIO,
        epoch=10,
        failures={"events": [{"uav": 1, "at": 0.05}]},
    )
    (row,) = simulate_requests(scenario, solver=lambda problem: [[2, 1] if problem.budget[1] else [0, 0]])
    assert get_times_s(row) == (0.95, 0.5, 0, 0.2, 0.2, 0.05)


def test_custom_solver_receives_full_backlog():
    scenario = make_line_scenario(duration=5, drain=0, requests=[{"model": "net", "source": 0, "count": 50}])
    result = uavsim.run(scenario, solver=lambda problem: [None] * len(problem.requests))
    assert result.table("decisions")["requests"].tolist() == [50, 100, 150, 200, 250, 250]


def test_builtin_solver_receives_only_oldest_requests_in_overload():
    result = uavsim.run(
        make_line_scenario(duration=100, drain=0, requests=[{"model": "net", "source": 0, "count": 50}])
    )
    assert result.table("decisions")["requests"].max() <= 20  # the backlog has thousands of requests
    status = result.table("requests")["status"]
    assert (status == "completed").sum() == 499  # the radio is the bottleneck
    assert (status[:499] == "completed").all()


def test_radio_matches_md1_queue():
    requests = [{"model": "net", "source": uav, "arrivals": "poisson", "rate": 1} for uav in range(3)]
    placement = {"solver": "local", "decide": "arrival", "compute_window": "none"}
    scenario = make_line_scenario(3, [make_layer(0)], duration=4000, requests=requests, placement=placement)
    queue_s = np.mean([uavsim.run(scenario, seed=seed).summary["mean_queue_s"] for seed in range(3)])
    assert queue_s == pytest.approx(0.6 * 0.2 / (2 * (1 - 0.6)), rel=0.06)


def test_custom_routing_is_applied_per_hop_and_cycles_are_rejected(tmp_path):
    (tmp_path / "routing.py").write_text(
        "import networkx as nx\n"
        "def route_via_neighbours(graph, source, target):\n"
        "    def get_weight(node, peer, edge):\n"
        "        return (graph.nodes[node]['position_m'][0] - graph.nodes[peer]['position_m'][0]) ** 2\n"
        "    return nx.shortest_path(graph, source, target, weight=get_weight)\n"
        "def route_in_cycle(graph, source, target):\n"
        "    return [source, 1 - source, target] if source in (0, 1) and target == 'ground' else None\n"
    )
    scenario = make_line_scenario(3, requests=[make_timed_requests([0], source=2)])
    (row,) = simulate_requests(scenario, overrides={"radio.routing": f"{tmp_path}/routing.py:route_via_neighbours"})
    assert np.allclose([row["hops"], row["latency_s"], row["planned_s"]], [3, 0.7, 0.7])
    with pytest.raises(uavsim.InputError, match=r"radio\.routing: .*routing loop"):
        uavsim.run(scenario, overrides={"radio.routing": f"{tmp_path}/routing.py:route_in_cycle"})
