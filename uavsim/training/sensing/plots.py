"""Plots of the result tables of the sensing trainers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uavsim.errors import InputError
from uavsim.reporting import style
from uavsim.reporting.calibration import draw_calibration_curve, draw_reliability_axes
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.results.columns import unescape_formula
from uavsim.training.plots import accept_training_source

MAX_CLASS_COUNT, MAX_TARGET_COUNT, MAX_INTERVAL_COUNT = 20, 6, 400
MIN_SCORE_SPAN_PERCENT = 5  # the minimum range of the score axis, so that random differences appear small
_TRACK_LABELS = {
    "deepsense": "DeepSense",
    "double_integration": "Double integration",
    "mean_speed": "Mean speed, gyro heading",
}
_COMPRESSION_LABELS = {"deepiot": "DeepIoT", "magnitude": "Magnitude pruning", "scratch": "Trained from scratch"}
_COST_LABELS = {"batched_time_s": "Measured time", "macs": "Multiplications, standing for energy"}
_UNCERTAINTY_LABELS = {
    "rdeepsense": "RDeepSense",
    "likelihood": "Likelihood alone",
    "squared_error": "Squared error alone",
    "mc_dropout": "MC dropout",
    "mc_dropout_noise": "MC dropout with fitted noise",
}


def _format_title(text: str, is_synthetic: bool) -> str:
    return f"{text} (synthetic data)" if is_synthetic else text


@accept_training_source("predictions.csv")
def plot_confusion_matrix(source: Path, ax: AxesArgument = None, *, is_synthetic: bool = False) -> Figure:
    """Plot the row-normalised confusion matrix of the most frequent classes in predictions.csv."""
    rows = pd.read_csv(source, dtype=str, keep_default_na=False)
    classes = sorted(pd.concat([rows["truth"], rows["answer"]]).value_counts().index[:MAX_CLASS_COUNT])
    fractions = pd.crosstab(rows["truth"], rows["answer"], normalize="index")
    percentages = 100 * fractions.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    labels = [style.wrap_text(unescape_formula(name), 16) for name in classes]
    width_in = max(style.COLUMN_WIDTH_IN, 1 + 0.3 * len(classes))
    panels = Panels(ax, width_in - 0.3, width_in=width_in)
    (axes,) = panels.axes
    axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(percentages >= 0.5):
        colour = "white" if percentages[row, column] > 60 else "black"
        axes.text(column, row, f"{percentages[row, column]:.0f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(classes)), labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), labels)
    axes.set(xlabel="Answer", ylabel="Truth", title=_format_title("% of held-out windows", is_synthetic))
    return panels.finish([])


@accept_training_source("predictions.csv")
def plot_regression_estimates(source: Path, ax: AxesArgument = None, *, is_synthetic: bool = False) -> Figure:
    """Plot estimates and ground truth for the recording in predictions.csv whose first target varies most."""
    rows = pd.read_csv(source, dtype={"recording": str}, keep_default_na=False)
    targets = [name.removeprefix("true_") for name in rows.columns if name.startswith("true_")][:MAX_TARGET_COUNT]
    if not targets:
        raise InputError("has no regression targets. For a classifier, use plot_confusion_matrix.", file=source)
    recording_name = rows.groupby("recording")[f"true_{targets[0]}"].std(ddof=0).idxmax()
    rows = rows[rows["recording"] == recording_name][:MAX_INTERVAL_COUNT]
    times_s, panels = rows["time_s"] - rows["time_s"].min(), Panels(ax, 0.9 + len(targets), [1] * len(targets))
    for axes, target in zip(panels.axes, targets, strict=True):
        (true_line,) = axes.plot(times_s, rows[f"true_{target}"], color="black", linestyle=":")
        (estimate_line,) = axes.plot(times_s, rows[f"estimated_{target}"], color=style.BLUE)
        axes.set_ylabel(style.wrap_text(target, 16))
    panels.axes[0].set_title(style.wrap_text(_format_title(unescape_formula(str(recording_name)), is_synthetic), 50))
    panels.axes[-1].set_xlabel("Time (s)")
    return panels.finish([(true_line, "Truth"), (estimate_line, "DeepSense")], 2)


@accept_training_source("tracks.csv")
def plot_tracks(source: Path, ax: AxesArgument = None) -> Figure:
    """Plot dead reckoning: a long flight with median error, and the mean error of all flights. Two panels."""
    rows = pd.read_csv(source)
    for method in _TRACK_LABELS:
        rows[method] = np.hypot(rows[f"{method}_x_m"] - rows["true_x_m"], rows[f"{method}_y_m"] - rows["true_y_m"])
    flights, mean_errors_m = rows.groupby("recording"), rows.groupby("time_s")[list(_TRACK_LABELS)].mean()
    extents_m = (flights[["true_x_m", "true_y_m"]].max() - flights[["true_x_m", "true_y_m"]].min()).min(axis=1)
    final_errors_m = flights["deepsense"].last()[extents_m >= extents_m.median()].sort_values()
    flight = flights.get_group(final_errors_m.index[len(final_errors_m) // 2])
    panels = Panels(ax, 2.8, width_in=style.PAGE_WIDTH_IN, column_count=2, shares_x=False)
    track_axes, error_axes = panels.axes
    (true_line,) = track_axes.plot(flight["true_x_m"], flight["true_y_m"], "o:", color="black", markevery=[0])
    entries: style.LegendEntries = [(true_line, "Truth, from its start")]
    for index, (method, label) in enumerate(_TRACK_LABELS.items()):
        track_axes.plot(flight[f"{method}_x_m"], flight[f"{method}_y_m"], **style.get_series_style(index))
        error_axes.plot(mean_errors_m.index, mean_errors_m[method], **style.get_series_style(index))
        entries.append((Line2D([], [], **style.get_series_style(index)), label))
    track_axes.set(xlabel="x (m)", ylabel="y (m)", title="One synthetic flight, of median error among the wider half")
    track_axes.set_aspect("equal", adjustable="datalim")
    error_axes.set(xlabel="Time (s)", ylabel="Mean position error (m)", xlim=(0, None), ylim=(0, None))
    error_axes.set_title(f"All {flights.ngroups} held-out flights")
    error_axes.grid(axis="y")
    return panels.finish(entries, 4)


@accept_training_source("compression.csv")
def plot_compression_trade_off(source: Path, ax: AxesArgument = None, *, is_synthetic: bool = False) -> Figure:
    """Plot the score of each compressed network in compression.csv against its time and its work. Two panels."""
    rows = pd.read_csv(source)
    score, score_label = ("accuracy", "Accuracy (%)") if "accuracy" in rows else ("r2", "R² (%)")
    original_row = rows[rows["method"] == "original"].iloc[0]
    panels = Panels(ax, 2.5, width_in=style.PAGE_WIDTH_IN, column_count=2, shares_x=False, shares_y=True)
    for axes, (cost, cost_label) in zip(panels.axes, _COST_LABELS.items(), strict=True):
        axes.axhline(100 * original_row[score], color=style.GREY, linewidth=0.5)
        (marker,) = axes.plot(100, 100 * original_row[score], "*", color="black", markersize=7)
        entries: style.LegendEntries = [(marker, "Original")]
        for index, (method, label) in enumerate(_COMPRESSION_LABELS.items()):
            if len(points := rows[rows["method"] == method].sort_values("parameters")):
                line_style: dict[str, Any] = style.get_series_style(index) | {"marker": style.MARKERS[index]}
                (line,) = axes.plot(100 * points[cost] / original_row[cost], 100 * points[score], **line_style)
                entries.append((line, label))
        axes.set(xlabel=f"{cost_label} (% of the original's)", xscale="log")
        style.set_decimal_log_ticks(axes.xaxis)
    y_min, y_max = panels.axes[0].get_ylim()
    panels.axes[0].set_ylim(min(y_min, y_max - MIN_SCORE_SPAN_PERCENT), y_max)
    panels.axes[0].set_ylabel(f"{score_label}, synthetic data" if is_synthetic else score_label)
    return panels.finish(entries, 4)


@accept_training_source("widths.csv")
def plot_layer_widths(source: Path, ax: AxesArgument = None) -> Figure:
    """Plot the unit count of each layer in widths.csv, before and after compression."""
    rows = pd.read_csv(source)
    panels = Panels(ax, 0.9 + 0.16 * len(rows))
    (axes,) = panels.axes
    original_bars = axes.barh(rows["layer"], rows["original"], color="#DDDDDD")
    compressed_bars = axes.barh(rows["layer"], rows["deepiot"], color=style.BLUE)
    axes.bar_label(compressed_bars, padding=2, fontsize=style.SMALL_FONT_SIZE_PT)
    axes.set(xlabel="Filters or units", ylim=(len(rows) - 0.4, -0.6))
    return panels.finish([(original_bars[0], "Original"), (compressed_bars[0], "DeepIoT")], 2)


@accept_training_source("calibration.csv")
def plot_interval_coverage(source: Path, ax: AxesArgument = None) -> Figure:
    """Plot the coverage of each method's intervals in calibration.csv against their confidence level."""
    curves, panels = 100 * pd.read_csv(source), Panels(ax, 3.2)
    (axes,) = panels.axes
    entries: style.LegendEntries = []
    for index, (method, label) in enumerate(_UNCERTAINTY_LABELS.items()):
        (line,) = axes.plot(curves["level"], curves[method], zorder=9 - index, **style.get_series_style(index))
        entries.append((line, label))
    draw_reliability_axes(axes, "Nominal coverage (%)", "Empirical coverage (%)")
    return panels.finish(entries, 2)


@accept_training_source("exits.csv")
def plot_exit_calibration(source: Path, ax: AxesArgument = None) -> Figure:
    """Plot accuracy against confidence for the test rows of exits.csv, in equal-frequency bins."""
    rows, panels = pd.read_csv(source).query("split == 'test'"), Panels(ax, 3.2)
    (axes,) = panels.axes
    entries: style.LegendEntries = []
    for index in range(len(rows.columns) // 2):
        is_correct = rows[f"correct_{index + 1}"]
        line = draw_calibration_curve(axes, rows[f"confidence_{index + 1}"], is_correct, index)
        entries.append((line, f"Exit {index + 1}: {is_correct.mean():.1%}"))
    draw_reliability_axes(axes, "Confidence (%)", "Accuracy (%)")
    return panels.finish(entries, 3)
