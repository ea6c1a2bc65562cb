"""Request streams through deployments, against closed forms and an independent maximum flow."""

import networkx as nx
import numpy as np
import pytest
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim
from uavsim.problems.deployment import deploys

FAST_RADIO = {"model": "fixed", "rate": "1 Gbit/s", "medium": "ideal"}
LARGE_LAYERS = [make_layer(memory="600 MB")] * 2  # a UAV holds one of them


def make_stream(rate, source=0, **keys):
    return {"model": "net", "source": source, "arrivals": "periodic", "rate": rate, **keys}


def make_scenario(uav_count, layers, streams, ranges=None, placement=None, **tables):
    """Return a line of UAVs, on which `pipeline` or the fixed `ranges` deploy the model."""
    solver = deploys(lambda problem: ranges[: problem.host_count]) if ranges else "pipeline"
    scenario = make_line_scenario(uav_count, layers, requests=streams, **{"radio": FAST_RADIO} | tables)
    return scenario | {"placement": {"solver": solver} | (placement or {})}


def count_by_hosts(result):
    return result.table("requests").dropna(subset="latency_s")["hosts"].astype(str).value_counts().to_dict()


def parse_ranges(text):
    """Return the first layer and the end of each host in a cell of the column `ranges`."""
    entries = (entry.replace(":", "-").split("-") for entry in text.split())
    return {int(host): (int(first), int(last) + 1) for host, first, last in entries}


@pytest.mark.parametrize(("seed", "solver"), [(0, "pipeline"), (1, "pipeline"), (2, "petals"), (3, "memory_split")])
def test_saturated_throughput_is_the_maximum_flow(seed, solver):
    rng = np.random.default_rng(seed)
    gmacs, speeds = rng.uniform(0.1, 0.6, 8).round(2), rng.uniform(2, 8, 6).round(1)
    layers = [make_layer(f"{gmac} GMAC", f"{rng.integers(1, 9)} Mbit", "100 MB") for gmac in gmacs]
    uavs = [{"count": 1, "memory": f"{rng.integers(3, 7)}50 MB", "compute": f"{speed} GMAC/s"} for speed in speeds]
    radio = FAST_RADIO | {"rate": "100 Mbit/s"}
    scenario = make_scenario(6, layers, [make_stream(15)], uavs=uavs, radio=radio, duration=45, warm_up=10, drain=0)
    result = uavsim.run(scenario, solver=solver)
    graph = nx.DiGraph()
    for host, (first, end) in parse_ranges(result.table("deployments")["ranges"].item()).items():
        graph.add_edge(first, f"host{host}", capacity=speeds[host] / gmacs[first:end].sum())
        graph.add_edge(f"host{host}", end)
    maximum_flow_per_s = nx.maximum_flow_value(graph, 0, 8)
    assert maximum_flow_per_s < 14
    assert result.summary["planned_throughput_per_s"] == pytest.approx(maximum_flow_per_s, rel=1e-4)
    assert result.summary["throughput_per_s"] == pytest.approx(maximum_flow_per_s, rel=0.02)


@pytest.mark.parametrize(("medium", "expected_per_s"), [("ideal", 10), ("half_duplex", 2.5), ("shared", 5 / 3)])
def test_relayed_hops_share_airtime(medium, expected_per_s):
    # UAV 0 sends its output to UAV 3 over three hops of 0.2 s. Two involve each relay, and all block each other.
    radio = {"model": "fixed", "rate": "10 Mbit/s", "range": 110, "medium": medium}
    layers, ranges = [make_layer(), make_layer(output="0 bit")], [(0, 1), None, None, (1, 1)]
    scenario = make_scenario(4, layers, [make_stream(12)], ranges, radio=radio, duration=35, warm_up=5, drain=0)
    summary = uavsim.run(scenario).summary
    assert summary["planned_throughput_per_s"] == pytest.approx(expected_per_s, rel=1e-4)
    assert summary["throughput_per_s"] == pytest.approx(expected_per_s, rel=0.05)


@pytest.mark.parametrize("decide", ["arrival", "epoch"])
def test_overload_waits_in_the_backlog_in_order(decide):
    scenario = make_scenario(2, LARGE_LAYERS, [make_stream(40)], placement={"decide": decide}, duration=12, warm_up=2)
    result = uavsim.run(scenario | {"drain": 0})
    rows = result.table("requests").dropna(subset="latency_s")
    assert result.summary["throughput_per_s"] == pytest.approx(10, rel=0.02)
    assert rows["request"].tolist() == list(range(len(rows)))
    assert rows["queue_s"].max() < (0.5 if decide == "arrival" else 1.7)


@pytest.mark.parametrize("on_deadline", ["finish", "cancel"])
def test_overload_with_deadlines_serves_only_frames_that_are_on_time(on_deadline):
    stream = make_stream(30, deadline=0.35, on_deadline=on_deadline)
    summary = uavsim.run(make_scenario(2, LARGE_LAYERS, [stream], duration=10)).summary
    assert summary["late"] == 0
    assert summary["completed"] == pytest.approx(100, abs=3)


def test_light_streams_stay_on_their_sources():
    streams = [make_stream(2, [0, 2], deliver_to="source")]
    result = uavsim.run(make_scenario(3, [make_layer()] * 3, streams, duration=5))
    assert count_by_hosts(result) == {"0": 10, "2": 10}
    assert result.summary["mean_latency_s"] == pytest.approx(0.3)


def test_burst_uses_every_host():
    result = uavsim.run(make_scenario(3, [make_layer()], [make_timed_requests([1] * 30)]))
    assert result.table("requests")["latency_s"].max() < 1.25  # 3 s on one host


def test_shares_follow_the_flows():
    uavs = [{"count": 1, "memory": "1 GB", "compute": f"{speed} GMAC/s"} for speed in (10, 30)]
    counts = count_by_hosts(uavsim.run(make_scenario(2, [make_layer()], [make_stream(36)], uavs=uavs, duration=10)))
    assert counts == {"0": pytest.approx(90, abs=1), "1": pytest.approx(270, abs=1)}


def test_ground_server_is_a_host():
    ground = {"compute": "100 GMAC/s", "memory": "2 GB", "delay": 0.05}
    result = uavsim.run(make_scenario(1, LARGE_LAYERS, [make_stream(1)], ground=ground, duration=2))
    assert result.table("deployments")["ranges"].tolist() == ["ground:0-1"]
    assert result.summary["mean_latency_s"] == pytest.approx(0.002 + 0.05 + 0.02)


def make_failure_scenario(uav_count, layers, rate, failed_uav, load_rate="300 MB/s", **tables):
    uavs = [{"count": uav_count, "memory": "1 GB", "compute": "10 GMAC/s", "load_rate": load_rate}]
    failures = {"events": [{"uav": failed_uav, "at": 10.05}], "detection": 0.45}
    placement = {"cold_start": True}
    return make_scenario(
        uav_count, layers, [make_stream(rate)], None, placement, uavs=uavs, failures=failures, **tables
    )


def test_spare_host_loads_the_range_of_a_failed_host():
    result = uavsim.run(make_failure_scenario(3, LARGE_LAYERS, 1, failed_uav=1))
    deployments, rows = result.table("deployments"), result.table("requests")
    assert deployments[["time_s", "cause", "ranges", "load_s"]].to_numpy().tolist() == [
        [0, "start", "0:0-0 1:1-1", 2],
        [10.5, "failure", "0:0-0 2:1-1", 2],
    ]
    assert result.summary["delivered_share"] == 1
    assert rows["latency_s"][0] == pytest.approx(2.204)  # both hosts load at once
    assert rows["latency_s"][10] == pytest.approx(2.5 + 0.104)  # it resumes from the output of layer 0


@pytest.mark.parametrize(("load_rate", "expected_per_s"), [("10 GB/s", 10), ("10 MB/s", 10 / 1.5)])
def test_ranges_change_only_if_that_is_worth_the_load_time(load_rate, expected_per_s):
    # After the failure, three UAVs carry 10 requests per second if all change their ranges, and 6.7 otherwise.
    scenario = make_failure_scenario(4, [make_layer("0.5 GMAC", memory="300 MB")] * 6, 12, 3, load_rate, duration=20)
    solver = deploys(lambda problem: [(0, 3), (3, 3)] * 2 if problem.host_count == 4 else [(0, 2), (2, 2), (4, 2)])
    deployments = uavsim.run(scenario | {"drain": 0}, solver=solver).table("deployments")
    assert deployments["planned_throughput_per_s"].tolist() == pytest.approx([20 / 1.5, expected_per_s], rel=1e-4)


def test_equal_hosts_keep_their_ranges():
    solver = deploys(
        lambda problem: [(0, 1), (1, 1), None, None] if problem.host_count == 4 else [None, (0, 1), (1, 1)]
    )
    deployments = uavsim.run(make_failure_scenario(4, LARGE_LAYERS, 1, 1), solver=solver).table("deployments")
    assert [parse_ranges(text)[0] for text in deployments["ranges"]] == [(0, 1), (0, 1)]


def test_deployment_follows_a_host_that_flies_out_of_range(tmp_path):
    path = tmp_path / "flight.csv"
    path.write_text(
        "time_s,uav,x_m,y_m,z_m\n0,0,50,0,0\n0,1,60,0,0\n4,1,60,0,0\n8,1,460,0,0\n0,2,460,0,0\n4,2,90,0,0\n"
    )
    tables = {
        "uavs": [{"count": 3, "memory": "1 GB", "compute": "10 GMAC/s"}],
        "mobility": {"model": "trace", "file": str(path)},
        "radio": FAST_RADIO | {"range": 100},
        "area": {"size": 500},
    }
    result = uavsim.run(make_scenario(3, LARGE_LAYERS, [make_stream(2)], duration=10, **tables))
    assert result.table("deployments").iloc[-1][["cause", "ranges"]].tolist() == ["drift", "0:0-0 2:1-1"]
    assert result.summary["delivered_share"] == 1


@pytest.mark.parametrize(
    ("failures", "expected_rows"),
    [
        ({}, [[0, "start", 0], [9, "drift", 1]]),
        ({"events": [{"uav": 0, "at": 1}]}, [[0, "start", 0], [1.5, "failure", 0]]),
    ],
)
def test_deployment_without_flow_is_planned_again_only_for_a_new_route(tmp_path, failures, expected_rows):
    # UAV 2 gains a direct link to UAV 0, which it already reaches through UAV 1, and later one to the ground.
    path = tmp_path / "flight.csv"
    path.write_text("time_s,uav,x_m,y_m,z_m\n0,0,180,0,0\n0,1,260,0,0\n0,2,340,0,0\n10,2,70,0,0\n")
    tables = {
        "uavs": [{"count": 3, "memory": "1 GB", "compute": "10 GMAC/s"}],
        "mobility": {"model": "trace", "file": str(path)},
        "radio": FAST_RADIO | {"range": 100},
        "area": {"size": 500},
        "failures": failures,
    }
    result = uavsim.run(make_scenario(3, LARGE_LAYERS, [make_stream(1)], duration=9.5, drain=0, **tables))
    rows = result.table("deployments").eval("has_flow = planned_throughput_per_s > 0")
    assert rows[["time_s", "cause", "has_flow"]].to_numpy().tolist() == expected_rows


@pytest.mark.parametrize("memory", ["10 MB", "600 MB"])  # a UAV holds both models, or one
def test_models_share_the_hosts(memory):
    models = {name: {"input": "2 Mbit", "layers": [make_layer(memory=memory)]} for name in ("net", "other")}
    streams = [make_stream(15), make_stream(15, model="other")]
    summary = uavsim.run(make_scenario(2, None, streams, models=models, duration=12, warm_up=2, drain=0)).summary
    assert summary["planned_throughput_per_s"] == pytest.approx(20, rel=1e-4)
    assert [row["throughput_per_s"] for row in summary["by_model"].values()] == pytest.approx([10, 10], rel=0.05)


def test_swarm_that_cannot_hold_one_range_per_host_is_refused():
    # A placement could put the first and the last layer on one UAV.
    layers = [make_layer(memory=f"{size} MB") for size in (400, 900, 400)]
    with pytest.raises(uavsim.InputError, match=r"requests\.0: net requires 1,700\.5 MB.*2 hosts with 2,000 MB"):
        uavsim.run(make_scenario(2, layers, [make_stream(1)]))


def test_invalid_ranges_name_the_model_and_the_time():
    with pytest.raises(uavsim.SolverError, match=r"deployment of net, at 0 s.*host 0 cannot hold 2 layers"):
        uavsim.run(make_scenario(2, LARGE_LAYERS, [make_stream(1)], [(0, 2), None]))


def test_comparison_mixes_deployment_and_placement_solvers():
    scenario = make_scenario(2, LARGE_LAYERS, [make_stream(2)], duration=2)
    runs = uavsim.compare(scenario, ["pipeline", "helix", "greedy"], seeds=1, jobs=1).table("runs")
    assert runs["delivered_share"].tolist() == [1, 1, 1]
    assert runs["planned_throughput_per_s"].notna().tolist() == [True, True, False]
