"""Hand-computed recoveries of requests that fork and join. Without a failure, the fused strips take 3.3 s."""

import pytest
from graphs.strip_swarm import (
    CONVOLUTION,
    DENSE,
    add_exchanged_strips,
    add_fused_strips,
    list_activity,
    make_scenario,
    make_solver,
    run_plans,
)

import uavsim


def make_failures(*events, **keys):
    """Return the `failures` table for `events`: a UAV, the time of its failure, and optionally that of its repair."""
    events = [dict(zip(("uav", "at", "until"), event, strict=False)) for event in events]
    return {"events": events, "detection": 0.5} | keys


def set_memories(scenario, *memories):
    scenario["uavs"] = [
        {"memory": memory, "compute": "10 GMAC/s", "positions": [[10 * index + 10, 0, 0]]}
        for index, memory in enumerate(memories)
    ]
    return scenario


def test_lost_strip_is_redone_alone():
    (row,), result = run_plans(make_scenario(failures=make_failures((2, 1.0))), add_fused_strips)
    assert list_activity(result, "compute") == [(0, 1.5, 2.8), (0, 2.8, 3.2), (1, 0.8, 2.1), (2, 0.8, 1.0, "lost")]
    assert (row.latency_s, row.lost_s, row.compute_s, row.transfer_s) == pytest.approx((3.4, 0.7, 1.7, 1.0))
    assert (row.hosts, row.restarts) == ("1 0", 1)


def test_lost_ancestor_is_recomputed_and_its_neighbour_resends_the_halo():
    (row,), result = run_plans(make_scenario(failures=make_failures((2, 1.5))), add_exchanged_strips)
    expected = [(0, 2.0, 2.6), (0, 2.6, 3.2), (0, 3.2, 3.6), (1, 0.7, 1.3), (1, 1.4, 2.0)]
    assert list_activity(result, "compute") == [*expected, (2, 0.7, 1.3), (2, 1.4, 1.5, "lost")]
    assert (1, 2.0, 2.1) in list_activity(result, "hop")
    assert row.latency_s == pytest.approx(3.8)


def test_failure_after_the_delivery_of_a_strip_costs_nothing():
    (row,), _ = run_plans(make_scenario(failures=make_failures((2, 2.8))), add_fused_strips)
    assert (row.latency_s, row.restarts) == (pytest.approx(3.3), 0)


def test_lost_join_is_supplied_again_without_recomputing_the_strips():
    scenario = make_scenario(failures=make_failures((3, 2.8)))
    (row,), result = run_plans(scenario, lambda builder: builder.add_strips([1, 2], 2).add_segment(3))
    assert list_activity(result, "compute") == [(0, 3.9, 4.3), (1, 0.8, 2.1), (2, 0.8, 2.1), (3, 2.7, 2.8, "lost")]
    assert row.latency_s == pytest.approx(4.5)


def test_host_that_is_repaired_before_the_detection_keeps_its_strip():
    scenario = make_scenario(failures=make_failures((2, 1.0, 1.2)), uav={"load_rate": "100 MB/s"})
    (row,), result = run_plans(scenario, add_fused_strips)
    assert (2, 2.5, 3.8) in list_activity(result, "compute")
    assert (row.latency_s, row.load_s) == pytest.approx((5.0, 0.2))


def test_restart_waits_for_the_detection_of_a_second_failure():
    (row,), result = run_plans(make_scenario(failures=make_failures((2, 1.0), (1, 1.2))), add_fused_strips)
    assert list_activity(result, "compute")[0] == (0, 1.7, 3.0)
    assert (row.status, row.restarts) == ("completed", 1)


def test_strip_that_is_placed_on_an_undetected_failure_moves_at_the_detection():
    (row,), result = run_plans(make_scenario(times_s=[0.2], failures=make_failures((2, 0.1))), add_fused_strips)
    assert list_activity(result, "compute") == [(0, 0.6, 1.9), (0, 2.9, 3.3), (1, 1.0, 2.3)]
    assert (row.latency_s, row.restarts) == (pytest.approx(3.3), 1)


@pytest.mark.parametrize(
    ("events", "stream", "expected"),
    [
        ([(0, 1.0)], {}, "completed"),
        ([(0, 0.5)], {}, "failed"),
        ([(0, 1.0), (2, 1.5)], {}, "failed"),
        ([(0, 1.0, 1.1)], {"deliver_to": "source"}, "failed"),
        ([(2, 1.0)], {"deadline": 1.2}, "dropped"),
    ],
)
def test_request_ends_if_it_needs_a_lost_input_or_destination_or_is_overdue(events, stream, expected):
    scenario = make_scenario(failures=make_failures(*events), stream=stream)
    (row,), _ = run_plans(scenario, lambda builder: builder.add_strips([1, 2], 2).add_segment(3))
    assert row.status == expected


def test_failure_without_recovery_stops_the_other_strip():
    (row,), result = run_plans(make_scenario(failures=make_failures((2, 1.0), recovery="none")), add_fused_strips)
    assert (row.status, row.reason) == ("failed", "host_failed")
    assert list_activity(result, "compute") == [(1, 0.8, 1.0, "cancelled"), (2, 0.8, 1.0, "lost")]


def test_request_returns_to_the_solver_if_no_host_has_room_for_a_shard():
    """Each host has room for one shard of 50 MB. UAV 0 has the convolutions too, and UAV 2 is repaired at 6 s."""
    scenario = set_memories(make_scenario(failures=make_failures((2, 3.0, 6.0))), "30 MB", "60 MB", "110 MB")
    (row,), result = run_plans(scenario, lambda builder: builder.add_segment(0, 2).add_shards([1, 2]))
    assert list_activity(result, "compute")[:2] == [(0, 0.0, 2.4), (0, 6.0, 8.4)]
    assert (row.status, row.restarts) == ("completed", 1)
    assert row.wait_s + row.queue_s + row.compute_s + row.transfer_s + row.lost_s == pytest.approx(row.latency_s)


def test_strip_on_a_disconnected_host_is_redone_at_the_next_epoch():
    """UAV 2 is reachable only through UAV 3, which fails while the strip is computed."""
    scenario = make_scenario(failures=make_failures((3, 2.0)), duration=5)
    scenario["uavs"][0]["positions"] = [[50, 0, 0], [50, 50, 0], [230, 0, 0], [140, 0, 0]]
    scenario["radio"]["range"] = 100
    (row,), result = run_plans(scenario, add_fused_strips)
    assert list_activity(result, "compute") == [(0, 3.0, 4.3), (0, 4.3, 4.7), (1, 0.8, 2.1), (2, 1.6, 2.9)]
    assert (row.latency_s, row.restarts) == (pytest.approx(4.9), 1)


def test_redone_strip_reserves_per_request_weights_on_the_host_of_a_finished_strip():
    """UAV 1 has finished the second strip when the first moves to it. UAV 0 has no room for their 20 MB."""
    scenario = make_scenario(failures=make_failures((2, 2.0)), placement={"weights": "per_request"})
    solver = make_solver(lambda builder: builder.add_strips([2, 1], 2).add_segment(0))
    simulation = uavsim.Simulation(set_memories(scenario, "110 MB", "1 GB", "1 GB"), solver=solver)
    simulation.advance(4)
    assert simulation.adapter.kernel.nodes["reserved_bytes"][1] == 20e6
    assert (1, 3.3, 4.6) in list_activity(simulation.finish(), "compute")


@pytest.mark.parametrize(("memory", "is_kept"), [("103.3 MB", True), ("103.2 MB", False)])
def test_sent_tensor_is_kept_only_in_free_memory(memory, is_kept):
    """UAV 1 has sent its 1.5 MB to the strips when a second request reserves 101.75 MB there, and a strip is lost."""
    layers = [CONVOLUTION | {"input_grid": [12, 12], "memory": "0 MB", "compute": "1 GMAC"}, CONVOLUTION, DENSE]
    scenario = make_scenario(times_s=[0, 2.1], model={"layers": layers}, failures=make_failures((2, 2.2, 9)))
    (row, _), result = run_plans(
        set_memories(scenario, "1 GB", memory, "1 GB", "1 GB"),
        lambda builder: builder.add_segment(1, 1).add_strips([2, 3], 2).add_segment(0),
        lambda builder: builder.add_segment(0, 2).add_segment(1),
    )
    assert row.status == "completed"
    assert ((1, 2.7, 3.4) in list_activity(result, "hop")) == is_kept
