"""The run, check, new and report commands."""

from pathlib import Path
from typing import Any

import click

import uavsim
from uavsim.cli import terminal
lazy from uavsim.reporting.summary import format_summary_table
lazy from uavsim.scenario import Scenario
lazy from uavsim.studies import StudyPlan


@click.command()
@click.argument("scenario")
@terminal.solver_option
@terminal.controller_option
@click.option("--seed", type=int, help="Override the scenario's seed.")
@terminal.overrides_option
@click.option("--out", type=click.Path(path_type=Path), help="Output directory. Default: a new one in results/.")
@click.option("--force", is_flag=True, help="Accept a non-empty --out, and replace an earlier run in it.")
@click.option("--no-plots", is_flag=True, help="Write the tables only.")
def run(scenario: str, out: Path | None, no_plots: bool, **settings: Any) -> None:
    """Simulate SCENARIO: a file, or an example name such as fire_15uav."""
    with (
        terminal.prepare_output_directory(out, scenario) as directory,
        terminal.show_progress_bar("Simulating") as progress,
    ):
        summary = uavsim.run(scenario, out=directory, plots=not no_plots, progress=progress, **settings).summary
    terminal.print_table(*format_summary_table(summary))
    click.echo(f"\nResults are in {directory}")


@click.command()
@click.argument("file")
@terminal.solver_option
@terminal.controller_option
@terminal.overrides_option
def check(file: str, **settings: Any) -> None:
    """Validate FILE, a scenario, study or recipe, with its models, solvers and files, without running it."""
    result = uavsim.check(file, **settings)
    if isinstance(result, Scenario):
        description = f"{result.num_uavs} UAVs for {result.duration_s:g} s"
    else:
        description = str(result) if isinstance(result, StudyPlan) else f"{result.steps:,} steps of {result.kind}"
    click.echo(f"{file} is valid: {description}.")


@click.command()
@click.argument("path", default="scenario.toml")
@click.option("--from", "example", default="fire_15uav", show_default=True, help="The name of the example to copy.")
def new(path: str, example: str) -> None:
    """Copy a commented example to PATH."""
    click.echo(f"Wrote {uavsim.new(path, example)}")


@click.command()
@click.argument("directory", metavar="DIR")
def report(directory: str) -> None:
    """Regenerate the plots and report.html of the run or study saved in DIR."""
    uavsim.report(directory)
    click.echo(f"Regenerated the report in {directory}")


COMMANDS = (run, check, new, report)
