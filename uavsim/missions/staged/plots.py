"""The plots of a staged run: accuracy over time, stages by confidence, and calibration."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from uavsim.reporting import style
from uavsim.reporting.calibration import draw_calibration_curve, draw_reliability_axes
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source
from uavsim.scenario import TIME_EPSILON_S

_TIME_BIN_COUNT = 40
_CONFIDENCE_BIN_COUNT = 20


def _read_tasks_after_warm_up(run: RunData, *columns: str) -> pd.DataFrame:
    tasks = run.read_columns("tasks", "arrival_s", *columns)
    return tasks[tasks["arrival_s"] >= float(run.scenario["warm_up"]) - TIME_EPSILON_S].dropna()


@accept_run_source
def plot_accuracy_over_time(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the shares of tasks that were answered in time, and also correctly, by arrival time."""
    panels = Panels(ax)
    (axes,) = panels.axes
    tasks, duration_s = run.read_columns("tasks", "arrival_s", "answer_stage", "correct"), run.scenario["duration"]
    bins = tasks["arrival_s"] // (duration_s / _TIME_BIN_COUNT)
    means = tasks.assign(answered=tasks["answer_stage"] > 0).groupby(bins).mean().set_index("arrival_s")
    legend_entries: style.LegendEntries = [
        (axes.plot(100 * means[column], marker=".", **style.get_series_style(index))[0], label)
        for index, (column, label) in enumerate({"correct": "Correct in time", "answered": "Answered in time"}.items())
    ]
    last_exit_accuracy = list(run.summary["by_stage"].values())[-1]["exit_accuracy"]
    legend_entries.append(
        (axes.axhline(100 * last_exit_accuracy, color="black", lw=0.6), "Last exit, without a deadline")
    )
    axes.set(xlabel="Arrival (s)", ylabel="Share of tasks (%)", xlim=(0, duration_s))
    axes.set_ylim(max(0, axes.get_ylim()[0] - 5), 102)
    axes.grid(axis="y")
    if tasks.empty:
        style.draw_empty_message(axes, "There were no tasks")
    return panels.finish(legend_entries, max_column_count=2)


@accept_run_source
def plot_depth_by_confidence(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the number of stages that tasks were given, by their confidence at the first exit."""
    panels = Panels(ax)
    (axes,) = panels.axes
    tasks = _read_tasks_after_warm_up(run, "first_confidence", "stages_run")
    stage_edges = np.arange(len(run.summary["by_stage"]) + 1) + 0.5
    bin_edges = np.linspace(0, 1, _CONFIDENCE_BIN_COUNT + 1)
    counts, _, _ = np.histogram2d(tasks["stages_run"], tasks["first_confidence"], (stage_edges, bin_edges))
    percentages = 100 * counts / np.maximum(counts.sum(axis=0), 1)
    legend_entries: style.LegendEntries = []
    for stage, heights in enumerate(percentages):
        bar_style = style.get_bar_style(style.get_series_style(stage)["color"], stage)
        bar_style["linewidth"] = 0.4
        bottoms = percentages[:stage].sum(axis=0)
        axes.bar(100 * bin_edges[:-1], heights, 100 * bin_edges[1], bottoms, align="edge", **bar_style)
        legend_entries.append((Patch(**bar_style), f"{stage + 1} stage{'s' * (stage > 0)}"))
    axes.set(xlabel="Confidence at the first exit (%)", ylabel="Share of those tasks (%)", xlim=(0, 100), ylim=(0, 100))
    if tasks.empty:
        style.draw_empty_message(axes, "No stage ran")
    return panels.finish(legend_entries, max_column_count=4)


@accept_run_source
def plot_answer_calibration(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot accuracy against confidence in equal-frequency bins, so that all points have a similar sampling error."""
    panels = Panels(ax)
    (axes,) = panels.axes
    tasks = _read_tasks_after_warm_up(run, "confidence", "correct")
    draw_calibration_curve(axes, tasks["confidence"], tasks["correct"])
    draw_reliability_axes(axes, "Confidence of the answer (%)", "Accuracy (%)")
    if tasks.empty:
        style.draw_empty_message(axes, "No task was answered")
    return panels.finish([])
