"""The Gantt chart of processor and radio activity over a few epochs."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source
from uavsim.results.metrics import select_unit
from uavsim.scenario import TIME_EPSILON_S

_EPOCH_COUNT = 3
_MAX_NODE_COUNT = 16
_MAX_CORE_LANE_COUNT = 8  # exceeded only if more cores are busy at once
_MAX_BAR_COUNT = 4_000
_MAX_BAR_COUNT_WITHOUT_EPOCHS = 150
_MAX_UNCROWDED_BAR_COUNT = 60
_MAX_IDLE_RATIO = 10  # idle gap / preceding busy time; a higher ratio would make the bars too narrow
_MIN_TYPICAL_FRACTION = 0.14  # of the window, for a typical computation; at lower fractions, hops are hairlines
_DIGIT_FRACTION = 0.017  # of the window: the width of one digit of a bar's label
_BACKGROUND_ALPHA = 0.3  # of the work of other requests than the highlighted one
# The top and bottom of each lane, within a node's row from -0.5 to 0.5.
_PROCESSOR_LANE, _RADIO_LANE, _SEND_LANE, _RECEIVE_LANE = (-0.38, -0.03), (0.03, 0.38), (0.03, 0.205), (0.205, 0.38)


@accept_run_source
def plot_gantt(run: RunData, ax: AxesArgument = None, *, window_s: tuple[float, float] | None = None) -> Figure:
    """Plot a processor lane above a radio lane for each node, or for the busiest nodes of a large swarm.

    `window_s` is the start and end time, within the window of activity.csv. Computations show their request's id,
    unless a request has parallel parts: the first of those is highlighted, with its parts' indices and its hops.
    """
    _check_window(run, window_s)
    start_s, end_s = window_s or _select_window(run)
    bars, nodes, busy_node_count = _select_bars(run, start_s, end_s)
    split_ids = bars.loc[bars["part"] >= 0, "request"]
    is_highlighted = bars["request"] == split_ids.min()
    bars["is_faded"] = ~is_highlighted & (bars["request"] >= 0) & bool(len(split_ids))

    panels = Panels(ax, 0.9 + 0.26 * max(len(nodes), 2))
    (axes,) = panels.axes
    entries = _draw_lanes(axes, run, bars, end_s - start_s)
    if len(split_ids):
        hop_lines = _draw_branches(axes, bars[is_highlighted], nodes)
        entries.append((hop_lines, f"Hop of request {split_ids.min():.0f}"))
    is_labelled = is_highlighted if len(split_ids) else run.core_counts[bars["node"]] == 1
    labelled_bars = bars[bars["holds_core"].eq(True) & is_labelled]
    _draw_bar_labels(axes, labelled_bars, "part" if len(split_ids) else "request", start_s, end_s)
    entries += _draw_losses(axes, bars[bars["end_s"] <= end_s])
    _draw_row_labels(axes, [run.format_node_label(node) for node in nodes])
    _draw_time_axis(axes, run, start_s, end_s)
    axes.set_ylim(max(len(nodes), 1) - 0.5, -0.5)
    if busy_node_count > len(nodes):
        axes.set_ylabel(f"The {len(nodes)} busiest of {busy_node_count:,} nodes at work")
    if not nodes:
        style.draw_empty_message(axes, "No work was logged")
    return panels.finish(entries, max_column_count=4)


def _check_window(run: RunData, window_s: tuple[float, float] | None) -> None:
    log_start_s, log_end_s = run.summary["activity_window_s"]
    if window_s and not log_start_s <= window_s[0] < window_s[1] <= log_end_s:
        reason = f"must be a start and an end from {log_start_s:g} to {log_end_s:g} s, which activity.csv covers."
        raise InputError(f"{reason} For other times, run with output.start.", "window_s")


def _select_window(run: RunData) -> tuple[float, float]:
    """Return the start and end time of the chart, which by default spans _EPOCH_COUNT epochs from the first job.

    It is shortened if the activity is brief or has many narrow bars, and extended if the first request ends later.
    """
    log_start_s, log_end_s = run.summary["activity_window_s"]
    max_bar_count = _MAX_BAR_COUNT if run.has_requests else _MAX_BAR_COUNT_WITHOUT_EPOCHS
    epoch_s, work = run.epoch_s, run.work_intervals.head(max_bar_count)
    if work.empty:
        return log_start_s, log_start_s + _EPOCH_COUNT * epoch_s
    if run.has_requests:
        start_s = max(log_start_s, (work["start_s"].iloc[0] + TIME_EPSILON_S) // epoch_s * epoch_s)
        burst_duration_s = work.loc[work["start_s"] < start_s + epoch_s - TIME_EPSILON_S, "end_s"].max() - start_s
        duration_s = 1.1 * burst_duration_s if burst_duration_s < 0.15 * epoch_s else _EPOCH_COUNT * epoch_s
        requests = run.requests.reindex(work["request"])
        delivery_times_s = (requests["arrival_s"] + requests["latency_s"]).dropna()
        first_end_s = (delivery_times_s if len(delivery_times_s) else work["end_s"]).iloc[0]
        # The mean duration is weighted by itself, as the area of the bars is.
        durations_s = (work["end_s"] - work["start_s"])[work["kind"] == "compute"]
        if durations_s.sum() > 0 and (work["start_s"] < start_s + duration_s).sum() > _MAX_UNCROWDED_BAR_COUNT:
            duration_s = min(duration_s, (durations_s**2).sum() / durations_s.sum() / _MIN_TYPICAL_FRACTION)
        duration_s = max(duration_s, 1.1 * (first_end_s - start_s))
        end_s = start_s + min(duration_s, 1.1 * (work["end_s"].max() - start_s))
    else:
        start_s = max(log_start_s, work["start_s"].iloc[0])
        burst_durations_s = work["end_s"].cummax().to_numpy()[:-1] - start_s
        gaps_s = work["start_s"].to_numpy()[1:] - start_s - burst_durations_s
        isolated_bursts_s = burst_durations_s[(burst_durations_s > 0) & (gaps_s > _MAX_IDLE_RATIO * burst_durations_s)]
        end_s = min([work["end_s"].max(), *(start_s + 1.1 * isolated_bursts_s[:1])])
    end_s = min(end_s, log_end_s, *run.work_intervals["start_s"].iloc[max_bar_count:].head(1))
    return start_s, end_s if end_s > start_s else start_s + epoch_s


def _select_bars(run: RunData, start_s: float, end_s: float) -> tuple[pd.DataFrame, list[int], int]:
    """Return the bars in the window with their `row`, the node of each row, and the number of busy nodes."""
    work_intervals, outages, beacons = (
        rows[(rows["end_s"] >= start_s) & (rows["start_s"] < end_s)]
        for rows in (run.work_intervals, run.outages, run.beacons)
    )
    hops = work_intervals[work_intervals["kind"] == "hop"]
    bars = pd.concat([work_intervals, hops.assign(kind="receive", node=hops["peer"]), beacons])
    busy_s = (bars["end_s"].clip(upper=end_s) - bars["start_s"].clip(lower=start_s)).groupby(bars["node"]).sum()
    idle_failed_nodes = np.setdiff1d(outages["node"], busy_s.index)
    nodes = sorted([*busy_s.nlargest(_MAX_NODE_COUNT).index, *idle_failed_nodes][:_MAX_NODE_COUNT])
    bars = pd.concat([bars, outages])
    bars = bars[bars["node"].isin(nodes)]
    return bars.assign(row=np.searchsorted(nodes, bars["node"])), nodes, len(busy_s)


def _draw_lanes(axes: Axes, run: RunData, bars: pd.DataFrame, window_s: float) -> style.LegendEntries:
    """Draw each kind of `bars` in its lane and colour."""
    is_full_duplex = run.scenario["radio"]["medium"] in ("ideal", "csma")  # under csma, hops interleave their PPDUs
    computations = bars[bars["holds_core"].eq(True)]
    entries: style.LegendEntries = []
    for kind, label, colour, lane in (
        ("compute", "Computing", style.BLUE, _assign_core_lanes(run, computations)),
        ("hop", "Sending", style.ORANGE, _SEND_LANE if is_full_duplex else _RADIO_LANE),
        ("receive", "Receiving", style.GREEN, _RECEIVE_LANE if is_full_duplex else _RADIO_LANE),
        ("beacon", "Beacon", "black", _RADIO_LANE),
        ("outage", "Down", "#CCCCCC", (-0.5, 0.5)),
    ):
        if len(kind_bars := computations if kind == "compute" else bars[bars["kind"] == kind]):
            _draw_bars(axes, kind_bars, colour, lane, window_s)
            entries.append((Patch(color=colour, linewidth=0), label))
    return entries


def _draw_losses(axes: Axes, bars: pd.DataFrame) -> style.LegendEntries:
    """Mark the end of each lost computation or hop in `bars`."""
    if (lost_bars := bars[bars["is_lost"] & (bars["kind"] != "receive")]).empty:
        return []
    y = lost_bars["row"] + np.where(lost_bars["kind"] == "compute", np.mean(_PROCESSOR_LANE), np.mean(_RADIO_LANE))
    (markers,) = axes.plot(lost_bars["end_s"], y, "X", color=style.RED, markersize=6, **style.MARKER_OUTLINE_STYLE)
    return [(markers, "Lost")]


def _draw_time_axis(axes: Axes, run: RunData, start_s: float, end_s: float) -> None:
    """Label the x axis in a unit that suits the window, and separate the epochs if they are few."""
    if run.has_requests and end_s - start_s < 20 * run.epoch_s:
        times_s = np.arange(np.ceil(start_s / run.epoch_s), end_s / run.epoch_s) * run.epoch_s
        axes.vlines(times_s, 0, 1, style.GREY, ":", transform=axes.get_xaxis_transform(), linewidth=0.4, zorder=0)
    unit = select_unit("s", [end_s / 10 if end_s < 1 else end_s])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time_s, _: f"{unit.scale * time_s:.9g}"))
    axes.set(xlabel=f"Time ({unit.symbol})", xlim=(start_s, end_s))


def _assign_core_lanes(run: RunData, computations: pd.DataFrame) -> Floats:
    """Return the top and bottom of each bar of `computations`, which takes the first idle core of its node."""
    fractions, times_s = np.zeros((len(computations), 2)), computations[["start_s", "end_s"]].to_numpy()
    for node in computations["node"].unique():
        core_ends_s = np.full(run.core_counts[node], -np.inf)
        for index in (indices := np.flatnonzero(computations["node"] == node)):
            core = np.argmax(core_ends_s <= times_s[index, 0] + TIME_EPSILON_S)
            core_ends_s[core], fractions[index] = times_s[index, 1], (core, core + 1)
        fractions[indices] /= max(fractions[indices].max(), min(len(core_ends_s), _MAX_CORE_LANE_COUNT))
    return np.interp(fractions, (0, 1), _PROCESSOR_LANE)


def _draw_bars(axes: Axes, bars: pd.DataFrame, colour: str, lane: ArrayLike, window_s: float) -> None:
    times_s = bars[["start_s", "end_s", "end_s", "start_s"]].to_numpy()
    polygons = list(np.dstack([times_s, bars["row"].to_numpy(float)[:, None] + np.repeat(lane, 2, axis=-1)]))
    # A white edge separates long bars, but would hide short ones.
    edge_colours = np.where(times_s[:, 1] - times_s[:, 0] > 0.007 * window_s, "white", colour).tolist()
    alpha = np.where(bars["is_faded"], _BACKGROUND_ALPHA, 1.0) if bars["is_faded"].any() else None
    collection = PolyCollection(polygons, facecolors=colour, edgecolors=edge_colours, linewidths=0.25, alpha=alpha)
    axes.add_collection(collection)


def _draw_bar_labels(axes: Axes, bars: pd.DataFrame, column: str, start_s: float, end_s: float) -> None:
    """Label each computation in `bars` with its index in `column`, if it has one and is wide enough."""
    spans_s = bars[["start_s", "end_s"]].clip(start_s, end_s).to_numpy()
    for span_s, row, index in zip(spans_s, bars["row"], bars[column].astype(int), strict=True):
        if index >= 0 and np.ptp(span_s) > _DIGIT_FRACTION * (len(str(index)) + 0.4) * (end_s - start_s):
            x, y = span_s.mean(), row + np.mean(_PROCESSOR_LANE)
            axes.text(x, y, str(index), ha="center", va="center_baseline", fontsize=6, color="white", in_layout=False)


def _draw_branches(axes: Axes, bars: pd.DataFrame, nodes: list[int]) -> Artist:
    """Join the sender and the receiver of each hop in `bars`, at its end."""
    hops = bars[(bars["kind"] == "hop") & bars["is_done"] & bars["peer"].isin(nodes)]
    ys = np.column_stack([hops["row"], np.searchsorted(nodes, hops["peer"])]) + np.mean(_RADIO_LANE)
    lines = list(np.dstack([hops[["end_s", "end_s"]].to_numpy(), ys]))
    axes.plot(hops["end_s"], ys[:, 1], ".", color="black", markersize=1.5, markeredgewidth=0)
    return axes.add_collection(LineCollection(lines, colors="black", linewidths=0.25, alpha=0.6, zorder=0.9))


def _draw_row_labels(axes: Axes, labels: list[str]) -> None:
    """Draw the node `labels`, and a separator above each row."""
    transform = axes.get_yaxis_transform()
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.hlines(np.arange(len(labels)) - 0.5, 0, 1, style.GREY, transform=transform, linewidth=0.4, clip_on=False)
