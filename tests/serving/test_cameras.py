"""Camera workloads: arrivals, sizes, delivery, cancellation, newest-frame queues and the age of information."""

import math

import numpy as np
import pytest
from serving.scenarios import arrive_at, make_serving_scenario, place_on, simulate_column, simulate_outcomes
from support import make_layer

import uavsim

SUPERSEDED, EXPIRED = "dropped: superseded", "dropped: deadline"
REMOTE = {"uav_count": 2, "placement": place_on(1)}


def simulate_arrivals_s(stream, **keys):
    rows = uavsim.run(make_serving_scenario(stream, **keys)).table("requests")
    return {source: source_rows["arrival_s"].tolist() for source, source_rows in rows.groupby("source", observed=True)}


def simulate_mean_age_s(*streams, **keys):
    return uavsim.run(make_serving_scenario(*streams, **keys)).summary["mean_age_s"]


def test_periodic_arrivals_start_at_the_offset_and_end_before_the_duration():
    assert simulate_arrivals_s({"arrivals": "periodic", "rate": 2, "offset": 0.5}, duration=2) == {0: [0.5, 1, 1.5]}


def test_jitter_is_a_uniform_delay_that_does_not_accumulate():
    arrivals_s = simulate_arrivals_s({"arrivals": "periodic", "rate": 1, "jitter": 0.2}, duration=1000)[0]
    assert np.sort(arrivals_s - np.arange(1000)) == pytest.approx(np.linspace(0, 0.2, 1000), abs=0.012)


def test_each_source_has_its_own_stream_whatever_the_other_sources_are():
    stream = {"arrivals": "poisson", "rate": 2}
    all_arrivals_s = simulate_arrivals_s(stream | {"source": "all"}, uav_count=3)
    assert len({arrivals_s[0] for arrivals_s in all_arrivals_s.values()}) == 3
    assert simulate_arrivals_s(stream | {"source": [2, 0]}, uav_count=3) == {uav: all_arrivals_s[uav] for uav in (0, 2)}


def test_sizes_apply_only_to_their_stream():
    streams = arrive_at(0, input_size="1 Mbit"), arrive_at(1, result_size="10 kbit"), arrive_at(2)
    assert simulate_outcomes(*streams, **REMOTE) == [0.4, 0.301, 0.5]


def test_delivery_to_the_source_needs_no_route_to_the_ground():
    streams = arrive_at(0), arrive_at(1, deliver_to="ground", deadline=1)
    keys = {"ground": {"position": [-999, 0]}, "radio": {"model": "fixed", "rate": "10 Mbit/s", "range": 150}}
    assert simulate_outcomes(*streams, **REMOTE, **keys) == [0.5, "dropped: no_route"]


@pytest.mark.parametrize("failure_s", [0.1, 0.25, 0.4, 0.6, 0.8])
def test_request_fails_with_its_destination(failure_s):
    """The result takes two hops, from 0.5 s to 0.9 s."""
    failures = {"events": [{"uav": 0, "at": failure_s, "until": failure_s + 0.01}]}
    keys = {"uav_count": 3, "placement": place_on(2), "radio": {"model": "fixed", "rate": "10 Mbit/s", "range": 150}}
    assert simulate_outcomes(arrive_at(0), failures=failures, **keys) == ["failed: host_failed"]


def test_cancellation_frees_the_core_at_the_deadline():
    def simulate_policy(on_deadline):
        return simulate_outcomes(arrive_at(0, 0, 0, 0.14, deadline=0.15, on_deadline=on_deadline))

    assert simulate_policy("finish") == [0.1, 0.2, 0.3, 0.26]
    assert simulate_policy("cancel") == [0.1, EXPIRED, EXPIRED, 0.11]


def test_result_that_arrives_exactly_at_the_deadline_is_not_cancelled():
    assert simulate_outcomes(arrive_at(0.1, deadline=0.5, on_deadline="cancel"), **REMOTE) == [0.5]


@pytest.mark.parametrize(("deadline_s", "latency_s"), [(0.05, 0.55), (0.45, 0.55)])
def test_cancellation_frees_the_radio(deadline_s, latency_s):
    streams = arrive_at(0, deadline=deadline_s, on_deadline="cancel"), arrive_at(deadline_s - 0.05)
    assert simulate_outcomes(*streams, **REMOTE) == [EXPIRED, latency_s]


def test_cancellation_frees_memory_for_a_waiting_request():
    streams = arrive_at(0, deadline=0.05, on_deadline="cancel"), arrive_at(0)
    assert simulate_column("wait_s", *streams, host={"memory": "10.5 MB"}) == [math.nan, 0.05]


@pytest.mark.parametrize("memory", ["1 GB", "10.5 MB"], ids=["processor queue", "backlog"])
def test_newest_frame_replaces_the_waiting_one_but_not_the_running_one(memory):
    outcomes = simulate_outcomes(arrive_at(0, 0.02, 0.04, 0.06, queue="newest"), host={"memory": memory})
    assert outcomes == [0.1, SUPERSEDED, SUPERSEDED, 0.14]


def test_newest_frame_replaces_one_in_a_radio_queue():
    stream = arrive_at(0, 0.05, 0.1, queue="newest", result_size="0 bit")
    assert simulate_column("compute_s", stream, **REMOTE) == [0.1, math.nan, 0.1]


def test_newest_frame_takes_the_position_of_its_own_stream_only():
    streams = arrive_at(0, 0.01, 0.03, queue="newest"), arrive_at(0.02, queue="newest")
    assert simulate_outcomes(*streams) == [0.1, SUPERSEDED, 0.28, 0.17]


def test_frame_that_is_replaced_after_its_deadline_has_the_reason_of_what_ended_it():
    stream = arrive_at(0.01, 0.02, 0.08, queue="newest", deadline=0.03)
    assert simulate_outcomes(stream) == [0.1, SUPERSEDED, 0.13]
    stream = arrive_at(0.1, 0.8, 0.9, queue="newest", deadline=0.3)
    assert simulate_outcomes(stream, placement={"decide": "epoch"}) == [EXPIRED, SUPERSEDED, 0.2]


def test_superseded_frame_frees_memory_for_a_waiting_request_at_once():
    """At 0.02 s memory holds three frames. The second is superseded, which makes room for the FIFO request."""
    streams = arrive_at(0, 0.01, 0.02, queue="newest"), arrive_at(0.02)
    assert simulate_column("wait_s", *streams, host={"memory": "11.5 MB"}) == [0, math.nan, 0, 0]


def test_periodic_age_is_the_latency_plus_half_the_period():
    assert simulate_mean_age_s({"arrivals": "periodic", "rate": 2}, warm_up=1) == pytest.approx(0.1 + 0.25)


def test_age_is_the_mean_over_sources():
    streams = {"arrivals": "periodic", "rate": 2}, {"arrivals": "periodic", "rate": 1, "source": 1}
    assert simulate_mean_age_s(*streams, uav_count=2, warm_up=1) == pytest.approx((0.35 + 0.6) / 2)


def test_result_that_overtakes_an_older_one_keeps_the_age_low():
    def place_first_remotely(problem):
        return [[int(number == 0)] for number in problem.situation.numbers]

    scenario = make_serving_scenario(arrive_at(0, 0.1), uav_count=2, duration=1, warm_up=0.2)
    assert uavsim.run(scenario, solver=place_first_remotely).summary["mean_age_s"] == pytest.approx(0.5)


def test_md1_age_matches_the_closed_form():
    """Inoue et al. (2019): D (1 / (2 (1 − rho)) + 1 / 2 + (1 − rho) exp(rho) / rho)."""
    expected_s = 0.1 * (1 + 0.5 + math.exp(0.5))
    assert simulate_mean_age_s({"arrivals": "poisson", "rate": 5}, duration=3000) == pytest.approx(expected_s, rel=0.03)


def test_newest_queue_bounds_the_age_in_overload():
    """A frame is at most 1 ms old when its computation starts, so the age runs from D to 2 D."""
    stream = {"arrivals": "periodic", "rate": 1000, "queue": "newest"}
    assert simulate_mean_age_s(stream, duration=3, warm_up=1) == pytest.approx(0.15, abs=0.001)


def test_dropped_request_lists_the_hosts_that_completed_a_segment():
    models = {"net": {"input": "2 Mbit", "layers": [make_layer(), make_layer()]}}
    scenario = make_serving_scenario(
        arrive_at(0, deadline=0.35, on_deadline="cancel"), uav_count=2, placement=place_on(0, 1), models=models
    )
    assert uavsim.run(scenario).table("requests")["hosts"].tolist() == ["0"]
