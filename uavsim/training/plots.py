"""The learning curve of a training, and the functions that all plots of a training share."""

from collections.abc import Callable
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from uavsim.errors import InputError
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels, use_plot_style

_NON_METRIC_COLUMNS = ("step", "episodes", "cpu_s", "wall_s")


class TrainingPlotFunction(Protocol):
    def __call__(self, source: str | PathLike[str], ax: AxesArgument = None, **options: Any) -> Figure: ...


def accept_training_source(file_name: str) -> Callable[[Callable[..., Figure]], TrainingPlotFunction]:
    """Let `plot(source: Path, ax)` take a CSV file, or the directory of a training that contains `file_name`."""

    def decorate_plot(plot: Callable[..., Figure]) -> TrainingPlotFunction:
        @wraps(plot)
        def plot_training(source: str | PathLike[str], ax: AxesArgument = None, **options: Any) -> Figure:
            if not isinstance(source, str | PathLike):
                raise InputError(f"must be the directory of a training, not {type(source).__name__}.", "source")
            if not (path := Path(source, file_name) if Path(source).is_dir() else Path(source)).is_file():
                raise InputError(f"does not exist. {plot.__name__} requires a training with {file_name}.", file=path)
            with use_plot_style(ax):
                try:
                    return plot(path, ax, **options)
                except KeyError as error:
                    raise InputError(f"lacks a column that {plot.__name__} requires: {error}.", file=path) from error

        return plot_training

    return decorate_plot


@accept_training_source("curve.csv")
def plot_training_curve(source: Path, ax: AxesArgument = None) -> Figure:
    """Plot each metric in a training's curve.csv against the step. One panel for each metric."""
    curve = pd.read_csv(source)
    metric_names = [name for name in curve.columns if name not in _NON_METRIC_COLUMNS]
    panels = Panels(ax, 0.5 + 1.2 * len(metric_names), [1] * len(metric_names))
    for axes, name in zip(panels.axes, metric_names, strict=True):
        axes.plot(curve["step"], curve[name], marker="o", markersize=2, color=style.BLUE)
        axes.set(ylabel=name.replace("_", " ").capitalize(), xlim=(0, None))
        axes.grid(axis="y")
    panels.axes[-1].set_xlabel("Training steps")
    panels.axes[-1].xaxis.set_major_formatter(EngFormatter())
    return panels.finish([])


def write_training_plot(plot: TrainingPlotFunction, directory: Path, name: str, **options: Any) -> None:
    """Draw `plot` of the training in `directory`, and save it as `directory`/figures/`name`."""
    style.save_figure(plot(directory, **options), directory / "figures" / name)
