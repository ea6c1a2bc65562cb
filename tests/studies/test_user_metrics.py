"""A study's own metrics: their values, their effect on stored runs, and their errors."""

from pathlib import Path

import pytest
from patches import run_studies_in_process
from support import make_line_scenario

import uavsim
from uavsim.studies.user_metrics import UserMetric, compute_user_metrics

METRICS_SOURCE = """
def worst_latency_s(run):
    return run.table("requests")["latency_s"].max()

def hop_count(run):
    return (run.table("activity")["kind"] == "hop").sum()

def mean_latency_s(run):
    return 1

def no_value(run):
    return float("nan")

def get_latency_column(run):
    return run.table("requests")["latency_s"]

def read_misspelt_column(run):
    return run.table("requests")["latency"].max()
"""
STREAM = {"model": "net", "source": 0, "arrivals": "poisson", "rate": "3 /s"}
SCENARIO = make_line_scenario(duration=3, drain=60, requests=[STREAM])


@pytest.fixture(autouse=True)
def write_metrics_file(change_to_tmp_path):
    Path("mine.py").write_text(METRICS_SOURCE)


def run_study(metrics, **keys):
    study = {"scenario": SCENARIO, "solvers": ["local"], "seeds": [1, 2], "metrics": metrics} | keys
    return uavsim.sweep(study, jobs=1, out="out", plots=False)


def test_metrics_match_single_runs_and_repeat_only_the_runs_that_lack_them():
    def request_count(run):
        return len(run.table("requests"))

    study = run_study(
        ["mine.py:worst_latency_s", "mine.py:no_value", request_count], figures=[{"y": "mine.py:hop_count"}]
    )
    for row in study.table("runs").itertuples():
        requests = uavsim.run(SCENARIO, solver="local", seed=row.seed).table("requests")
        assert row.worst_latency_s == requests["latency_s"].max()
        assert row.hop_count == row.request_count == len(requests)
    assert study.table("summary")["no_value_n"].tolist() == [0]
    assert "Worst latency (" in Path("out/summary.md").read_text(encoding="utf-8")
    assert run_study(["mine.py:hop_count"]).simulated_run_count == 0
    assert "hop_count" not in run_study(["mean_latency_s"]).table("runs")
    Path("mine.py").write_text(METRICS_SOURCE.replace('"hop"', '"outage"'))
    with run_studies_in_process():
        assert run_study(["mine.py:hop_count"]).table("runs")["hop_count"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("read_misspelt_column", r'"read_misspelt_column" failed in mine.py, line 18 \(local, seed 1\): KeyError'),
        ("mean_latency_s", "is the name of another column"),
        ("hop_cont", "hop_count"),
    ],
)
def test_invalid_metric_stops_the_study(name, expected, without_workers):
    with pytest.raises(uavsim.InputError, match=expected):
        run_study([f"mine.py:{name}"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("get_latency_column", "must return a number or None"), ("hop_count", '"activity" ends before the run')],
)
def test_metric_cannot_return_a_column_or_read_a_truncated_log(name, expected):
    result = uavsim.run(SCENARIO, overrides={"output.max_rows": 2})
    with pytest.raises(uavsim.InputError, match=expected):
        compute_user_metrics([UserMetric(name, "", "mine.py")], result, Path.cwd())
