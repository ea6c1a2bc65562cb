"""Resampling, windows and spectra, compared with closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from uavsim.errors import InputError
from uavsim.learning.loop import use_torch_seed
from uavsim.learning.sensing.recordings import RecordingDataset, SensorRecording
from uavsim.learning.sensing.windows import Augmentation, SensingPreprocessing, extract_windows, fit_standardisation


def make_windows(times_s, readings, labels=None, stride=None, targets=None):
    """Return unstandardised windows of four intervals, each of 1 s and 10 points."""
    readings = np.reshape(readings, (len(times_s), -1)).astype(float)
    sensors = {"sensor": tuple("xyz"[: readings.shape[1]])}
    classes, target_names = (("a", "b"), ()) if targets is None else ((), ("value",))
    column_count = readings.shape[1] + len(target_names)
    mean, std = (0.0,) * column_count, (1.0,) * column_count
    preprocessing = SensingPreprocessing(sensors, 1.0, 10, 4, classes, target_names, mean, std)
    recording = SensorRecording("one", "one", np.asarray(times_s, float), readings, labels, targets)
    return extract_windows(RecordingDataset(sensors, (recording,), classes, target_names), preprocessing, stride)


def reconstruct_signals(batch):
    spectra = torch.view_as_complex(batch.spectra.unflatten(3, (-1, 2)))
    return torch.fft.ifft(spectra, dim=2, norm="ortho").real.flatten(1, 2)


@pytest.mark.parametrize("rate_hz", [47, 100, 333])
def test_sinusoid_spectrum_is_independent_of_sample_rate(rate_hz):
    times_s = np.arange(4 * rate_hz) / rate_hz
    spectra = make_windows(times_s, np.cos(2 * np.pi * 2 * times_s)).build_batch().spectra
    expected = np.zeros(10)
    expected[[2, 8]] = np.sqrt(10) / 2 * np.sinc(0.2)  # averaging over 0.1 s attenuates 2 Hz by sinc(0.2)
    assert spectra.norm(dim=3)[0].numpy() == pytest.approx(np.tile(expected, (4, 1)), abs=0.03)


def test_columns_with_different_sample_rates_are_resampled():
    times_s = np.arange(400) / 100
    readings = np.column_stack([np.ones(400), np.where(np.arange(400) % 50, np.nan, times_s)])
    signal = reconstruct_signals(make_windows(times_s, readings).build_batch())[0]
    assert signal.numpy() == pytest.approx(np.column_stack([np.ones(40), np.arange(40) // 5 / 2]), abs=1e-5)


def test_windows_do_not_cross_gaps_or_label_changes():
    times_s = np.concatenate([np.arange(110), np.arange(200, 225)]) / 10
    windows = make_windows(times_s, times_s, labels=(times_s >= 6).astype(int), stride=1)
    assert windows.times_s.tolist() == [0, 1, 2, 6, 7, 20]
    assert windows.labels.tolist() == [0, 0, 0, 1, 1, 1]
    batch = windows.build_batch()
    assert batch.interval_mask[-1].tolist() == [1, 1, 0, 0]
    assert not batch.spectra[-1, 2:].any()
    with use_torch_seed(0):
        augmented_batch = windows.build_batch(torch.arange(5).repeat(50), Augmentation(log_speed_std=0.5))
    sampled_times_s = reconstruct_signals(augmented_batch).view(50, 5, -1)
    assert sampled_times_s[:, :3].min() > -1e-4
    assert sampled_times_s[:, :3].max() < 5.901
    assert sampled_times_s[:, 3:].min() > 5.999
    assert sampled_times_s[:, 3:].max() < 10.901
    speed_factors = 10 * sampled_times_s.diff(dim=2)
    assert speed_factors.std(2).max() < 1e-3 < 0.1 < speed_factors.std()


def test_non_overlapping_windows_contain_each_interval_mean_once():
    times_s = np.arange(200) / 20
    targets = make_windows(times_s, times_s, targets=times_s[:, None]).collect_interval_targets()
    assert targets.ravel().tolist() == pytest.approx(np.arange(10) + 0.475)


def test_unix_timestamps_do_not_lose_precision():
    times_s, readings = np.arange(400) / 50, np.random.default_rng(0).normal(size=400)
    expected, actual = (make_windows(start_s + times_s, readings).build_batch() for start_s in (0, 1.7e9))
    torch.testing.assert_close(actual.spectra, expected.spectra, atol=1e-3, rtol=0)


def test_rotation_preserves_norms_and_gain_preserves_means():
    windows = make_windows(np.arange(40) / 10, np.random.default_rng(0).normal(size=(40, 3)))
    with use_torch_seed(0):
        original_signal, rotated_signal, scaled_signal = (
            reconstruct_signals(windows.build_batch(augmentation=augmentation))
            for augmentation in (None, Augmentation(rotation_std_rad=1), Augmentation(log_gain_std=0.5))
        )
    assert min((original_signal - rotated_signal).abs().mean(), (original_signal - scaled_signal).abs().mean()) > 0.1
    torch.testing.assert_close(rotated_signal.norm(dim=2), original_signal.norm(dim=2))
    torch.testing.assert_close(scaled_signal.mean(1), original_signal.mean(1))


def test_standardisation_handles_constant_axes():
    readings = np.column_stack([np.random.default_rng(0).normal(1000, 5, 40), np.full(40, 9.81), np.zeros(40)])
    windows = make_windows(np.arange(40) / 10, readings)
    signal = reconstruct_signals(replace(windows, preprocessing=fit_standardisation(windows)).build_batch())[0]
    assert signal.mean(0).tolist() == pytest.approx([0, 0, 0], abs=1e-4)
    assert signal.std(0, correction=0).tolist() == pytest.approx([1, 0, 0], abs=1e-4)


def test_millisecond_times_without_time_unit_are_rejected():
    with pytest.raises(InputError, match=r"20 s between samples.*time_unit"):
        make_windows(np.arange(100) * 20, np.ones(100))
