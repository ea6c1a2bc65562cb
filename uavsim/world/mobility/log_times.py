"""The times of a flight log's rows, and the clock to which they refer."""

import re
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.io.csv_dates import MINUTES_SECONDS_PATTERN, parse_timestamps_s
from uavsim.io.csv_table import CsvTable
from uavsim.io.time_units import SECONDS_PER_DAY
from uavsim.scenario.log_columns import LogColumnsConfig
from uavsim.world.mobility.log_columns import (
    AIRDATA_UTC_COLUMN,
    CLIP_MAGNITUDE,
    LogColumn,
    LogDialect,
    reject_unused_key,
)
from uavsim.world.mobility.recording import BOOT_CLOCK, RUN_CLOCK, UTC_CLOCK

MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S = 1e9, 4e9  # the years 2001 to 2096
_LOGGING_CLOCK = "the start of logging"
_MAX_WRAPPED_GAP_S = 600  # between consecutive rows of mm:ss, for 59:59 to 00:00 to count as the next hour
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])(:[0-5]\d){1,2}( [AP]M)?")


class LogTimes(NamedTuple):
    times_s: Floats  # by row; NaN if the cell is empty
    clock_name: str
    clock_offset_s: float = 0.0  # the clock's value at time 0


class LogTimeReader:
    def __init__(self, table: CsvTable, column: LogColumn, config: LogColumnsConfig, dialect: LogDialect) -> None:
        self._table, self._column, self._config, self._dialect = table, column, config, dialect

    def read_times(self, *, is_geodetic: bool, needs_alignment: bool) -> LogTimes:
        """Return the times. An autopilot's clock is related to UTC only if `needs_alignment`."""
        column = self._column
        if self._table.is_date_column(column.name):
            return self._read_calendar_times(column.name)
        reject_unused_key(self._config, "date", f"{column.name} contains numbers, not times of day")
        ticks = self._table.get_numbers(column.name, allow_missing=is_geodetic or "xy_valid" in self._table)
        ticks.clip(-CLIP_MAGNITUDE, CLIP_MAGNITUDE, out=ticks)
        first_tick = float(np.nan_to_num(np.fmin.reduce(ticks)))
        default_factors = [1e-6] if self._dialect == "px4" else [1, 1e-3, 1e-6, 1e-9]
        factors = [column.unit_factor] if column.unit_factor else default_factors
        for factor in factors:
            if self._dialect == "gpx" or MIN_UNIX_TIME_S <= first_tick * factor <= _MAX_UNIX_TIME_S:
                return LogTimes((ticks - first_tick) * factor, UTC_CLOCK, first_tick * factor)
        if len(factors) > 1 and (column.stem == "timestamp" or re.search(r"[(\[]", column.name)):
            raise InputError('has an unknown unit. Set mobility.columns.time_unit, such as "s" or "ms".', column.name)
        times_s = np.multiply(ticks, factors[0], out=ticks)
        if self._dialect == "generic":
            return LogTimes(times_s, _LOGGING_CLOCK if is_geodetic else RUN_CLOCK)
        return self._relate_to_wall_clock(times_s) if needs_alignment else LogTimes(times_s, BOOT_CLOCK)

    def _read_calendar_times(self, name: str) -> LogTimes:
        has_date_column = bool(self._config.date or "date" in self._table)
        if not MINUTES_SECONDS_PATTERN.match(first_cell := self._table.get_first_cell(name)):
            reject_unused_key(self._config, "time_unit", f"{name} contains dates or times of day")
        elif self._is_minutes_seconds(first_cell, has_date_column=has_date_column):
            reject_unused_key(self._config, "date", f"{name} contains minutes and seconds")
            return LogTimes(self._read_minutes_seconds_s(name), _LOGGING_CLOCK)
        times_s, clock = self._table.get_times_s(name), UTC_CLOCK
        has_time = ~np.isnan(times_s)
        if np.abs(times_s[has_time]).max() > 2 * SECONDS_PER_DAY:
            reject_unused_key(self._config, "date", f"{name} already includes dates")
        elif has_date_column:
            times_s = self._table.get_times_s(str(self._config.date or "date"), name)
        else:
            times_s[has_time], clock = np.unwrap(times_s[has_time], period=SECONDS_PER_DAY), "midnight"
        start_s = float(np.nan_to_num(np.fmin.reduce(times_s)))
        return LogTimes((times_s - start_s).round(6), clock, start_s)  # a float64 resolves Unix time to 0.2 us

    def _is_minutes_seconds(self, first_cell: str, *, has_date_column: bool) -> bool:
        """Return whether a column of cells such as "05:30" is mm:ss, as opposed to hh:mm."""
        name, unit = self._column.name, self._config.time_unit
        if unit in ("s", "min"):
            return unit == "s"
        if match := re.search(r"(?i)h:m|m:s", name):
            return match[0].casefold() == "m:s"
        if unit is None:
            cells = self._table.get_strings(name)
            fields = [match.groups() for cell in cells if (match := MINUTES_SECONDS_PATTERN.match(cell))]
            if any(int(first) > 24 or len(second) > 2 for first, second in fields):
                return True
            if has_date_column:
                return False
            if any(int(first) == 0 for first, _ in fields) and not any(int(first) == 23 for first, _ in fields):
                return True  # an elapsed time
        hint = 'Set mobility.columns.time_unit to "s" for mm:ss, or to "min" for hh:mm.'
        raise InputError(f'has "{first_cell}", which may be mm:ss or hh:mm. {hint}', name)

    def _read_minutes_seconds_s(self, name: str) -> Floats:
        times_s = self._table.get_minutes_seconds_s(name)
        valid_times_s = times_s[has_time := ~np.isnan(times_s)]
        if (np.diff(valid_times_s) % 3600 < _MAX_WRAPPED_GAP_S).all():  # a spreadsheet's mm:ss.0 omits the hours
            times_s[has_time] = np.unwrap(valid_times_s, period=3600) if valid_times_s.max() < 3600 else valid_times_s
        return times_s

    def _relate_to_wall_clock(self, times_s: Floats) -> LogTimes:
        """Return `times_s` with the wall clock's value at the autopilot's boot, if the log has a wall clock."""
        if self._dialect == "px4" and "time_utc_usec" in self._table:
            utc_s = self._table.get_numbers("time_utc_usec", allow_missing=True) / 1e6
            if len(offsets_s := (utc_s - times_s)[(utc_s > MIN_UNIX_TIME_S) & ~np.isnan(times_s)]):
                return LogTimes(times_s, UTC_CLOCK, float(np.median(offsets_s)))
        elif self._dialect == "airdata":
            utc_s, clock = self._read_airdata_wall_clock()
            # Timestamps are truncated to seconds or minutes, so the largest offset is the most accurate.
            if not np.isnan(offset_s := np.fmax.reduce(utc_s - times_s)):
                return LogTimes(times_s, clock, float(offset_s))
        return LogTimes(times_s, BOOT_CLOCK)

    def _read_airdata_wall_clock(self) -> tuple[Floats, str]:
        try:
            return self._table.get_times_s(AIRDATA_UTC_COLUMN), UTC_CLOCK
        except InputError:  # the date is ambiguous, but logs of one day can be aligned by time of day
            cells = self._table.get_strings(AIRDATA_UTC_COLUMN)
            dates, _, times_of_day = zip(*(cell.partition(" ") for cell in cells), strict=True)
            if len(set(dates)) > 1 or not all(map(_TIME_OF_DAY.fullmatch, set(times_of_day))):
                raise
            return parse_timestamps_s(list(times_of_day)), f"midnight on {dates[0]}"
