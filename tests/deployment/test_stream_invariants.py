"""Invariants of deployments in seeded random runs, with movement, failures and two models."""

import os
from itertools import permutations

import numpy as np
import pytest
from random_scenarios import MEMORY_BYTES, make_random_scenario

import uavsim
from uavsim.missions.deployment import Workload, check_capacity, sum_over_ranges

SEEDS = range(40, 40 + int(os.environ.get("UAVSIM_TEST_SCENARIOS", "60")) // 15)


def parse_hosts(ranges):
    return {entry.partition(":")[0] for entry in ranges.split()} if isinstance(ranges, str) else set()


@pytest.mark.parametrize("seed", SEEDS)
def test_requests_use_only_deployed_hosts_and_release_them(seed):
    scenario = make_random_scenario(seed)
    scenario["placement"]["sees_failures"] = True
    simulation = uavsim.Simulation(scenario, solver=["pipeline", "petals", "memory_split"][seed % 3])
    result = simulation.finish()
    deployments, rows, activity = map(result.table, ("deployments", "requests", "activity"))
    assert result.table("uavs")["peak_memory_bytes"].max() <= MEMORY_BYTES
    assert not simulation.adapter.kernel.nodes["reserved_bytes"].any()
    assert rows["latency_s"].notna().any()
    for row in rows[rows["latency_s"].notna() & (rows["restarts"] == 0)].itertuples():
        plans = deployments[deployments["model"] == row.model]
        is_current = (plans["time_s"] <= row.arrival_s + row.latency_s) & ~(plans["time_s"].shift(-1) < row.arrival_s)
        hosts = set(str(row.hosts).replace(">", " ").split())
        assert any(hosts <= parse_hosts(ranges) for ranges in plans["ranges"][is_current])
    for outage in activity[activity["kind"] == "outage"].itertuples():
        is_known = deployments["time_s"].between(
            outage.start_s + result.scenario.failures.detection_s + 1e-6, outage.end_s - 1e-6
        )
        assert not any(str(outage.node) in parse_hosts(ranges) for ranges in deployments["ranges"][is_known])


@pytest.mark.parametrize("seed", range(30))
def test_capacity_check_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    layer_bytes, memory_bytes = rng.integers(1, 6, 6).astype(float), rng.integers(2, 11, 4).astype(float)

    def holds_model(hosts):
        layer = 0
        for host in hosts:
            layer += np.searchsorted(layer_bytes[layer:].cumsum(), memory_bytes[host], "right")
        return layer == len(layer_bytes)

    fits = (sum_over_ranges(layer_bytes) <= memory_bytes[:, None, None]).astype(float)
    workload = Workload("net", fits, fits, np.ones(7), np.zeros((4, 6)), layer_bytes.sum(), memory_bytes)
    if any(map(holds_model, permutations(range(4)))):
        check_capacity(workload)
    else:
        with pytest.raises(uavsim.InputError, match="4 hosts"):
            check_capacity(workload)
