"""The reader for all of users' CSV files. docs/reference/flight-files.md lists the accepted formats."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError, add_error_context
from uavsim.io.csv_cells import MISSING_VALUES, CellError, is_number, parse_numbers, reject_cells
from uavsim.io.csv_dates import (
    DATE_PATTERN,
    INVALID_TIME_REASON,
    parse_minutes_seconds_s,
    parse_timestamps_s,
    try_parse_timestamps_s,
)
from uavsim.io.csv_layout import ColumnNameIndex, CsvLayout, HeaderPredicate, detect_layout, normalize_column_name
from uavsim.io.csv_rows import parse_rows
from uavsim.io.text import read_head
from uavsim.io.time_units import SECONDS_PER_DAY

_UNIX_EPOCH_SERIAL_DATE = 25_569  # spreadsheets count days from 1900


def read_table(
    path: Path,
    required_columns: Sequence[str] = (),
    *,
    is_header: HeaderPredicate | None = None,
    require_header: bool = True,
    first_column_number: int = 0,
    header_hint: str = "Add a header row.",
) -> CsvTable:
    """Read the table in a CSV file, skipping titles, comments and empty rows.

    The header is the row that has all `required_columns`, or else satisfies `is_header`, or else the first full row.
    Without a header, the columns are named by number, from `first_column_number`.
    """

    def has_required_columns(row: list[str]) -> bool:
        return len(row) >= len(required_columns) and all(map(ColumnNameIndex(row).find_indices, required_columns))

    with add_error_context(file=path):
        is_header = has_required_columns if required_columns else is_header
        layout = detect_layout(read_head(path), is_header, require_header=require_header)
        if require_header and not layout.header_line:
            raise InputError(f"has no header: line {layout.skip_line_count + 1} contains data. {header_hint}")
        if not layout.header_line:
            numbered_names = [str(int(name) + first_column_number) for name in layout.column_names]
            layout = layout._replace(column_names=numbered_names)
        ColumnNameIndex(layout.column_names).require_columns(required_columns)
        return CsvTable(path, layout)


class CsvTable:
    """A table whose columns are converted to numbers, strings or times on demand. Errors name file, column and line."""

    def __init__(self, path: Path, layout: CsvLayout, frame: pd.DataFrame | None = None) -> None:
        self._is_text_file = frame is None
        self.path, self._layout, self._name_index = path, layout, ColumnNameIndex(layout.column_names)
        # Locales that separate cells with semicolons group thousands with points, so ";" has no default mark.
        self._default_mark = None if layout.separator == ";" else "."
        decimal_mark = "," if layout.decimal_marks == {","} and layout.separator != "," else "."
        # The dtype kinds that pandas has parsed correctly: floats only if the decimal mark is certain.
        is_mark_certain = layout.decimal_marks == {decimal_mark} if layout.decimal_marks else bool(self._default_mark)
        self._parsed_kinds = "iuf" if is_mark_certain else "iu"
        frame = parse_rows(path, layout, decimal=decimal_mark) if frame is None else frame
        self._frame = frame.dropna(how="all") if frame[0].hasnans else frame
        if self._frame.empty:
            raise InputError("has a header but no rows. Add the data below it.")
        self._string_cache: dict[int, list[str]] = {}
        self.column_names = [  # verbatim, without unnamed columns such as an index
            name
            for index, name in enumerate(layout.column_names)
            if name and (layout.header_line or frame[index].count())
        ]

    @classmethod
    def from_columns(cls, path: Path, columns: Mapping[str, ArrayLike]) -> Self:
        """Return a table of numeric `columns` that were read from another format. Its lines are numbered from 1."""
        frame = pd.DataFrame(dict(enumerate(columns.values())))
        frame.index += 1
        return cls(path, CsvLayout(",", list(columns), ",".join(columns), 0, {"."}), frame)

    @cached_property
    def line_numbers(self) -> Ints:
        return self._frame.index.to_numpy(np.int64)

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: str) -> bool:
        return bool(self._name_index.find_indices(name))

    def get_column_name(self, number: int) -> str:
        """Return the name of the column with `number`, counted from 1."""
        if number > len(names := self._layout.column_names) or not names[number - 1]:
            cause = f"it has {len(names)} columns" if number > len(names) else "that cell of the header is empty"
            raise InputError(f"has no column {number}: {cause}.", file=self.path)
        if is_number(name := names[number - 1]) and self._layout.header_line and name != str(number - 1):
            reason = f"line {self._layout.skip_line_count} mixes numbers and text, so it is neither a header nor data."
            raise InputError(f"{reason} Correct or remove it.", file=self.path)
        return name

    def get_numbers(self, name: str, allow_missing: bool = False) -> Floats:
        """Return a column of finite numbers. With `allow_missing`, empty and NA cells are NaN."""
        with self._locate_errors(name):
            if (column := self._get_column(name)).dtype.kind in self._parsed_kinds:
                values = column.to_numpy(np.float64, copy=True)
                is_invalid = np.isinf(values) if allow_missing else ~np.isfinite(values)
            else:
                cells = self.get_strings(name)
                values = parse_numbers(cells, self._layout.decimal_marks, self._default_mark)
                is_invalid = ~np.isfinite(values)
                for row_index in np.flatnonzero(is_invalid & allow_missing):
                    is_invalid[row_index] = cells[row_index].casefold() not in MISSING_VALUES
            reject_cells(is_invalid, "but a finite number is required, such as 1234.5.")
        return values

    def get_matrix(self, names: Sequence[str], allow_missing: bool = False) -> Floats:
        """Return `get_numbers` for each of `names`, indexed by row and column."""
        self._cache_strings([name for name in names if self._get_column(name).dtype.kind not in self._parsed_kinds])
        values = np.empty((len(self), len(names)), order="F")
        for index, name in enumerate(names):
            values[:, index] = self.get_numbers(name, allow_missing)
        return values

    def get_strings(self, name: str) -> list[str]:
        """Return a column's cells verbatim, except for surrounding whitespace."""
        self._cache_strings([name])
        return list(self._string_cache[self._find_index(name)])

    def factorize_column(self, name: str) -> tuple[Ints, list[str]]:
        """Return each row's label index, and the labels in case-insensitive natural order: "uav2" before "UAV10"."""
        is_numeric = (column := self._get_column(name)).dtype.kind in "iuf"
        index = self._find_index(name)
        codes, labels = pd.factorize(column if is_numeric else self._read_verbatim([index])[index])
        with self._locate_errors(name):
            reject_cells(codes < 0, "but a label is required.")
        sort_keys = labels if is_numeric else list(map(_build_sort_key, labels))
        _, first_indices, ranks = np.unique(sort_keys, return_index=True, return_inverse=True)
        return ranks[codes], [str(label).strip() for label in labels[first_indices]]

    def get_times_s(self, name: str, time_of_day_column: str | None = None) -> Floats:
        """Return dates as Unix times, numbers unchanged, and NaN for empty cells. Add `time_of_day_column` if given."""
        is_date_column = self.is_date_column(name)
        if self._has_serial_dates(name) or (time_of_day_column and not is_date_column):
            days = self.get_numbers(name, allow_missing=True) - _UNIX_EPOCH_SERIAL_DATE
            times_s = (days * SECONDS_PER_DAY).round(3)
        else:
            times_s = self._parse_timestamps_s(name) if is_date_column else self.get_numbers(name, allow_missing=True)
        if not time_of_day_column:
            return times_s
        with self._locate_errors(time_of_day_column):
            cells = self.get_strings(time_of_day_column)
            is_invalid = [not re.match(r"\d\d?:", cell) and cell.casefold() not in MISSING_VALUES for cell in cells]
            reject_cells(is_invalid, INVALID_TIME_REASON)
        return times_s + self._parse_timestamps_s(time_of_day_column)

    def get_minutes_seconds_s(self, name: str) -> Floats:
        """Return a column of mm:ss in seconds, with NaN for empty cells."""
        with self._locate_errors(name):
            return parse_minutes_seconds_s(self.get_strings(name))

    def reject_rows(self, name: str, is_invalid: ArrayLike, reason: str) -> None:
        """Raise InputError with `reason` for the first row where `is_invalid` is true, quoting column `name`."""
        with self._locate_errors(name):
            reject_cells(is_invalid, reason)

    def get_first_cell(self, name: str) -> str:
        """Return the first cell of a column that has a value, or "" if there is none."""
        cells = (str(cell).strip() for cell in self._get_column(name).to_numpy(object))
        return next((cell for cell in cells if cell.casefold() not in MISSING_VALUES), "")

    def is_date_column(self, name: str) -> bool:
        """Return whether `get_times_s` reads the column as dates or times of day, rather than as numbers."""
        column = self._get_column(name)
        if column.dtype.kind in "iuf" and not 19000101 <= column.min() <= column.max() <= 21001231:
            return self._has_serial_dates(name)
        first_cell = self.get_first_cell(name).removesuffix(".0")
        if re.fullmatch(r"(19|20)\d{6}", first_cell):  # YYYYMMDD, unless a later row is not a valid date
            with suppress(CellError):
                parse_timestamps_s(self.get_strings(name))
                return True
        return bool(DATE_PATTERN.search(first_cell))

    def _parse_timestamps_s(self, name: str) -> Floats:
        column = self._get_column(name)
        if isinstance(column.dtype, pd.StringDtype) and (times_s := try_parse_timestamps_s(column)) is not None:
            return times_s
        with self._locate_errors(name):
            return parse_timestamps_s(self.get_strings(name))

    def _has_serial_dates(self, name: str) -> bool:
        """Return whether a "date" column contains day counts, which a spreadsheet writes if the cell format is lost."""
        column = self._get_column(name)
        is_candidate = normalize_column_name(name).startswith("date") and column.dtype.kind in "iuf"
        return is_candidate and 1e4 < column.min() <= column.max() < 1e5

    def _find_index(self, name: str) -> int:
        self._name_index.require_columns([name], self.path)
        index, *duplicates = self._name_index.find_indices(name)
        if duplicates:
            reason = f"is the name of {len(duplicates) + 1} columns. Make the column names unique."
            raise InputError(reason, name, self.path)
        return index

    def _get_column(self, name: str) -> pd.Series:
        return self._frame[self._find_index(name)]

    def _read_verbatim(self, indices: list[int]) -> pd.DataFrame:
        """Return the columns at `indices` as text. Numeric columns are parsed again, to preserve cells like "007"."""
        if all(pd.api.types.infer_dtype(self._frame[index]) == "string" for index in indices):
            return self._frame
        if not self._is_text_file:
            return self._frame[indices].astype(str)
        return parse_rows(self.path, self._layout, usecols=indices, dtype=object).loc[self._frame.index]

    def _cache_strings(self, names: list[str]) -> None:
        indices = list(set(map(self._find_index, names)) - set(self._string_cache))
        frame = self._read_verbatim(indices)
        for index in indices:
            cells = frame[index].to_numpy(object, na_value="")
            self._string_cache[index] = [normalize("NFC", cell.strip()) for cell in cells]

    @contextmanager
    def _locate_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            row_index, reason = error.args
            content = f'has "{cell:.60}"' if (cell := self.get_strings(name)[row_index]) else "is empty"
            raise InputError(f"line {self.line_numbers[row_index]} {content}, {reason}", name, self.path) from None


def _build_sort_key(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), normalize("NFKC", label).strip().casefold())
