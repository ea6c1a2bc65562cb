"""Plots of the error by channel state, for a training's evaluation and for the figures of COMSPLIT."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from uavsim.errors import InputError
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels, use_plot_style
from uavsim.training.plots import accept_training_source, write_training_plot

_X_AXES = {"erasure": ("erasure_probability", "Erasure probability"), "noise": ("snr_db", "SNR (dB)")}
_BASELINE_STYLES = {"Early exit": {"color": "black", "ls": "--"}, "Last value": {"color": style.GREY, "ls": ":"}}
_COLUMN_LABELS = {
    "ours_mse": "Trained on the channel",
    "clean_trained_mse": "Trained clean",
    "exit_mse": "Early exit",
    "last_value_mse": "Last value",
}


def draw_evaluation(directory: Path) -> None:
    """Save a plot of evaluation.csv in `directory` for each kind of channel."""
    for channel in _X_AXES:
        write_training_plot(plot_error_by_channel, directory, f"error_by_{channel}", channel=channel)


@accept_training_source("evaluation.csv")
def plot_error_by_channel(source: Path, ax: AxesArgument = None, *, channel: str = "erasure") -> Figure:
    """Plot a split model's error against the state of `channel` (`erasure` or `noise`), averaged over the devices."""
    if channel not in _X_AXES:
        raise InputError(f'must be "erasure" or "noise", not {channel!r:.60}.', "channel")
    rows = pd.read_csv(source)
    means = rows[rows["channel"] == channel].groupby(_X_AXES[channel][0]).mean(numeric_only=True)
    curves = {label: means[column] for column, label in _COLUMN_LABELS.items() if column in means}
    return plot_error_curves({"": curves}, channel, ax)


def plot_error_curves(
    curves_by_title: Mapping[str, Mapping[str, pd.Series[float]]], channel: str, ax: AxesArgument = None
) -> Figure:
    """Plot `curves_by_title[title][label]` against its index, the state of `channel`. One panel for each title."""
    panel_count = len(curves_by_title)
    width_in = style.COLUMN_WIDTH_IN if panel_count == 1 else style.PAGE_WIDTH_IN
    with use_plot_style(ax):
        panels = Panels(ax, 2.7, width_in=width_in, column_count=panel_count, shares_x=False, shares_y=True)
        for axes, (title, curves) in zip(panels.axes, curves_by_title.items(), strict=True):
            entries: style.LegendEntries = []
            for index, (label, curve) in enumerate(curves.items()):
                line_style = {"color": style.SERIES_COLOURS[index], "marker": style.MARKERS[index]}
                (line,) = axes.plot(curve, **_BASELINE_STYLES.get(label, line_style | style.MARKER_OUTLINE_STYLE))
                entries.append((line, label))
            axes.set(title=title, xlabel=_X_AXES[channel][1])
            axes.grid(axis="y")
        panels.axes[0].set_ylabel("Mean squared error, standardised")
        if all((curve > 0).all() for curves in curves_by_title.values() for curve in curves.values()):
            panels.axes[0].set_yscale("log")
            style.set_decimal_log_ticks(panels.axes[0].yaxis)
        return panels.finish(entries, 2 if len(entries) == 4 and panel_count == 1 else 3 * panel_count)
