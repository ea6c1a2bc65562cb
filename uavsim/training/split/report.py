"""The tables and the summary of a trained split model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Ints, replace_infinity_with_nan
from uavsim.learning.split.evaluation import OffloadRule, compute_mse_by_channel_state
from uavsim.learning.split.networks import SplitNetwork
from uavsim.learning.split.windows import DatasetSplits, ForecastDataset, StandardisedSeries
from uavsim.results import CategoricalColumn, ResultTable

ERASURE_STATES = [(tenths / 10, math.inf) for tenths in range(10)]
NOISE_STATES = [(0.0, float(snr_db)) for snr_db in range(-10, 45, 5)]
_STATES = ERASURE_STATES + NOISE_STATES
_SUMMARY_STATES = {"on_a_clean_channel": (0.0, math.inf), "at_erasure_0.5": (0.5, math.inf), "at_-5_db": (0.0, -5.0)}


def build_error_table(
    networks: Mapping[str, SplitNetwork], rule: OffloadRule, samples: ForecastDataset, seed: int
) -> dict[str, Any]:
    """Return a row for each channel state and device. `networks` contains `ours` and any baselines."""
    device_count = len(samples.device_series)
    results = {name: compute_mse_by_channel_state(networks[name], samples, _STATES, seed) for name in networks}
    should_offload = np.array([rule.should_offload(rule.interpolate_server_mse(*state)) for state in _STATES])
    errors = {name: server_mse for name, (server_mse, _) in results.items()} | {
        "exit": results["ours"][1],
        "adaptive": np.where(should_offload[:, None], *results["ours"]),
        "last_value": samples.compute_mse(samples.get_last_values()),
    }
    erasure, snr_db = np.repeat(_STATES, device_count, axis=0).T
    device_indices = np.tile(np.arange(device_count), len(_STATES))
    errors = {name: np.broadcast_to(mse, (len(_STATES), device_count)).ravel() for name, mse in errors.items()}
    return {
        "channel": CategoricalColumn(np.isfinite(snr_db).astype(np.int32), ["erasure", "noise"]),
        "erasure_probability": erasure,
        "snr_db": replace_infinity_with_nan(snr_db),
        "device": device_indices,
        "sends": should_offload.repeat(device_count).astype(np.int8),
        **{f"{name}_mse": mse for name, mse in errors.items()},
        **{f"{name}_rmse": np.sqrt(mse) * samples.target_stds[device_indices] for name, mse in errors.items()},
    }


def build_rule_table(rule: OffloadRule) -> ResultTable:
    server_mse = np.ravel(rule.server_mse)
    return {
        "erasure_probability": np.repeat(rule.erasures, len(rule.snrs_db)),
        "snr_db": np.tile(rule.snrs_db, len(rule.erasures)),
        "server_mse": server_mse,
        "exit_mse": np.full(len(server_mse), rule.exit_mse),
        "sends": np.array([rule.should_offload(mse) for mse in server_mse], np.int8),
    }


def build_series_table(device_series: Sequence[StandardisedSeries]) -> ResultTable:
    """Return a row for each device, with its file, its cleaning counts and its preprocessing."""
    baseline_names = [
        (*series.device.columns.inputs, series.device.columns.target)[series.preprocessing.baseline_column]
        for series in device_series
    ]
    return {
        "device": np.arange(len(device_series)),
        "file": CategoricalColumn.from_values(series.raw.path.name for series in device_series),
        "time": CategoricalColumn.from_values(" + ".join(series.raw.time_column_names) for series in device_series),
        "target": CategoricalColumn.from_values(series.device.columns.target for series in device_series),
        "last_value_of": CategoricalColumn.from_values(baseline_names),
        **_collect_cleaning_counts(device_series),
        "max_step_s": np.array([series.preprocessing.max_step_s for series in device_series]),
        "target_mean": np.array([series.preprocessing.mean[-1] for series in device_series]),
        "target_spread": np.array([series.preprocessing.std[-1] for series in device_series]),
    }


def build_summary(splits: DatasetSplits, outlier_count: int, error_table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the counts summed over the devices, and the errors averaged over them."""
    counts = _collect_cleaning_counts(splits.test.device_series)
    summary: dict[str, Any] = {name: int(values.sum()) for name, values in counts.items()}
    summary |= {f"{name}_windows": len(samples) for name, samples in splits._asdict().items()}
    summary["spikes_left_out_of_training"] = outlier_count
    summary |= {name: float(error_table[name].mean()) for name in ("last_value_mse", "exit_mse")}
    for suffix, state in _SUMMARY_STATES.items():
        for name in ("ours_mse", "clean_trained_mse"):
            if name in error_table:
                mse_by_state = error_table[name].reshape(len(_STATES), -1).mean(axis=1)
                summary[f"{name}_{suffix}"] = mse_by_state.item(_STATES.index(state))
    return summary


def _collect_cleaning_counts(device_series: Sequence[StandardisedSeries]) -> dict[str, Ints]:
    rows = [series.raw.cleaning_counts | {"gaps": int(series.gap_mask.sum())} for series in device_series]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
