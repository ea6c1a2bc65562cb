"""Reading time series, and extracting windows from them."""

import numpy as np
import pandas as pd
import pytest

from uavsim.errors import InputError
from uavsim.learning.split.series import SeriesColumns, read_series
from uavsim.learning.split.windows import DeviceSpec, select_held_out_samples, split_series_chronologically

OXYGEN_COLUMNS = SeriesColumns(("oxy",), "oxy")


@pytest.fixture
def read_lines(tmp_path):
    def write_and_read_series(lines, columns=OXYGEN_COLUMNS):
        (path := tmp_path / "series.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return read_series(path, columns)

    return write_and_read_series


def make_lines(times, empty_times=()):
    """Return CSV lines in which each value equals its time, so that a window identifies its source rows."""
    return ["time,oxy", *(f"{time},{'' if time in empty_times else time}" for time in times)]


def split_series(*series, window=4, horizon=1, max_step_s=None, align_by_time=True):
    devices = [DeviceSpec(OXYGEN_COLUMNS, window, horizon, 1, 4, 4, max_step_s)] * len(series)
    return split_series_chronologically(devices, series, (0.6, 0.1, 0.3), align_by_time)


def extract_windows(samples, device=0):
    """Return each window followed by its target, in the data's original units."""
    batch, preprocessing = samples.build_batch(), samples.device_series[device].preprocessing
    standardized_values = np.column_stack([batch.windows[device][:, :, 0], batch.targets[:, device]])
    return np.round(standardized_values * preprocessing.std[0] + preprocessing.mean[0], 2)


def test_empty_cells_repeated_times_and_unsorted_rows_are_cleaned_and_counted(read_lines):
    series = read_lines(["time,oxy", "0,1", "2,3", "1,2", "2,5", "3,", "4,NA", "4,7", ",9", "5,8"])
    assert (series.times_s.tolist(), series.values[:, 0].tolist()) == ([0, 1, 2, 4, 5], [1, 2, 4, 7, 8])
    assert series.follows_incomplete_row.tolist() == [False, False, False, True, False]
    expected_counts = {"rows": 9, "empty_cells": 3, "unsorted_rows": 1, "repeated_times": 2, "readings": 5}
    assert series.cleaning_counts == expected_counts


@pytest.mark.parametrize(
    "lines",
    [
        ["station,date,time,oxy", "low,8/23/2012,23:55:00,7.5", "low,8/24/2012,00:00:00,7.25"],
        ["\ufeffSonde 3", "", "Date Time;OXY", "23.08.2012 23:55;7,5", "", "24.08.2012 00:00;7,25"],
        ["oxy\ttimestamp", "7.25\t2012-08-24T00:00:00Z", "7.5\t2012-08-23T23:55:00Z"],
    ],
)
def test_time_columns_are_detected_in_each_dialect(read_lines, lines):
    series = read_lines(lines)
    assert (series.times_s.tolist(), series.values[:, 0].tolist()) == ([1345766100, 1345766400], [7.5, 7.25])


def test_stations_in_one_file_are_never_averaged(read_lines):
    lines = ["site,time,oxy", "a,0,1", "b,0,5", "a,1,2", "b,1,6"]
    with pytest.raises(InputError, match="choose one with `where`"):
        read_lines(lines)
    assert read_lines(lines, SeriesColumns(("oxy",), "oxy", where={"site": "B"})).values[:, 0].tolist() == [5, 6]
    with pytest.raises(InputError, match=r'no row has "c"\. Choose from: a, b'):
        read_lines(lines, SeriesColumns(("oxy",), "oxy", where={"site": "c"}))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time,temp,pH", "0,1,2"], "oxy.*time, temp, pH"),
        (["day,oxy", "0,1"], 'Set `time` to one of day, oxy, or to "rows"'),
        (["start time,end time,oxy", "0,1,1"], "several columns"),
        (["time,oxy", "0,", "1,"], "no row with a time and a number"),
        (["time,oxy", "0,1", "1,high"], 'line 3 has "high"'),
        (["time,oxy", "0,1", "1,1e300"], r"value 1e\+300, and the magnitude limit"),
    ],
)
def test_invalid_series_is_rejected(read_lines, lines, message):
    with pytest.raises(InputError, match=message):
        read_lines(lines)


@pytest.mark.parametrize("row_count", [1, 2, 30, 60])
def test_series_shorter_than_window_is_rejected(read_lines, row_count):
    with pytest.raises(InputError, match="too short for a window of 4"):
        split_series(read_lines(make_lines(range(row_count))))


def test_fill_value_is_rejected_and_constant_series_is_accepted(read_lines):
    with pytest.raises(InputError, match=r"has the value 9\.97e\+36, more than 1,000,000 standard deviations"):
        split_series(read_lines([*make_lines(range(200)), "200,9.97e36"]))
    assert (
        extract_windows(split_series(read_lines(["time,oxy", *(f"{time},0.1" for time in range(200))])).test) == 0.1
    ).all()


@pytest.mark.parametrize("seed", range(10))
def test_windows_cross_no_gap_or_split_boundary(read_lines, seed):
    rng = np.random.default_rng(seed)
    window, horizon = int(rng.integers(1, 5)), int(rng.integers(1, 3))
    file_times = rng.permutation([time for time in range(400) if rng.random() > 0.04]).tolist()
    empty_times = set(file_times[:15])
    splits = split_series(
        read_lines(make_lines(file_times + file_times[20:30], empty_times)), window=window, horizon=horizon
    )
    times = sorted(set(file_times) - empty_times)
    boundaries = (0, len(times) * 6 // 10, len(times) * 7 // 10, len(times))
    for samples, start_index, stop_index in zip(splits, boundaries, boundaries[1:], strict=False):
        split_times = set(times[start_index:stop_index])
        starts = [time for time in sorted(split_times) if split_times.issuperset(range(time, time + window + horizon))]
        assert extract_windows(samples).tolist() == [[*range(t, t + window), t + window - 1 + horizon] for t in starts]
    preprocessing = splits.test.device_series[0].preprocessing
    assert (preprocessing.mean[0], preprocessing.std[0]) == pytest.approx(
        (np.mean(times[: boundaries[1]]), np.std(times[: boundaries[1]]))
    )
    held_out_samples = select_held_out_samples(splits.test.device_series, True)
    assert held_out_samples.end_indices.tolist() == splits.test.end_indices.tolist()


def test_working_day_series_has_gaps_only_at_missing_week_and_empty_cell(read_lines):
    days = pd.bdate_range("2020-01-06", periods=300).delete([4, 12, 50, 51, 52, 53, 54])
    series = read_lines(["Date,oxy", *(f"{day:%Y-%m-%d},{'' if row == 100 else row}" for row, day in enumerate(days))])
    assert series.values[split_series(series).training.device_series[0].gap_mask, 0].tolist() == [48, 101]


def test_missing_day_in_daily_series_is_a_gap_unless_within_max_step(read_lines):
    days = pd.date_range("2020-01-06", periods=200).delete(20)
    series = read_lines(["Date,oxy", *(f"{day:%Y-%m-%d},{row}" for row, day in enumerate(days))])
    for max_step_s, expected_gap_count in ((None, 1), (172_800, 0)):
        assert split_series(series, max_step_s=max_step_s).test.device_series[0].gap_mask.sum() == expected_gap_count


def test_devices_with_different_rates_do_not_leak_targets(read_lines):
    for samples in split_series(read_lines(make_lines(range(3, 1500, 2))), read_lines(make_lines(range(100, 2000, 7)))):
        fast_windows, slow_windows = extract_windows(samples, 0), extract_windows(samples, 1)
        assert set(slow_windows[:, -2] - fast_windows[:, -2]) == {0, 1}
        assert (fast_windows[:, -1] > slow_windows[:, -2]).all()


def test_disjoint_series_can_be_aligned_by_order(read_lines):
    series = read_lines(make_lines(range(200))), read_lines(make_lines(range(1000, 1100)))
    with pytest.raises(InputError, match=r'do not overlap.* set align = "order"'):
        split_series(*series)
    test_samples = split_series(*series, align_by_time=False).test
    assert set(extract_windows(test_samples, 0)[:, -1]) == set(range(144, 200))
    assert set(extract_windows(test_samples, 1)[:, -1]) == set(range(1074, 1100))
