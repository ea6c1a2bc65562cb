"""The plots of a split run."""

import math
from typing import Any

from matplotlib.figure import Figure

from uavsim.missions.split.status import EXITED, STATUS_NAMES
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source

_STATUS_STYLES = (("Exit", style.ORANGE, "s"), ("Server", style.BLUE, "o"), ("Code lost", style.RED, "X"))
_MAX_BIN_COUNT = 40
_MAX_PLOTTED_READING_COUNT = 100


@accept_run_source
def plot_error_over_time(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the routes' SNR, the share of early exits and the forecasts' error over time. Three panels."""
    columns = ("time_s", "expected_snr_db", "forecast", "squared_error", "exit_squared_error")
    rows, period_s = run.read_columns("readings", *columns, status=STATUS_NAMES), run.scenario["split"]["period"]
    periods_per_bin = math.ceil(run.scenario["duration"] / period_s / _MAX_BIN_COUNT)
    rows["exit_percent"] = (100.0 * (rows["status"] == EXITED)).where(rows["forecast"].notna())
    means = rows.groupby((rows["time_s"] / period_s).round() // periods_per_bin).mean().set_index("time_s")

    panels = Panels(ax, 3.6, (1, 1, 1.6))
    marker_style: dict[str, Any] = {"marker": "o", "markersize": 2}
    snr_axes, exit_axes, error_axes = panels.axes
    snr_axes.plot(means["expected_snr_db"], color=style.GREY, **marker_style)
    if means["expected_snr_db"].isna().all():
        style.draw_empty_message(snr_axes, "No route with an SNR")
    exit_axes.plot(means["exit_percent"], color=style.GREY, **marker_style)
    (policy_line,) = error_axes.plot(means["squared_error"], **style.get_series_style(0), **marker_style)
    (exit_line,) = error_axes.plot(means["exit_squared_error"], **style.get_series_style(1))
    snr_axes.set(ylabel="SNR (dB)")
    exit_axes.set(ylabel="Exits (%)", ylim=(-5, 105))
    error_axes.set(xlabel="Time (s)", ylabel="Mean squared error", xlim=(0, run.scenario["duration"]))
    if means[["squared_error", "exit_squared_error"]].min().min() > 0:
        error_axes.set_yscale("log")
        style.set_decimal_log_ticks(error_axes.yaxis)
    for axes in panels.axes:
        axes.grid(axis="y")
    return panels.finish([(policy_line, style.wrap_text(run.summary["solver"])), (exit_line, "Early exit")], 2)


@accept_run_source
def plot_forecasts(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the first forecasts of the last sensor against its later readings."""
    rows = run.read_columns("readings", "sensor", "time_s", "target", "forecast", status=STATUS_NAMES)
    rows = rows[rows["sensor"] == rows["sensor"].max()].head(_MAX_PLOTTED_READING_COUNT).set_index("time_s")
    panels = Panels(ax)
    (axes,) = panels.axes
    legend_entries: style.LegendEntries = [(axes.plot(rows["target"], color=style.GREY, linewidth=0.8)[0], "Target")]
    for status, (label, colour, marker) in enumerate(_STATUS_STYLES):
        if len(forecasts := rows["forecast"][rows["status"] == status]):
            legend_entries.append((axes.plot(forecasts, marker, color=colour, markersize=2.5)[0], label))
    axes.set(xlabel="Time (s)", ylabel="Target, in the data's units")
    return panels.finish(legend_entries, len(legend_entries))
