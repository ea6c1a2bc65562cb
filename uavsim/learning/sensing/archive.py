"""An npz file of recordings, with the interface of CsvTable."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError, add_error_context
from uavsim.io.csv_layout import ColumnNameIndex
from uavsim.io.numpy_files import read_numpy_arrays

MAX_UNCOMPRESSED_BYTES = 2_000_000_000
_PICKLE_HINT = "Concatenate the recordings into one array X, with their `lengths`, and save text with dtype=str."


class NpzTable:
    """A table of the readings in array `X`, and of each other array with one entry per row or per recording."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with add_error_context(file=path):
            self._arrays = arrays = read_numpy_arrays(path, MAX_UNCOMPRESSED_BYTES, _PICKLE_HINT)
            if "X" not in arrays or arrays["X"].ndim not in (2, 3) or not arrays["X"].size:
                shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "none"
                reason = f"must contain a non-empty 2-D or 3-D array X of readings. Its arrays are: {shapes:.400}."
                raise InputError(reason)
            arrays["X"] = _orient_readings(arrays)
            readings = arrays["X"].reshape(-1, arrays["X"].shape[-1])
            self.recording_row_counts = _read_row_counts(arrays)
            names = arrays.get("X_labels", np.array([f"X.{index}" for index in range(readings.shape[1])]))
            if names.shape != readings.shape[1:] or len(set(names.tolist())) != names.size:
                raise InputError(f"must have a unique name for each of X's {readings.shape[1]} columns.", "X_labels")
            self.sensor_column_names = _convert_to_strings(names)
        self._columns: dict[str, NDArray[Any]] = dict(zip(self.sensor_column_names, readings.T, strict=True))
        for name, array in arrays.items():
            if name not in ("X", "lengths", *self.sensor_column_names) and not name.endswith("_labels"):
                self._columns[name] = array
        self.column_names = list(self._columns)
        self.line_numbers = np.arange(len(readings))

    def __len__(self) -> int:
        return len(self.line_numbers)

    def get_matrix(self, names: Sequence[str], allow_missing: bool = True) -> Floats:
        """Return numeric columns, with NaN for missing samples. `allow_missing` exists only to match CsvTable."""
        columns = [self._find_column(name)[1] for name in names]
        for name, column in zip(names, columns, strict=True):
            if column.dtype.kind not in "fiub" or np.isinf(column).any():
                raise InputError("must contain finite numbers, or NaN for missing samples.", name, self.path)
        return np.stack(columns, axis=1, dtype=np.float64)

    def is_date_column(self, name: str) -> bool:
        """Return whether the column's type is datetime64 or timedelta64, which includes its unit."""
        return self._find_column(name)[1].dtype.kind in "Mm"

    def get_times_s(self, name: str) -> Floats:
        if self.is_date_column(name):
            column = self._find_column(name)[1]
            times_s: Floats = (column - np.zeros((), column.dtype)) / np.timedelta64(1, "s")
            return times_s
        return self.get_matrix([name])[:, 0]

    def get_strings(self, name: str) -> list[str]:
        """Return a column as text. If NAME_labels exists, values are indices into it, and negative values map to ""."""
        name, column = self._find_column(name)
        values, codes = np.unique(column, return_inverse=True)
        strings = _convert_to_strings(values)
        if (labels := self._arrays.get(f"{name}_labels")) is not None and values.dtype.kind in "iuf":
            if labels.ndim != 1 or not np.isin(values[values >= 0], np.arange(labels.size)).all():
                reason = f"must contain 0-based indices into the {labels.size} names of {name}_labels."
                raise InputError(reason, name, self.path)
            label_names = _convert_to_strings(labels)
            strings = [label_names[int(value)] if value >= 0 else "" for value in values]
        return [strings[code] for code in codes.tolist()]

    def _find_column(self, name: str) -> tuple[str, NDArray[Any]]:
        """Return the column's name as spelled in the file, and its values, one per row."""
        name_index = ColumnNameIndex(self.column_names)
        name_index.require_columns([name], self.path)
        name = self.column_names[name_index.find_indices(name)[0]]
        array = self._columns[name]
        if array.size == len(self) and array.squeeze().shape in (array.shape[:1], self._arrays["X"].shape[:-1]):
            return name, array.ravel()
        if array.size == len(self.recording_row_counts):
            return name, array.ravel().repeat(self.recording_row_counts)
        expected = f"one entry for each of {len(self)} rows or of {len(self.recording_row_counts)} recordings"
        raise InputError(f"has the shape {array.shape}, but must have {expected}.", name, self.path)


def _orient_readings(arrays: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """Return X with its sensor axes last. Raise InputError if it may be channels-first and no other array says so."""
    readings = arrays["X"]
    row_count, column_count = readings.shape[-2:]
    if "X_labels" in arrays:
        is_channels_first = arrays["X_labels"].size == row_count != column_count
        return readings.swapaxes(-1, -2) if is_channels_first else readings
    has_row_array = readings.ndim == 3 and any(
        array.shape == readings.shape[:2] for name, array in arrays.items() if name != "y"
    )
    if row_count < column_count and not has_row_array:
        reason = f"has the shape {readings.shape}, which means {row_count} samples of {column_count} sensor axes."
        raise InputError(f"{reason} Save X.swapaxes(-1, -2), or name each sensor axis in an array X_labels.", "X")
    return readings


def _read_row_counts(arrays: dict[str, NDArray[Any]]) -> Ints:
    """Return each recording's row count: the array `lengths`, validated, or else the count that X's shape implies."""
    shape = arrays["X"].shape
    default_counts = np.full(shape[0], shape[1]) if len(shape) == 3 else np.array(shape[:1])
    counts, total_count = arrays.get("lengths", default_counts).ravel(), default_counts.sum()
    if len(shape) == 3 and not np.array_equal(counts, default_counts):
        raise InputError(
            f"conflicts with the three-dimensional X of shape {shape}. Remove it, and pad X with NaN.", "lengths"
        )
    if counts.dtype.kind not in "iuf" or not ((counts > 0) & (counts <= total_count)).all() or (counts % 1).any():
        raise InputError("must contain each recording's row count in X, as a positive integer.", "lengths")
    if counts.sum() != total_count:
        raise InputError(f"sums to {counts.sum():.0f}, but X has {total_count} rows. Make them equal.", "lengths")
    return counts.astype(np.int64)


def _convert_to_strings(array: NDArray[Any]) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in array.tolist()]
