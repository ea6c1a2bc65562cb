"""A study's tables: its runs, their means across seeds, and the paired differences from a baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from uavsim.arrays import Bools, Floats
from uavsim.results import CategoricalColumn, ResultTable
from uavsim.results.metrics import FRACTION_SUFFIXES
from uavsim.results.study import flatten_metrics
from uavsim.studies.planning import StudyPlan
from uavsim.studies.store import SCENARIO_SUBDIRECTORY, RunStore

_SIGNED_SUFFIXES = ("_db", "_dbm", "reward")


def infer_metric_range(name: str, values: Floats) -> tuple[float, float]:
    """Return the bounds of the metric `name`. A bound that any of its `values` contradicts does not apply."""
    is_signed = name.endswith(_SIGNED_SUFFIXES) or (values < 0).any()
    is_fraction = name.endswith(FRACTION_SUFFIXES) and not (values > 1 + 1e-9).any()
    return -np.inf if is_signed else 0.0, 1.0 if is_fraction else np.inf


def compute_confidence_intervals(samples: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, the half-width of Student's 95% interval and the sample count of each row, ignoring NaN."""
    counts = np.count_nonzero(~np.isnan(samples), axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        shifts = np.fmax.reduce(samples, axis=1)  # shifting gives equal samples an exact mean and zero variance
        means = shifts + np.nansum(samples - shifts[:, np.newaxis], axis=1) / counts
        variances = np.nansum((samples - means[:, np.newaxis]) ** 2, axis=1) / (counts - 1)
        return (means, stdtrit(counts - 1, 0.975) * np.sqrt(variances / counts), counts.astype(np.float64))


def build_study_tables(
    plan: StudyPlan, store: RunStore, errors_by_run: Mapping[tuple[str, int], str]
) -> dict[str, ResultTable]:
    """Return `runs`, `summary` and, with a baseline, `paired`. `errors_by_run` is indexed by cache key and seed."""
    point_count, seed_count = len(plan.grid_points), len(plan.seeds)
    metrics: dict[str, Floats] = defaultdict(lambda: np.full((point_count, seed_count), np.nan))
    errors: list[str | None] = []
    for point_index, job in enumerate(plan.jobs):
        for seed_index, seed in enumerate(plan.seeds):
            error = errors_by_run.get((job.cache_key, seed))
            summary = store.read_summary((job, seed)) if error is None else None
            errors.append("the stored result is missing" if error is None and not summary else error)
            for name, value in flatten_metrics(summary or {}).items():
                metrics[name][point_index, seed_index] = value
    is_crashed = np.array([error is not None for error in errors]).reshape(point_count, seed_count)
    point_indices = np.repeat(np.arange(point_count), seed_count)
    scenario_paths = [f"{SCENARIO_SUBDIRECTORY}/{job.scenario_file_name}" for job in plan.jobs]
    ranges = {name: infer_metric_range(name, values) for name, values in metrics.items()}
    tables: dict[str, ResultTable] = {
        "runs": {
            **_build_setting_columns(plan, point_indices.tolist()),
            "seed": np.tile(np.array(plan.seeds, dtype=np.int64), point_count),
            "status": CategoricalColumn(is_crashed.ravel().astype(np.int8), ["finished", "crashed"]),
            **{name: values.ravel() for name, values in metrics.items()},
            "error": CategoricalColumn.from_values(errors),
            "scenario": CategoricalColumn(point_indices, scenario_paths),
        },
        "summary": _build_setting_columns(plan, range(point_count)) | _build_mean_columns(metrics, ranges, is_crashed),
    }
    if plan.baseline_indices:
        rows = [index for index, baseline_index in enumerate(plan.baseline_indices) if index != baseline_index]
        baseline_rows = [plan.baseline_indices[row] for row in rows]
        deltas = {name: _subtract_baseline(values[rows], values[baseline_rows]) for name, values in metrics.items()}
        delta_ranges = {name: (low - high, high - low) for name, (low, high) in ranges.items()}
        baseline_label = ", ".join(map(str, plan.report_layout["baseline"].values()))
        tables["paired"] = {
            **_build_setting_columns(plan, rows),
            "baseline": CategoricalColumn.from_values([baseline_label] * len(rows)),
            **_build_mean_columns(deltas, delta_ranges, is_crashed[rows] | is_crashed[baseline_rows]),
        }
    return tables


def _subtract_baseline(values: Floats, baselines: Floats) -> Floats:
    """Return `values - baselines`, with zero for rounding errors, which would otherwise appear significant."""
    return np.where(np.isclose(values, baselines, rtol=1e-13, atol=0), 0.0, values - baselines)


def _build_setting_columns(plan: StudyPlan, point_indices: Sequence[int]) -> dict[str, Any]:
    return {
        column: CategoricalColumn.from_values(plan.grid_points[index][column] for index in point_indices)
        for column in plan.grid_points[0]
    }


def _build_mean_columns(
    metrics: Mapping[str, Floats], ranges: Mapping[str, tuple[float, float]], is_crashed: Bools
) -> dict[str, Any]:
    """Intersect each interval with its metric's range, which contains the true mean, so the coverage is unchanged."""
    columns = {"runs": np.full(len(is_crashed), is_crashed.shape[1]), "crashed": is_crashed.sum(axis=1)}
    for name, values in metrics.items():
        means, margins, counts = compute_confidence_intervals(values)
        lows, highs = np.clip([means - margins, means + margins], *ranges[name])
        columns |= {name: means, f"{name}_low": lows, f"{name}_high": highs, f"{name}_n": counts}
    return columns
