"""The cache of a study's finished runs: one JSON file for each cache key and seed."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from uavsim.errors import InputError
from uavsim.io.atomic import write_atomically
from uavsim.reporting.output_directory import convert_write_errors
from uavsim.studies.fingerprint import compute_digest
from uavsim.studies.jobs import FinishedRun, StudyTask, write_job_files
from uavsim.studies.loaded_code import LoadedFile, compute_local_digest
from uavsim.studies.user_metrics import USER_METRICS_KEY

SCENARIO_SUBDIRECTORY = "store/scenarios"
_LOADED_CODE_KEY = "loaded_code"  # in a stored summary: the name of the list of its run's LoadedFile entries
_RESUME_HINT = "Fix the cause, and run the study again to resume."


class RunStore:
    """The `store/` subdirectory of a study's output directory, from which the study resumes."""

    def __init__(self, directory: Path, file_contents: Mapping[str, bytes]) -> None:
        self._runs_directory, self._code_directory = directory / "store" / "runs", directory / "store" / "loaded_code"
        self.scenario_directory = (directory / SCENARIO_SUBDIRECTORY).absolute()
        # These caches last for one study, whose runs must all have used the same version of each file.
        self._compute_local_digest = cache(compute_local_digest)
        self._is_code_unchanged = cache(self._check_loaded_code)
        self._store_loaded_code = cache(self._write_loaded_code)
        with convert_write_errors(directory):
            self._runs_directory.mkdir(parents=True, exist_ok=True)
            write_job_files(file_contents, self.scenario_directory)

    def write_run(self, task: StudyTask, run: FinishedRun) -> None:
        path, text = self._get_path(task), run.summary_json
        with convert_write_errors(self._runs_directory, _RESUME_HINT):
            if run.loaded_files:
                text = json.dumps(json.loads(text) | {_LOADED_CODE_KEY: self._store_loaded_code(run.loaded_files)})
            with write_atomically(path.parent) as staging_directory:
                (staging_directory / path.name).write_text(text, encoding="utf-8")

    def read_summary(self, task: StudyTask) -> dict[str, Any] | None:
        """Return the summary of `task`, with its user metrics, or None if it lacks one, or is missing or corrupt."""
        try:
            summary = json.loads(self._get_path(task).read_bytes())
        except OSError, ValueError:
            return None
        if not isinstance(summary, dict) or summary.get("seed") != task[1]:
            return None
        values, metrics = dict(summary.pop(USER_METRICS_KEY, ())), task[0].user_metrics
        if any(metric.cache_key not in values for metric in metrics):
            return None
        return summary | {metric.name: values[metric.cache_key] for metric in metrics}

    def has_reusable_run(self, task: StudyTask) -> bool:
        """Return whether `task` is stored, and the code that its run loaded is unchanged."""
        if (summary := self.read_summary(task)) is None:
            return False
        return _LOADED_CODE_KEY not in summary or self._is_code_unchanged(str(summary[_LOADED_CODE_KEY]))

    def _check_loaded_code(self, name: str) -> bool:
        try:
            files = [LoadedFile(*entry) for entry in json.loads((self._code_directory / f"{name}.json").read_bytes())]
        except OSError, ValueError, TypeError:
            return False
        return all(self._compute_local_digest(file.path, file.import_path) == file.digest for file in files)

    def _write_loaded_code(self, files: tuple[LoadedFile, ...]) -> str:
        for file in files:
            if self._compute_local_digest(file.path, file.import_path) not in (file.digest, None):
                raise InputError(
                    "has changed since the study started, or differs on a worker. "
                    "Install the same code on all nodes, restart the workers, and run the study again.",
                    file=file.path,
                )
        name = compute_digest(text := json.dumps(files))
        write_job_files({f"{name}.json": text.encode()}, self._code_directory)
        return name

    def _get_path(self, task: StudyTask) -> Path:
        return self._runs_directory / task[0].cache_key / f"{task[1]}.json"
