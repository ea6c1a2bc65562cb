"""One device's time series: CSV input, sorting, and gap detection."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.errors import InputError, format_suggestion
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.io.time_units import SECONDS_PER_DAY

ROW_ORDER = "rows"  # the value of `time` for a file whose rows are sorted and evenly spaced
MAX_ROW_COUNT = 5_000_000
_MAX_MAGNITUDE = 1e100  # limits overflow when values are squared
_LONG_WEEKEND_DAYS = 4


@dataclass(frozen=True)
class SeriesColumns:
    """The columns to read. `time` is one column, a date and a time-of-day column, or empty for detection by name."""

    inputs: tuple[str, ...]
    target: str
    time: tuple[str, ...] = ()
    where: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Complete readings, sorted by time. `values` has one column per input, followed by the target."""

    path: Path
    time_column_names: tuple[str, ...]
    times_s: Floats
    values: Floats
    follows_incomplete_row: Bools  # a row with an empty cell lies between this reading and the previous one
    cleaning_counts: dict[str, int]

    def compute_gap_mask(self, max_step_s: float, *, ignore_incomplete_rows: bool) -> Bools:
        """Return whether a gap precedes each reading."""
        exceeds_step: Bools = np.diff(self.times_s, prepend=self.times_s[:1]) > max_step_s * (1 + 1e-9)
        return exceeds_step if ignore_incomplete_rows else exceeds_step | self.follows_incomplete_row


def read_series(path: Path, columns: SeriesColumns) -> TimeSeries:
    """Sort the rows, average those with equal times, and drop incomplete ones. `cleaning_counts` reports each step."""
    names = [*columns.inputs, columns.target]
    uses_row_order = columns.time == (ROW_ORDER,)
    table = read_table(path, list(dict.fromkeys([*names, *(() if uses_row_order else columns.time), *columns.where])))
    if len(table) > MAX_ROW_COUNT:
        raise InputError(f"has {len(table):,} rows, and the limit is {MAX_ROW_COUNT:,}. Downsample it.", file=path)
    time_columns, row_mask = columns.time or _find_time_columns(table), _filter_rows(table, columns.where)
    values = table.get_matrix(names, allow_missing=True)[row_mask]
    for value in values[np.abs(values) > _MAX_MAGNITUDE][:1]:
        reason = f"has the value {value:g}, and the magnitude limit is {_MAX_MAGNITUDE:g}."
        raise InputError(f"{reason} Leave missing readings empty.", file=path)
    times_s = np.arange(len(values), dtype=np.float64) if uses_row_order else table.get_times_s(*time_columns)[row_mask]
    distinct_indices = [names.index(name) for name in set(names)]
    has_time = ~np.isnan(times_s)
    counts = {
        "rows": len(values),
        "empty_cells": int(np.isnan(values[:, distinct_indices]).sum() + (~has_time).sum()),
        "unsorted_rows": int((np.diff(times_s[has_time]) < 0).sum()),
    }
    times_s, values = _merge_equal_times(times_s[has_time], values[has_time], path)
    is_complete = ~np.isnan(values).any(axis=1)
    if not is_complete.any():
        raise InputError(f"has no row with a time and a number in each of: {', '.join(names)}.", file=path)
    counts |= {"repeated_times": int(has_time.sum()) - len(times_s), "readings": int(is_complete.sum())}
    follows_incomplete_row = np.diff(np.flatnonzero(is_complete), prepend=is_complete.argmax()) > 1
    return TimeSeries(path, time_columns, times_s[is_complete], values[is_complete], follows_incomplete_row, counts)


def infer_max_step_s(times_s: Floats) -> float:
    """Return the longest step that is not a gap: 1.5 median steps, or a long weekend in a series of working days."""
    if len(times_s) < 2:
        return 0.0
    median_step_s = float(np.median(np.diff(times_s)))
    is_daily = abs(median_step_s / SECONDS_PER_DAY - 1) < 0.05
    if is_daily and len(np.unique(np.round((times_s - times_s[0]) / SECONDS_PER_DAY) % 7)) < 7:
        return (_LONG_WEEKEND_DAYS + 0.5) * SECONDS_PER_DAY
    return 1.5 * median_step_s


def _find_time_columns(table: CsvTable) -> tuple[str, ...]:
    if "date" in table and "time" in table:
        return "date", "time"
    names = [name for name in table.column_names if re.search(r"(?<![a-z])(date|time)", name.casefold())]
    if len(names) != 1:
        reason = f'has {"several columns" if names else "no column"} with "date" or "time" in the name.'
        hint = f'Set `time` to one of {", ".join(names or table.column_names)}, or to "{ROW_ORDER}"'
        raise InputError(f"{reason} {hint} if the rows are evenly spaced.", file=table.path)
    return (names[0],)


def _filter_rows(table: CsvTable, where: Mapping[str, str]) -> Bools:
    """Return a mask of the rows that have the value of `where` in each of its columns, ignoring letter case."""
    row_mask = np.ones(len(table), dtype=bool)
    for name, expected in where.items():
        cells = table.get_strings(name)
        choices = sorted({cells[row] for row in np.flatnonzero(row_mask)})
        row_mask &= np.array([cell.casefold() == expected.casefold() for cell in cells])
        if not row_mask.any():
            raise InputError(f'no row has "{expected}". {format_suggestion(expected, choices[:30])}', name, table.path)
    return row_mask


def _merge_equal_times(times_s: Floats, values: Floats, path: Path) -> tuple[Floats, Floats]:
    """Return the sorted distinct times, and for each time the mean of the non-empty cells of each column."""
    row_order = np.lexsort((*values.T, times_s))  # ties are sorted by value, so sums do not depend on the row order
    distinct_times_s, group_starts = np.unique(times_s[row_order], return_index=True)
    values = values[row_order]
    if len(distinct_times_s) == len(times_s):
        return distinct_times_s, values
    has_conflict = (np.fmax.reduceat(values, group_starts) > np.fmin.reduceat(values, group_starts)).any(axis=1)
    if has_conflict.mean() > 0.5:
        hint = "For several stations, choose one with `where`; for a time in two columns, set `time` to both."
        raise InputError(f"has conflicting readings at {has_conflict.mean():.0%} of its timestamps. {hint}", file=path)
    counts = np.add.reduceat(~np.isnan(values), group_starts, dtype=np.float64)
    return distinct_times_s, np.add.reduceat(np.nan_to_num(values), group_starts) / np.where(counts, counts, np.nan)
