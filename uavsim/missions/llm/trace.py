"""The reader of a CSV trace of generations."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError
from uavsim.io.csv_layout import ColumnNameIndex
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.io.time_units import select_subminute_units
from uavsim.missions.llm.config import MAX_TOKEN_COUNT

# Ours, then those of the Azure, BurstGPT, Vidur and Splitwise traces, then those of API logs.
_PROMPT_COLUMNS = (
    *("prompt_tokens", "ContextTokens", "Request tokens", "num_prefill_tokens", "prompt_size"),
    *("input_tokens", "input_length", "prompt_length"),
)
_OUTPUT_COLUMNS = (
    *("output_tokens", "GeneratedTokens", "Response tokens", "num_decode_tokens", "token_size"),
    *("completion_tokens", "output_length"),
)
_TIME_STEMS = ("arrival", "arrival_time", "arrived_at", "time", "timestamp", "arrival_timestamp")
_MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S = 1e9, 1e11
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 40_179, 54_789  # the years 2010 and 2050 in a spreadsheet's day count


class Trace(NamedTuple):
    """The generations of a trace, in the order of the file."""

    prompt_tokens: Ints
    output_tokens: Ints
    arrival_s: Floats  # empty unless the times were requested


def read_trace(path: Path, *, needs_times: bool) -> Trace:
    """Read a trace, without the rows that have no prompt or no output, as the failed requests of public traces do."""
    table = read_table(path, is_header=lambda row: any(map(ColumnNameIndex(row).find_indices, _PROMPT_COLUMNS)))
    prompt_tokens, output_tokens = (_read_token_counts(table, names) for names in (_PROMPT_COLUMNS, _OUTPUT_COLUMNS))
    if not (is_used := (prompt_tokens > 0) & (output_tokens > 0)).any():
        raise InputError("has no row in which both the prompt and the output have at least 1 token.", file=path)
    arrival_s = _read_arrival_times_s(table)[is_used] if needs_times else np.empty(0)
    return Trace(prompt_tokens[is_used], output_tokens[is_used], arrival_s)


def _find_column(table: CsvTable, names: Iterable[str], description: str) -> str:
    if (name := next((name for name in names if name in table), None)) is None:
        reason = f"lacks {description}. Its columns are: {', '.join(table.column_names):.400}."
        raise InputError(reason, file=table.path)
    return name


def _read_token_counts(table: CsvTable, names: Sequence[str]) -> Ints:
    name = _find_column(table, names, f"the column {names[0]}, which may also be named {', '.join(names[1:])}")
    counts = table.get_numbers(name)
    is_invalid = (counts < 0) | (counts > MAX_TOKEN_COUNT) | (counts % 1 != 0)
    table.reject_rows(name, is_invalid, f"but a whole number from 0 to {MAX_TOKEN_COUNT:,} is required.")
    return counts.astype(np.int64)


def _read_arrival_times_s(table: CsvTable) -> Floats:
    """Return the times since the start of the run. Dates and timestamps count from the earliest one."""
    units_s = {"": 1.0} | select_subminute_units()
    unit_s_by_name = {f"{stem}_{unit}".rstrip("_"): units_s[unit] for stem in _TIME_STEMS for unit in units_s}
    name = _find_column(table, unit_s_by_name, "a time column, such as arrival_s or timestamp. Add it, or set llm.rate")
    is_date = table.is_date_column(name)
    times_s = table.get_times_s(name) * (1 if is_date else unit_s_by_name[name])
    table.reject_rows(name, ~(times_s >= 0), "but a date, or a time from 0, is required.")
    reason = "which is too large for a Unix time in its unit. End the column's name in the unit, as in timestamp_ms."
    table.reject_rows(name, times_s > _MAX_UNIX_TIME_S, reason)
    if name == "timestamp" and _MIN_SERIAL_DATE < times_s.min() <= times_s.max() < _MAX_SERIAL_DATE:
        reason = "but a formatted date is required. If these are seconds, name the column timestamp_s."
        table.reject_rows(name, times_s % 1 != 0, reason)
    if is_date or "timestamp" in name or times_s.min() >= _MIN_UNIX_TIME_S:
        return np.round(times_s - times_s.min(), 6)  # a Unix time has no more digits
    return times_s
