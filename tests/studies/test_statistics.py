"""Confidence intervals and paired differences, compared with SciPy and with queueing theory."""

import numpy as np
import pytest
from scipy import stats
from support import CASES_DIRECTORY, make_line_scenario

import uavsim
from uavsim.reporting.study import plot_study_metrics
from uavsim.results.estimates import Estimate
from uavsim.studies.tables import compute_confidence_intervals, infer_metric_range

pytestmark = pytest.mark.usefixtures("without_workers")


def test_intervals_match_the_scipy_t_interval():
    samples = np.random.default_rng(0).lognormal(size=(6, 6))
    samples[np.triu_indices(6)] = np.nan  # row n keeps n values
    mean, half_width, sample_counts = compute_confidence_intervals(samples)
    assert sample_counts.tolist() == [0, 1, 2, 3, 4, 5]
    assert np.isnan([mean[0], half_width[0], half_width[1]]).all()
    for row in range(2, 6):
        expected = stats.ttest_1samp(samples[row, :row], 0).confidence_interval()
        assert (mean[row] - half_width[row], mean[row] + half_width[row]) == pytest.approx(tuple(expected))


def test_intervals_cover_the_md1_mean_with_95_percent_probability():
    """At 50% utilization and 0.1 s of service, the Pollaczek-Khinchine formula gives 0.05 s of waiting."""
    overrides = {"requests.0.rate": "5 /s", "duration": "45 s", "warm_up": "5 s"}
    study = {"scenario": CASES_DIRECTORY / "md1_queue.toml", "seeds": 200, "set": overrides}
    result = uavsim.sweep(study)
    latency_s = result.table("runs").mean_latency_s.to_numpy()
    triples_s = np.random.default_rng(0).permuted(np.tile(latency_s, (5_000, 1)), axis=1)[:, :3]
    mean, half_width, _ = compute_confidence_intervals(triples_s)
    # The normal quantile 1.96, instead of Student's 4.30, would cover 81%.
    assert np.mean(np.abs(mean - 0.15) <= half_width) == pytest.approx(0.95, abs=0.038)
    summary = result.table("summary").iloc[0]
    expected = stats.ttest_1samp(latency_s, 0).confidence_interval()
    assert (summary.mean_latency_s_low, summary.mean_latency_s_high) == pytest.approx(tuple(expected))
    assert summary.requests == pytest.approx(5 * 40, rel=0.01)  # without the warm-up


def test_differences_are_paired_by_seed():
    result = uavsim.compare("crowded_15uav", ["nearest", "layer_avg"], seeds=4, overrides={"duration": 2}, jobs=1)
    latencies_s = result.table("runs").pivot(index="seed", columns="solver", values="mean_latency_s")
    expected = stats.ttest_rel(latencies_s.layer_avg, latencies_s.nearest).confidence_interval()
    (paired_row,) = result.table("paired").itertuples()
    assert (paired_row.variant, paired_row.baseline) == ("layer_avg", "nearest")
    assert (paired_row.mean_latency_s_low, paired_row.mean_latency_s_high) == pytest.approx(tuple(expected))


def test_intervals_are_limited_to_the_metric_range_in_tables_and_plots(tmp_path):
    stream = {"model": "net", "source": 0, "arrivals": "poisson", "rate": "4 /s", "deadline": "1 s"}
    scenario = make_line_scenario(duration=4, requests=[stream], placement={"decide": "arrival", "solver": "local"})
    plot = {"x": "requests.0.rate", "y": ["on_time_share", "mean_queue_s"]}
    config = {"scenario": scenario, "seeds": 2, "grid": {"requests.0.rate": [1, 5]}, "figures": [plot]}
    config |= {"baseline": {"requests.0.rate": 1}, "metrics": ["on_time_share"], "units": {"mean_queue_s": "s"}}
    study = uavsim.sweep(config, jobs=1, out="out", plots=False)
    runs, row = study.table("runs")[2:], study.table("summary").iloc[1]
    panels = plot_study_metrics(study, study.metadata["figures"][0]).axes
    for axes, name, scale, max_value in zip(panels, plot["y"], (100, 1), (1, np.inf), strict=False):
        unlimited = stats.ttest_1samp(runs[name], 0).confidence_interval()
        assert unlimited.low < 0 or unlimited.high > max_value
        expected = np.clip(unlimited, 0, max_value)
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(expected)
        assert axes.collections[0].get_segments()[1][:, 1] == pytest.approx(scale * expected)
    assert ", 100]" in (tmp_path / "out/summary.md").read_text(encoding="utf-8").replace("\\", "")
    paired_row = study.table("paired").iloc[0]
    assert -1 <= paired_row.on_time_share_low < 0 < paired_row.on_time_share_high <= 1


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("by_model.net.on_time_share", [0.5, np.nan], (0, 1)),
        ("answered_accuracy", [0.5], (0, 1)),
        ("dropped", [0, 1], (0, np.inf)),
        ("utilisation", [0.5, 1.5], (0, np.inf)),
        ("slack_s", [-1, 2], (-np.inf, np.inf)),
        ("mean_snr_db", [1, 2], (-np.inf, np.inf)),
    ],
)
def test_metric_range_follows_name_and_values(name, values, expected):
    assert infer_metric_range(name, np.array(values)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [((0.9, 0, 3.04), "0.9 [0.0, 3.0]"), ((-44, -100, 30), "−44 [−100, 30]"), ((0.3, 0.1, 0.5), "0.30 ± 0.20")],
)
def test_only_asymmetric_interval_is_shown_with_bounds(values, expected):
    assert str(Estimate(*values)) == expected


@pytest.mark.parametrize(
    ("mean", "half_width", "expected"),
    [
        (0.123456, 0.0123, "0.123 ± 0.012"),
        (-1234.5, 120.2, "−1234 ± 120"),
        (-0.0001, 0.5, "0.00 ± 0.50"),
        (100, 0, "100 ± 0"),
        (0.123456, np.nan, "0.1235"),
        (np.nan, np.nan, "n/a"),
    ],
)
def test_mean_is_rounded_to_the_precision_of_its_interval(mean, half_width, expected):
    assert str(Estimate(mean, mean - half_width, mean + half_width)) == expected
