"""Cores and batches, against recursions on the same arrivals, closed forms and hand timelines."""

from bisect import bisect_right

import numpy as np
import pytest
from serving.scenarios import arrive_at, make_serving_scenario, place_on, simulate_outcomes

import uavsim

BATCHING = {"batching": {"max_size": 3, "marginal_cost": 0.5}}


def simulate_poisson(rate_per_s, duration_s, host):
    stream = {"arrivals": "poisson", "rate": rate_per_s}
    return uavsim.run(make_serving_scenario(stream, host=host, duration=duration_s))


def compute_departures_s(arrivals_s, core_count, service_s, max_size=1, marginal_cost=0):
    """Serve first come, first served: the core that is free first takes up to `max_size` waiting requests."""
    free_times_s, departures_s = [0.0] * core_count, []
    while (first := len(departures_s)) < len(arrivals_s):
        start_s = max(free_times_s[0], arrivals_s[first])
        size = min(max_size, bisect_right(arrivals_s, start_s) - first)
        end_s = start_s + service_s * (1 + marginal_cost * (size - 1))
        free_times_s = sorted([end_s, *free_times_s[1:]])
        departures_s += [end_s] * size
    return departures_s


@pytest.mark.parametrize(("core_count", "max_size"), [(1, 1), (2, 1), (5, 1), (1, 8), (3, 4)])
def test_departures_match_the_queueing_recursion(core_count, max_size):
    host = {"cores": core_count, "batching": {"max_size": max_size, "marginal_cost": 0.3}}
    rows = simulate_poisson(9 if max_size == 1 else 18, 100, host).table("requests")
    expected_s = compute_departures_s(rows["arrival_s"].tolist(), core_count, 0.1 * core_count, max_size, 0.3)
    assert (rows["arrival_s"] + rows["latency_s"]).tolist() == pytest.approx(expected_s, abs=1e-8)


@pytest.mark.parametrize("core_count", [2, 4])
def test_mean_wait_matches_crommelins_series(core_count):
    """W = D Σ_i Σ_{j > ic} (j − ic) P(Poisson(i a) = j) / (i a), for the offered load a = λ D."""
    load, counts, expected_s = 0.6 * core_count, np.arange(1, 2000), 0
    for index in range(1, 200):
        probabilities = np.exp(np.log(index * load / counts).cumsum() - index * load)
        expected_s += 0.1 * core_count * (counts - index * core_count).clip(0) @ probabilities / (index * load)
    summary = simulate_poisson(6, 5000, {"cores": core_count}).summary
    assert summary["mean_queue_s"] == pytest.approx(expected_s, rel=0.08)
    assert summary["utilisation"] == pytest.approx(0.6, rel=0.02)


def test_batch_takes_the_queued_segments_up_to_its_size():
    outcomes = simulate_outcomes(arrive_at(0, 0.01, 0.02, 0.03, 0.04), host=BATCHING)
    assert outcomes == [0.1, 0.29, 0.28, 0.27, 0.36]


def test_batch_skips_segments_of_other_models():
    streams = arrive_at(0, 0.01, 0.03), arrive_at(0.02, model="other")
    assert simulate_outcomes(*streams, host=BATCHING) == [0.1, 0.24, 0.33, 0.22]


def test_cancelling_the_first_member_leaves_the_batch_running():
    streams = arrive_at(0, deadline=0.05, on_deadline="cancel"), arrive_at(0, 0.01)
    assert simulate_outcomes(*streams, host=BATCHING) == ["dropped: deadline", 0.15, 0.24]


def test_saturated_throughput_is_that_of_full_batches():
    summary = simulate_poisson(40, 50, {"batching": {"max_size": 8, "marginal_cost": 0.3}}).summary
    assert summary["throughput_per_s"] == pytest.approx(8 / (0.1 * (1 + 0.3 * 7)), rel=0.02)


def test_ground_station_has_cores_and_batches():
    ground = {"compute": "20 GMAC/s", "memory": "1 GB", "cores": 2, **BATCHING}
    stream = arrive_at(0, 0, 0, 0, 0, input_size="10 kbit", deliver_to="ground")  # they arrive 1 ms apart
    outcomes = simulate_outcomes(stream, ground=ground, placement=place_on("ground"))
    assert outcomes == [0.101, 0.102, 0.301, 0.301, 0.301]


@pytest.mark.parametrize(
    ("host", "busy_s"), [({}, 0.3), ({"cores": 4}, 0.3), (BATCHING, 0.2), ({"cores": 4} | BATCHING, 0.2)]
)
def test_utilisation_and_energy_count_busy_cores(host, busy_s):
    def simulate_summary(power_w):
        return uavsim.run(make_serving_scenario(arrive_at(1, 1, 1), host=host | {"compute_power": power_w})).summary

    summary = simulate_summary(10)
    assert summary["utilisation"] == pytest.approx(busy_s / 20)
    assert summary["energy_j"] - simulate_summary(0)["energy_j"] == pytest.approx(10 * busy_s)


def test_utilisation_counts_a_running_batch_once():
    scenario = make_serving_scenario(arrive_at(0, 0, 0), host={"cores": 2} | BATCHING, duration=0.1)
    assert uavsim.run(scenario).summary["utilisation"] == pytest.approx(0.5)
