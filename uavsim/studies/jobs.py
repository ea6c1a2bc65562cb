"""Study jobs: grid points serialized so that any process on any machine can run them."""

import json
import os
import pickle
import traceback
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

lazy from joblib import wrap_non_picklable_objects

from uavsim.engine.simulation import Simulation
from uavsim.errors import InputError, SolverError
from uavsim.io.atomic import write_atomically
from uavsim.io.input_files import InputFile
from uavsim.missions.base import Mission
from uavsim.scenario import build_bundle, load_scenario
from uavsim.scenario.control import CONTROLLER_KEY
from uavsim.scenario.loading import read_toml
from uavsim.scenario.overrides import apply_override
from uavsim.studies import fingerprint
from uavsim.studies.fingerprint import compute_digest
from uavsim.studies.grid import build_solver_overrides
from uavsim.studies.loaded_code import LoadedFile, start_code_tracker
from uavsim.studies.user_metrics import USER_METRICS_KEY, UserMetric, compute_user_metrics


@dataclass(frozen=True)
class StudyJob:
    """A run without its seed. `cache_key` is a digest of all inputs and code that affect the result."""

    cache_key: str
    scenario_file_name: str
    file_names: tuple[str, ...]  # keys of `StudyJobBuilder.file_contents`
    source_digests: tuple[tuple[str, str], ...]  # the packages required on each worker, with their digests
    builtin_packages: tuple[str, ...] | None  # uavsim and its libraries; None if the job has no other code to track
    pickled_overrides: bytes = b""  # Python objects that TOML cannot represent: sent to workers, never stored
    user_metrics: tuple[UserMetric, ...] = ()  # not in `cache_key`, so that removing one repeats no run


class FinishedRun(NamedTuple):
    summary_json: str
    loaded_files: tuple[LoadedFile, ...]


class RunCrash(NamedTuple):
    """The error of a run that produced no summary."""

    error_message: str
    traceback_text: str = ""


WORKER_CRASH = RunCrash("the worker process terminated: it was killed, ran out of memory, or crashed in compiled code")
type StudyTask = tuple[StudyJob, int]  # a job and a seed
type RunOutcome = FinishedRun | RunCrash
type OutcomeCallback = Callable[[StudyTask, RunOutcome], None]


class StudyJobBuilder:
    """Builds jobs, and keeps one snapshot of each of their files."""

    def __init__(self) -> None:
        self.file_contents: dict[str, bytes] = {}
        self._compute_fingerprint = cache(fingerprint.compute_code_fingerprint)
        self._user_metrics: list[UserMetric] = []
        self._metric_source_digests: dict[str, str] = {}

    def add_user_metric(self, name: str, function: InputFile | Callable[..., Any]) -> None:
        """Make the jobs that are built afterwards evaluate `function`."""
        if not isinstance(function, InputFile):
            self._user_metrics.append(UserMetric(name, uuid.uuid4().hex, "", _pickle_overrides({name: function})))
            return
        function.load_member()
        source = function.path.read_bytes()
        code = self._compute_fingerprint(fingerprint.find_imported_packages(source) - fingerprint.BUILTIN_PACKAGES)
        self._metric_source_digests |= code.source_digests
        file_name = f"{compute_digest(source)[:12]}/inputs/{function.path.name}"
        self.file_contents[file_name] = source
        cache_key = compute_digest(name, source, json.dumps(code, sort_keys=True))
        self._user_metrics.append(UserMetric(name, cache_key, file_name))

    def build_job(self, mission: Mission[Any]) -> StudyJob:
        scenario, solver = mission.scenario, mission.config.solver_reference
        inputs = build_bundle(scenario.model_copy(update={"seed": 0}))
        scenario_toml = inputs.pop("scenario.toml")
        directory_name = compute_digest(*(part for item in inputs.items() for part in item))[:12]
        files = {f"{directory_name}/{compute_digest(scenario_toml)[:12]}.toml": scenario_toml}
        files |= {f"{directory_name}/{name}": content for name, content in inputs.items()}
        self.file_contents |= {name: content for name, content in files.items() if name not in self.file_contents}

        control = scenario.control
        packages = fingerprint.find_plugin_packages(scenario.mission, solver, control and control.controller)
        packages.update(*(fingerprint.find_imported_packages(inputs[name]) for name in inputs if name.endswith(".py")))
        code = self._compute_fingerprint(frozenset(packages) - fingerprint.BUILTIN_PACKAGES)
        options = {} if solver is None else mission.config.solver_options
        overrides = build_solver_overrides(scenario.get_solver_key(), solver, options)
        if control:
            overrides |= build_solver_overrides(CONTROLLER_KEY, control.controller, control.options)
        object_overrides = {key: value for key, value in overrides.items() if not _is_toml_serializable(value)}
        # A change to a Python object cannot be detected, so a nonce prevents the reuse of its runs.
        nonce = uuid.uuid4().hex if object_overrides else ""
        cache_key = compute_digest(scenario_toml, *inputs.values(), json.dumps(code, sort_keys=True), nonce)
        source_digests = tuple((code.source_digests | self._metric_source_digests).items())
        builtin_code = self._compute_fingerprint(frozenset())
        builtin_packages = {*builtin_code.source_digests, *builtin_code.library_versions} - {"python"}
        has_user_code = packages - fingerprint.BUILTIN_PACKAGES or any(name.endswith(".py") for name in inputs)
        return StudyJob(
            cache_key,
            next(iter(files)),
            (*files, *dict.fromkeys(metric.file_name for metric in self._user_metrics if metric.file_name)),
            source_digests,
            tuple(sorted(builtin_packages)) if has_user_code or self._user_metrics else None,
            _pickle_overrides(object_overrides),
            tuple(self._user_metrics),
        )


def _is_toml_serializable(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_toml_serializable(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_toml_serializable, value))
    return isinstance(value, str | InputFile) or type(value) in (bool, int, float)


def _pickle_overrides(overrides: dict[str, Any]) -> bytes:
    try:
        return pickle.dumps(wrap_non_picklable_objects(overrides, keep_wrapper=False)) if overrides else b""
    except (pickle.PicklingError, TypeError) as error:
        hint = 'Define it in a file, and reference it as "my_file.py:name".'
        raise InputError(f"cannot be pickled for a worker process: {error}. {hint}", ", ".join(overrides)) from None


def write_job_files(file_contents: Mapping[str, bytes], directory: Path) -> None:
    """Write the files that are missing from `directory` or differ. Each write is atomic, for concurrent readers."""
    for name, content in file_contents.items():
        if not (path := directory / name).is_file() or path.read_bytes() != content:
            with write_atomically(path.parent) as staging_directory:
                (staging_directory / path.name).write_bytes(content)


_get_worker_digest = cache(fingerprint.compute_source_digest)  # a worker keeps the code that it first imported


def run_job(job: StudyJob, seed: int, directory: Path) -> RunOutcome:
    """Run `job`, whose files are in `directory`. Each run builds a new solver, so no state is shared between runs."""
    for package, expected_digest in job.source_digests:
        if _get_worker_digest(package) != expected_digest:
            raise InputError(
                f"the package {package} is missing on a worker, or its source has changed since the study started. "
                "Install the same code on all nodes, restart the workers, and run the study again."
            )
    path = (directory / job.scenario_file_name).resolve()
    tracker = start_code_tracker(job.builtin_packages) if job.builtin_packages else None
    try:
        document = read_toml(path)
        for key, value in (pickle.loads(job.pickled_overrides) if job.pickled_overrides else {}).items():
            apply_override(document, key, value)
        scenario = load_scenario(document, {} if job.user_metrics else {"output.max_rows": 0}, seed=seed)
        result = Simulation(scenario).finish()
        summary_json = json.dumps(result.summary, allow_nan=False)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (a user's solver may raise anything)
        reason = str(error) if isinstance(error, InputError | SolverError) else f"{type(error).__name__}: {error}"
        texts = (reason.removeprefix("scenario: "), traceback.format_exc())
        return RunCrash(*(text.replace(f"{path.parent}{os.sep}", "") for text in texts))
    if job.user_metrics:
        values = compute_user_metrics(job.user_metrics, result, directory.resolve())
        summary_json = json.dumps(json.loads(summary_json) | {USER_METRICS_KEY: values})
    return FinishedRun(summary_json, tracker.list_loaded_files(directory.resolve()) if tracker else ())
