"""Column-oriented result tables, their conversions, and the CSV writer."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

_CHUNK_ROW_COUNT = 20_000
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")  # text that a spreadsheet would evaluate


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A column of few unique values: `labels[codes]`. A label of None is an empty cell."""

    codes: NDArray[np.integer[Any]]
    labels: Sequence[str | float | None]

    @classmethod
    def from_values(cls, values: Iterable[str | float | None]) -> CategoricalColumn:
        codes: dict[str | float | None, int] = {}
        return cls(np.array([codes.setdefault(value, len(codes)) for value in values], dtype=np.int32), list(codes))

    def to_array(self) -> NDArray[np.object_]:
        return np.array(self.labels, dtype=object).take(self.codes)

    def __len__(self) -> int:
        return len(self.codes)


ResultTable = Mapping[str, NDArray[Any] | CategoricalColumn]
"""Columns of equal length, by name. NaN is an empty cell."""


def select_rows(table: ResultTable, mask: NDArray[np.bool_]) -> ResultTable:
    return {
        name: CategoricalColumn(column.codes[mask], column.labels)
        if isinstance(column, CategoricalColumn)
        else column[mask]
        for name, column in table.items()
    }


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text


def _format_cell(label: str | float | None) -> str:
    if not isinstance(label, str):
        return "" if label is None else str(label)
    text = escape_formula(label)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _format_numbers(values: NDArray[Any]) -> list[str]:
    """Format `values` with 14 significant digits. Each unique value is formatted once, because formatting is slow."""
    unique_values, codes = np.unique(values, return_inverse=True)
    cells = np.array(list(map("%.14g".__mod__ if values.dtype.kind == "f" else str, unique_values.tolist())), object)
    cells[np.isnan(unique_values)] = ""
    texts: list[str] = cells[codes].tolist()
    return texts


def write_csv(path: Path, table: ResultTable) -> None:
    """Write `table` to `path`. This is several times faster than pandas, and avoids importing it."""
    cells_by_code = {
        name: np.array([_format_cell(label) for label in column.labels], dtype=object)
        for name, column in table.items()
        if isinstance(column, CategoricalColumn)
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_format_cell, table)) + "\n")
        for start in range(0, max(map(len, table.values()), default=0), _CHUNK_ROW_COUNT):
            rows = slice(start, start + _CHUNK_ROW_COUNT)
            columns = [
                cells_by_code[name][column.codes[rows]].tolist()
                if isinstance(column, CategoricalColumn)
                else _format_numbers(column[rows])
                for name, column in table.items()
            ]
            lines = map(",".join, zip(*columns, strict=True))
            file.write("\n".join(lines if len(columns) > 1 else (line or '""' for line in lines)) + "\n")


def to_frame(table: ResultTable) -> pd.DataFrame:
    columns = {
        name: pd.Series(column.to_array()).infer_objects() if isinstance(column, CategoricalColumn) else column
        for name, column in table.items()
    }
    return pd.DataFrame(columns)


def from_frame(frame: pd.DataFrame) -> ResultTable:
    """Convert `frame`, including a named index, to a ResultTable. Non-numeric columns become text."""
    table: dict[str, NDArray[Any] | CategoricalColumn] = {}
    for name, column in pd.DataFrame(frame).reset_index(drop=not any(frame.index.names)).items():
        if (values := column.to_numpy()).dtype.kind in "fiu":
            table[str(name)] = values
        else:
            cells = column.to_numpy(object, copy=True)
            cells[column.isna()] = None
            labels = (cell if isinstance(cell, int | float | None) else str(cell) for cell in cells)
            table[str(name)] = CategoricalColumn.from_values(labels)
    return table


def to_json_value(value: Any) -> Any:
    """Convert numpy values in `value` to Python values, and NaN and infinities to None."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value
