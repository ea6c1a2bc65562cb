"""The decorator that makes a plot of a run a public function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from matplotlib.figure import Figure

from uavsim.errors import InputError
from uavsim.reporting.panels import AxesArgument, use_plot_style
from uavsim.reporting.run_data import RunData
from uavsim.results import RunResult, SavedRun

type RunSource = RunResult | RunData | str | PathLike[str]
"""What `uavsim.run` returned, or the directory of a run."""


class RunPlotFunction(Protocol):
    def __call__(self, run: RunSource, ax: AxesArgument = None, **options: Any) -> Figure: ...


def accept_run_source(plot: Callable[..., Figure]) -> RunPlotFunction:
    """Let `plot(run: RunData, ax)` take any RunSource. Without `ax`, it draws in uavsim's style."""

    @wraps(plot)
    def plot_run(run: RunSource, ax: AxesArgument = None, **options: Any) -> Figure:
        with _open_run(run) as data, use_plot_style(ax):
            # A mission's own plot is in its package, and reads tables that other missions lack.
            mission, owner = data.summary["mission"], plot.__module__.removeprefix("uavsim.missions.")
            if owner != plot.__module__ and (owner := owner.partition(".")[0]) != mission:
                raise InputError(f"{plot.__name__} requires a run of the mission {owner}, not of {mission}.", "run")
            return plot(data, ax, **options)

    return plot_run


@contextmanager
def _open_run(run: RunSource) -> Iterator[RunData]:
    if isinstance(run, RunResult):
        with TemporaryDirectory(prefix="uavsim-") as directory:
            run.write_files(Path(directory))
            yield RunData(SavedRun(Path(directory)))
    elif isinstance(run, RunData | str | PathLike):
        yield run if isinstance(run, RunData) else RunData(SavedRun(Path(run)))
    else:
        raise InputError(f"must be the result or the directory of a run, not {type(run).__name__}.", "run")
