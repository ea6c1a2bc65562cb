"""Sensor recordings from CSV or npz files: column roles, and the grouping of rows into recordings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError, add_error_context
from uavsim.io.csv_cells import is_number
from uavsim.io.csv_layout import ColumnNameIndex, normalize_column_name
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.io.time_units import SECONDS_PER_UNIT, select_subminute_units
from uavsim.learning.labels import normalize_label
from uavsim.learning.sensing.archive import NpzTable
from uavsim.learning.sensing.recordings import UNLABELLED, RecordingDataset, SensorColumns, SensorRecording

MAX_SENSOR_COUNT, MAX_AXIS_COUNT, MAX_CLASS_COUNT = 32, 256, 1000
MAX_READING_MAGNITUDE = 1e15
_DEFAULT_NAMES_BY_ROLE = {  # in the form that `normalize_column_name` returns
    "label": {"label", "activity", "class"},
    "person": {"person", "subject", "personid", "subjectid"},
    "recording": {"recording", "recordingid"},
    "time": {stem + unit for stem in ("time", "timestamp") for unit in ("", *select_subminute_units())},
}
_BRACKETED_SUFFIX = re.compile(r"\s*[(\[].*[)\]]\s*$")
_AXIS_NAME = re.compile(r"(?i)(?P<prefix>[xyz])[\W_]+(?P<tail>\D.+)|(?P<head>.*?)[\W_]*(?P<suffix>[xyz]|\d+)")
_MISSING_LABELS = ("", "na", "n/a", "#n/a", "<na>", "nan", "?")  # "null", "none" and "-" may be classes

type _Table = CsvTable | NpzTable


@dataclass(frozen=True)
class RecordingColumns:
    """The column of each role. A role that is None is looked up by its default names."""

    sensors: SensorColumns | None = None
    label: str | None = None
    targets: tuple[str, ...] | None = None
    time: str | None = None
    time_unit: str | None = None
    rate_hz: float | None = None
    recording: str | None = None
    person: str | None = None


def read_recordings(path: Path, columns: RecordingColumns, *, include_ground_truth: bool = True) -> RecordingDataset:
    """Read the recordings in a CSV or npz file. Labels are read only if `include_ground_truth` is true."""
    target_names = columns.targets or ()
    required_names = [name for names in (columns.sensors or {}).values() for name in names] + list(target_names)
    required_names += filter(None, (getattr(columns, role) for role in _DEFAULT_NAMES_BY_ROLE))
    table = NpzTable(path) if path.suffix.lower() == ".npz" else read_table(path, required_names)
    with add_error_context(file=path):
        roles = {role: getattr(columns, role) or _find_default_column(table, role) for role in _DEFAULT_NAMES_BY_ROLE}
        sensors = columns.sensors or _find_sensors(table, [*filter(None, roles.values()), *target_names])
        axis_names = _list_axis_names(table, sensors, [*target_names, *filter(None, [roles["label"]])])
        values = table.get_matrix([*axis_names, *target_names], allow_missing=True)
        for value in values[np.abs(values) > MAX_READING_MAGNITUDE][:1]:
            reason = f"has the reading {value:g}, and the magnitude limit is {MAX_READING_MAGNITUDE:g}."
            raise InputError(f"{reason} Leave missing readings empty.")
        has_labels = include_ground_truth and not target_names
        classes, labels = _read_labels(table, roles["label"]) if has_labels else ((), None)
        times_s = None if columns.rate_hz else _read_times_s(table, roles["time"], columns.time_unit)
        recordings = []
        for name, person_id, group_rows in _group_rows(table, roles["person"], roles["recording"]):
            for index in np.flatnonzero(np.isnan(values[group_rows]).all(0))[:1]:
                reason = f'has no value in recording "{name}". Add values, or remove that recording or sensor.'
                raise InputError(reason, [*axis_names, *target_names][index])
            for rows in [group_rows] if times_s is None else _sort_rows(table, group_rows, times_s, values, labels):
                row_times_s = np.arange(len(rows)) / (columns.rate_hz or 1) if times_s is None else times_s[rows]
                readings, targets = np.hsplit(values[rows], [len(axis_names)])
                ground_truth = None if labels is None else labels[rows], targets if target_names else None
                recordings.append(SensorRecording(name, person_id, row_times_s, readings, *ground_truth))
    return RecordingDataset(sensors, tuple(recordings), classes, target_names)


def _find_default_column(table: _Table, role: str) -> str | None:
    names, default_names = table.column_names, _DEFAULT_NAMES_BY_ROLE[role]
    if isinstance(table, NpzTable):
        names = [name for name in names if name not in table.sensor_column_names]
        default_names = default_names | {"y"} if role == "label" else default_names
    matches = [name for name in names if normalize_column_name(name) in default_names]
    if len(matches) > 1:
        raise InputError(f"has both {matches[0]} and {matches[1]}. Select one with options.data.{role}.")
    return matches[0] if matches else None


def _find_sensors(table: _Table, assigned_names: Sequence[str]) -> SensorColumns:
    """Group the columns outside `assigned_names` that differ only in their axis, such as acc_x and acc_y."""
    groups: dict[str, list[tuple[int, str, str]]] = {}
    for name in table.sensor_column_names if isinstance(table, NpzTable) else table.column_names:
        if normalize_column_name(name) not in map(normalize_column_name, assigned_names):
            match = _AXIS_NAME.fullmatch(_BRACKETED_SUFFIX.sub("", name))
            sensor, axis = (match["tail"] or match["head"], match["prefix"] or match["suffix"]) if match else (name, "")
            groups.setdefault(sensor.casefold() or "sensor", []).append((len(axis), axis.casefold(), name))
    sensors = {sensor: tuple(name for *_, name in sorted(group)) for sensor, group in groups.items()}
    if isinstance(table, CsvTable):
        # An ungrouped numeric column, such as a trial number, may leak the label. Text columns are ignored.
        ungrouped_names = [names[0] for names in sensors.values() if len(names) == 1]
        if numeric_names := [name for name in ungrouped_names if any(map(is_number, set(table.get_strings(name))))]:
            hint = 'List the sensors in options.data.sensors, as in { accelerometer = ["ax", "ay", "az"] }.'
            raise InputError(f"has numeric columns with an ambiguous role: {', '.join(numeric_names):.400}. {hint}")
        sensors = {sensor: names for sensor, names in sensors.items() if len(names) > 1}
    if not sensors:
        raise InputError(f"has no sensor columns. Its columns are: {', '.join(table.column_names):.400}.")
    return sensors


def _list_axis_names(table: _Table, sensors: SensorColumns, ground_truth_names: Sequence[str]) -> list[str]:
    axis_names = [name for names in sensors.values() for name in names]
    if len(sensors) > MAX_SENSOR_COUNT or len(axis_names) > MAX_AXIS_COUNT:
        limits = f"the limits are {MAX_SENSOR_COUNT} and {MAX_AXIS_COUNT}. List fewer in options.data.sensors"
        raise InputError(f"has {len(sensors)} sensors with {len(axis_names)} axes, and {limits}.")
    find_indices = ColumnNameIndex(table.column_names).find_indices
    for name in ground_truth_names:
        if find_indices(name) and find_indices(name) in map(find_indices, axis_names):
            raise InputError("is both a sensor column and a label or target. Remove it from the sensors.", name)
    return axis_names


def _factorize_cells(cells: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the sorted distinct names and each cell's index into them. "Walk" equals "walk", and "7.0" equals "7"."""
    names_by_key: dict[str, str] = {}
    names_by_cell = {}
    for cell in dict.fromkeys(cells):
        name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell.strip())
        names_by_cell[cell] = names_by_key.setdefault(normalize_label(name), name)
    names = [names_by_key[key] for key in sorted(names_by_key, key=lambda key: key.zfill(20 * key.isdigit()))]
    codes_by_name = {name: code for code, name in enumerate(names)}
    return names, np.array([codes_by_name[names_by_cell[cell]] for cell in cells])


def _read_labels(table: _Table, column: str | None) -> tuple[tuple[str, ...], Ints]:
    """Return the class names, and each row's class index or UNLABELLED."""
    if column is None:
        hint = "Set options.data.label, or options.data.targets for regression."
        raise InputError(f"has no label column. {hint} Its columns are: {', '.join(table.column_names):.400}.")
    names, codes = _factorize_cells(table.get_strings(column))
    is_class = np.array([name.casefold() not in _MISSING_LABELS for name in names])
    classes = tuple(names[index] for index in np.flatnonzero(is_class))
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        hint = "If it contains regression targets, list it in options.data.targets."
        raise InputError(f"has {len(classes)} distinct labels, but must have 2 to {MAX_CLASS_COUNT}. {hint}", column)
    return classes, np.where(is_class, is_class.cumsum() - 1, UNLABELLED)[codes]


def _read_times_s(table: _Table, column: str | None, unit: str | None) -> Floats:
    """Return the times of `column`. Numbers are in `unit`, or else in the unit that ends the column's name."""
    if column is None:
        raise InputError('has no time column. Set options.data.time, or the sample rate: options.data.rate = "50 Hz".')
    times = table.get_times_s(column)
    for row in np.flatnonzero(np.isnan(times))[:1]:
        raise InputError(f"{_format_location(table, row)} has no timestamp. Add it, or remove the row.", column)
    if table.is_date_column(column):
        return times
    words = re.findall(r"[^\W_]+", re.sub(r"(?i)^time[\W_]*(stamp)?", "", column).casefold()) or [""]
    return times * (SECONDS_PER_UNIT[unit] if unit else SECONDS_PER_UNIT.get(words[-1], 1.0))


def _format_location(table: _Table, row: int) -> str:
    return f"{'row' if isinstance(table, NpzTable) else 'line'} {table.line_numbers[row]}"


def _group_rows(
    table: _Table, person_column: str | None, recording_column: str | None
) -> Iterator[tuple[str, str, Ints]]:
    """Yield each recording's name, person id and row indices."""
    group_keys = []
    for column in filter(None, (person_column, recording_column)):
        names, codes = _factorize_cells(table.get_strings(column))
        if names[0] == "":
            raise InputError(f"{_format_location(table, int(codes.argmin()))} is empty. Add a value.", column)
        group_keys.append((names, codes))
    if isinstance(table, NpzTable):
        indices = np.arange(len(table.recording_row_counts))
        names = [] if recording_column else list(map(str, indices))
        group_keys.append((names, indices.repeat(table.recording_row_counts)))
    group_keys = group_keys or [(["0"], np.zeros(len(table), np.int64))]
    key_codes = np.array([codes for _, codes in group_keys])
    row_order = np.lexsort(key_codes[::-1])
    groups = np.split(row_order, np.flatnonzero(np.diff(key_codes[:, row_order]).any(0)) + 1)
    if len(groups) == len(row_order):
        raise InputError(f"has only one row in each of its {len(groups)} recordings. Provide several samples for each.")
    for rows in groups:
        if len(rows) > 1:  # skip single-row groups, such as a totals row
            name_parts = [names[codes[rows[0]]] for names, codes in group_keys if names]
            yield "/".join(name_parts), name_parts[0], rows


def _sort_rows(table: _Table, rows: Ints, times_s: Floats, values: Floats, labels: Ints | None) -> list[Ints]:
    """Split `rows` where the clock restarts with a new label, and sort each segment by time.

    The rows of different sensors may be in consecutive blocks.
    """
    steps_s = np.diff(times_s[rows])
    if (steps_s <= 0).all():
        rows, steps_s = rows[::-1], -steps_s[::-1]
    segments = [rows]
    if labels is not None and not np.isnan(values[rows]).any():
        segments = np.split(rows, np.flatnonzero((steps_s < 0) & (np.diff(labels[rows]) != 0)) + 1)
    for segment in segments:
        for column in values[segment].T:
            sample_rows = segment[~np.isnan(column)]
            steps_s = np.diff(times_s[sample_rows])
            for row in sample_rows[1:][steps_s < 0][:1]:
                hint = "Sort the rows, or set options.data.recording to the column that identifies recordings."
                raise InputError(f"{_format_location(table, row)} is earlier than the previous sample. {hint}")
            if len(steps_s) and not np.median(steps_s):
                location = _format_location(table, sample_rows[steps_s.argmin() + 1])
                hint = "Write more precise times, or set options.data.rate or options.data.recording."
                raise InputError(f"{location} repeats a timestamp, and the median time step is 0 s. {hint}")
    return [segment[times_s[segment].argsort(kind="stable")] for segment in segments]
