"""The plots of a federated run."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from uavsim.arrays import Floats
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData, interpolate_track
from uavsim.reporting.run_plot import accept_run_source

_STATUSES = ("delivered", "failed", "late", "stranded", "unfinished")
_MAX_MARKER_COUNT = 50
_MAX_ARROW_COUNT = 150
_MAX_LABELLED_UAV_COUNT = 30
_MAX_BAR_COUNT = 40
_MAX_PATH_POINT_COUNT = 60
_ARROW_STYLE: dict[str, Any] = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.15", "mutation_scale": 6}


@accept_run_source
def plot_learning_curve(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the test accuracy after each round or, without training, the rounds completed."""
    rounds = run.read_columns("rounds", "round", "end_s", "accuracy")
    is_trained = rounds["accuracy"].notna().any()
    panels = Panels(ax)
    (axes,) = panels.axes
    axes.set_xlabel("Simulated time (s)")
    line = _draw_curve(axes, rounds["end_s"], 100 * rounds["accuracy"] if is_trained else rounds["round"])
    legend_entries: style.LegendEntries = [(line, "End of a round")]
    exchanges = run.read_columns("transfers", "decision", "start_s", "end_s").groupby("decision")
    if len(start_times_s := exchanges["start_s"].min()):
        spans_s = list(zip(start_times_s, exchanges["end_s"].max() - start_times_s, strict=True))
        # The outline keeps a short exchange visible.
        band_style: dict[str, Any] = {"color": style.ORANGE, "alpha": 0.35, "linewidth": 2, "clip_on": False}
        bands = axes.broken_barh(spans_s, (0, 1), transform=axes.get_xaxis_transform(), **band_style)
        legend_entries.append((bands, "Exchange"))
    if rounds.empty:
        style.draw_empty_message(axes, "No round was completed")
    if not is_trained:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(ylabel="Test accuracy (%)" if is_trained else "Rounds completed", xlim=(0, None))
    return panels.finish(legend_entries, max_column_count=2)


@accept_run_source
def plot_cost_by_moment(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the transport cost by start time (Azmy's Figure 3), and the forecast time saving minus the waiting time."""
    candidates = run.read_columns("moments", "time_s", "transport_cost_s", "forecast_with_s", "forecast_without_s")
    panels = Panels(ax, 3.4, (1, 1))
    cost_axes, saving_axes = panels.axes
    times_s = candidates["time_s"]
    saving_s = candidates["forecast_without_s"] - candidates["forecast_with_s"] - (times_s - times_s.min())
    cost_line = _draw_curve(cost_axes, times_s, candidates["transport_cost_s"])
    legend_entries: style.LegendEntries = [(cost_line, "A moment's plan")]
    _draw_curve(saving_axes, times_s, saving_s)
    if (decision_s := run.summary["waiting_s"]) is None:
        style.draw_empty_message(cost_axes, "Nothing was decided")
    else:
        lines = [axes.axvline(decision_s, color=style.GREY, linestyle=":", linewidth=0.8) for axes in panels.axes]
        legend_entries.append((lines[0], "Chosen"))
    cost_axes.set(ylabel="Transport cost (s)")
    saving_axes.set(xlabel="Start of the exchange (s)", ylabel="Saving less the wait (s)")
    return panels.finish(legend_entries, max_column_count=3)


@accept_run_source
def plot_load_by_uav(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot each UAV's training time in one round, on its initial and on its final samples."""
    uavs = run.read_columns("uavs", "uav", "s_per_sample", "samples_at_start", "samples_at_end")
    panels = Panels(ax)
    (axes,) = panels.axes
    legend_entries: style.LegendEntries = []
    for offset, column_suffix, colour in ((-0.2, "start", style.ORANGE), (0.2, "end", style.BLUE)):
        times_s, label = uavs["s_per_sample"] * uavs[f"samples_at_{column_suffix}"], f"Samples at the {column_suffix}"
        if len(uavs) <= _MAX_BAR_COUNT:
            legend_entries.append((axes.bar(uavs["uav"] + offset, times_s, 0.4, color=colour)[0], label))
        else:
            legend_entries.append((axes.plot(uavs["uav"], times_s, ".", color=colour, markersize=2.5)[0], label))
    axes.set(xlabel="UAV", ylabel="Local training in a round (s)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return panels.finish(legend_entries, max_column_count=2)


@accept_run_source
def plot_exchange_plan(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the transfers of the first exchange on a map of the UAVs (Azmy's Figure 4)."""
    transfers = run.read_columns("transfers", "decision", "source", "target", "samples", "start_s", status=_STATUSES)
    transfers = transfers[transfers["decision"] == transfers["decision"].min()]
    time_s = transfers["start_s"].min() if len(transfers) else run.summary["waiting_s"] or 0.0
    positions_m = np.vstack([interpolate_track(track, time_s) for track in run.tracks])
    panels = Panels(ax, 3.7)
    (axes,) = panels.axes
    has_labels = run.uav_count <= _MAX_LABELLED_UAV_COUNT
    legend_entries = _draw_nodes(axes, run, positions_m, time_s, has_labels) + _draw_paths(axes, run, time_s)
    legend_entries += _draw_transfers(axes, transfers, positions_m, margin_pt=4.5 if has_labels else 1)
    if transfers.empty:
        axes.set_title("No samples were sent", color=style.GREY)
    min_m, max_m = axes.dataLim.get_points()
    corners_m = (min_m + max_m) / 2 + np.array([[-0.58], [0.58]]) * ((max_m - min_m).max() or 100.0)
    axes.set(xlabel="x (m)", ylabel="y (m)", xlim=corners_m[:, 0], ylim=corners_m[:, 1])
    return panels.finish(legend_entries, max_column_count=2, is_map=True)


def _draw_curve(axes: Axes, times_s: pd.Series[float], values: pd.Series[float]) -> Line2D:
    axes.grid(axis="y")
    marker = style.MARKERS[0] if len(times_s) <= _MAX_MARKER_COUNT else ""
    return axes.plot(times_s, values, marker=marker, color=style.BLUE, **style.MARKER_OUTLINE_STYLE)[0]


def _draw_nodes(axes: Axes, run: RunData, positions_m: Floats, time_s: float, has_labels: bool) -> style.LegendEntries:
    uav_style: dict[str, Any] = {"markersize": 8.5 if has_labels else 2, "markeredgewidth": 0.7, "zorder": 4}
    (uav_markers,) = axes.plot(*positions_m.T, "o", color=style.BLUE, markerfacecolor="white", **uav_style)
    for uav, (x_m, y_m) in enumerate(positions_m if has_labels else ()):
        axes.text(x_m, y_m, str(uav), ha="center", va="center_baseline", fontsize=6.5, zorder=5, in_layout=False)
    (ground_marker,) = axes.plot(*run.ground_position_m, "k^", markersize=6, zorder=3, **style.MARKER_OUTLINE_STYLE)
    legend_entries: style.LegendEntries = [(uav_markers, f"UAV at {time_s:,.4g} s"), (ground_marker, "Ground station")]
    if len(outages := run.outages[(run.outages["start_s"] <= time_s) & (time_s < run.outages["end_s"])]):
        failed_style: dict[str, Any] = uav_style | {"color": style.RED, "markerfacecolor": "#F5D5C0"}
        legend_entries.append((axes.plot(*positions_m[outages["node"]].T, "o", **failed_style)[0], "Down"))
    return legend_entries


def _draw_paths(axes: Axes, run: RunData, end_s: float) -> style.LegendEntries:
    paths_m = [
        np.vstack([track[track[:, 0] < end_s, 1:][-_MAX_PATH_POINT_COUNT:], interpolate_track(track, end_s)])
        for track in run.tracks
    ]
    if not any(np.ptp(path_m, axis=0).any() for path_m in paths_m):
        return []
    axes.add_collection(LineCollection(paths_m, colors=style.BLUE, linewidths=0.6))
    return [(Line2D([], [], color=style.BLUE, linewidth=0.6), "Its path so far")]


def _draw_transfers(axes: Axes, transfers: pd.DataFrame, positions_m: Floats, margin_pt: float) -> style.LegendEntries:
    rows = transfers.nlargest(_MAX_ARROW_COUNT, "samples")[["source", "target", "samples", "status"]]
    max_sample_count, handles_by_label = rows["samples"].max(), {}
    label_prefix = f"The {len(rows)} largest transfers" if len(rows) < len(transfers) else "Transfer"
    delivered_label = f"{label_prefix}, up to {max_sample_count:,.0f} samples"
    arrow_style: dict[str, Any] = _ARROW_STYLE | {"shrinkA": margin_pt, "shrinkB": margin_pt, "zorder": 2}
    for source, target, sample_count, status_code in rows.to_numpy(np.int64):
        colour, label = ("black", "Not delivered") if status_code else (style.ORANGE, delivered_label)
        start_m, end_m, width_pt = positions_m[source], positions_m[target], 0.3 + 1.7 * sample_count / max_sample_count
        axes.add_patch(FancyArrowPatch(start_m, end_m, color=colour, linewidth=width_pt, **arrow_style))
        handles_by_label[label] = Line2D([], [], color=colour, linewidth=1.5)
    return [(handle, label) for label, handle in handles_by_label.items()]
