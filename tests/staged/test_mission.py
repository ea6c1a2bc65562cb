"""The staged mission, against hand-calculated timelines, queueing theory and a reference implementation."""

import numpy as np
import pytest
from support import invoke_cli

import uavsim
from uavsim.errors import InputError, SolverError
from uavsim.missions.staged.confidence import ConfidencePredictor
from uavsim.missions.staged.schedulers import SCHEDULERS

INCREASING_SAMPLES = [[(0.5, False), (0.7, True), (0.9, True)]]
CONFIDENT_SAMPLE, UNCERTAIN_SAMPLE = [(0.99, True), (0.99, True)], [(0.5, False), (0.9, True)]
RELAY_LAYOUT = {
    "uavs": [{"memory": "1 MB", "compute": "1 GMAC/s", "positions": [[100, 0, 0], [200, 0, 0], [100, 10, 0]]}],
    "radio": {"model": "fixed", "rate": "10 kbit/s", "range": 120},
}


def simulate_tasks(scenario, **settings):
    return uavsim.run(scenario, **settings).table("tasks")


def simulate_stage_order(scenario, solver):
    activity = uavsim.run(scenario, solver=solver).table("activity")
    return activity.loc[activity["kind"] == "compute", "tag"].tolist()


def generate_samples(rng, sample_count, stage_count=3):
    confidence = np.sort(rng.uniform(0.3, 1, (sample_count, stage_count)) ** 0.5).round(4)
    return [list(zip(row, rng.random() < row, strict=True)) for row in confidence]


@pytest.mark.parametrize(
    ("deadline", "stage", "correct"), [(1.05, 0, 0), (1.1, 1, 0), (2.09, 1, 0), (2.1, 2, 1), (9, 3, 1)]
)
def test_deepest_prediction_before_deadline_is_scored(make_scenario, deadline, stage, correct):
    (task,) = simulate_tasks(make_scenario(INCREASING_SAMPLES, times=[2], deadline=deadline)).itertuples()
    assert (task.stages_run, task.answer_stage, task.correct) == (stage, stage, correct)
    assert task.status == ("answered" if stage else "dropped")
    assert task.latency_s == pytest.approx(stage + 0.1 if stage else np.nan, nan_ok=True)


def test_baseline_schedulers_run_stages_in_expected_order(make_scenario):
    scenario = make_scenario(INCREASING_SAMPLES, times=[0, 0, 2.5], deadline=15)
    assert simulate_stage_order(scenario, "fcfs") == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert simulate_stage_order(scenario, "round_robin") == [0, 1, 0, 1, 2, 0, 1, 2, 2]
    assert simulate_stage_order(scenario, "shallowest") == [0, 1, 0, 2, 1, 2, 0, 1, 2]
    scenario = make_scenario(INCREASING_SAMPLES, times=[0] * 5, deadline=[16, 30])
    deadline_order = simulate_tasks(scenario)["deadline_s"].argsort().tolist()
    assert deadline_order != sorted(deadline_order)
    assert simulate_stage_order(scenario, "edf") == np.repeat(deadline_order, 3).tolist()


def test_confidence_scheduler_prefers_low_confidence_tasks(make_scenario):
    tasks = simulate_tasks(make_scenario([CONFIDENT_SAMPLE, UNCERTAIN_SAMPLE] * 9, times=[0] * 10, deadline=13.1))
    is_uncertain = tasks["first_confidence"] == 0.5
    assert 3 <= is_uncertain.sum() < 10
    assert (tasks.loc[~is_uncertain, "stages_run"] == 1).all()
    assert (tasks["stages_run"] == 2).sum() == 3


def test_confidence_scheduler_maximises_gain_per_second_over_later_exits(make_scenario):
    late_gain_sample, early_gain_sample = [(0.5, 0), (0.5, 0), (1.0, 1)], [(0.6, 0), (0.7, 1), (0.7, 1)]
    for last_stage_s, preferred_confidence in ((1, 0.5), (9, 0.6)):  # gain 0.5 in 2 s or 10 s, versus 0.1 in 1 s
        scenario = make_scenario(
            [late_gain_sample, early_gain_sample] * 9, stage_s=[1, 1, last_stage_s], times=[0] * 8, deadline=9.1
        )
        tasks = simulate_tasks(scenario)
        assert set(tasks["first_confidence"]) == {0.5, 0.6}
        assert tasks.loc[tasks["stages_run"] == 2, "first_confidence"].tolist() == [preferred_confidence]


def test_confidence_scheduler_has_highest_accuracy_in_shipped_scenario():
    confidence_accuracy, *baseline_accuracies = (
        uavsim.run("staged_rescue", solver=scheduler, overrides={"duration": 12}).summary["accuracy"]
        for scheduler in ("confidence", "shallowest", "edf", "round_robin", "fcfs")
    )
    assert confidence_accuracy > max(baseline_accuracies) + 0.01


def test_min_gain_stops_confident_tasks_before_deadline(make_scenario):
    scenario = make_scenario(
        [CONFIDENT_SAMPLE, UNCERTAIN_SAMPLE] * 9, times=[*range(0, 20, 2)], options={"min_gain": 0.05}
    )
    tasks = simulate_tasks(scenario)
    assert set(zip(tasks["first_confidence"], tasks["stages_run"], strict=True)) == {(0.99, 1), (0.5, 2)}


def test_schedule_depends_on_validation_rows_but_not_on_unobserved_test_values(make_scenario):
    rng = np.random.default_rng(0)
    test_samples, validation_samples = generate_samples(rng, 50, 2), generate_samples(rng, 200, 2)
    altered_test_samples = [
        [(first_confidence, not is_correct), (rng.random(), rng.random() < 0.5)]
        for (first_confidence, is_correct), _ in test_samples
    ]
    scenario_arguments = {"load": 1.5, "scenario_keys": {"duration": 200}}
    order = simulate_stage_order(make_scenario(test_samples, validation_samples, **scenario_arguments), "confidence")
    assert order == simulate_stage_order(
        make_scenario(altered_test_samples, validation_samples, **scenario_arguments), "confidence"
    )
    altered_validation_samples = [
        [(first_confidence, 1), (first_confidence**0.1 * (first_confidence > 0.8), 1)]
        for (first_confidence, _), _ in test_samples
    ]
    assert order != simulate_stage_order(
        make_scenario(test_samples, altered_validation_samples, **scenario_arguments), None
    )


def test_confidence_predictor_recovers_known_curve():
    rng = np.random.default_rng(0)
    first_exit = rng.uniform(0.2, 1, 20_000)
    second_exit = np.sqrt(first_exit) + (1 - first_exit) * rng.uniform(-0.2, 0.2, len(first_exit))
    predictor = ConfidencePredictor(np.column_stack([first_exit, second_exit]))
    assert predictor((), 1) == pytest.approx(0.6, abs=0.01)
    assert predictor((0.4,), 1) == 0.4
    for confidence in (0.25, 0.5, 0.75, 0.99, 1.0):
        assert predictor((confidence,), 2) == pytest.approx(confidence**0.5, abs=0.01)


def test_fcfs_latency_matches_md1_queue(make_scenario):
    scenario = make_scenario(
        INCREASING_SAMPLES, load=0.5, deadline=500, prediction_bits=0, scenario_keys={"duration": 60_000}
    )
    summary = uavsim.run(scenario, solver="fcfs").summary
    assert summary["mean_latency_s"] == pytest.approx(3 + 0.5 * 3 / (2 * (1 - 0.5)), rel=0.04)
    assert summary["utilisation"] == pytest.approx(0.5, rel=0.03)
    assert summary["accuracy"] == 1


def test_offered_load_excludes_arrival_times_after_duration(make_scenario):
    summary = uavsim.run(make_scenario(INCREASING_SAMPLES, times=[0, 10, 20, 30])).summary
    assert (summary["tasks"], summary["offered_load"]) == (2, pytest.approx(2 * 3 / 20))


def simulate_reference_depths(arrival_s, due_s, stage_s, priority):
    """Return the number of stages that each task completes on one processor, computed without the engine."""
    depths, enqueued_s, now_s = [0] * len(arrival_s), list(arrival_s), 0.0
    while True:
        waiting_tasks = [task for task, depth in enumerate(depths) if arrival_s[task] <= now_s and depth < 3]
        if feasible_tasks := [task for task in waiting_tasks if now_s + stage_s[depths[task]] <= due_s[task]]:
            priorities = list(map(priority, arrival_s, due_s, enqueued_s, depths, strict=True))
            task = min(feasible_tasks, key=priorities.__getitem__)
            enqueued_s[task] = now_s = now_s + stage_s[depths[task]]
            depths[task] += 1
        elif (now_s := min((time_s for time_s in arrival_s if time_s > now_s), default=None)) is None:
            return depths


@pytest.mark.parametrize(
    ("solver", "priority"),
    [
        ("fcfs", lambda arrival_s, due_s, enqueued_s, depth: arrival_s),
        ("edf", lambda arrival_s, due_s, enqueued_s, depth: due_s),
        ("round_robin", lambda arrival_s, due_s, enqueued_s, depth: enqueued_s),
        ("shallowest", lambda arrival_s, due_s, enqueued_s, depth: (depth, due_s)),
    ],
)
def test_baseline_schedulers_match_reference_implementation(make_scenario, solver, priority):
    for seed, load in enumerate((0.8, 2, 6)):
        stage_s = [0.3, 1.1, 0.6]
        scenario_arguments = {
            "load": load,
            "deadline": [1, 12],
            "prediction_bits": 0,
            "scenario_keys": {"duration": 100, "seed": seed},
        }
        tasks = simulate_tasks(make_scenario(INCREASING_SAMPLES, stage_s=stage_s, **scenario_arguments), solver=solver)
        due_s = (tasks["arrival_s"] + tasks["deadline_s"]).tolist()
        expected_depths = simulate_reference_depths(tasks["arrival_s"].tolist(), due_s, stage_s, priority)
        assert tasks["answer_stage"].tolist() == expected_depths


@pytest.mark.parametrize(("recovery", "status", "latency_s"), [("replace", "answered", 1.85), ("none", "failed", None)])
def test_prediction_lost_at_relay_is_retransmitted(make_scenario, recovery, status, latency_s):
    failures = {"events": [{"uav": 0, "at": 1.15}, {"uav": 2, "at": 0, "until": 1.3}], "recovery": recovery}
    layout = RELAY_LAYOUT | {"failures": failures}
    (task,) = simulate_tasks(make_scenario([[(0.9, True)]], times=[0], sources=[1], scenario_keys=layout)).itertuples()
    assert task.status == status
    assert task.latency_s == pytest.approx(latency_s or np.nan, nan_ok=True)


def test_failed_uav_loses_tasks_but_not_sent_predictions(make_scenario):
    failures = {"events": [{"uav": 0, "at": 1.5, "until": 3}]}
    scenario = make_scenario(INCREASING_SAMPLES, times=[0, 1, 2, 4], scenario_keys={"failures": failures})
    tasks = simulate_tasks(scenario, solver="fcfs")
    assert tasks["status"].tolist() == ["answered", "failed", "failed", "answered"]
    assert tasks["answer_stage"].tolist() == [1, 0, 0, 3]


def test_depleted_battery_fails_tasks(make_scenario):
    overrides = {"uavs.0.battery": "350 J", "uavs.0.hover_power": "90 W"}  # depleted after 3.5 s at 90 W + 10 W
    tasks = simulate_tasks(make_scenario(INCREASING_SAMPLES, times=[0, 0, 9]), solver="fcfs", overrides=overrides)
    assert tasks["status"].tolist() == ["answered", "failed", "failed"]


def test_unroutable_tasks_are_late_or_unfinished_at_horizon(make_scenario):
    disconnected_keys = {"radio": {"model": "fixed", "rate": "10 kbit/s", "range": 50}, "drain": 1}
    tasks = simulate_tasks(make_scenario(INCREASING_SAMPLES, times=[0, 19], scenario_keys=disconnected_keys))
    assert tasks["status"].tolist() == ["late", "unfinished"]


@pytest.mark.parametrize("seed", range(6))
def test_invariants_hold_and_tasks_are_identical_for_all_schedulers(make_scenario, seed):
    rng = np.random.default_rng(seed)
    failures = {"mean_time_between": 15, "mean_repair": 3}
    scenario_keys = RELAY_LAYOUT | {"seed": seed, "duration": 60, "warm_up": 10, "failures": failures}
    stage_s = rng.uniform(0.1, 1, 3).round(3).tolist()
    samples, load = generate_samples(rng, 40), rng.uniform(0.5, 4)
    scenario = make_scenario(samples, stage_s=stage_s, load=load, deadline=[0.5, 6], scenario_keys=scenario_keys)
    results = [uavsim.run(scenario, solver=name) for name in SCHEDULERS]
    sampled_columns = ["uav", "arrival_s", "deadline_s", "sample"]
    for result in results:
        tasks, summary = result.table("tasks"), result.summary
        assert tasks[sampled_columns].equals(results[0].table("tasks")[sampled_columns])
        assert not (tasks["latency_s"] > tasks["deadline_s"] + 1e-9).any()
        assert not (tasks["latency_s"] < np.cumsum([0, *stage_s])[tasks["answer_stage"]] + 0.1 - 1e-9).any()
        assert (tasks["answer_stage"] <= tasks["stages_run"]).all()
        assert np.cumsum([0, *stage_s])[tasks["stages_run"]].sum() <= result.table("uavs")["busy_s"].sum() + 1e-6
        assert summary["accuracy"] == pytest.approx(tasks.loc[tasks["arrival_s"] >= 10, "correct"].mean())
        assert summary["tasks"] == sum(summary[status] for status in ("answered", "late", "dropped", "failed"))


def test_custom_scheduler_runs_from_file_and_saved_run_is_reproducible(make_scenario, tmp_path):
    (tmp_path / "custom.py").write_text("def select_newest(queue, skip: int = 0):\n    return queue.tasks[-1 - skip]\n")
    reference = f"{tmp_path}/custom.py:select_newest"
    scenario = make_scenario(INCREASING_SAMPLES, times=[0, 0], scheduler=reference, options={"skip": 0})
    assert simulate_stage_order(scenario, None) == [1, 1, 1, 0, 0, 0]
    directory = uavsim.run(scenario, out=tmp_path / "a", plots=False).directory
    assert invoke_cli("run", directory / "scenario.toml", "--out", tmp_path / "b", "--no-plots").exit_code == 0
    assert (directory / "tasks.csv").read_bytes() == (tmp_path / "b" / "tasks.csv").read_bytes()


@pytest.mark.parametrize("scheduler", [lambda queue: 0, lambda queue: queue.tasks[0]._replace(due_s=99)])
def test_scheduler_result_outside_queue_is_rejected(make_scenario, scheduler):
    with pytest.raises(SolverError, match=r"must return one of queue\.tasks"):
        uavsim.run(make_scenario(INCREASING_SAMPLES, times=[0]), solver=scheduler)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"staged.load": None}, "staged.load: is missing"),
        ({"staged.rate": 3}, "staged.load: has no effect with `rate`"),
        ({"staged.load": 1e6, "duration": 1000}, "staged.load: results in .* tasks"),
        ({"staged.deadline": [2, 1]}, "staged.deadline: must be"),
        ({"staged.sources": [1]}, "staged.sources.0: there is no UAV 1"),
        ({"staged.scheduler": "fifo"}, 'staged.scheduler: there is no scheduler "fifo"'),
        ({"staged.options.min_gain": 5}, "staged.options.min_gain: must be less"),
        ({"uavs.0.memory": "1 kB"}, "uavs.0.memory: 1,000 B is too small"),
        ({"uavs.0.compute": 1e18}, "uavs.0.compute: runs a stage in"),
        ({"epoch": 2}, "epoch: has no effect"),
    ],
)
def test_invalid_scenario_error_names_key(make_scenario, overrides, message):
    with pytest.raises(InputError, match=message):
        uavsim.check(make_scenario(INCREASING_SAMPLES, load=1), overrides=overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("split,confidence_1,correct_1\nvalidation,0.5,1\ntest,85,1", "confidence_1: line 3 has 85"),
        ("split,confidence_1,correct_1\nvalidation,0.5,1\ntest,0.5,2", 'correct_1: line 3 has "2"'),
        ("split,confidence_1,correct_1\ntrain,0.5,1\ntest,0.5,1", 'split: line 2 has "train"'),
        ("split,confidence_1,correct_1\ntest,0.5,1", "has 0 validation rows and 1 test rows"),
        ("split,confidence_1\ntest,0.5", "correct_1"),
        ("split,confidence_1,correct_1,confidence_2\ntest,0.5,1,0.6", "exceeds the stage count"),
    ],
)
def test_invalid_exits_file_error_names_column(make_scenario, text, message):
    scenario = make_scenario([[(0.5, True)]], load=1)
    scenario["staged"]["exits"].write_text(text)
    with pytest.raises(InputError, match=f"exits.csv: .*{message}"):
        uavsim.check(scenario)


def test_spreadsheet_exits_file_gives_same_tasks(make_scenario):
    scenario = make_scenario([[(0.5, True)], [(0.25, False)]], load=1)
    expected_tasks = simulate_tasks(scenario)
    rows = "Validation;0,5;TRUE\r\n\r\nTest;0,5;TRUE\r\nTest;0,25;FALSE\r\n"
    scenario["staged"]["exits"].write_text(f"\ufeffOur exits\r\nSplit;Confidence 1;Correct 1\r\n{rows}")
    assert simulate_tasks(scenario).equals(expected_tasks)


def test_report_of_run_without_tasks_is_written(make_scenario, tmp_path):
    result = uavsim.run(make_scenario(INCREASING_SAMPLES, times=[]), out=tmp_path / "out")
    assert result.summary["accuracy"] is None
    assert "There were no tasks" in (result.directory / "report.html").read_text()
