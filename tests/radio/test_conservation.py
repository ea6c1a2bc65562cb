"""Invariants of every medium, under seeded random traffic, movement and failures."""

import os
from collections import Counter

import numpy as np
import pytest

import uavsim

SEEDS = range(int(os.environ.get("UAVSIM_TEST_SCENARIOS", "60")) // 12)
SHANNON, WIFI = {"coding": "shannon", "bandwidth": "4 MHz", "min_snr": 10}, {"coding": "wifi"}
RADIOS = [
    *(SHANNON | {"medium": medium} for medium in ("ideal", "half_duplex", "shared", "sinr", "ofdma")),
    *(WIFI | {"medium": medium} for medium in ("csma", "ofdma")),
    WIFI | {"medium": "csma", "aggregation": False},
    WIFI | {"medium": "sinr", "channels": 3},
]
UAV_COUNT, DURATION_S, STEP_S = 8, 10, 0.25


def start_random_traffic(radio, seed):
    """Return a simulation, and a list that receives the size and the job of each transfer."""
    scenario = {
        "seed": seed,
        "duration": DURATION_S,
        "drain": 0,
        "area": {"size": 700},
        "uavs": [{"count": UAV_COUNT, "memory": "1 GB", "compute": 1e9}],
        "mobility": {"model": "random_waypoint", "speed": 60, "step": STEP_S},
        "radio": radio | {"model": "free_space", "power": "8 dBm"},
        "failures": {"mean_time_between": 5, "mean_repair": 1},
    }
    simulation, rng, transfers = uavsim.Simulation(scenario, solver="local"), np.random.default_rng(seed), []

    def send_transfers():
        for tag in range(120):
            yield simulation.env.timeout(rng.choice([0, 0.001, 0.2]))
            bits = float(rng.choice([0, 1e3, 5e4, 1e6, 2e7]))
            transfers.append((bits, simulation.send(*rng.choice(UAV_COUNT + 1, 2, False).tolist(), bits, tag=tag).job))

    simulation.env.process(send_transfers())
    return simulation, transfers


def get_endpoint_indices(world, hops):
    return (np.array(list(map(world.nodes.labels.index, hops[name]))) for name in ("node", "peer"))


def integrate_link_rates(world, hops):
    """Return the bits that the link of each of `hops` could have carried alone."""
    edges_s, (senders, receivers) = np.arange(0, DURATION_S + STEP_S, STEP_S), get_endpoint_indices(world, hops)
    overlaps_s = np.diff(edges_s[:, None].clip(hops["start_s"].to_numpy(), hops["end_s"].to_numpy()), axis=0)
    rates_bps = [world.links(time_s, frozenset()).rate_bps[senders, receivers] for time_s in edges_s[:-1]]
    return (overlaps_s * rates_bps).sum(axis=0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("radio", RADIOS, ids=lambda radio: f"{radio['coding']}-{radio['medium']}")
def test_bits_and_time_are_conserved(radio, seed):
    simulation, transfers = start_random_traffic(radio, seed)
    hops = simulation.finish().table("activity").query("kind == 'hop'")
    usage, is_done = simulation.read_usage(), hops["outcome"] == "done"
    bits = np.array([transfers[tag][0] for tag in hops["tag"].astype(int)])
    capacity_bits = integrate_link_rates(simulation.world, hops)
    assert 0 < is_done.sum() < len(hops)
    # Under `csma`, a hop ends before its last acknowledgement and may need no backoff, which goodput includes.
    capacity_bits += 200e-6 * 78e6 if radio["medium"] == "csma" else 1e-3
    assert (bits <= capacity_bits)[is_done].all()
    for node, label in enumerate(simulation.world.nodes.labels):
        is_sender = hops["node"] == label
        max_bits = np.minimum(bits, capacity_bits)[is_sender].sum()
        assert bits[is_sender & is_done].sum() - 1e-3 <= usage.sent_bits[node] <= max_bits + 1e-3
        assert usage.send_s[node] <= (hops["end_s"] - hops["start_s"])[is_sender].sum() + 1e-9
    done_counts_by_tag = Counter(hops["tag"][is_done])
    for _, job in transfers:
        assert job.wait_s + job.queue_s + job.transfer_s + job.lost_s == pytest.approx(job.end_s - job.start_s)
        assert job.hop_count == done_counts_by_tag[job.tag]
    nodes = simulation.adapter.kernel.nodes
    assert not nodes["is_sending"].any()
    assert not nodes["incoming_hop_count"].any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("medium", ["sinr", "ofdma"])
def test_each_hop_carries_the_integral_of_its_rate(medium, seed):
    """The rates are recomputed here from the positions and from the hops that `activity.csv` shows as concurrent."""
    simulation, transfers = start_random_traffic(SHANNON | {"medium": medium}, seed)
    hops, world = simulation.finish().table("activity").query("kind == 'hop'"), simulation.world
    senders, receivers = get_endpoint_indices(world, hops)
    starts_s, ends_s, carried_bits = hops["start_s"].to_numpy(), hops["end_s"].to_numpy(), np.zeros(len(hops))
    edges_s = np.unique([*starts_s, *ends_s, *np.arange(0, DURATION_S, STEP_S)])
    for time_s, length_s in zip(edges_s[:-1] + np.diff(edges_s) / 2, np.diff(edges_s), strict=True):
        active, positions_m = np.flatnonzero((starts_s < time_s) & (time_s < ends_s)), world.positions_m(time_s)
        assert len(set(senders[active])) == len(active)
        assert set(senders[active]).isdisjoint(receivers[active])
        distances_m = np.linalg.norm(positions_m[senders[active], None] - positions_m[receivers[active]], axis=2)
        snr = 10**-2.2 * (299_792_458 / (4 * np.pi * 2.4e9 * distances_m.clip(1))) ** 2 / (4e-21 * 4e6)
        if medium == "sinr":
            bits_per_hz = np.log2(1 + snr.diagonal() / (1 + snr.sum(axis=0) - snr.diagonal()))
        else:
            sender_counts = np.bincount(receivers[active])[receivers[active]]
            bits_per_hz = np.log2(1 + snr.diagonal() * sender_counts) / sender_counts
        carried_bits[active] += 4e6 * bits_per_hz * length_s
    is_done = (hops["outcome"] == "done").to_numpy()
    bits = np.array([transfers[tag][0] for tag in hops["tag"].astype(int)])
    assert carried_bits[is_done] == pytest.approx(bits[is_done], abs=0.1)
    assert simulation.read_usage().sent_bits == pytest.approx(np.bincount(senders, carried_bits, UAV_COUNT + 1), abs=1)


@pytest.mark.parametrize("radio", RADIOS[3:], ids=lambda radio: f"{radio['coding']}-{radio['medium']}")
def test_pausing_changes_no_result(radio):
    (simulation, _), (paused_simulation, _) = start_random_traffic(radio, 0), start_random_traffic(radio, 0)
    for time_s in np.arange(0, DURATION_S, 0.0625):
        paused_simulation.advance(time_s)
        paused_simulation.read_usage()
    for name in ("activity", "uavs", "energy"):
        assert paused_simulation.finish().table(name).equals(simulation.finish().table(name))
