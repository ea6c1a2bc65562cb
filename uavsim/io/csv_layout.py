"""Detection of a CSV file's separator and header row, and lookup of its columns by name."""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import islice, pairwise, zip_longest
from statistics import mode
from typing import NamedTuple

from uavsim.errors import InputError
from uavsim.io.csv_cells import infer_decimal_marks, is_number

_SEPARATORS = "\t;|, "  # comma and space are tried last, because they also occur inside cells
_SAMPLE_LINE_COUNT = 200
_QUOTED_CELL = rf'(?<![^\n{_SEPARATORS}])"(?:[^"]|""){{0,500}}+"(?![^\n{_SEPARATORS}])'
_LINE_WITH_QUOTED_CELLS = re.compile(rf"((?:{_QUOTED_CELL}|.)*+)\n?")
_UNIT = re.compile(
    r"(?i)[(\[]?(-|%|[mnuµμ]?s(ec)?|(milli)?seconds|min|h|hh:mm:ss|utc|[ckm]?m|met(er|re)s|ft|feet|deg(rees)?|rad"
    r"|°[cf]?|dbm?|[kmg]?(bit|bps|hz)|[km]?[vawg]|h?pa)(/[sh][2²]?)?[)\]]?"
)

type _RowsByLine = dict[int, list[str]]
type HeaderPredicate = Callable[[list[str]], bool]


class CsvLayout(NamedTuple):
    separator: str
    column_names: list[str]  # one per cell, empty for an unnamed column; "0", "1", ... if there is no header
    header_line: str  # verbatim, or empty if there is no header
    skip_line_count: int  # the number of lines before the first data row
    decimal_marks: set[str]  # the decimal marks that the first data rows imply


def normalize_column_name(name: str) -> str:
    """Remove letter case and punctuation: "Time (s)", " TIME_S" and "timeS" all become "times"."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


class ColumnNameIndex:
    """Looks up columns by exact name, or else by normalized name."""

    def __init__(self, column_names: Sequence[str]) -> None:
        self._column_names = column_names
        self._indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(column_names):
            self._indices_by_key.setdefault(normalize_column_name(name), []).append(index)
        self._indices_by_key.pop("", None)

    def find_indices(self, name: str) -> list[int]:
        indices = self._indices_by_key.get(normalize_column_name(name), [])
        return [index for index in indices if self._column_names[index] == name] or indices

    def require_columns(self, names: Sequence[str], file: object = None) -> None:
        if missing_names := ", ".join(name for name in names if not self.find_indices(name)):
            present_names = ", ".join(filter(None, self._column_names)) or "none"
            prefix = f"The required columns are {', '.join(names)}; its" if 1 < len(names) <= 20 else "Its"
            reason = f"lacks the column {missing_names:.400}. {prefix} columns are: {present_names:.400}."
            raise InputError(reason, file=file)


def detect_layout(head: str, is_header: HeaderPredicate | None, *, require_header: bool) -> CsvLayout:
    """Locate the table in a file's `head`: under the row that satisfies `is_header`, or else at the first full row."""
    lines = _sample_lines(head)
    rows_by_separator = {
        separator: {line_number: row for line_number, line in lines.items() if any(row := _split_line(line, separator))}
        for separator in _SEPARATORS
    }
    separator = next((key for key, rows in rows_by_separator.items() if _is_separator(key, rows)), ";")
    rows = _drop_comments(rows_by_separator[separator])
    _reject_unit_row(rows)
    if is_header and (header_location := _find_header(rows_by_separator, is_header)):
        (separator, line_number), has_header = header_location, True
    elif rows:
        line_number, has_header = _find_first_full_row(rows)
        has_header |= require_header and any(map(_is_text_cell, rows[line_number]))
    else:
        raise InputError("is empty. Add the data.")
    rows, skip_line_count = rows_by_separator[separator], line_number - 1
    if has_header:
        skip_line_count += 1 + lines[line_number].count("\n")
    names = rows[line_number] if has_header else [str(index) for index in range(len(rows[line_number]))]
    if separator == " " and names[0] == "#" and len(names) > len(rows[max(rows)]):  # as numpy.savetxt writes it
        del names[0]
    names[0] = names[0].removeprefix("#").strip() or names[0]
    sample_rows = [row for row_line_number, row in rows.items() if row_line_number > skip_line_count]
    decimal_marks = infer_decimal_marks(zip_longest(*sample_rows, fillvalue=""))
    return CsvLayout(separator, names, lines[line_number] if has_header else "", skip_line_count, decimal_marks)


def _sample_lines(head: str) -> dict[int, str]:
    """Return the first non-empty lines by line number. Lines that a quoted cell spans are joined."""
    numbered_lines = (item for item in enumerate(head.split("\n"), start=1) if item[1].strip())
    lines = dict(islice(numbered_lines, _SAMPLE_LINE_COUNT))
    if not any(line.count('"') % 2 for line in lines.values()):
        return lines
    lines, line_number = {}, 1
    for match in _LINE_WITH_QUOTED_CELLS.finditer(head):
        if match[1].strip():
            lines[line_number] = match[1]
        if len(lines) == _SAMPLE_LINE_COUNT:
            break
        line_number += match[0].count("\n")
    return lines


def _split_line(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ").replace("\n", " ")], delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]
    except csv.Error:  # a cell exceeds the field size limit, so `separator` is not the file's separator
        return [line.strip()]


def _find_header(rows_by_separator: dict[str, _RowsByLine], is_header: HeaderPredicate) -> tuple[str, int] | None:
    """Return the separator and line number of the widest row that satisfies `is_header`. A title has fewer cells."""
    ranks: dict[tuple[str, int], tuple[int, ...]] = {}
    for separator, rows in rows_by_separator.items():
        for line_number, row in rows.items():
            if is_header(row):
                width = _count_non_empty_cells(row)
                is_aligned = separator != " " or width == _count_non_empty_cells(rows[max(rows)])
                location = (separator if len(row) > 1 else ";", line_number)  # in one column, commas are decimal marks
                ranks.setdefault(location, (width > 1 and separator != " ", is_aligned, width, -line_number))
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_separator(separator: str, rows: _RowsByLine) -> bool:
    """Return whether `separator` splits most rows in the second half of `rows`, which has no title lines."""
    table_rows = list(_drop_comments(rows).values())
    tail = table_rows[len(table_rows) // 2 :]
    return 2 * sum(len(row) > 1 for row in tail) > len(tail) and (separator != " " or any(map(is_number, tail[-1])))


def _find_first_full_row(rows: _RowsByLine) -> tuple[int, bool]:
    """Return the line number of the first row that is as wide as the table, and whether that row is a header."""
    width = mode(map(len, reversed(rows.values())))
    max_cell_count = max(_count_non_empty_cells(row) for row in rows.values() if len(row) == width)
    full_lines = [
        line_number
        for line_number, row in rows.items()
        # The first column may be an unnamed index, and a numeric row may have empty cells.
        if _count_non_empty_cells(row) + (not row[0]) >= max_cell_count
        or (len(row) == width and not any(map(_is_text_cell, row)))
    ]
    data_lines = [line_number for line_number in full_lines if _select_values(rows[line_number])]
    first_line = full_lines[0]
    if 2 * len(data_lines) >= len(full_lines):  # a title may be as wide as the table: use the last text-only row
        first_line = full_lines[max(full_lines.index(data_lines[0]) - 1, 0)]
    values = _select_values(rows[first_line])
    if not values or (len(values) > 2 and values == list(map(str, range(len(values))))):  # pandas' default header
        return first_line, True
    next_rows = [row for line_number, row in rows.items() if line_number > first_line][:5]
    columns = zip_longest(rows[first_line], *next_rows, fillvalue="")
    return first_line, any(_is_text_cell(name) and _select_values(cells) for name, *cells in columns)


def _reject_unit_row(rows: _RowsByLine) -> None:
    """Raise InputError for a row of units under the header. Skipping it could misread milliseconds as seconds."""
    for (_, previous_row), (line_number, row) in pairwise(rows.items()):
        units = list(filter(_UNIT.fullmatch, row))
        cell_count = _count_non_empty_cells(row)
        header_width = 0 if _select_values(previous_row) else _count_non_empty_cells(previous_row)
        has_only_units = any(map(_is_text_cell, units)) and set(_select_values(row)) <= set(units)
        if header_width >= max(2, cell_count) and has_only_units and 2 * len(units) > cell_count:
            hint = 'Add each unit to the name of its column, as in "time (ms)", and remove the row.'
            raise InputError(f"line {line_number} is a row of units. {hint}")


def _drop_comments(rows: _RowsByLine) -> _RowsByLine:
    return {
        line_number: row
        for line_number, row in rows.items()
        if not (row[0] == "#" or (len(row) == 1 and row[0].startswith("#") and not is_number(row[0])))
    }


def _count_non_empty_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def _is_text_cell(cell: str) -> bool:
    return bool(cell) and not is_number(cell) and not re.match(r"\d+[-/.:]\d", cell)


def _select_values(cells: list[str]) -> list[str]:
    """Return the cells that contain a number, a date or a time."""
    return [cell for cell in cells if cell and not _is_text_cell(cell)]
