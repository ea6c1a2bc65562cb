"""The `csma` medium against ns-3 and hand calculations."""

import json
import runpy
from statistics import median

import pytest
from support import REPOSITORY_ROOT

import uavsim

CSMA = {"coding": "wifi", "medium": "csma", "frequency": "5.18 GHz"}
PAIRS_M = [(x_m, y_m) for y_m in (0, 10, 20, 30) for x_m in (0, 115)]  # MCS 4: 156 bits per symbol
# At MCS 4, an A-MPDU has 17 datagrams and takes 5,424 µs. SIFS, Block Ack, AIFS and the mean backoff follow it.
AMPDU_BITS, AMPDU_S, GAP_S = 17 * 1472 * 8, 5424e-6, (16 + 32 + 43 + 67.5) * 1e-6


def test_errors_against_ns3_are_within_the_documented_bounds(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "benchmarks")
    benchmark = runpy.run_path(REPOSITORY_ROOT / "benchmarks" / "wifi.py")
    cases = json.loads(benchmark["REFERENCE_PATH"].read_text())
    errors = [benchmark["compute_errors"](case) for case in cases if case["family"] != "hidden"]
    makespan_errors, completion_errors = zip(*errors, strict=True)
    assert median(makespan_errors) < 0.02
    assert max(makespan_errors) < 0.15
    assert median(completion_errors) < 0.08
    assert max(benchmark["compute_errors"](case)[0] for case in cases if case["family"] == "hidden") < 0.25


def test_single_sender_time_is_its_ppdus_and_the_gaps_between_them(make_simulation, run_transfers):
    simulation = make_simulation(PAIRS_M, CSMA)
    assert simulation.get_link_graph()[0][1]["rate_bps"] == pytest.approx(AMPDU_BITS / (AMPDU_S + GAP_S))
    (job,) = run_transfers(simulation, [(0, 0, 1, 10 * AMPDU_BITS)])
    assert job.end_s == pytest.approx(10 * AMPDU_S + 9 * GAP_S)


def test_single_ppdu_tensors_end_one_after_another(make_simulation, run_transfers):
    transfers = [(0, sender, sender + 1, AMPDU_BITS) for sender in (0, 2)]
    jobs = run_transfers(make_simulation(PAIRS_M, CSMA), transfers)
    assert [job.end_s for job in jobs] == pytest.approx([AMPDU_S, 2 * AMPDU_S + GAP_S])


def test_small_tensor_waits_for_one_ppdu_of_each_large_one(make_simulation, run_transfers):
    transfers = [(0, sender, sender + 1, 100 * AMPDU_BITS) for sender in (0, 2, 4)] + [(0.05, 6, 7, 32_000)]
    job = run_transfers(make_simulation(PAIRS_M, CSMA), transfers)[-1]
    assert 3 * AMPDU_S < job.end_s - job.start_s < 4 * AMPDU_S


def test_queued_small_tensors_aggregate_and_share_the_channel_equally(make_simulation, run_transfers):
    datagram_count = 200 * 17
    transfers = [(0, 2, 3, 200 * AMPDU_BITS)] + [(0, 0, 1, 1472 * 8)] * datagram_count
    large_job, *small_jobs = run_transfers(make_simulation(PAIRS_M, CSMA), transfers)
    assert small_jobs[-1].end_s == pytest.approx(large_job.end_s, rel=0.01)


def test_airtime_excludes_deferral_and_includes_collisions(make_simulation, run_transfers):
    simulation = make_simulation(PAIRS_M, CSMA)
    jobs = run_transfers(simulation, [(0, sender, sender + 1, 100 * AMPDU_BITS) for sender in (0, 2)])
    usage = simulation.read_usage()
    assert jobs[0].transfer_s > 2 * 100 * AMPDU_S
    assert usage.receive_s[1] == pytest.approx(100 * AMPDU_S)
    assert usage.send_s[0] == pytest.approx(100 * AMPDU_S / (1 - 0.1046), rel=1e-3)  # Bianchi's p for two stations


@pytest.mark.parametrize(("separation_m", "slowdown"), [(575, 2.1), (585, 1)])
def test_carrier_sense_ends_at_minus_82_dbm(make_simulation, run_transfers, separation_m, slowdown):
    simulation = make_simulation([(0, 0), (-115, 0), (separation_m, 0), (separation_m + 115, 0)], CSMA)
    jobs = run_transfers(simulation, [(0, sender, sender + 1, 100 * AMPDU_BITS) for sender in (0, 2)])
    assert jobs[0].end_s / (100 * (AMPDU_S + GAP_S)) == pytest.approx(slowdown, rel=0.02)


@pytest.mark.parametrize(
    ("bandwidth_mhz", "streams", "expected_mbps"),
    [(20, 1, 78), (20, 2, 156), (20, 3, 260), (40, 1, 180), (80, 2, 780), (160, 3, 2106), (160, 8, 6240)],
)
def test_fastest_phy_rate_matches_the_standard(make_simulation, bandwidth_mhz, streams, expected_mbps):
    radio = {"coding": "wifi", "medium": "half_duplex", "bandwidth": f"{bandwidth_mhz} MHz", "streams": streams}
    assert make_simulation([(0, 0), (5, 0)], radio).get_link_graph()[0][1]["rate_bps"] == expected_mbps * 1e6


@pytest.mark.parametrize(
    ("radio", "message"),
    [
        ({"coding": "wifi", "bandwidth": "1 MHz"}, r"radio\.bandwidth: .*shannon"),
        ({"coding": "shannon", "medium": "csma"}, r"radio\.medium: .*wifi"),
        ({"model": "fixed", "rate": "1 Mbps", "medium": "sinr"}, r"radio\.medium: .*received powers"),
        ({"coding": "wifi", "min_snr": 3}, r"radio\.min_snr: has no effect"),
        ({"medium": "ideal", "channels": 2}, r"radio\.channels: has no effect"),
        ({"routing": "shortest"}, r"radio\.routing: must be min_airtime, min_hops, widest"),
    ],
)
def test_inconsistent_radio_keys_are_rejected(make_simulation, radio, message):
    with pytest.raises(uavsim.InputError, match=message):
        make_simulation(PAIRS_M, radio)
