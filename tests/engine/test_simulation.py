"""Users' SimPy processes on a Simulation, against hand-calculated timelines and queueing theory."""

import json
import math
import pickle

import numpy as np
import pytest
import simpy
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim


def make_simulation(uav_count=3, **tables):
    """Return a simulation without requests, in which a hop of 1 Mbit takes 0.1 s."""
    return uavsim.Simulation(make_line_scenario(uav_count, **{"requests": []} | tables))


def run_process(simulation, generator):
    process = simulation.env.process(generator)
    simulation.finish()
    return process.value


def test_process_waits_sends_and_computes_on_the_simpy_clock():
    simulation = make_simulation()

    def relay_image():
        yield simulation.env.timeout(5)
        transfer = yield simulation.send(0, 1, bits=2e6)
        computation = yield simulation.compute(1, duration_s=1)
        return transfer, computation, simulation.env.now

    transfer, computation, end_s = run_process(simulation, relay_image())
    assert type(simulation.env) is simpy.Environment
    assert (transfer.outcome, transfer.start_s, transfer.end_s, transfer.hop_count) == ("done", 5, 5.2, 1)
    assert (computation.outcome, computation.compute_s, computation.queue_s, end_s) == ("done", 1, 0, 6.2)


def test_user_jobs_contend_with_the_mission_and_appear_in_its_tables():
    simulation = make_simulation(1, requests=[make_timed_requests([1])])
    simulation.compute(0, 1.5, tag=77)
    simulation.advance(1.55)
    simulation.send("ground", 0, 3e6)
    result = simulation.finish()
    request = result.table("requests").iloc[0]
    assert (request.queue_s, request.latency_s) == pytest.approx((0.5 + 0.25, 0.5 + 0.1 + 0.25 + 0.2))
    assert result.table("activity").tag.fillna(-1).tolist() == [77, 0, -1, 0]
    assert result.table("uavs").busy_s[0] == pytest.approx(1.6)


def test_solver_input_includes_backlog_of_user_jobs():
    backlogs_s = []

    def record_backlog(problem):
        backlogs_s.append(problem.situation.processor_backlog_s.tolist())
        return [[0]] * len(problem.requests)

    simulation = uavsim.Simulation(make_line_scenario(2, requests=[make_timed_requests([1])]), solver=record_backlog)
    simulation.compute(1, 3)
    simulation.compute(1, 4)
    simulation.finish()
    assert backlogs_s == [[0, 6]]


def test_all_of_waits_for_the_last_job_and_any_of_for_the_first():
    simulation = make_simulation()

    def fork_and_join():
        yield simulation.compute(0, 1) & simulation.compute(1, 3)
        join_s, slow_job = simulation.env.now, simulation.compute(0, 5)
        finished_events = yield slow_job | simulation.compute(1, 2)
        return join_s, simulation.env.now, slow_job in finished_events, (yield slow_job).end_s

    assert run_process(simulation, fork_and_join()) == (3, 5, False, 8)


@pytest.mark.parametrize(("should_cancel", "outcome", "next_end_s"), [(True, "cancelled", 3), (False, "done", 11)])
def test_interrupt_frees_the_processor_only_if_the_job_is_cancelled(should_cancel, outcome, next_end_s):
    simulation = make_simulation()
    long_job, next_job = simulation.compute(0, 10), simulation.compute(0, 1)

    def wait_for_job():
        with pytest.raises(simpy.Interrupt):
            if should_cancel:
                with long_job:
                    yield long_job
            else:
                yield long_job

    process = simulation.env.process(wait_for_job())
    simulation.advance(2)
    process.interrupt()
    simulation.finish()
    assert (long_job.value.outcome, long_job.value.lost_s) == (outcome, 2 * should_cancel)
    assert next_job.value.end_s == next_end_s


def test_failure_aborts_running_queued_and_new_jobs():
    simulation = make_simulation(failures={"events": [{"uav": 1, "at": 2, "until": 4}]})
    events = [simulation.compute(1, 5), simulation.compute(1, 1), simulation.send(0, 1, 1e8)]
    simulation.advance(3)
    events += [simulation.compute(1, 1), simulation.send(0, 1, 1), simulation.send(1, 0, 1)]
    assert 1 not in simulation.get_link_graph()
    simulation.advance(4)
    repaired_job = simulation.compute(1, 1)
    simulation.finish()
    results = [(event.value.outcome, event.value.failed_node, event.value.end_s) for event in events]
    assert results == 3 * [("lost", 1, 2)] + 3 * [("lost", 1, 3)]
    assert (repaired_job.value.outcome, repaired_job.value.end_s) == ("done", 5)


def test_work_that_ends_within_rounding_error_of_a_failure_is_done():
    simulation = make_simulation(failures={"events": [{"uav": 0, "at": 0.3}]})

    def compute_twice():
        yield simulation.compute(0, 0.1)
        return (yield simulation.compute(0, 0.2))

    assert 0.1 + 0.2 > 0.3
    assert run_process(simulation, compute_twice()).outcome == "done"


def test_simpy_timeout_reads_links_at_its_event_time():
    overrides = {"duration": 4, "mobility.step": 0.1, "failures": {"events": [{"uav": 3, "at": 0.8}]}}
    simulation = uavsim.Simulation("fire_15uav", solver="nearest", overrides=overrides)
    world = uavsim.world_of("fire_15uav", overrides=overrides)

    def sample_graphs():
        for step in range(1, 30):
            yield simulation.env.timeout(0.1)  # the sum drifts from step * 0.1 in both directions
            assert simulation.get_link_graph().adj == world.link_graph(step * 0.1).adj
        return step

    assert run_process(simulation, sample_graphs()) == 29


def test_jobs_submitted_by_simultaneous_simpy_events_start_in_tag_order():
    simulation, end_times_s = make_simulation(), {}

    def compute_after(delay_s, tag):
        yield simulation.env.timeout(delay_s)
        end_times_s[tag] = (yield simulation.compute(0, 1, tag=tag)).end_s

    for delay_s, tag in ((0.3, 2), (0.1 + 0.2, 1), (0.3, 3)):
        simulation.env.process(compute_after(delay_s, tag))
    simulation.finish()
    assert end_times_s == pytest.approx({1: 1.3, 2: 2.3, 3: 3.3})


def test_poisson_user_process_has_the_md1_waiting_time():
    simulation, rng, jobs = make_simulation(1, duration=20_000, epoch=1000), np.random.default_rng(0), []

    def submit_jobs():
        while True:
            yield simulation.env.timeout(rng.exponential(1))
            jobs.append(simulation.compute(0, 0.5))

    simulation.env.process(submit_jobs())
    simulation.finish()
    expected_wait_s = 0.5 * 0.5 / (2 * (1 - 0.5))
    assert np.mean([job.value.queue_s for job in jobs]) == pytest.approx(expected_wait_s, rel=0.06)


def test_unbounded_background_traffic_does_not_extend_the_run():
    scenario = make_line_scenario(3, [make_layer(compute="10 GMAC")], requests=[make_timed_requests([19.5])])
    simulation, events = uavsim.Simulation(scenario), []

    def send_forever():
        while True:
            events.append(simulation.send(1, 2, 7e6))
            yield events[-1]

    simulation.env.process(send_forever())
    assert simulation.finish().summary["end_s"] == pytest.approx(21.2)
    assert [event.value.outcome for event in events] == 30 * ["done"] + ["cancelled"]
    with pytest.raises(RuntimeError, match=r"ended at 21\.2 s"):
        simulation.compute(0, 1)


def test_advance_stops_at_exactly_the_given_time_or_at_the_end():
    simulation = make_simulation()
    for until_s in (0, 0.1, 0.1, 1 / 3, 7.7):
        simulation.advance(until_s)
        assert (simulation.env.now, simulation.is_finished) == (until_s, False)
    for until_s in (7, math.nan):
        with pytest.raises(ValueError, match=r"until_s must be at least the current time of 7\.7 s"):
            simulation.advance(until_s)
    simulation.advance(1000)
    assert (simulation.env.now, simulation.is_finished) == (20, True)
    assert simulation.finish() is simulation.finish()


def test_simpy_env_run_advances_the_simulation():
    scenario = make_line_scenario(2, requests=[make_timed_requests([0, 1, 1, 6])])
    simulation = uavsim.Simulation(scenario)
    simulation.env.run(until=1.05)
    assert simulation.env.run(until=simulation.compute(1, 2)).end_s == pytest.approx(3.05)
    simulation.env.run()
    assert simulation.is_finished
    assert simulation.finish().table("requests").equals(uavsim.run(scenario).table("requests"))


def test_send_to_the_same_node_has_zero_duration():
    simulation = make_simulation()
    event = simulation.send(np.int64(1), 1, 1e9)
    simulation.advance(0)
    assert (event.value.outcome, event.value.end_s, event.value.hop_count) == ("done", 0, 0)


@pytest.mark.parametrize(
    ("method", "arguments", "keyword_arguments", "message"),
    [
        ("compute", (-1, 1), {}, "no node -1: use a UAV from 0 to 2"),
        ("compute", (4, 1), {}, "no node 4"),
        ("send", (0, "base", 1), {}, r"no node 'base'.*\['ground'\]"),
        ("send", (0, 1.5, 1), {}, r"no node 1\.5"),
        ("send", (0, 1, -8), {}, "bits must be finite and at least 0, not -8"),
        ("compute", (0, math.nan), {}, "duration_s must be finite"),
        ("compute", (0, 1), {"tag": -1}, "tag must be an integer"),
        ("wait_until", (math.nan,), {}, "time_s must be a number"),
    ],
)
def test_invalid_argument_is_rejected(method, arguments, keyword_arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(make_simulation(), method)(*arguments, **keyword_arguments)


def test_retry_loop_without_a_timeout_raises_instead_of_hanging(monkeypatch):
    monkeypatch.setattr("uavsim.engine.engine._MAX_IMMEDIATE_JOB_COUNT", 100)
    simulation = make_simulation(failures={"events": [{"uav": 1, "at": 1}]})

    def retry_forever():
        while (yield simulation.compute(1, 2)).outcome == "lost":
            pass

    with pytest.raises(RuntimeError, match="yield a timeout"):
        run_process(simulation, retry_forever())


@pytest.mark.parametrize("scenario", ["crowded_15uav", "staged_rescue", "azmy"])
def test_solver_exception_propagates_unchanged_from_every_finish_call(scenario):
    error = json.JSONDecodeError("SimPy cannot copy this exception", "", 0)

    def raise_error(problem):
        raise error

    simulation = uavsim.Simulation(scenario, solver=raise_error)
    for _ in range(2):
        with pytest.raises(json.JSONDecodeError) as exception_info:
            simulation.finish()
        assert exception_info.value is error


def test_plugin_mission_result_is_picklable():
    result = uavsim.run("staged_rescue", overrides={"duration": 3})
    assert pickle.loads(pickle.dumps(result)).scenario == result.scenario


def test_saved_result_has_the_user_jobs_and_does_not_replace_other_files(tmp_path):
    simulation = make_simulation()
    simulation.compute(0, 1, tag=12345)
    uavsim.save(simulation.finish(), tmp_path, plots=False)
    assert "12345" in (tmp_path / "activity.csv").read_text(encoding="utf-8")
    with pytest.raises(uavsim.InputError, match="--force"):
        uavsim.save(simulation.finish(), tmp_path)


def test_study_file_is_rejected_as_scenario():
    with pytest.raises(uavsim.InputError, match="is a study, not a scenario"):
        uavsim.Simulation("paper_solvers")


def test_simpy_run_past_the_end_does_not_change_the_result():
    simulation = make_simulation()
    assert simulation.env.run(until=simulation.compute(0, 100)).outcome == "cancelled"
    simulation.env.run(until=1000)
    summary = simulation.finish().summary
    assert (summary["end_s"], summary["flight_j"]) == (20, make_simulation().finish().summary["flight_j"])


def test_engine_time_follows_the_simpy_clock_between_simpy_steps():
    simulation, delays_s = make_simulation(requests=[make_timed_requests([0, 0, 0])]), []
    for _ in range(40):
        for _ in range(5):
            simulation.env.step()
        delays_s.append(simulation.now_s - simulation.env.now)
        if simulation.env.now > 1:
            break
    assert max(delays_s) < 2e-9


def test_job_that_ends_with_its_timeout_has_a_value_after_the_with_block():
    simulation = make_simulation()
    simulation.compute(0, 0.1)

    def compute_with_timeout():
        with simulation.compute(0, 0.2) as event:
            yield event | simulation.env.timeout(0.3)
        return event.value.outcome

    assert run_process(simulation, compute_with_timeout()) == "done"


def test_solver_exception_under_simpy_run_prevents_a_result():
    simulation = uavsim.Simulation("crowded_15uav", solver=lambda problem: 1 / 0)
    for action in (lambda: simulation.env.run(until=5), simulation.finish):
        with pytest.raises(ZeroDivisionError):
            action()


def test_run_continues_after_a_user_exception_under_simpy_run():
    simulation = make_simulation()
    simulation.env.event().fail(KeyError())
    with pytest.raises(KeyError):
        simulation.env.run(until=5)
    assert simulation.finish().summary["end_s"] == 20
