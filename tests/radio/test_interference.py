"""The `sinr` and `ofdma` media, and changes of power and bandwidth, against hand calculations."""

import math

import pytest

BANDWIDTH_HZ, NOISE_W = 1e6, 4e-21 * 1e6
SINR = {"coding": "shannon", "bandwidth": BANDWIDTH_HZ, "medium": "sinr", "routing": "min_hops"}
OFDMA = SINR | {"medium": "ofdma"}
PAIRS_M = [(0, 0), (100, 0), (0, 300), (200, 300), (0, 900), (150, 900)]
STAR_M = [(0, 0), (1000, 0), (0, 2000), (-3000, 0)]


def compute_received_w(positions_m, sender, receiver, power_w=0.1):
    return power_w * (299_792_458 / (4 * math.pi * 2.4e9 * math.dist(positions_m[sender], positions_m[receiver]))) ** 2


def compute_sinr_rate_bps(sender, *interferers, power_w=0.1):
    interference_w = sum(compute_received_w(PAIRS_M, other, sender + 1) for other in interferers)
    signal_w = compute_received_w(PAIRS_M, sender, sender + 1, power_w)
    return BANDWIDTH_HZ * math.log2(1 + signal_w / (NOISE_W + interference_w))


def compute_ofdma_rate_bps(sender, fraction):
    return fraction * BANDWIDTH_HZ * math.log2(1 + compute_received_w(STAR_M, sender, 0) / (fraction * NOISE_W))


def call_at(simulation, time_s, function, argument):
    simulation.env.timeout(time_s).callbacks.append(lambda _: function(argument))


def test_sinr_rates_change_as_two_other_links_start_and_end(make_simulation, run_transfers):
    """The links run during [0, 6], [1, 4] and [2, 5] s if they have these sizes."""
    rate = compute_sinr_rate_bps
    transfers = [
        (0, 0, 1, 2 * rate(0) + rate(0, 2) + 2 * rate(0, 2, 4) + rate(0, 4)),
        (1, 2, 3, rate(2, 0) + 2 * rate(2, 0, 4)),
        (2, 4, 5, 2 * rate(4, 0, 2) + rate(4, 0)),
    ]
    jobs = run_transfers(make_simulation(PAIRS_M, SINR), transfers)
    assert [job.end_s for job in jobs] == pytest.approx([6, 4, 5], rel=1e-9)


def test_sinr_hop_takes_the_channel_with_least_interference(make_simulation, run_transfers):
    rate = compute_sinr_rate_bps
    transfers = [(0, 0, 1, 2 * rate(0) + rate(0, 4)), (0, 2, 3, 3 * rate(2)), (1, 4, 5, rate(4, 0))]
    jobs = run_transfers(make_simulation(PAIRS_M, SINR | {"channels": 2}), transfers)
    assert [job.end_s for job in jobs] == pytest.approx([3, 3, 2], rel=1e-9)


def test_sinr_under_wifi_selects_the_rate_step_and_never_stalls(make_simulation, run_transfers):
    radio = {"coding": "wifi", "medium": "sinr", "routing": "min_hops"}
    jobs = run_transfers(make_simulation(PAIRS_M, radio), [(0, 0, 1, 19.5e6), (0, 2, 3, 19.5e6)])
    assert jobs[0].end_s == pytest.approx(1)  # an SINR of 9.9 dB: MCS 2 needs 9 dB, and MCS 3 needs 12 dB
    jobs = run_transfers(make_simulation([(0, 0), (10, 0), (-10, 0)], radio), [(0, 1, 0, 6.5e6), (0, 2, 0, 6.5e6)])
    assert jobs[0].end_s == pytest.approx(math.log2(1 + 10**0.4), rel=1e-3)  # 0 dB, where MCS 0 needs 4 dB


def test_ofdma_divides_bandwidth_equally_as_senders_start_and_end(make_simulation, run_transfers):
    rate, simulation = compute_ofdma_rate_bps, make_simulation(STAR_M, OFDMA)
    transfers = [
        (0, 1, 0, 2 * rate(1, 1) + 2 * rate(1, 1 / 2) + 2 * rate(1, 1 / 3)),
        (1, 2, 0, rate(2, 1 / 2) + 2 * rate(2, 1 / 3)),
        (2, 3, 0, 2 * rate(3, 1 / 3) + rate(3, 1 / 2)),
    ]
    assert [job.end_s for job in run_transfers(simulation, transfers)] == pytest.approx([6, 4, 5], rel=1e-9)
    usage = simulation.read_usage()
    assert (*usage.send_s[1:4], usage.receive_s[0]) == pytest.approx((6, 3, 3, 6))


def test_ofdma_follows_set_fractions(make_simulation, run_transfers):
    rate, simulation = compute_ofdma_rate_bps, make_simulation(STAR_M, OFDMA)
    for time_s, fractions in enumerate([{1: 0.75}, {2: 0.5}, {1: 0}, {1: None, 2: None}]):
        call_at(simulation, time_s, simulation.set_bandwidth_fraction, fractions)
    transfers = [
        (0, 1, 0, rate(1, 0.75) + rate(1, 0.6) + 0 + rate(1, 0.5)),
        (0, 2, 0, rate(2, 0.25) + rate(2, 0.4) + 2 * rate(2, 0.5) + rate(2, 1)),
    ]
    assert [job.end_s for job in run_transfers(simulation, transfers)] == pytest.approx([4, 5], rel=1e-9)


@pytest.mark.parametrize("pause_s", [0, 0.5])
def test_paused_hop_does_not_block_its_receiver(make_simulation, run_transfers, pause_s):
    simulation, rate_bps = make_simulation(STAR_M, OFDMA), compute_ofdma_rate_bps(1, 1)
    call_at(simulation, pause_s, simulation.set_bandwidth_fraction, {1: 0})
    call_at(simulation, 3, simulation.set_bandwidth_fraction, {1: None})
    paused_job, sent_job = run_transfers(simulation, [(0, 1, 0, rate_bps), (1, 0, 2, compute_ofdma_rate_bps(2, 1))])
    assert [paused_job.end_s, sent_job.end_s] == pytest.approx([4 - pause_s, 2], rel=1e-9)


@pytest.mark.parametrize("radio", [SINR, OFDMA])
def test_empty_hop_does_not_wait_for_a_reception(make_simulation, run_transfers, radio):
    (undisturbed_job,) = run_transfers(make_simulation(STAR_M, radio), [(0, 1, 0, 1e7)])
    received_job, empty_job = run_transfers(make_simulation(STAR_M, radio), [(0, 1, 0, 1e7), (0.001, 0, 1, 0)])
    assert [received_job.end_s, empty_job.end_s] == pytest.approx([undisturbed_job.end_s, 0.001], rel=1e-9)


@pytest.mark.parametrize("radio", [SINR, OFDMA])
def test_overlapping_receptions_do_not_starve_the_receiver(make_simulation, run_transfers, radio):
    stream = [(0.01 * index, 1 + index % 2, 0, 1e6 + 1e5 * (index % 2)) for index in range(20)]
    *_, last_received_job, sent_job = run_transfers(make_simulation(STAR_M, radio), [*stream, (0.015, 0, 3, 1e3)])
    assert 0 < sent_job.queue_s < last_received_job.end_s / 5


@pytest.mark.parametrize("medium", ["sinr", "half_duplex"])
def test_power_change_affects_the_running_hop_and_its_energy(make_simulation, run_transfers, medium):
    energy = {"radio_power": "1 W", "amplifier_efficiency": 0.25}
    simulation = make_simulation(PAIRS_M, SINR | {"medium": medium}, {"power": "0.5 W"}, energy=energy)
    call_at(simulation, 1, simulation.set_transmit_power, {0: 0.01})
    bits = compute_sinr_rate_bps(0, power_w=0.5) + 2 * compute_sinr_rate_bps(0, power_w=0.01)
    assert run_transfers(simulation, [(0, 0, 1, bits)])[0].end_s == pytest.approx(3)
    assert simulation.finish().table("uavs")["radio_j"][:2].tolist() == pytest.approx([3 + 2 * 1.04, 3])


def test_battery_is_depleted_at_the_changed_power(make_simulation):
    energy = {"radio_power": "1 W", "amplifier_efficiency": 0.25}
    simulation = make_simulation(PAIRS_M, SINR, {"battery": "1000 J", "hover_power": "10 W"}, energy=energy)
    simulation.send(0, 1, 1e12)
    call_at(simulation, 10, simulation.set_transmit_power, {0: 25})
    expected_s = 10 + (1000 - 10 * 11.4) / 111
    assert simulation.finish().table("uavs")["empty_s"][0] == pytest.approx(expected_s)


def test_zero_power_breaks_the_link_until_it_is_restored(make_simulation, run_transfers):
    simulation = make_simulation(PAIRS_M, SINR)
    call_at(simulation, 1, simulation.set_transmit_power, {0: 0})
    call_at(simulation, 3, simulation.set_transmit_power, {0: 0.1})
    (job,) = run_transfers(simulation, [(0, 0, 1, 2 * compute_sinr_rate_bps(0))])
    assert (job.lost_s, job.wait_s, job.transfer_s) == pytest.approx((1, 2, 2))


def test_invalid_settings_are_rejected(make_simulation):
    with pytest.raises(ValueError, match="power_w of node 0"):
        make_simulation(STAR_M, SINR).set_transmit_power({0: math.nan})
    with pytest.raises(ValueError, match="ofdma"):
        make_simulation(STAR_M, SINR).set_bandwidth_fraction({0: 0.5})
    with pytest.raises(ValueError, match="from 0 to 1"):
        make_simulation(STAR_M, OFDMA).set_bandwidth_fraction({0: 1.5})
