"""The result of a run, and reading and writing its directory."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from uavsim.errors import InputError
from uavsim.io.text import read_text
from uavsim.results.columns import ResultTable, select_rows, to_frame, write_csv
from uavsim.scenario import TIME_EPSILON_S, Scenario, build_bundle
from uavsim.scenario.loading import read_toml

FORMAT_VERSION = 2
SUMMARY_FILE_NAME = "summary.json"  # a run directory is complete if and only if it has this file
INCOMPLETE_FILE_NAME = "incomplete.json"  # replaces it if a controller's error ended the run
_IDENTITY_KEYS = ("format_version", "versions", "mission", "solver", "controller", "seed", "end_s")

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of a run, study or training."""


@dataclass(frozen=True)
class RunResult:
    """The summary and tables of a run. `directory` is None unless the result was saved."""

    scenario: Scenario = field(repr=False)
    summary: dict[str, Any]  # the entries of summary.json
    tables: Mapping[str, ResultTable] = field(repr=False)
    directory: Path | None = None
    is_complete: bool = True

    def __post_init__(self) -> None:
        self.summary["tables"] = list(self.tables)

    def table(self, name: str) -> pd.DataFrame:
        """Return the table `name` as a DataFrame: one of `summary["tables"]`, such as `requests` or `uavs`."""
        return to_frame(self.tables[name])

    def mark_incomplete(self, error_message: str) -> RunResult:
        """Return the result of a run that an error ended. It has no metrics, and no rows for later times."""
        summary = {key: self.summary[key] for key in _IDENTITY_KEYS} | {"incomplete": True, "error": error_message}
        end_s = self.summary["end_s"] + TIME_EPSILON_S
        tables = dict(self.tables)
        for name, table in self.tables.items():
            if (times_s := table.get("arrival_s", table.get("time_s"))) is not None:
                tables[name] = select_rows(table, np.asarray(times_s) <= end_s)
        return RunResult(self.scenario, summary, tables, is_complete=False)

    def write_files(self, directory: Path) -> None:
        for name, content in build_bundle(self.scenario).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        for name, table in self.tables.items():
            write_csv(directory / f"{name}.csv", table)
        text = json.dumps(self.summary, indent=2, ensure_ascii=False, allow_nan=False)
        file_name = SUMMARY_FILE_NAME if self.is_complete else INCOMPLETE_FILE_NAME
        (directory / file_name).write_text(text + "\n", encoding="utf-8")


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Read the JSON file at `path`. Raise InputError if its `format_version` is missing or above FORMAT_VERSION."""
    try:
        document: dict[str, Any] = json.loads(read_text(path))
        is_newer = document["format_version"] > FORMAT_VERSION
    except json.JSONDecodeError, KeyError, TypeError:
        raise InputError("is not a uavsim result: expected a JSON object with a format_version.", file=path) from None
    if is_newer:
        versions = f"format_version {document['format_version']}, above the supported {FORMAT_VERSION}"
        raise InputError(f"was written by a newer uavsim ({versions}). Upgrade to read it.", file=path)
    return document


class SavedRun:
    """The directory of a finished run. Its scenario is read on demand."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if not (directory / SUMMARY_FILE_NAME).is_file():
            if (directory / INCOMPLETE_FILE_NAME).is_file():
                raise InputError(f"is an incomplete run: {INCOMPLETE_FILE_NAME} has the error.", file=directory)
            raise InputError(f"is not a finished run: {SUMMARY_FILE_NAME} is missing.", file=directory)
        self.summary = read_versioned_json(directory / SUMMARY_FILE_NAME)

    @cached_property
    def scenario(self) -> dict[str, Any]:
        """The resolved scenario, with times in seconds and lengths in metres."""
        return read_toml(self.directory / "scenario.toml")


def create_result_directory(stem: str) -> Path:
    """Create a uniquely named directory under results/, from `stem` and the current time."""
    name = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("results").mkdir(exist_ok=True)
    for attempt in count(1):
        directory = Path("results", name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    return directory
