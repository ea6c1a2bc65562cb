"""Result tables and summaries, and their files."""

from uavsim.results.columns import CategoricalColumn, ResultTable, write_csv
from uavsim.results.run_directory import FORMAT_VERSION, ProgressCallback, RunResult, SavedRun

__all__ = [
    "FORMAT_VERSION",
    "CategoricalColumn",
    "ProgressCallback",
    "ResultTable",
    "RunResult",
    "SavedRun",
    "write_csv",
]
