"""The result of a study, and reading and writing its directory."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from uavsim.errors import InputError, format_suggestion
from uavsim.io.text import read_text
from uavsim.results.columns import CategoricalColumn, ResultTable, to_frame, unescape_formula, write_csv
from uavsim.results.run_directory import read_versioned_json

METADATA_FILE_NAME = "study.json"
PLOT_NAME_PATTERN = re.compile(r"\w[\w.-]{0,119}")
SettingValue = str | int | float
_METADATA_KEYS = {"title", "settings", "unprinted", "baseline", "metrics", "wall_time_figures", "names", "figures"}
_NON_METRIC_KEYS = ("format_version", "seed")
_TEXT_COLUMNS = ("status", "error", "scenario", "baseline")


def flatten_metrics(summary: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the numeric entries of `summary` by dotted name. A breakdown with one group is redundant, and omitted."""
    metrics: dict[str, float] = {}
    for name, value in summary.items():
        if isinstance(value, Mapping):
            if prefix or len(value) > 1:
                metrics |= flatten_metrics(value, f"{prefix}{name}.")
        elif (value is None or isinstance(value, int | float)) and name not in _NON_METRIC_KEYS:
            metrics[prefix + name] = math.nan if value is None else value
    return metrics


def get_column_values(table: ResultTable, name: str) -> list[Any]:
    """Return the column `name` as a list, which is all NaN for a metric that no run reported."""
    if (column := table.get(name)) is None:
        return [math.nan] * len(table["variant"])
    return list((column.to_array() if isinstance(column, CategoricalColumn) else column).tolist())


@dataclass(frozen=True)
class StudyResult:
    """The tables of a study. Each distinct run was either simulated or reused from `directory`."""

    metadata: dict[str, Any] = field(repr=False)  # the title, the setting columns, and the metrics and plots to show
    tables: Mapping[str, ResultTable] = field(repr=False)
    directory: Path | None = None
    simulated_run_count: int = 0
    reused_run_count: int = 0

    def table(self, name: str) -> pd.DataFrame:
        """Return the table `name` as a DataFrame: `runs`, `summary` or, with a baseline, `paired`."""
        if name not in self.tables:
            raise InputError(f'the study has no table "{name}". {format_suggestion(name, self.tables)}')
        return to_frame(self.tables[name])

    @property
    def crashed_run_count(self) -> int:
        return int(sum(get_column_values(self.tables["summary"], "crashed")))

    def crashes(self) -> list[dict[str, Any]]:
        """Return the settings, `seed`, `error` and `scenario` of each run that crashed."""
        if not self.crashed_run_count:
            return []
        names = [*self.metadata["settings"], "seed", "error", "scenario"]
        rows = zip(*(get_column_values(self.tables["runs"], name) for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows if row[-2]]

    def write_files(self, directory: Path) -> None:
        for name, table in self.tables.items():
            write_csv(directory / f"{name}.csv", table)
        text = json.dumps(self.metadata, indent=2, ensure_ascii=False)
        (directory / METADATA_FILE_NAME).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def from_directory(cls, directory: Path) -> StudyResult:
        metadata = read_study_metadata(directory)
        names = ("runs", "summary", "paired") if metadata["baseline"] else ("runs", "summary")
        tables = {name: read_study_table(directory / f"{name}.csv", metadata["settings"]) for name in names}
        return cls(metadata, tables, directory)


def read_study_metadata(directory: Path) -> dict[str, Any]:
    """Read study.json in `directory`. Plot names are validated, because they are used as file names."""
    metadata = read_versioned_json(path := directory / METADATA_FILE_NAME)
    if missing_keys := _METADATA_KEYS - metadata.keys():
        raise InputError(f"is missing the keys {sorted(missing_keys)}. Run the study again.", file=path)
    for plot_spec in metadata["figures"]:
        if not PLOT_NAME_PATTERN.fullmatch(name := str(plot_spec.get("name", ""))):
            raise InputError(f'has the invalid plot name "{name}". Run the study again.', file=path)
    return metadata


def read_study_table(path: Path, settings: Sequence[str]) -> ResultTable:
    rows = filter(any, csv.reader(io.StringIO(read_text(path))))
    table: dict[str, Any] = {}
    try:
        for name, *cells in zip(*rows, strict=True):
            if (name := unescape_formula(name)) in (*settings, *_TEXT_COLUMNS):
                table[name] = CategoricalColumn.from_values(unescape_formula(cell) or None for cell in cells)
            else:
                table[name] = np.array([cell or "nan" for cell in cells], np.int64 if name == "seed" else np.float64)
        if missing_columns := [name for name in settings if name not in table]:
            raise ValueError(f"the column {missing_columns[0]} is missing")
    except (ValueError, csv.Error) as error:
        raise InputError(f"is not a valid result table: {error}. Run the study again.", file=path) from None
    return table
