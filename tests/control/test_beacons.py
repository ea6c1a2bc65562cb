"""The airtime, energy and contention of beacons, against hand calculations."""

import math

import numpy as np
import pytest
from support import make_line_scenario

import uavsim

SHANNON_AIRTIME_S = 800 / (20e6 * math.log2(1 + 10**-0.7))
# With its headers, a beacon of 100 bytes has 1,350 bits: 57 symbols of 4 µs at 6 Mbit/s, after a preamble of 20 µs.
AIRTIME_CASES = {
    "csma": ({"medium": "csma"}, 248e-6),
    "wifi steps": ({"medium": "half_duplex"}, 800 / 6e6),
    "fixed": ({"model": "fixed", "rate": "2 Mbit/s"}, 400e-6),
    "no minimum SNR": ({"coding": "shannon", "min_snr": "none"}, 800e-6),
    **{
        medium: ({"coding": "shannon", "medium": medium}, SHANNON_AIRTIME_S)
        for medium in ("sinr", "ofdma", "half_duplex", "shared", "ideal")
    },
}


def make_beacon_scenario(radio, uav_count=2, **control):
    uavs = [{"memory": "1 GB", "compute": "1 GMAC/s", "positions": [[30 * uav, 0, 30] for uav in range(uav_count)]}]
    return make_line_scenario(
        uavs=uavs, radio=radio, requests=[], duration=10, control={"observation": "local"} | control
    )


def run_transfers(scenario, transfers):
    """Start each (source, target, bits) at 0 s. Return the end of the last transfer, and the run's result."""
    simulation = uavsim.Simulation(scenario)
    events = [simulation.send(*transfer) for transfer in transfers]
    result = simulation.finish()
    assert {event.value.outcome for event in events} == {"done"}
    return max(event.value.end_s for event in events), result


def get_beacons(result):
    return result.table("activity").query("kind == 'beacon' and outcome == 'done'")


@pytest.mark.parametrize("case", AIRTIME_CASES)
def test_airtime_and_energy_match_the_hand_calculation(case):
    radio, airtime_s = AIRTIME_CASES[case]
    energy = {"radio_power": "0.5 W", "amplifier_efficiency": 0.4}
    result = uavsim.run(make_beacon_scenario(radio | {"power": "2 W"}) | {"energy": energy})
    assert result.summary["beacons"] == len(beacons := get_beacons(result)) == 3 * 10
    assert result.summary["beacon_airtime_s"] == pytest.approx(30 * airtime_s)
    assert (beacons["end_s"] - beacons["start_s"]).tolist() == pytest.approx([airtime_s] * 30)
    assert result.table("uavs")["radio_j"].tolist() == pytest.approx([10 * airtime_s * (0.5 + 2 / 0.4 + 2 * 0.5)] * 2)


def test_size_rate_and_interval_set_the_airtime():
    scenario = make_beacon_scenario({}, beacon_size="1000 B", beacon_rate="24 Mbit/s", beacon_interval="250 ms")
    summary = uavsim.run(scenario).summary
    assert summary["beacons"] == 3 * 40
    assert summary["beacon_airtime_s"] == pytest.approx(120 * (20 + 4 * math.ceil((8 * 1066 + 22) / 96)) * 1e-6)


def test_beacons_start_at_different_times_in_the_first_half_of_each_interval():
    offsets_s = get_beacons(uavsim.run(make_beacon_scenario({"medium": "ideal"}, uav_count=9)))["start_s"] % 1
    assert offsets_s.nunique() == 100
    assert 0.4 < offsets_s.max() < 0.5


@pytest.mark.parametrize(("medium", "sender_count"), [("shared", 3), ("sinr", 2), ("ofdma", 2)])
def test_data_is_delayed_by_the_airtime_of_the_beacons_that_block_it(medium, sender_count):
    """Under `shared` every beacon blocks the transfer, and otherwise those of its two ends."""
    radio = {"coding": "shannon", "medium": medium} | ({"channels": 3} if medium == "sinr" else {})
    scenario, transfers = make_beacon_scenario(radio, beacon_rate="100 kbit/s"), [(0, 1, 3e6)] * 500
    free_end_s, _ = run_transfers({key: value for key, value in scenario.items() if key != "control"}, transfers)
    end_s, result = run_transfers(scenario, transfers)
    beacons = get_beacons(result).query(f"start_s < {end_s}")
    blocking_count = len(beacons if sender_count == 3 else beacons[beacons["node"] != "ground"])
    assert blocking_count >= 3 * sender_count
    assert end_s - free_end_s == pytest.approx(blocking_count * 8e-3)


def test_csma_data_loses_at_least_the_airtime_of_the_beacons():
    scenario, transfers = make_beacon_scenario({}, uav_count=9, beacon_interval="20 ms"), [(0, 1, 2e6)] * 100
    free_end_s, _ = run_transfers({key: value for key, value in scenario.items() if key != "control"}, transfers)
    end_s, result = run_transfers(scenario, transfers)
    airtime_s = 248e-6 * len(get_beacons(result).query(f"end_s < {end_s}"))
    assert airtime_s < end_s - free_end_s < 4 * airtime_s


@pytest.mark.parametrize("medium", ["csma", "sinr", "ofdma", "half_duplex", "shared", "ideal"])
def test_overload_leaves_one_beacon_per_node_and_bounded_ages(medium):
    control = {"beacon_rate": "20 kbit/s", "beacon_interval": "10 ms"}  # a beacon takes 4 to 7 intervals
    simulation = uavsim.Simulation(make_beacon_scenario({"medium": medium}, uav_count=4, **control))
    while simulation.advance_to_control().time_s < 9:
        assert simulation.adapter.job_count == 5
    assert max(observation.age_s.max() for observation in simulation.control.local_observations) < 1.5


def test_beacons_precede_a_backlog_of_data():
    simulation = uavsim.Simulation(make_beacon_scenario({"model": "fixed", "rate": "1 Mbit/s"}))
    for _ in range(200):
        simulation.send(0, 1, 1e5)
    while simulation.advance_to_control().time_s < 9:
        pass
    assert np.array_equal(simulation.control.local_observations[1].age_s, [1, 0, 1])
