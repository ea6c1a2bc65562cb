"""The results of a split run: the networks are evaluated on all readings in batches, after the simulation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uavsim.arrays import Bools, Floats, compute_mean, replace_infinity_with_nan
from uavsim.learning.loop import use_evaluation_mode, use_torch_seed
from uavsim.learning.split.networks import ChannelState, SplitNetwork
from uavsim.learning.split.windows import ForecastDataset
from uavsim.missions.split.run import STATE_ARRIVED, STATE_EARLY_EXIT, SplitRun
from uavsim.missions.split.status import EXITED, LOST, SERVED, STATUS_NAMES, UNFINISHED
from uavsim.results import CategoricalColumn
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.world.random_streams import RandomStream, create_rng

_ERROR_PREFIXES = {"forecast": "", "exit_forecast": "exit_", "last_value": "last_value_"}  # by forecast column


def build_readings_table(
    scenario: Scenario, run: SplitRun, network: SplitNetwork, samples_by_group: Sequence[ForecastDataset]
) -> dict[str, Any]:
    device_count, states = len(run.workload.code_bits), np.frombuffer(run.reading_states, np.uint8)
    period_indices, sensors = np.divmod(np.arange(len(states)), len(scenario.sensors))
    times_s = period_indices * run.config.period_s
    has_exited, has_arrived = states == STATE_EARLY_EXIT, states == STATE_ARRIVED
    server_end_s = np.repeat(run.server_end_times_s, device_count) + scenario.ground.delay_s
    end_s = np.where(has_exited, run.sensor_end_times_s, np.maximum(server_end_s, run.sensor_end_times_s))
    is_unfinished = np.isnan(end_s)
    status = np.select([is_unfinished, has_exited, has_arrived], [UNFINISHED, EXITED, SERVED], LOST)

    (snr_db, erasure, relay_list_indices), relay_labels = run.routes.get_channel_log()
    expected_rows, rows = np.asarray(run.expected_channel_rows), np.asarray(run.actual_channel_rows)
    channel_columns = np.where(has_arrived, erasure[rows], 1), np.where(has_arrived, snr_db[rows], np.inf)
    values = _compute_forecasts(network, samples_by_group, scenario.seed, *channel_columns)
    series_times_s, targets, target_stds, last_values, exit_forecasts, server_forecasts = values
    finite_snr_db = replace_infinity_with_nan(snr_db)
    table: dict[str, Any] = {
        "reading": np.arange(len(states)),
        "sensor": sensors,
        "time_s": times_s,
        "status": CategoricalColumn(status, STATUS_NAMES),
        "latency_s": end_s - times_s,
        "sent_bits": np.frombuffer(run.was_sent, np.uint8) * np.take(run.workload.code_bits, sensors % device_count),
        "relays": CategoricalColumn(relay_list_indices[rows].astype(np.int32), relay_labels),
        "expected_snr_db": finite_snr_db[expected_rows],
        "expected_erasure": erasure[expected_rows],
        "snr_db": finite_snr_db[rows],
        "erasure": erasure[rows],
        "series_time_s": series_times_s,
        "target": targets,
        "forecast": np.select([is_unfinished, has_exited], [np.nan, exit_forecasts], server_forecasts),
        "exit_forecast": exit_forecasts,
        "last_value": last_values,
    }
    for name, prefix in _ERROR_PREFIXES.items():
        table[f"{prefix}squared_error"] = np.where(is_unfinished, np.nan, ((table[name] - targets) / target_stds) ** 2)
    return table


def _compute_forecasts(
    network: SplitNetwork, samples_by_group: Sequence[ForecastDataset], seed: int, erasure: Floats, snr_db: Floats
) -> Floats:
    """Return six rows by reading: series time, target, its standard deviation, last value, exit and server forecast.

    The random numbers of the channel depend only on `seed`, so they are identical for every policy.
    """
    shape = (-1, len(samples_by_group), len(network.edge_networks))  # by period, group and device
    channel_columns = [torch.tensor(column, dtype=torch.float32).reshape(shape) for column in (erasure, snr_db)]
    values = np.empty((6, *channel_columns[0].shape))
    with use_torch_seed(int(create_rng(seed, RandomStream.SYMBOLS).integers(2**63))), use_evaluation_mode(network):
        for samples in dict.fromkeys(samples_by_group):
            groups = [group for group, group_samples in enumerate(samples_by_group) if group_samples is samples]
            # Groups that share a series start at evenly spaced offsets, and wrap around at its end.
            offsets = np.arange(len(groups)) * len(samples) // len(groups)
            indices = (np.arange(len(channel_columns[0]))[:, None] + offsets) % len(samples)
            codes, _ = network.encode_samples(samples)
            exit_forecasts = samples.destandardise_forecasts(network.compute_exit_forecasts(codes))
            columns = samples.get_end_times_s(), samples.get_targets(), samples.target_stds, samples.get_last_values()
            values[:5, :, groups] = np.array(np.broadcast_arrays(*columns, exit_forecasts))[:, indices]
            state = ChannelState(*(tensor[:, groups].flatten(0, 1) for tensor in channel_columns))
            forecasts = network.compute_server_forecasts(codes, state, torch.from_numpy(indices.ravel()))
            values[5][:, groups] = samples.destandardise_forecasts(forecasts).reshape(*indices.shape, -1)
    return values.reshape(6, -1)


def summarise_readings(readings: dict[str, Any], target_stds: Floats, warm_up_s: float) -> dict[str, Any]:
    """Return the metrics of the readings after `warm_up_s`. A mean over no readings is None."""
    is_measured, by_device = readings["time_s"] >= warm_up_s - TIME_EPSILON_S, {}
    for device, std in enumerate(target_stds.tolist()):
        metrics = _compute_metrics(readings, is_measured & (readings["sensor"] % len(target_stds) == device))
        by_device[str(device)] = metrics | {"rmse": None if metrics["mse"] is None else metrics["mse"] ** 0.5 * std}
    rmse = by_device["0"]["rmse"] if len(by_device) == 1 else None  # the units of several devices may differ
    return _compute_metrics(readings, is_measured) | {"rmse": rmse, "by_device": by_device}


def _compute_metrics(readings: dict[str, Any], mask: Bools) -> dict[str, Any]:
    status = readings["status"].codes
    is_finished = mask & (status != UNFINISHED)
    latency_s, prefixes = readings["latency_s"][is_finished], _ERROR_PREFIXES.values()
    return {
        "readings": int(mask.sum()),
        **dict(zip(STATUS_NAMES, np.bincount(status[mask], minlength=len(STATUS_NAMES)).tolist(), strict=True)),
        "exit_share": compute_mean(status[is_finished] == EXITED),
        **{f"{prefix}mse": compute_mean(readings[f"{prefix}squared_error"][is_finished]) for prefix in prefixes},
        "mean_latency_s": compute_mean(latency_s),
        "p95_latency_s": float(np.percentile(latency_s, 95)) if len(latency_s) else None,
        "sent_bits": int(readings["sent_bits"][mask].sum()),
    }
