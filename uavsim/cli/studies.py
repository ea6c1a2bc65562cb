"""The compare and sweep commands."""

import shlex
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import uavsim
from uavsim.cli.terminal import overrides_option, prepare_output_directory, print_table, show_progress_bar
lazy from uavsim.results.formatting import format_study_tables
lazy from uavsim.results.study import StudyResult

_MAX_PRINTED_ROW_COUNT = 60
_MAX_PRINTED_ERROR_COUNT = 5


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _add_study_options(command: Callable[..., Any]) -> Callable[..., Any]:
    out_help = "Output directory. The same study in it is resumed. Default: a new one in results/."
    options = (
        overrides_option,
        click.option("--jobs", type=int, metavar="N", help="Number of processes. Default: one per core."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster: tcp://HOST:PORT, or FILE.json."),
        click.option("--out", type=click.Path(path_type=Path), help=out_help),
        click.option("--force", is_flag=True, help="Accept an --out with other files, or replace another study."),
        click.option("--no-plots", is_flag=True, help="Write the tables only."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("scenario")
@click.option("--solvers", default="", metavar="A,B", help="Names from `uavsim solvers`, or my_solver.py:name.")
@click.option("--controllers", default="", metavar="A,B", help="Controllers, likewise. Each runs with each solver.")
@click.option("--seeds", type=click.IntRange(min=1), default=10, show_default=True, metavar="N", help="Seed count.")
@click.option("--baseline", metavar="S", help="The reference for paired differences. Default: the first.")
@_add_study_options
def compare(scenario: str, solvers: str, controllers: str, **settings: Any) -> None:
    """Run SCENARIO with each solver or controller, on the same seeds."""
    settings |= {"solvers": _split_names(solvers), "controllers": _split_names(controllers)}
    _run_study_command(uavsim.compare, scenario, **settings)


@click.command()
@click.argument("study")
@click.option("--seeds", type=click.IntRange(min=1), metavar="N", help="Seed count. Default: the study's.")
@_add_study_options
def sweep(study: str, **settings: Any) -> None:
    """Run STUDY: a file that lists settings and seeds for a scenario."""
    _run_study_command(uavsim.sweep, study, **settings)


def _run_study_command(
    run_study: Callable[..., StudyResult], source: str, out: Path | None, no_plots: bool, **settings: Any
) -> None:
    with (
        prepare_output_directory(out, source) as directory,
        show_progress_bar("Running") as update_bar,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".* runs crashed")
        needs_resume_hint = out is None

        def report_progress(fraction: float) -> None:
            nonlocal needs_resume_hint
            if needs_resume_hint:
                click.echo(f"To resume after an interruption, add --out {shlex.quote(str(directory))}", err=True)
                needs_resume_hint = False
            if update_bar:
                update_bar(fraction)

        result = run_study(source, out=directory, plots=not no_plots, progress=report_progress, **settings)
    for name, table in format_study_tables(result).items():
        if len(table.rows) <= _MAX_PRINTED_ROW_COUNT:
            click.echo(table.caption)
            print_table(table.header, table.rows, label_column_count=table.label_column_count)
            click.echo()
        else:
            click.echo(f"{name}.csv has {len(table.rows):,} rows.")
    run_counts = f"{result.simulated_run_count:,} simulated, {result.reused_run_count:,} reused"
    click.echo(f"Runs: {run_counts}. Results are in {directory}")
    if result.crashed_run_count:
        _print_crashes(result, directory)
        raise click.exceptions.Exit(1)


def _print_crashes(result: StudyResult, directory: Path) -> None:
    """Print the most frequent errors, each with a command that reproduces it."""
    crashes = result.crashes()
    columns = [column for column in (*result.metadata["settings"], "seed") if column not in ("solver", "controller")]
    lines = [f"Error: {len(crashes):,} of {len(result.tables['runs']['seed']):,} runs crashed. runs.csv lists them."]
    for error, crash_count in Counter(crash["error"] for crash in crashes).most_common(_MAX_PRINTED_ERROR_COUNT):
        first_crash = next(crash for crash in crashes if crash["error"] == error)
        scenario_path = shlex.quote(str(directory / first_crash["scenario"]))
        lines.append(f"  {crash_count:,} × {error}")
        lines.append(f"    first at {', '.join(f'{column} = {first_crash[column]}' for column in columns)}")
        lines.append(f"    uavsim run {scenario_path} --seed {first_crash['seed']}")
    click.echo("\n".join(lines), err=True)


COMMANDS = (compare, sweep)
