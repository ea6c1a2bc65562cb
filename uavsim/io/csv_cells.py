"""Numeric CSV cells with either decimal mark and optional thousands separators."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uavsim.arrays import Floats

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "-", "–", "—", "?"})
_SPACE = "[ \u00a0\u202f\u2009'\u2019]"
_NUMBER = re.compile(rf"[-+−]?(?:\d+(?:[.,]\d+|{_SPACE}\d{{3}})*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # "1,234" is 1234 or 1.234, depending on the locale
_GROUPED_NUMBER_BY_MARK = {
    decimal_mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:(?:[{group_mark}]|{_SPACE})\d{{3}})+(?:[{decimal_mark}]\d*)?")
    for decimal_mark, group_mark in (".,", ",.")
}


class CellError(ValueError):
    """An invalid cell, with the arguments `(row_index, reason)`. CsvTable adds the file, column, line and value."""


def reject_cells(is_invalid: ArrayLike, reason: str) -> None:
    """Raise CellError for the first row where `is_invalid` is true. The index of a Series holds the row indices."""
    if np.any(is_invalid):
        raise CellError(pd.Series(is_invalid).idxmax(), reason)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in any locale, or a non-empty missing-value marker."""
    return bool(_NUMBER.fullmatch(cell) or (cell and cell.casefold() in MISSING_VALUES))


def _infer_column_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that `cells` imply: "1,5" and "1.234.567" imply the comma, and "1,234" neither."""
    marks = set()
    for cell in cells:
        mark_count = cell.count(".") + cell.count(",")
        if mark_count and _NUMBER.fullmatch(cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell):
            for mark, grouped_number in _GROUPED_NUMBER_BY_MARK.items():
                if (mark in cell) if mark_count == 1 else grouped_number.fullmatch(cell):
                    marks.add(mark)
    return marks


def infer_decimal_marks(columns: Iterable[Iterable[str]]) -> set[str]:
    """Return the decimal marks that `columns` imply. A column with "0" and "10,000" suggests a decimal point."""
    marks, suggests_point = set(), False
    for cells in map(set, columns):
        marks |= (column_marks := _infer_column_marks(cells))
        if not column_marks and any(map(str.isdigit, cells)):
            ambiguous_cells = filter(_AMBIGUOUS_NUMBER.fullmatch, cells)
            suggests_point |= any("," in cell and cell.endswith("0") for cell in ambiguous_cells)
    return marks | {"."} if suggests_point and marks else marks


def parse_numbers(cells: list[str], table_marks: set[str], default_mark: str | None) -> Floats:
    """Return the values, with NaN for non-numeric cells. `default_mark` applies if no cell implies a decimal mark."""
    codes, distinct_cells = pd.factorize(np.array(cells, dtype=object))
    column_marks = _infer_column_marks(distinct_cells)
    ambiguous_cells = list(filter(_AMBIGUOUS_NUMBER.fullmatch, distinct_cells))
    marks = column_marks | table_marks
    preferred_marks = column_marks if marks or not default_mark else {default_mark}
    if len(preferred_marks) == 1 and all(min(preferred_marks) in cell for cell in ambiguous_cells):
        marks = preferred_marks
    if len(marks) != 1 and (ambiguous_cells or column_marks):
        cell = next(iter(ambiguous_cells or (cell for cell in distinct_cells if _infer_column_marks([cell]) == {","})))
        hint = "Save the file with decimal points and no grouping, and with commas between cells."
        raise CellError(cells.index(cell), f"but the thousands separator is ambiguous. {hint}")
    mark = min(marks, default=".")
    grouped_number, group_mark = _GROUPED_NUMBER_BY_MARK[mark], re.compile(rf"[^-+−\d{mark}]")
    ungrouped_cells = (group_mark.sub("", cell) if grouped_number.fullmatch(cell) else cell for cell in distinct_cells)
    literals = pd.Series([cell.replace(mark, ".").replace("−", "-") for cell in ungrouped_cells], dtype=object)
    return pd.to_numeric(literals, errors="coerce").to_numpy(np.float64).take(codes)
