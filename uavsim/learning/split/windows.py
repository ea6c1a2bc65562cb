"""Samples from time series: chronological splits, standardisation, and windows that cross no gap or split boundary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError
from uavsim.learning.split.series import SeriesColumns, TimeSeries, infer_max_step_s

_MIN_WINDOW_COUNT = 5
_MAX_Z_SCORE = 1_000_000  # beyond this, float32 cannot distinguish consecutive readings
_ALIGNMENT_HINT = 'If the series are unrelated, set align = "order".'

WindowLength = Annotated[int, Field(strict=True, ge=1, le=1_000)]
LayerCount = Annotated[int, Field(strict=True, ge=1, le=8)]
LayerWidth = Annotated[int, Field(strict=True, ge=1, le=256)]


@dataclass(frozen=True)
class DeviceSpec:
    """A device's columns, and the size of its edge network."""

    columns: SeriesColumns
    window_length: WindowLength
    horizon: WindowLength  # the number of readings from the end of the window to the target
    layer_count: LayerCount
    hidden_size: LayerWidth
    symbol_count: LayerWidth
    max_step_s: float | None = None  # the option `max_gap`


@dataclass(frozen=True)
class SeriesPreprocessing:
    """Parameters fitted to a series. The lists have an entry for each input, followed by one for the target."""

    mean: list[float]
    std: list[float]
    max_step_s: float
    baseline_column: int  # the column whose last value is the baseline forecast
    fitted_span_s: tuple[float, float]  # from the first training reading to the first test reading

    @classmethod
    def from_series(cls, device: DeviceSpec, series: TimeSeries, boundaries_s: Sequence[float]) -> Self:
        """Fit the parameters to the training split. `boundaries_s` are the validation and test start times."""
        values = series.values[: max(1, int(np.searchsorted(series.times_s, boundaries_s[0])))]
        baseline_errors = np.abs(values[: -device.horizon] - values[device.horizon :, -1:]).sum(axis=0)
        return cls(
            mean=values.mean(axis=0).tolist(),
            std=np.where(np.ptp(values, axis=0) > 1e-100, values.std(axis=0), 1.0).tolist(),
            max_step_s=device.max_step_s or infer_max_step_s(series.times_s[: len(values)]),
            baseline_column=int(baseline_errors.argmin()),
            fitted_span_s=(series.times_s.item(0), boundaries_s[1]),
        )


class ForecastBatch(NamedTuple):
    windows: list[Tensor]  # for each device: by sample, step and input
    targets: Tensor  # by sample and device


class StandardisedSeries:
    """A device's standardised series. A window is identified by its end: the index of its last row."""

    def __init__(self, device: DeviceSpec, raw: TimeSeries, preprocessing: SeriesPreprocessing) -> None:
        self.device, self.raw, self.preprocessing = device, raw, preprocessing
        self.gap_mask = raw.compute_gap_mask(preprocessing.max_step_s, ignore_incomplete_rows=bool(device.max_step_s))
        z_scores = (raw.values - preprocessing.mean) / preprocessing.std
        for value in raw.values[np.abs(z_scores) > _MAX_Z_SCORE][:1]:
            reason = f"has the value {value:g}, more than {_MAX_Z_SCORE:,} standard deviations from the training mean."
            raise InputError(f"{reason} Replace fill values with empty cells.", file=raw.path)
        values = torch.tensor(z_scores, dtype=torch.float32)
        self.inputs, self.target = values[:, :-1].contiguous(), values[:, -1]

    def find_window_ends(self, spans_s: Sequence[Sequence[float]], min_count: int, label: str, hint: str = "") -> Ints:
        """Return the windows that lie, with their targets, within one of `spans_s` and contain no gap.

        Raise InputError, with `label` as the name of the spans, if there are fewer than `min_count`.
        """
        window_length, horizon, segment_ids = self.device.window_length, self.device.horizon, self.gap_mask.cumsum()
        row_ranges = np.searchsorted(self.raw.times_s, spans_s)
        ends = np.hstack([np.arange(start + window_length - 1, stop - horizon) for start, stop in row_ranges])
        ends = ends[segment_ids[ends - window_length + 1] == segment_ids[ends + horizon]]
        if len(ends) >= min_count:
            return np.asarray(ends)
        max_length = max(np.bincount(segment_ids[start:stop], minlength=1).max() for start, stop in row_ranges)
        reason = (
            f"is too short for a window of {window_length}: {label} gives {len(ends)} windows. A window needs "
            f"{window_length + horizon} readings without a gap, and the longest segment has {max_length}. "
            "Reduce `window`, or add readings."
        )
        if gap_count := segment_ids[-1]:
            definition = f"an empty cell, or a step of over {self.preprocessing.max_step_s:g} s"
            reason += f" The series has {gap_count:,} gaps ({definition}); set `max_gap` to allow them."
        raise InputError(f"{reason} {hint}".rstrip(), file=self.raw.path)

    def extract_windows(self, ends: Ints) -> Tensor:
        return self.inputs[ends[:, None] + np.arange(1 - self.device.window_length, 1)]


@dataclass(frozen=True, eq=False)
class ForecastDataset:
    """Samples with one window per device. The getters return unstandardised arrays of shape (sample, device)."""

    device_series: Sequence[StandardisedSeries]
    end_indices: Ints

    def __len__(self) -> int:
        return len(self.end_indices)

    @property
    def target_stds(self) -> Floats:
        """The standard deviation of each device's target in the training split."""
        return np.array([series.preprocessing.std[-1] for series in self.device_series])

    def list_device_windows(self) -> list[tuple[StandardisedSeries, Ints]]:
        return list(zip(self.device_series, self.end_indices.T, strict=True))

    def select_subset(self, indices: Ints | slice) -> ForecastDataset:
        return ForecastDataset(self.device_series, self.end_indices[indices])

    def subsample_evenly(self, max_count: int) -> ForecastDataset:
        return self.select_subset(slice(None, None, math.ceil(len(self) / max_count)))

    def build_batch(self, indices: Ints | slice = slice(None)) -> ForecastBatch:
        windows = self.select_subset(indices).list_device_windows()
        targets = [series.target[ends + series.device.horizon] for series, ends in windows]
        return ForecastBatch([series.extract_windows(ends) for series, ends in windows], torch.stack(targets, dim=1))

    def get_end_times_s(self) -> Floats:
        return np.column_stack([series.raw.times_s[ends] for series, ends in self.list_device_windows()])

    def get_targets(self) -> Floats:
        windows = self.list_device_windows()
        return np.column_stack([series.raw.values[ends + series.device.horizon, -1] for series, ends in windows])

    def get_last_values(self) -> Floats:
        columns = [series.raw.values[:, series.preprocessing.baseline_column] for series in self.device_series]
        return np.column_stack([column[ends] for column, ends in zip(columns, self.end_indices.T, strict=True)])

    def destandardise_forecasts(self, forecasts: Tensor) -> Floats:
        means = [series.preprocessing.mean[-1] for series in self.device_series]
        return np.asarray(self.target_stds * forecasts.numpy() + means)

    def compute_mse(self, forecasts: Floats) -> Floats:
        """Return the standardised MSE by device of `forecasts`, which are in the data's units."""
        return np.asarray(np.square((forecasts - self.get_targets()) / self.target_stds).mean(axis=0))


class DatasetSplits(NamedTuple):
    training: ForecastDataset
    validation: ForecastDataset
    test: ForecastDataset


def split_series_chronologically(
    devices: Sequence[DeviceSpec], raw_series: Sequence[TimeSeries], fractions: Sequence[float], is_time_aligned: bool
) -> DatasetSplits:
    """Divide the readings into training, validation and test splits of the sizes `fractions`, in time order."""
    common_times_s = _find_common_times_s(raw_series) if is_time_aligned else None
    device_series, device_boundaries_s, splits = [], [], []
    for device, raw in zip(devices, raw_series, strict=True):
        times_s = raw.times_s if common_times_s is None else common_times_s
        boundaries_s = times_s.take((np.cumsum(fractions[:2]) * len(times_s) + 1e-9).astype(int), mode="clip").tolist()
        preprocessing = SeriesPreprocessing.from_series(device, raw, boundaries_s)
        device_series.append(StandardisedSeries(device, raw, preprocessing))
        device_boundaries_s.append((-math.inf, *boundaries_s, math.inf))
    hint = _ALIGNMENT_HINT if len(devices) > 1 else ""
    for index, name in enumerate(DatasetSplits._fields):
        device_ends = [
            series.find_window_ends([boundaries_s[index : index + 2]], _MIN_WINDOW_COUNT, f"its {name} split", hint)
            for series, boundaries_s in zip(device_series, device_boundaries_s, strict=True)
        ]
        splits.append(_align_windows(device_series, device_ends, is_time_aligned))
    return DatasetSplits(*splits)


def select_held_out_samples(device_series: Sequence[StandardisedSeries], is_time_aligned: bool) -> ForecastDataset:
    """Return the windows outside the training and validation splits: for the training file, the test split."""
    device_ends, label = [], "the part outside the model's training and validation times"
    for series in device_series:
        start_s, end_s = series.preprocessing.fitted_span_s
        device_ends.append(series.find_window_ends([(-math.inf, start_s), (end_s, math.inf)], 1, label))
    return _align_windows(device_series, device_ends, is_time_aligned)


def _find_common_times_s(raw_series: Sequence[TimeSeries]) -> Floats:
    """Return the times of the sparsest series within the interval that all series cover."""
    start_s, end_s = max(raw.times_s[0] for raw in raw_series), min(raw.times_s[-1] for raw in raw_series)
    clipped_times_s = [raw.times_s[(raw.times_s >= start_s) & (raw.times_s <= end_s)] for raw in raw_series]
    times_s: Floats = min(clipped_times_s, key=len)
    if not len(times_s):
        raise InputError(f"the time ranges of the series do not overlap. {_ALIGNMENT_HINT}", "devices")
    return times_s


def _align_windows(
    device_series: Sequence[StandardisedSeries], device_ends: Sequence[Ints], is_time_aligned: bool
) -> ForecastDataset:
    if not is_time_aligned:
        sample_count = max(map(len, device_ends))
        return ForecastDataset(device_series, np.column_stack([np.resize(ends, sample_count) for ends in device_ends]))
    # Use each device's latest window at the times of the sparsest device. This prevents target leakage between devices.
    times_s = min((series.raw.times_s[ends] for series, ends in zip(device_series, device_ends, strict=True)), key=len)
    latest_rows = [np.searchsorted(series.raw.times_s, times_s, side="right") - 1 for series in device_series]
    is_complete = np.all(list(map(np.isin, latest_rows, device_ends, strict=True)), axis=0)
    if not is_complete.any():
        reason = f"a data split has no timestamp at which all devices have a complete window. {_ALIGNMENT_HINT}"
        raise InputError(reason, "devices")
    return ForecastDataset(device_series, np.column_stack(latest_rows)[is_complete])
