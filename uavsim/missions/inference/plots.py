"""Plots of latency: its distribution, its components and its time series. Each also shows the delivery ratio."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source
from uavsim.reporting.summary import format_percentage, format_significant_digits
from uavsim.results.metrics import select_unit
from uavsim.scenario import TIME_EPSILON_S

_COMPONENT_STYLES = {
    "wait": ("Waiting", style.get_bar_style(style.GREY, 2)),
    "queue": ("Queueing", style.get_bar_style(style.ORANGE, 1)),
    "compute": ("Computing", style.get_bar_style(style.BLUE, 0)),
    "transfer": ("Sending", style.get_bar_style(style.SKY_BLUE, 0)),
    "lost": ("Lost to failures", style.get_bar_style(style.RED, 3)),
}
_MAX_STEP_COUNT = 1_000
_MAX_BAND_COUNT = 4
_MAX_LINEAR_RATIO = 50
_MAX_LABEL_WIDTH = 56
_LINE_IN, _BAR_IN, _GAP_IN = 0.13, 0.17, 0.11


def _get_label_width(model: str) -> int:
    """Return the line width in characters for the name `model`, reduced by its fraction of uppercase letters."""
    return round(_MAX_LABEL_WIDTH / (1 + 0.6 * sum(map(str.isupper, model)) / len(model)))


def _format_model_label(model: str, metrics: dict[str, Any]) -> str:
    name = style.wrap_text(model, _get_label_width(model))
    delivery_text = (
        f"{format_percentage(metrics['delivered_share'])} delivered" if metrics["requests"] else "no requests"
    )
    is_within_width = len(name.rpartition("\n")[2]) + len(delivery_text) <= _get_label_width(model)
    return f"{name}, {delivery_text}" if is_within_width else f"{name},\n{delivery_text}"


def _draw_no_data_message(axes: Axes, run: RunData) -> None:
    style.draw_empty_message(axes, "No request was delivered" if run.summary["requests"] else "There were no requests")


@accept_run_source
def plot_latency_distribution(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the cumulative distribution by model. Each curve ends at the delivery ratio of its model."""
    panels = Panels(ax)
    (axes,) = panels.axes
    requests = run.requests.iloc[run.requests["arrival_s"].searchsorted(run.scenario["warm_up"] - TIME_EPSILON_S) :]
    min_latency_s, max_latency_s = requests["latency_s"].min(), requests["latency_s"].max()
    is_log = 0 < _MAX_LINEAR_RATIO * min_latency_s < max_latency_s
    unit = select_unit("s", [min_latency_s] * int(is_log) + [max_latency_s])
    legend_entries: style.LegendEntries = []
    for index, (model, metrics) in enumerate(run.summary["by_model"].items()):
        latency_s = np.sort(requests.loc[requests["model"] == index, "latency_s"].dropna().to_numpy())
        ranks = np.unique(np.linspace(0, len(latency_s) - 1, min(len(latency_s), _MAX_STEP_COUNT)).round().astype(int))
        steps_s, counts = latency_s[np.append(ranks[:1], ranks)], np.append(0 * ranks[:1], ranks + 1)
        line_style = style.get_series_style(index)
        (line,) = axes.step(
            unit.scale * steps_s, 100 * counts / max(metrics["requests"], 1), where="post", **line_style
        )
        legend_entries.append((line, _format_model_label(model, metrics)))
    axes.set(xlabel=f"Latency ({unit.symbol})", ylabel="Share of requests (%)", ylim=(0, 102))
    axes.grid()
    if is_log:
        axes.set_xscale("log")
        style.set_decimal_log_ticks(axes.xaxis)
    else:
        axes.set_xlim(0, 1.05 * unit.scale * max_latency_s if max_latency_s > 0 else 1)
    if np.isnan(max_latency_s):
        _draw_no_data_message(axes, run)
    return panels.finish(legend_entries, max_column_count=2)


@accept_run_source
def plot_latency_parts(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the parts of each model's mean latency as a stacked bar, with the planned latency."""
    by_model = run.summary["by_model"]
    model_labels = [_format_model_label(model, metrics) for model, metrics in by_model.items()]
    # The y axis is in inches, to allow multi-line names.
    bottoms_in = np.cumsum([_GAP_IN + _LINE_IN * (1 + name.count("\n")) + _BAR_IN for name in model_labels])
    height_in = max([0.5, *bottoms_in]) + _GAP_IN
    panels = Panels(ax, height_in + 0.8)
    (axes,) = panels.axes
    unit = select_unit("s", [max((metrics["mean_latency_s"] or 0 for metrics in by_model.values()), default=0)])
    means = {
        name: unit.scale * np.array([metrics[f"mean_{name}_s"] for metrics in by_model.values()], dtype=float)
        for name in (*_COMPONENT_STYLES, "planned", "latency")
    }
    centres_in, offsets = bottoms_in - _BAR_IN / 2, np.zeros(len(model_labels))
    legend_entries: style.LegendEntries = []
    for component, (label, bar_style) in _COMPONENT_STYLES.items():
        axes.barh(centres_in, np.nan_to_num(means[component]), _BAR_IN, offsets, **bar_style)
        if (means[component] > unit.scale * TIME_EPSILON_S).any():
            legend_entries.append((Patch(**bar_style), label))
        offsets = offsets + np.nan_to_num(means[component])
    (markers,) = axes.plot(means["planned"], centres_in, "D", color="white", mec="black", mew=0.7)
    markers.set(clip_on=False, in_layout=False)
    legend_entries.append((markers, "Planned"))
    ends = np.fmax(offsets, means["planned"])
    x_max = 1.3 * ends.max(initial=0) or 1
    text_style: dict[str, Any] = {"fontsize": style.SMALL_FONT_SIZE_PT, "linespacing": style.LINE_SPACING}
    for name, centre_in, end, mean in zip(model_labels, centres_in, ends, means["latency"], strict=True):
        axes.text(0.01 * x_max, centre_in - 0.6 * _BAR_IN, name, va="bottom", **text_style)
        label = "no latency to show" if np.isnan(mean) else f"mean {format_significant_digits(mean, 3)} {unit.symbol}"
        axes.text(end + 0.02 * x_max, centre_in, label, va="center_baseline", **text_style)
    axes.set(xlabel=f"Mean latency ({unit.symbol})", xlim=(0, x_max), ylim=(height_in, 0), yticks=[])
    if not model_labels:
        _draw_no_data_message(axes, run)
    return panels.finish(legend_entries, max_column_count=3)


@accept_run_source
def plot_latency_over_time(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the mean latency by bin of arrival time, with a band up to the 95th percentile.

    Unless every request was delivered, a second panel shows the delivered share.
    """
    has_losses = run.requests["latency_s"].hasnans
    panels = Panels(ax, 2.9, (7, 2)) if has_losses else Panels(ax)
    latency_axes, delivery_axes = panels.axes[0], panels.axes[-1]
    unit = select_unit("s", [float(run.requests["latency_s"].quantile(0.95))])
    has_bands = len(run.model_names) <= _MAX_BAND_COUNT and run.requests["latency_s"].notna().any()
    legend_entries: style.LegendEntries = []
    means: list[float] = []
    for index, model in enumerate(run.model_names):
        bins = run.group_by_arrival_bin(run.requests[run.requests["model"] == index])
        times_s, latency_s = bins["arrival_s"].mean(), bins["latency_s"]
        mean = unit.scale * latency_s.mean()
        line_style = style.get_series_style(index)
        line_style |= {"marker": "o", "markeredgewidth": 0, "linewidth": 0.9}
        line_style["markersize"] = 3.5 if len(mean) <= 20 else 1.5
        (line,) = latency_axes.plot(times_s, mean, **line_style)
        if has_bands:
            band_style: dict[str, Any] = {"color": line_style["color"], "alpha": 0.2, "lw": 4 * (mean.count() == 1)}
            latency_axes.fill_between(times_s, mean, unit.scale * latency_s.quantile(0.95), **band_style)
        if has_losses:
            delivery_axes.plot(times_s, 100 * latency_s.count() / latency_s.size(), **line_style)
        legend_entries.append((line, style.wrap_text(model, _get_label_width(model))))
        means += mean.dropna().tolist()
    if has_bands:
        legend_entries.append((Patch(color=style.GREY, alpha=0.3, linewidth=0), "Up to 95th percentile"))
    if not means:
        _draw_no_data_message(latency_axes, run)
        latency_axes.set_ylim(0, 1)
    elif 0 < _MAX_LINEAR_RATIO * min(means) < max(means):
        latency_axes.set_yscale("log")
        style.set_decimal_log_ticks(latency_axes.yaxis)
    else:
        latency_axes.set_ylim(0, 1.1 * latency_axes.dataLim.y1 or 1)
    legend_entries += _mark_events(latency_axes, run)
    duration_s = run.scenario["duration"]
    latency_axes.set(ylabel=f"Mean latency ({unit.symbol})", xlim=(-0.015 * duration_s, 1.015 * duration_s))
    delivery_axes.set_xlabel("Arrival time (s)")
    if has_losses:
        delivery_axes.set(ylabel="Delivered\n(%)", ylim=(-10, 110), yticks=(0, 50, 100))
    for axes in panels.axes:
        axes.grid(axis="y")
    return panels.finish(legend_entries, max_column_count=3)


def _mark_events(axes: Axes, run: RunData) -> style.LegendEntries:
    """Mark the end of the warm-up, and the failures along the top edge. Return the legend entries."""
    legend_entries: style.LegendEntries = []
    if warm_up_s := run.scenario["warm_up"]:
        legend_entries.append((axes.axvline(warm_up_s, color="black", linewidth=0.6, linestyle=":"), "End of warm-up"))
    duration_s, starts_s = run.scenario["duration"], run.outages["start_s"].to_numpy()
    starts_s = starts_s[starts_s < duration_s]
    if len(starts_s):
        _, indices = np.unique((1_000 * starts_s / duration_s).round(), return_index=True)  # one marker per pixel
        line_style: dict[str, Any] = {"marker": "v"} if len(indices) <= 20 else {"marker": "|", "markeredgewidth": 0.4}
        line_style |= {"color": style.RED, "linestyle": "", "transform": axes.get_xaxis_transform(), "clip_on": False}
        legend_entries.append((axes.plot(starts_s[indices], np.ones(len(indices)), **line_style)[0], "Failure"))
    return legend_entries
