"""A study's own metrics: users' functions of a run's tables, which the workers evaluate."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple

from uavsim.errors import InputError, format_suggestion, reject_system_exit
from uavsim.io.input_files import InputFile
from uavsim.results import ResultTable, RunResult
from uavsim.results.columns import to_json_value
from uavsim.scenario import TIME_EPSILON_S

USER_METRICS_KEY = "user_metrics"  # in a stored summary: the cache key and the value of each metric


class UserMetric(NamedTuple):
    """The function `name` in the study's file `file_name`, or else a pickled one. `cache_key` covers its code."""

    name: str
    cache_key: str
    file_name: str = ""
    pickled_function: bytes = b""  # a dictionary with the key `name`

    def load_function(self, directory: Path) -> Any:
        if self.pickled_function:
            return pickle.loads(self.pickled_function)[self.name]
        return InputFile(directory / self.file_name, self.name).load_member()


class _CompleteTables(dict[str, ResultTable]):
    """The tables of a run, without the logs that are truncated, from which a metric would be wrong."""

    def __init__(self, result: RunResult) -> None:
        self._truncated_names = _list_truncated_tables(result)
        super().__init__({name: table for name, table in result.tables.items() if name not in self._truncated_names})

    def __missing__(self, name: str) -> ResultTable:
        if name in self._truncated_names:
            raise InputError(f'the table "{name}" ends before the run does. Increase output.max_rows under [set].')
        raise InputError(f'the run has no table "{name}". {format_suggestion(name, [*self, *self._truncated_names])}')


def _list_truncated_tables(result: RunResult) -> list[str]:
    """Return the names of the logs that reached `output.max_rows` before the end of the run."""
    output, control, end_s = result.scenario.output, result.scenario.control, result.summary["end_s"]
    is_truncated = {
        "activity": result.summary["activity_window_s"][1] < end_s - TIME_EPSILON_S,
        "links": len(result.tables["links"]["node"]) >= output.max_rows,
    }
    if control and "control" in result.tables:
        node_count = result.table("control")["node"].nunique()
        is_truncated["control"] = node_count * (end_s - output.start_s) / control.interval_s >= output.max_rows
    return [name for name in is_truncated if is_truncated[name]]


def compute_user_metrics(metrics: Sequence[UserMetric], result: RunResult, directory: Path) -> list[tuple[str, Any]]:
    """Return the cache key and the value of each of `metrics`, whose files are in `directory`.

    Any failure is an InputError, which stops the study: excluding the run would bias all other metrics.
    """
    result, values = replace(result, summary=dict(result.summary), tables=_CompleteTables(result)), []
    for metric in metrics:
        path = directory / metric.file_name
        try:
            with reject_system_exit():
                value = to_json_value(metric.load_function(directory)(result))
            if value is not None and not isinstance(value, Real):
                raise InputError(f"it must return a number or None, not {value!r:.60}.")
        except Exception as error:
            lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
            location = f" in {path.name}, line {lines[-1]}" if lines else ""
            cause = error.reason if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            run_name = f"{result.summary['solver']}, seed {result.scenario.seed}"
            raise InputError(f'the metric "{metric.name}" failed{location} ({run_name}): {cause}') from error
        values.append((metric.cache_key, None if value is None else float(value)))
    return values
