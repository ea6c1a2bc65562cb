"""Preprocessing: recordings are resampled and split into windows of intervals, and each interval becomes a spectrum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.learning.sensing.recordings import UNLABELLED, RecordingDataset, SensorColumns, SensorRecording

MAX_RESAMPLED_VALUE_COUNT = 200_000_000  # points × axes
EVALUATION_BATCH_SIZE = 128
MIN_GAP_STEP_COUNT = 5  # a time step is a gap if it exceeds both one interval and this many median periods
_TOLERANCE = 1e-3  # as a fraction of a point or an interval; absorbs the rounding of timestamps


@dataclass(frozen=True)
class SensingPreprocessing:
    """The input and output encoding of a network. An alias is the field's key in model files."""

    sensors: SensorColumns
    interval_s: float
    point_count: Annotated[int, Field(alias="points")]  # per interval
    interval_count: Annotated[int, Field(alias="intervals")]  # per window
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    mean: tuple[float, ...] = ()  # of the training data, for each axis and then each target
    std: Annotated[tuple[float, ...], Field(alias="spread")] = ()

    @property
    def axis_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.sensors.values()))

    @property
    def output_count(self) -> int:
        return len(self.classes or self.targets)

    @property
    def target_mean(self) -> Tensor:
        return torch.tensor(self.mean[sum(self.axis_counts) :])

    @property
    def target_std(self) -> Tensor:
        return torch.tensor(self.std[sum(self.axis_counts) :])

    def destandardise_targets(self, standardised_targets: Tensor) -> Tensor:
        return standardised_targets * self.target_std + self.target_mean


class SensingBatch(NamedTuple):
    spectra: Tensor  # (window, interval, frequency, real and imaginary part of each axis); 0 in padding
    interval_mask: Tensor  # (window, interval); 1, or 0 in the padding of a short window
    targets: Tensor  # class indices of shape (window,), or standardised values of shape (window, interval, target)


@dataclass(frozen=True)
class Augmentation:
    """Standard deviations of the random transformations of each training window."""

    noise_std: float = 0.0  # relative to the standard deviation of each axis
    rotation_std_rad: float = 0.0  # about each axis; all three-axis sensors rotate together
    log_gain_std: float = 0.0  # the gain scales the deviation of each axis from its mean
    log_speed_std: float = 0.0  # time scaling; the window is also shifted by up to half an interval


@dataclass(frozen=True, eq=False)
class WindowDataset:
    """Windows into one concatenated resampled signal. Indexing with a tensor or a slice selects a subset."""

    preprocessing: SensingPreprocessing
    signal: Tensor  # (point, column); the columns are the axes, then the targets
    start_indices: Tensor  # this field and the following ones have one entry per window
    interval_counts: Tensor
    labels: Tensor  # class indices, or UNLABELLED
    recording_indices: Tensor  # indices into `RecordingDataset.entries`
    times_s: Tensor  # start times, on the clock of the recording
    bounds: Tensor  # start index and exclusive end index of the enclosing segment

    def __len__(self) -> int:
        return len(self.start_indices)

    def __getitem__(self, indices: Tensor | slice) -> Self:
        names = ("start_indices", "interval_counts", "labels", "recording_indices", "times_s", "bounds")
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    @property
    def interval_mask(self) -> Tensor:
        """Shape (window, interval); False in padding."""
        return torch.arange(self.preprocessing.interval_count) < self.interval_counts[:, None]

    def build_batch(
        self, indices: Tensor | slice = slice(None), augmentation: Augmentation | None = None
    ) -> SensingBatch:
        windows, preprocessing, augmentation = self[indices], self.preprocessing, augmentation or Augmentation()
        signal, axis_count = windows._gather_signal(augmentation.log_speed_std), sum(preprocessing.axis_counts)
        if augmentation.rotation_std_rad or augmentation.log_gain_std:
            signal[..., :axis_count] = _augment_axes(signal[..., :axis_count], preprocessing.axis_counts, augmentation)
        mean, std = torch.tensor([preprocessing.mean, preprocessing.std])[:, : signal.shape[2]]  # targets are optional
        signal = torch.unflatten((signal - mean) / std, 1, (preprocessing.interval_count, preprocessing.point_count))
        readings, targets = signal[..., :axis_count], signal[..., axis_count:]
        mask = windows.interval_mask.float()
        if augmentation.noise_std:
            readings = readings + augmentation.noise_std * torch.randn(readings.shape)
        spectra = torch.view_as_real(torch.fft.fft(readings * mask[..., None, None], dim=2, norm="ortho"))
        return SensingBatch(spectra.flatten(3), mask, windows.labels if preprocessing.classes else targets.mean(2))

    def iterate_batches(self) -> Iterator[SensingBatch]:
        """Yield all windows in order, without augmentation."""
        for start in range(0, len(self), EVALUATION_BATCH_SIZE):
            yield self.build_batch(slice(start, start + EVALUATION_BATCH_SIZE))

    def collect_interval_targets(self) -> Tensor:
        """Return the standardised regression targets, with one row per unpadded interval."""
        return torch.cat([batch.targets for batch in self.iterate_batches()])[self.interval_mask]

    def _gather_signal(self, log_speed_std: float) -> Tensor:
        """Return the points of each window, randomly scaled and shifted in time if `log_speed_std` is not 0."""
        point_count = self.preprocessing.point_count
        min_indices, max_indices = self.bounds[:, :1], self.bounds[:, 1:] - 1
        starts, offsets = self.start_indices[:, None], torch.arange(self.preprocessing.interval_count * point_count)
        if not log_speed_std:
            return self.signal[torch.minimum(starts + offsets, max_indices)]
        spans = self.interval_counts[:, None] * point_count - 1
        max_speed_factors = (max_indices - min_indices) / spans
        speed_factors = torch.minimum((log_speed_std * torch.randn(starts.shape)).exp(), max_speed_factors)
        shifts = (1 - speed_factors) * spans / 2 + point_count * (torch.rand(starts.shape) - 0.5)
        shifts = shifts.maximum(min_indices - starts).minimum(max_indices - starts - speed_factors * spans)
        positions = shifts + speed_factors * offsets
        lower_indices = (starts + positions.floor().long()).clamp(min_indices, max_indices)
        weights = (positions - positions.floor())[..., None]
        return torch.lerp(self.signal[lower_indices], self.signal[max_indices.minimum(lower_indices + 1)], weights)


def _augment_axes(readings: Tensor, axis_counts: tuple[int, ...], augmentation: Augmentation) -> Tensor:
    """Apply a random gain to each axis of `readings`, and a random rotation to the three-axis sensors."""
    mean = readings.mean(1, keepdim=True)
    readings = mean + (readings - mean) * (augmentation.log_gain_std * torch.randn(mean.shape)).exp()
    rotation_vectors_rad = augmentation.rotation_std_rad * torch.randn(len(readings), 1, 3)
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(rotation_vectors_rad, torch.eye(3)[None]))
    sensor_readings = torch.split(readings, list(axis_counts), 2)
    return torch.cat([values @ rotation if values.shape[2] == 3 else values for values in sensor_readings], 2)


def extract_windows(
    dataset: RecordingDataset, preprocessing: SensingPreprocessing, stride: int | None
) -> WindowDataset:
    """Return a window every `stride` intervals. No window crosses a gap or a label change.

    If `stride` is None, windows tile each segment and the last may be short. A short segment gives one short window.
    """
    interval_s, point_count = preprocessing.interval_s, preprocessing.point_count
    window_length, step_s = preprocessing.interval_count, interval_s / point_count
    signals, rows, offset = [], [], 0
    column_count = sum(preprocessing.axis_counts) + len(dataset.targets)
    for recording_index, recording in enumerate(dataset.entries):
        targets = () if recording.targets is None else recording.targets.T
        columns = [_ZeroOrderHold(recording.times_s, values) for values in (*recording.readings.T, *targets)]
        if (min_period_s := min(column.period_s for column in columns)) > interval_s * (1 + _TOLERANCE):
            reason = f'is shorter than the {min_period_s:g} s between samples of recording "{recording.name}".'
            raise InputError(f"{reason} Increase it, or set time_unit if the times are not in seconds.", "interval")
        for start_s, end_s, label in _iterate_segments(recording, columns, interval_s):
            segment_point_count = math.floor((end_s - start_s) / step_s + _TOLERANCE)
            if (end_offset := offset + segment_point_count) * column_count > MAX_RESAMPLED_VALUE_COUNT:
                reason = f"exceeds the limit of {MAX_RESAMPLED_VALUE_COUNT:,} values after resampling to {step_s:g} s."
                raise InputError(f"{reason} Check time_unit, or reduce points.")
            if not (interval_count := segment_point_count // point_count):
                continue
            edges_s = start_s + step_s * np.arange(segment_point_count + 1)
            signals.append(np.stack([column.resample(edges_s) for column in columns], axis=1, dtype=np.float32))
            last_start = max(0, interval_count - window_length) if stride else interval_count - 1
            for start in range(0, last_start + 1, stride or window_length):
                length, time_s = min(window_length, interval_count - start), start_s + start * interval_s
                rows.append((offset + start * point_count, length, label, recording_index, time_s, offset, end_offset))
            offset = end_offset
    table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 7)
    starts, lengths, labels, indices = table[:, :4].long().T
    signal = torch.from_numpy(np.concatenate(signals)) if signals else torch.zeros(0, column_count)
    return WindowDataset(preprocessing, signal, starts, lengths, labels, indices, table[:, 4], table[:, 5:].long())


def fit_standardisation(windows: WindowDataset) -> SensingPreprocessing:
    """Return the preprocessing of `windows`, with `mean` and `std` fitted to their signal."""
    signal = windows.signal.numpy()
    mean, std = signal.mean(0, dtype=np.float64), signal.std(0, dtype=np.float64)
    std[std <= 1e-6 * np.abs(mean)] = 1.0  # constant columns are not scaled
    return replace(windows.preprocessing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


class _ZeroOrderHold:
    """The samples of one column as a piecewise constant signal. NaN values are skipped."""

    def __init__(self, times_s: Floats, values: Floats) -> None:
        is_sampled = ~np.isnan(values)
        times_s, values = times_s[is_sampled], values[is_sampled]
        self.period_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 0.0
        self.times_s = np.append(times_s, times_s[-1:] + self.period_s)
        self._integral = np.append(0, np.cumsum(values * np.diff(self.times_s)))

    def resample(self, edges_s: Floats) -> Floats:
        """Return the means between consecutive `edges_s`. Averaging preserves integrals and reduces aliasing."""
        means: Floats = np.diff(np.interp(edges_s, self.times_s, self._integral)) / np.diff(edges_s)
        return means

    def find_gaps_s(self, interval_s: float) -> list[tuple[float, float]]:
        """Return the time ranges without data, including those before the first sample and after the last."""
        if not self.period_s:
            return [(-math.inf, math.inf)]
        gap_indices = np.flatnonzero(np.diff(self.times_s) > max(interval_s, MIN_GAP_STEP_COUNT * self.period_s))
        starts_s = [-math.inf, *self.times_s[gap_indices] + self.period_s, self.times_s[-1]]
        return list(zip(starts_s, [self.times_s[0], *self.times_s[gap_indices + 1], math.inf], strict=True))


def _iterate_segments(
    recording: SensorRecording, columns: list[_ZeroOrderHold], interval_s: float
) -> Iterator[tuple[float, float, int]]:
    """Yield (start_s, end_s, label) for each time range in which all `columns` have data and the label is constant."""
    gaps_s = [gap_s for column in columns for gap_s in column.find_gaps_s(interval_s)]
    if (labels := recording.labels) is not None:
        gaps_s += [(time_s, time_s) for time_s in recording.times_s[1:][np.diff(labels) != 0]]
    start_s = -math.inf
    for gap_start_s, gap_end_s in sorted(gaps_s):
        if gap_start_s > start_s:
            row_index = recording.times_s.searchsorted(start_s, side="right") - 1
            yield start_s, gap_start_s, UNLABELLED if labels is None else int(labels[row_index])
        start_s = max(start_s, gap_end_s)
