"""The energy plots: each UAV's battery charge or consumption, each component's mean power, and each user's energy."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from uavsim.arrays import Floats
from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source
from uavsim.results.metrics import select_unit

_COMPONENT_STYLES = {
    "flight_j": ("Flight", style.GREEN, "-"),
    "compute_j": ("Computing", style.BLUE, "--"),
    "radio_j": ("Radio", style.ORANGE, "-."),
}
_POWER_MARKER_STYLE: dict[str, Any] = {"marker": "o", "markersize": 1.8, "markeredgewidth": 0}
_MAX_SAMPLE_COUNT = 500
_MAX_SEPARATED_BAR_COUNT = 50
_MIN_POWER_RATIO = 1e-5  # power / peak power; lower values are omitted from the logarithmic axis


@accept_run_source
def plot_energy(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot each UAV's energy or battery charge over time, above the mean power of each component. Two panels."""
    panels = Panels(ax, 3.3, (4, 3))
    energy_axes, power_axes = panels.axes
    times_s, energy_j = _read_energy_samples(run)
    capacity_j = np.concat([np.full(group["count"], group.get("battery", np.nan)) for group in run.scenario["uavs"]])
    if np.isnan(capacity_j).all():
        entries = _draw_consumption(energy_axes, times_s, energy_j.sum(axis=0))
    else:
        entries = _draw_charge(energy_axes, run, times_s, energy_j.sum(axis=0), capacity_j)
    entries += _draw_power(power_axes, times_s, energy_j.mean(axis=2))
    power_axes.set(xlabel="Time (s)", xlim=(0, 1.015 * times_s[-1]))
    for axes in panels.axes:
        axes.grid(axis="y")
    return panels.finish(entries, max_column_count=4)


@accept_run_source
def plot_user_energy(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot each user's energy over the run, stacked by component."""
    panels = Panels(ax, 2.0)
    (axes,) = panels.axes
    users = run.read_columns("users", "compute_j", "radio_j")
    lower_j = np.zeros(len(users))
    entries: style.LegendEntries = []
    for column in ("compute_j", "radio_j"):
        (label, colour, _), upper_j = _COMPONENT_STYLES[column], lower_j + users[column].to_numpy()
        bars = axes.stairs(upper_j, np.arange(len(users) + 1) - 0.5, baseline=lower_j, fill=True, color=colour)
        entries.append((bars, label))
        lower_j = upper_j
    if len(users) <= _MAX_SEPARATED_BAR_COUNT:
        axes.vlines(np.arange(len(users) + 1) - 0.5, 0, 1, "white", transform=axes.get_xaxis_transform(), linewidth=1.5)
    axes.set(
        xlabel="User", ylabel="Energy drawn (J)", xlim=(-0.6, len(users) - 0.4), ylim=(0, 1.05 * lower_j.max() or 1)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return panels.finish(entries, max_column_count=2)


def _read_energy_samples(run: RunData) -> tuple[Floats, Floats]:
    """Return the sample times, and the cumulative energy with the shape (component, time, UAV)."""
    rows = run.read_columns("energy", "time_s", *_COMPONENT_STYLES).to_numpy()
    if len(rows) % run.uav_count or len(rows) < 2 * run.uav_count or np.isnan(rows).any():
        expected = f"a multiple of {run.uav_count:,} rows, at least {2 * run.uav_count:,}, and no empty cell"
        actual = f"{len(rows):,} rows and {np.isnan(rows).sum():,} empty cells"
        raise run.build_table_error("energy", f"expected {expected}, but found {actual}")
    times_s, *energy_j = rows.T.reshape(1 + len(_COMPONENT_STYLES), -1, run.uav_count)
    row_indices = np.unique(np.linspace(0, len(times_s) - 1, min(len(times_s), _MAX_SAMPLE_COUNT)).round().astype(int))
    return times_s[row_indices, 0], np.array(energy_j)[:, row_indices]


def _draw_curves(axes: Axes, curves: list[Floats]) -> style.LegendEntries:
    alpha = max(0.1, min(0.8, 8 / len(curves)))
    axes.add_collection(LineCollection(curves, color="black", linewidth=0.6, alpha=alpha))
    return [(Line2D([], [], color="black", linewidth=0.6), "One UAV")]


def _draw_consumption(axes: Axes, times_s: Floats, energy_j: Floats) -> style.LegendEntries:
    unit = select_unit("J", [energy_j.max()])
    axes.set(ylabel=f"Energy drawn ({unit.symbol})", ylim=(0, 1.05 * unit.scale * energy_j.max() or 1))
    return _draw_curves(axes, [np.column_stack([times_s, unit.scale * uav_energy_j]) for uav_energy_j in energy_j.T])


def _draw_charge(axes: Axes, run: RunData, times_s: Floats, used_j: Floats, capacity_j: Floats) -> style.LegendEntries:
    """Draw each battery's charge until its depletion, in Wh instead of % so that capacities can be compared."""
    empty_s, curves = run.read_columns("uavs", "empty_s")["empty_s"].to_numpy(), []
    for uav in np.flatnonzero(~np.isnan(capacity_j)):
        curve = np.column_stack([times_s, (capacity_j[uav] - used_j[:, uav]) / 3600])
        if not np.isnan(empty_s[uav]):
            curve = np.vstack([curve[times_s < empty_s[uav]], (empty_s[uav], 0)])
        curves.append(curve)
    axes.set(ylabel="Charge left (Wh)", ylim=(0, 1.05 * np.nanmax(capacity_j) / 3600))
    entries = _draw_curves(axes, curves)
    if len(empty_s := empty_s[~np.isnan(empty_s)]):
        (markers,) = axes.plot(empty_s, 0 * empty_s, "x", color=style.RED, markersize=4.5, clip_on=False, zorder=3)
        entries.append((markers, "Ran out"))
    return entries


def _draw_power(axes: Axes, times_s: Floats, energy_j: Floats) -> style.LegendEntries:
    if len(times_s) > 2 and times_s[-1] - times_s[-2] < (times_s[-2] - times_s[-3]) / 2:
        times_s, energy_j = np.delete(times_s, -2), np.delete(energy_j, -2, axis=1)  # merge a short last interval
    power_w, midpoints_s = np.diff(energy_j) / np.diff(times_s), (times_s[:-1] + times_s[1:]) / 2
    power_w[power_w <= _MIN_POWER_RATIO * power_w.max()] = np.nan
    entries: style.LegendEntries = []
    for component_power_w, (label, colour, line_style) in zip(power_w, _COMPONENT_STYLES.values(), strict=True):
        (line,) = axes.plot(midpoints_s, component_power_w, color=colour, linestyle=line_style, **_POWER_MARKER_STYLE)
        entries.append((line, label))
    axes.set(ylabel="Mean power (W)")
    if np.isnan(power_w).all():
        style.draw_empty_message(axes, "No UAV flew")
    else:
        axes.set(yscale="log", ylim=(np.nanmin(power_w) / 2, np.nanmax(power_w) * 2))
        style.set_decimal_log_ticks(axes.yaxis)
    return entries
