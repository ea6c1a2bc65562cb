"""Execution of the runs that are missing from a study's store."""

from pathlib import Path

lazy from joblib import cpu_count

from uavsim.engine.recorder import get_versions
from uavsim.errors import InputError
from uavsim.reporting.output_directory import OutputDirectory
from uavsim.results import FORMAT_VERSION, ProgressCallback
from uavsim.results.study import METADATA_FILE_NAME, StudyResult
from uavsim.studies.identity import is_continuation, list_scenario_digests
from uavsim.studies.jobs import FinishedRun, RunOutcome, StudyTask
from uavsim.studies.planning import StudyPlan
from uavsim.studies.store import RunStore
from uavsim.studies.tables import build_study_tables
lazy from uavsim.studies import cluster, processes


def run_study(
    plan: StudyPlan,
    directory: Path,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> StudyResult:
    """Run `plan`, and store each finished run in `directory`. Crashes are not stored, so resuming retries them."""
    if jobs is not None and scheduler is not None:
        raise InputError("has no effect with a scheduler, whose workers execute the runs. Remove it.", "jobs")
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise InputError(f"must be a positive number of processes, not {jobs!r}. Omit it to use all cores.", "jobs")
    _prepare_study_directory(plan, directory, force=force)
    store = RunStore(directory, plan.file_contents)
    stored_mask = [store.has_reusable_run(task) for task in plan.iterate_tasks()]
    missing_tasks = (task for task, is_stored in zip(plan.iterate_tasks(), stored_mask, strict=True) if not is_stored)
    reused_count = completed_count = sum(stored_mask)
    missing_count = len(stored_mask) - reused_count
    errors_by_run: dict[tuple[str, int], str] = {}
    tracebacks: dict[str, str] = {}

    def record_outcome(task: StudyTask, outcome: RunOutcome) -> None:
        nonlocal completed_count
        if isinstance(outcome, FinishedRun):
            store.write_run(task, outcome)
        else:
            errors_by_run[task[0].cache_key, task[1]] = outcome.error_message
            tracebacks.setdefault(outcome.error_message, outcome.traceback_text)
        completed_count += 1
        if progress:
            progress(completed_count / len(stored_mask))

    if progress:
        progress(reused_count / len(stored_mask))
    if missing_count and scheduler is not None:
        cluster.run_on_cluster(missing_tasks, record_outcome, plan.file_contents, scheduler)
    elif missing_count:
        worker_count = min(jobs or cpu_count(), missing_count)
        processes.run_locally(missing_tasks, record_outcome, store.scenario_directory, worker_count)
    tables = build_study_tables(plan, store, errors_by_run)
    metadata = {"format_version": FORMAT_VERSION, "versions": dict(get_versions())}
    metadata |= plan.complete_layout(tables["summary"])
    metadata |= {"scenario_digests": list_scenario_digests(plan), "tracebacks": tracebacks}
    return StudyResult(metadata, tables, simulated_run_count=missing_count, reused_run_count=reused_count)


def _prepare_study_directory(plan: StudyPlan, directory: Path, *, force: bool) -> None:
    output = OutputDirectory(directory, "study")
    has_tables = {METADATA_FILE_NAME, "summary.csv"} <= output.manifest.file_names
    if has_tables and not force and not is_continuation(plan, directory):
        hint = "Choose another --out, or add --force to replace its tables and figures."
        raise InputError(f"contains a different study. {hint}", file=directory)
    planned_files = dict.fromkeys((METADATA_FILE_NAME, "runs.csv", "summary.csv", "summary.md", "summary.tex"))
    output.prepare_for_writing(planned_files, force=force or output.manifest.kind == "study")
