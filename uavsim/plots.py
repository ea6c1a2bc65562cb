"""Every plot of a run, a study or a training, as a function that returns its matplotlib Figure.

The first argument is a result directory, or the result of a run or a study. Without `ax`, a function draws a new figure
in uavsim's style. With `ax`, it draws there under your own rcParams. A plot of several panels takes an Axes for each,
or divides a single one.
"""

from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from uavsim.errors import InputError, format_suggestion
from uavsim.io.documents import validate_document
from uavsim.missions.federated.plots import (
    plot_cost_by_moment,
    plot_exchange_plan,
    plot_learning_curve,
    plot_load_by_uav,
)
from uavsim.missions.inference.plots import plot_latency_distribution, plot_latency_over_time, plot_latency_parts
from uavsim.missions.llm.plots import plot_generation_times, plot_tokens_over_time
from uavsim.missions.split.plots import plot_error_over_time, plot_forecasts
from uavsim.missions.staged.plots import plot_accuracy_over_time, plot_answer_calibration, plot_depth_by_confidence
from uavsim.reporting.energy import plot_energy, plot_user_energy
from uavsim.reporting.flight import plot_flight_paths
from uavsim.reporting.gantt import plot_gantt
from uavsim.reporting.panels import AxesArgument
from uavsim.reporting.study import plot_study_metrics
from uavsim.reporting.style import use_paper_style
from uavsim.results.comparison import list_row_keys
from uavsim.results.study import StudyResult
from uavsim.studies.plots import resolve_plot
from uavsim.studies.schema import PlotConfig
from uavsim.training.plots import plot_training_curve
from uavsim.training.sensing.plots import (
    plot_compression_trade_off,
    plot_confusion_matrix,
    plot_exit_calibration,
    plot_interval_coverage,
    plot_layer_widths,
    plot_regression_estimates,
    plot_tracks,
)
from uavsim.training.split.plots import plot_error_by_channel

__all__ = [
    "plot_accuracy_over_time",
    "plot_answer_calibration",
    "plot_compression_trade_off",
    "plot_confusion_matrix",
    "plot_cost_by_moment",
    "plot_depth_by_confidence",
    "plot_energy",
    "plot_error_by_channel",
    "plot_error_over_time",
    "plot_exchange_plan",
    "plot_exit_calibration",
    "plot_flight_paths",
    "plot_forecasts",
    "plot_gantt",
    "plot_generation_times",
    "plot_interval_coverage",
    "plot_latency_distribution",
    "plot_latency_over_time",
    "plot_latency_parts",
    "plot_layer_widths",
    "plot_learning_curve",
    "plot_load_by_uav",
    "plot_regression_estimates",
    "plot_study",
    "plot_tokens_over_time",
    "plot_tracks",
    "plot_training_curve",
    "plot_user_energy",
    "use_paper_style",
]


def plot_study(
    study: StudyResult | str | PathLike[str], ax: AxesArgument = None, *, name: str | None = None, **keys: Any
) -> Figure:
    """Plot means across seeds with their 95% intervals.

    `keys` are those of a study's [[figures]] table, such as `x`, `y` and `where`. They change the study's figure
    `name`, or without `name` describe a new one. With neither, the study's first figure is plotted.
    """
    if not isinstance(study, StudyResult):
        study = StudyResult.from_directory(Path(study))
    specs = {spec["name"]: spec for spec in study.metadata["figures"]}
    if name is not None and name not in specs:
        raise InputError(f'the study has no figure "{name}". {format_suggestion(name, specs)}', "name")
    spec = specs[name] if name is not None else {} if keys else next(iter(specs.values()), {})
    if keys.keys() & {"x", "panels"}:
        spec = spec | {"series": []}  # the former series may now be the x axis
    config = validate_document(PlotConfig, {key: value for key, value in (spec | keys).items() if value != []})
    metrics = [column.removesuffix("_low") for column in study.tables["summary"] if column.endswith("_low")]
    for metric in config.y if "y" in keys else ():
        if metric not in metrics:
            raise InputError(f'the study has no metric "{metric}". {format_suggestion(metric, metrics)}', "y")
    if config.paired and "paired" not in study.tables:
        raise InputError("requires a study with a baseline.", "paired")
    settings = study.metadata["settings"]
    points = [dict(zip(settings, key, strict=True)) for key in list_row_keys(study, "summary", settings)]
    return plot_study_metrics(study, resolve_plot(config, points, study.metadata["metrics"][0]), ax)
