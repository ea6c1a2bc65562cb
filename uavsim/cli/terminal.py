"""Options, table printing, the progress bar and output directory handling, used by several commands."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from rich.table import Table
lazy from rich.text import Text

lazy from uavsim.results.run_directory import create_result_directory
lazy from uavsim.scenario.overrides import parse_override


def _parse_settings(ctx: click.Context, param: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    return dict(parse_override(setting) for setting in settings)


def make_settings_option(*names: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a repeatable KEY=VALUE option whose value is a dictionary."""
    return click.option(*names, multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help=help)


overrides_option = make_settings_option(
    "--set", "overrides", help='Override a key, as in uavs.0.memory="2 GB". An empty value removes the key.'
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
controller_option = click.option("--controller", metavar="C", help="A controller's name, or my_controller.py:name.")
solver_option = click.option("--solver", metavar="S", help="A name from `uavsim solvers`, or my_solver.py:name.")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, is_numeric: bool = True, label_column_count: int = 1
) -> None:
    """Print `header` and `rows` literally: brackets in a cell are not interpreted as Rich markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        is_right_aligned = is_numeric and index >= label_column_count
        table.add_column(Text(title), justify="right" if is_right_aligned else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


@contextmanager
def prepare_output_directory(out: Path | None, source: str) -> Iterator[Path]:
    """Yield `out`, or else a new directory named after `source`, which is removed if the block leaves it empty."""
    directory = out or create_result_directory(Path(source).stem)
    try:
        yield directory
    finally:
        if out is None:
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that takes the completed fraction, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task(description, total=1.0)
        displayed_fraction = 0.0

        def update_bar(fraction: float) -> None:
            nonlocal displayed_fraction
            if abs(fraction - displayed_fraction) > 1e-3:  # redrawing can be slower than simulating an epoch
                displayed_fraction = fraction
                bar.update(task_id, completed=fraction)

        yield update_bar
