"""Offloaded requests on small swarms, against closed forms."""

import math

import numpy as np
import pytest

import uavsim
from uavsim.engine.jobs import LATENCY_COMPONENTS
from uavsim.engine.kernel.commands import advance_kernel
from uavsim.engine.scratch import ScratchKernels

INPUT_BITS, CYCLES, RESULT_BITS, RATE_BPS, USER_HZ, UAV_HZ = 4e6, 2e9, 1e6, 10e6, 1e9, 4e9
LOCAL_S = CYCLES / USER_HZ
REMOTE_S = (INPUT_BITS + RESULT_BITS) / RATE_BPS + CYCLES / UAV_HZ
TASK = {"input": f"{INPUT_BITS} bit", "cycles": CYCLES, "divisible": True}
CAPACITANCE = 1e-28


def make_scenario(times_s=(0.25,), stream=None, **tables):
    """Return a user in range of UAV 0 alone. UAV 1 is in range of UAV 0, and UAV 2 is isolated."""
    uavs = {"count": 3, "memory": "1 GB", "frequency": UAV_HZ, "capacitance": CAPACITANCE}
    requests = {"source": "users", "task": TASK, "result_size": f"{RESULT_BITS} bit", "deliver_to": "source"}
    return {
        "duration": 10,
        "area": {"size": 1000},
        "uavs": [uavs | {"positions": [[100, 0, 50], [200, 0, 50], [900, 900, 50]]}],
        "users": [{"count": 1, "positions": [[0, 0]], "frequency": USER_HZ, "capacitance": CAPACITANCE}],
        "radio": {"model": "fixed", "rate": f"{RATE_BPS} bit/s", "range": 150, "medium": "half_duplex"},
        "requests": [requests | {"arrivals": "times", "times": list(times_s)} | (stream or {})],
        "control": {},
        **tables,
    }


def run_offload(scenario, host, fraction):
    return uavsim.run(scenario, controller=lambda _: {"offload": {"user0": (host, fraction)}})


def get_row(result, request_id=0):
    return result.table("requests").iloc[request_id]


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 0.9, 1])
def test_latency_and_energy_match_the_closed_form_of_partial_offloading(fraction):
    result = run_offload(make_scenario(), 0, fraction)
    row, latency_s = get_row(result), max((1 - fraction) * LOCAL_S, fraction * REMOTE_S)
    assert (row.latency_s, row.planned_s, row.offload_fraction) == pytest.approx((latency_s, latency_s, fraction))
    is_local_last = (1 - fraction) * LOCAL_S > fraction * REMOTE_S
    assert row.compute_s == pytest.approx(latency_s if is_local_last else fraction * CYCLES / UAV_HZ)
    assert row.compute_s + row.transfer_s == pytest.approx(latency_s)
    assert str(row.hosts) == {0: "user0", 1: "0"}.get(fraction, "user0 0")
    assert result.summary["user_compute_j"] == pytest.approx(CAPACITANCE * USER_HZ**2 * (1 - fraction) * CYCLES)
    assert result.summary["compute_j"] == pytest.approx(CAPACITANCE * UAV_HZ**2 * fraction * CYCLES)
    assert result.summary["decisions"] == 0


def test_balanced_selects_the_optimal_fraction():
    row = get_row(uavsim.run(make_scenario(control={"offloading": "balanced"})))
    assert row.offload_fraction == pytest.approx(LOCAL_S / (LOCAL_S + REMOTE_S), rel=1e-5)
    assert row.latency_s == pytest.approx(LOCAL_S * REMOTE_S / (LOCAL_S + REMOTE_S), rel=1e-5)


def test_balanced_spreads_simultaneous_sources_and_keeps_commanded_ones():
    scenario = make_scenario(stream={"task": TASK | {"divisible": False}}, control={"offloading": "balanced"})
    scenario["users"][0] |= {"count": 2, "positions": [[150, 0], [150, 0]]}
    scenario["requests"][0] |= {"times": [0] + [9] * 9}
    assert uavsim.run(scenario).table("requests")["hosts"].astype(str)[:2].tolist() == ["0", "1"]
    result = uavsim.run(scenario, controller=lambda _: {"offload": {"user1": (0, 1)}})
    assert result.table("requests")["hosts"].astype(str)[:2].tolist() == ["1", "0"]


def test_command_applies_to_the_requests_that_arrive_while_it_is_in_force():
    def select_action(observation):
        return {"offload": {"user0": (0, 1 if observation.time_s >= 3 else 0)}}

    rows = uavsim.run(make_scenario([2.999, 3]), controller=select_action).table("requests")
    assert rows["latency_s"].tolist() == pytest.approx([LOCAL_S, REMOTE_S])


@pytest.mark.parametrize(("fraction", "latency_s"), [(0.49, LOCAL_S), (0.5, REMOTE_S)])
def test_indivisible_task_is_rounded(fraction, latency_s):
    scenario = make_scenario(stream={"task": TASK | {"divisible": False}})
    assert get_row(run_offload(scenario, 0, fraction)).latency_s == pytest.approx(latency_s)


@pytest.mark.parametrize(
    ("fraction", "hosts", "latency_s"), [(0.1, "user0", 4), (0.7, "user0 0", 2.05), (0.9, "0", 1.5)]
)
def test_network_is_cut_at_the_nearest_layer_boundary(fraction, hosts, latency_s):
    layers = [
        {"memory": "1 MB", "compute": f"{macs} GMAC", "output": f"{size} Mbit"} for macs, size in ((1, 2), (3, 1))
    ]
    scenario = make_scenario(models={"net": {"input": "4 Mbit", "layers": layers}}, stream={"model": "net"})
    del scenario["requests"][0]["task"]
    row = get_row(run_offload(scenario, 0, fraction))
    assert (str(row.hosts), row.latency_s) == (hosts, pytest.approx(latency_s))


def test_task_runs_on_its_source_if_the_host_has_no_route():
    row = get_row(run_offload(make_scenario(), 2, 0.5))
    assert (row.hosts, row.offload_fraction, row.latency_s) == ("user0", 0, pytest.approx(LOCAL_S))


def test_solver_places_a_task_that_neither_host_nor_source_can_run():
    scenario = make_scenario(users=[{"count": 1, "positions": [[0, 0]]}])
    row = get_row(run_offload(scenario, 2, 0.5))
    assert math.isnan(row.offload_fraction)
    assert row.latency_s == pytest.approx(REMOTE_S)


def test_memory_is_checked_at_the_arrival():
    scenario = make_scenario([0, 0.1, 0.95])
    scenario["uavs"][0]["memory"] = "1 MB"  # holds one task, until its computation ends at 0.9 s
    assert run_offload(scenario, 0, 1).table("requests")["offload_fraction"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("failure_s", [0.2, 0.3, 0.6])  # before the arrival, in the upload, in the computation
def test_lost_part_is_redone_alone_after_the_detection(failure_s):
    scenario = make_scenario(failures={"events": [{"uav": 0, "at": failure_s}], "detection": 1.5})
    result = run_offload(scenario, 0, 0.75)
    row = get_row(result)
    assert (row.restarts, row.hosts) == (1, "user0")
    assert row.latency_s == pytest.approx(failure_s + 1.5 - 0.25 + 0.75 * LOCAL_S)
    assert row[list(LATENCY_COMPONENTS)].sum() == pytest.approx(row.latency_s)
    assert result.table("users")["busy_s"][0] == pytest.approx(LOCAL_S)


def test_result_that_a_relay_lost_is_sent_again_from_its_host():
    failures = {"events": [{"uav": 0, "at": 1.5, "until": 1.6}], "detection": 1}
    result = run_offload(make_scenario([0.35], failures=failures), 1, 0.75)  # UAV 0 forwards it from 1.4 to 1.475 s
    assert get_row(result).restarts == 0
    failures["events"][0]["at"] = 1.45
    result = run_offload(make_scenario([0.35], failures=failures), 1, 0.75)
    assert get_row(result).latency_s == pytest.approx(2.45 + 2 * 0.075 - 0.35)
    assert result.table("uavs")["busy_s"][1] == pytest.approx(0.75 * CYCLES / UAV_HZ)


def test_task_fails_without_recovery():
    scenario = make_scenario(failures={"events": [{"uav": 0, "at": 0.3}], "recovery": "none"})
    result = run_offload(scenario, 0, 0.5)
    assert (get_row(result).status, get_row(result).reason) == ("failed", "host_failed")
    assert result.table("users")["busy_s"][0] == pytest.approx(0.05)


@pytest.mark.parametrize(("deadline_s", "status", "busy_s"), [(0.3, "dropped", 0.3), (1, "completed", 1)])
def test_deadline_cancels_both_parts_unless_they_end_at_it(deadline_s, status, busy_s):
    result = run_offload(make_scenario(stream={"deadline": deadline_s, "on_deadline": "cancel"}), 0, 0.5)
    assert get_row(result).status == status
    assert result.summary["reasons"]["deadline"] == (status == "dropped")
    assert result.table("users")["busy_s"][0] == pytest.approx(busy_s)


@pytest.mark.parametrize(("arrival_s", "status"), [(0.4, "completed"), (0.95, "dropped")])
def test_superseded_part_drops_its_task_unless_the_other_part_is_running(arrival_s, status):
    """The remote part of task 1 runs from 0.3 to 0.8 s, and its local part is queued until 1 s."""
    result = run_offload(make_scenario([0, 0.3, arrival_s], {"queue": "newest"}), 0, 0.5)
    assert result.table("requests")["status"].tolist() == ["completed", status, "completed"]
    assert result.summary["reasons"]["superseded"] == (status == "dropped")


@pytest.mark.parametrize("offload", [{}, {"offload": {"user0": ("user0", 0)}}])
def test_running_and_queued_computations_follow_a_frequency_change(offload):
    backlogs_s = []

    def select_action(observation):
        backlogs_s.append(observation.backlog_s[-1])
        return {"frequency_hz": {"user0": USER_HZ / 2 if observation.time_s >= 1 else USER_HZ}} | offload

    result = uavsim.run(make_scenario([0.25, 0.25]), solver="local", controller=select_action)
    assert result.table("requests")["latency_s"].tolist() == pytest.approx([0.75 + 2.5, 0.75 + 2.5 + 4])
    assert backlogs_s[:4] == pytest.approx([0, 3.25, 5.5, 4.5])
    energy_j = CAPACITANCE * USER_HZ**2 * (0.75e9 + 3.25e9 / 4)
    assert result.summary["user_compute_j"] == pytest.approx(energy_j)


def test_forecast_has_the_current_speed_and_no_scheduled_task():
    action = {"offload": {"user0": ("user0", 0)}, "frequency_hz": {"user0": USER_HZ / 2}}
    simulation = uavsim.Simulation(make_scenario([0.1, 0.2, 0.9]), controller=lambda _: action)
    simulation.advance(0.5)
    scratch = ScratchKernels(1)
    scratch.copy_from(simulation.adapter.kernel, simulation.links, simulation.links, 0.5)
    advance_kernel(scratch.base, 0.5, -1.0, 1e9, -1)
    finished_jobs = scratch.base.finished_jobs[: scratch.base.header["finished_count"].item()]
    assert finished_jobs["end_s"] == pytest.approx(0.1 + np.array([2, 4]) * LOCAL_S)


def make_isolating_scenario(**tables):
    """Return a scenario whose user loses its only link at 1 s, in the upload of a task."""

    def select_action(observation):
        return {"offload": {"user0": (0, 0.75)}, "power_w": {"user0": 0.0 if observation.time_s >= 1 else 0.1}}

    scenario = make_scenario([0.99], **tables)
    scenario["radio"] = {"coding": "shannon", "bandwidth": "1 MHz", "medium": "half_duplex"}
    return scenario, select_action


def test_part_that_loses_its_route_returns_to_its_source_at_the_next_epoch():
    scenario, select_action = make_isolating_scenario(epoch=4)
    row = get_row(uavsim.run(scenario, controller=select_action))
    assert (row.hosts, row.restarts, row.latency_s) == ("user0", 1, pytest.approx(3.01 + 0.75 * LOCAL_S))
    assert (row.lost_s, row.wait_s) == pytest.approx((0.01, 3))


def test_task_whose_result_has_no_route_is_unfinished_with_that_reason():
    scenario, select_action = make_isolating_scenario(stream={"deliver_to": "ground"})
    row = get_row(uavsim.run(scenario, controller=select_action))
    assert (row.status, row.reason) == ("unfinished", "no_route")


@pytest.mark.parametrize("control", [{"offloading": "balanced"}, {}])
def test_large_swarm_gives_the_same_latency_with_routes_to_single_targets(control):
    scenario = make_scenario([0.25, 5], control=control)
    controller = None if control else lambda _: {"offload": {"user0": (1, 0.75)}}
    expected_s = uavsim.run(scenario, controller=controller).table("requests")["latency_s"]
    scenario["uavs"].append(scenario["uavs"][0] | {"count": 70, "positions": [[900, 900, 50]] * 70})
    assert uavsim.run(scenario, controller=controller).table("requests")["latency_s"].tolist() == expected_s.tolist()
