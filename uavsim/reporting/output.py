"""Saving runs and studies to their output directories, with plots and reports."""

import gc
from dataclasses import replace
from pathlib import Path

from uavsim.errors import InputError, add_error_context
from uavsim.reporting.html.page import REPORT_FILE_NAME
from uavsim.reporting.output_directory import OutputDirectory
from uavsim.results.formatting import format_study_tables, to_markdown
from uavsim.results.run_directory import SUMMARY_FILE_NAME, RunResult, SavedRun
from uavsim.results.study import METADATA_FILE_NAME, StudyResult
from uavsim.results.study_latex import format_latex_tables
from uavsim.scenario import Scenario, build_bundle
lazy from uavsim.reporting.run_report import write_run_report
lazy from uavsim.reporting.study_report import write_study_report

_COMMON_RUN_FILE_NAMES = (SUMMARY_FILE_NAME, "uavs.csv", "positions.csv", "activity.csv", "links.csv", "energy.csv")


def prepare_run_directory(scenario: Scenario, directory: Path, *, plots: bool, force: bool) -> None:
    """Raise InputError if a run of `scenario` cannot be saved in `directory`."""
    file_names = (*_COMMON_RUN_FILE_NAMES, *[REPORT_FILE_NAME] * plots)
    planned_files = {**build_bundle(scenario), **dict.fromkeys(file_names)} if force else {}
    OutputDirectory(directory, "run").prepare_for_writing(planned_files, force=force)


def save_run_result(result: RunResult, directory: Path, *, plots: bool = True) -> RunResult:
    """Write the files of `result` to `directory`, replacing those of an earlier run."""
    output = OutputDirectory(directory, "run")
    with output.replace_result() as staging_directory:
        result.write_files(staging_directory)
    if plots and result.is_complete:
        with output.add_plots() as staging_directory:
            _write_run_report_without_gc(SavedRun(directory), staging_directory)
    return replace(result, directory=directory)


def save_study_result(result: StudyResult, directory: Path, *, plots: bool) -> StudyResult:
    output = OutputDirectory(directory, "study")
    with output.replace_result() as staging_directory:
        result.write_files(staging_directory)
        write_formatted_tables(result, directory, staging_directory)
    if plots:
        with output.add_plots() as staging_directory:
            write_study_report(result, directory, staging_directory)
    return replace(result, directory=directory)


def redraw_report(directory: Path) -> None:
    """Regenerate the plots and the report of the run or study in `directory`."""
    if (directory / METADATA_FILE_NAME).is_file():
        study = StudyResult.from_directory(directory)
        with OutputDirectory(directory, "study").add_plots() as staging_directory:
            write_formatted_tables(study, directory, staging_directory)
            write_study_report(study, directory, staging_directory)
    elif (directory / "store" / "runs").is_dir() and not (directory / SUMMARY_FILE_NAME).is_file():
        raise InputError("contains a study that has not finished. Run it again with this --out.", file=directory)
    else:
        run = SavedRun(directory)
        with add_error_context(file=directory), OutputDirectory(directory, "run").add_plots() as staging_directory:
            _write_run_report_without_gc(run, staging_directory)


def write_formatted_tables(study: StudyResult, study_directory: Path, output_directory: Path) -> None:
    """Write the Markdown and LaTeX tables of `study` to `output_directory`. Their labels name `study_directory`."""
    for name, table in format_study_tables(study).items():
        texts = {f"{name}.md": to_markdown(table), **format_latex_tables(study, name, study_directory)}
        for file_name, text in texts.items():
            (output_directory / file_name).write_text(text, encoding="utf-8")


def _write_run_report_without_gc(run: SavedRun, directory: Path) -> None:
    """Write the report with garbage collection disabled, which saves a sixth of the import and plotting time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        write_run_report(run, directory)
    finally:
        if was_enabled:
            gc.enable()
