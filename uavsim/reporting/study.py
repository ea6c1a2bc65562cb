"""The plots of a study: means across seeds with 95% confidence intervals, as lines or bars in a grid of panels."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from uavsim.arrays import Floats
from uavsim.reporting import study_marks, style
from uavsim.reporting.panels import AxesArgument, Panels, use_plot_style
from uavsim.reporting.study_plot_data import PlotSeries, SeriesPoints, StudyPlotData
from uavsim.results.study import StudyResult

_MIN_PANEL_WIDTH_IN = 1.7
_PANEL_HEIGHT_IN = 1.5
_MAX_BAR_COUNT_IN_COLUMN = 24
_CHARACTER_WIDTH_IN = 0.058  # the mean width of one character of a tick label


def write_study_figures(study: StudyResult, study_directory: Path, output_directory: Path) -> list[tuple[Path, str]]:
    """Write each plot of `study` to `output_directory`/figures. Return the path and the caption of each PNG file."""
    images = []
    for spec in study.metadata["figures"]:
        stem, caption = output_directory / "figures" / spec["name"], StudyPlotData(study, spec).build_caption()
        with style.use_paper_style(study.metadata.get("style")):
            style.save_captioned_figure(plot_study_metrics(study, spec), stem, caption, study_directory)
        images.append((Path(f"{stem}.png"), caption))
    return images


def plot_study_metrics(study: StudyResult, spec: Mapping[str, Any], ax: AxesArgument = None) -> Figure:
    """Plot a row of panels for each metric in `spec["y"]`. Rows that are too wide wrap into blocks."""
    data, metrics = StudyPlotData(study, spec), spec["y"]
    size_in = spec.get("size") or study.metadata.get("size", ())
    with use_plot_style(ax, study.metadata.get("style")):
        panels, column_count = _create_panels(data, size_in, ax)
        grid = np.array(panels.axes, dtype=object).reshape(-1, column_count)
        handles: dict[PlotSeries, Artist] = {}
        labels_by_axes = {}
        for row, metric in enumerate(metrics):
            row_axes = list(grid[row :: len(metrics)].flat)
            for axes in row_axes[len(data.panel_titles) :]:
                axes.set_visible(False)
            points_by_panel = [data.get_panel_points(panel, metric) for panel in data.panel_titles]
            is_shared = _set_y_axes(row_axes, points_by_panel, data, metric)
            for index, (axes, title) in enumerate(zip(row_axes, data.panel_titles.values(), strict=False)):
                width_in = axes.bbox.width / panels.figure.dpi
                _format_x_axis(axes, data, width_in, has_labels=row == len(metrics) - 1)
                if row == 0 and title:
                    axes.set_title(style.wrap_text(title, int(1.1 * width_in / _CHARACTER_WIDTH_IN)))
                if index % column_count == 0:
                    max_length = max(16, int(axes.bbox.height / panels.figure.dpi / _CHARACTER_WIDTH_IN) + 2)
                    axes.set_ylabel(style.wrap_text(data.metric_titles[metric], max_length))
                elif is_shared:
                    axes.tick_params(labelleft=False)
                panel_handles, labels_by_axes[axes] = _draw_panel(axes, data, points_by_panel[index], 72 * width_in)
                handles = panel_handles | handles
        figure = panels.finish(_list_legend_entries(data, handles), max_column_count=7)
        if ax is None and len(size_in) > 1:
            figure.set_figheight(size_in[1])  # a tall legend has enlarged it
        if data.has_incomplete_delivery:
            if layout := figure.get_layout_engine():
                layout.execute(figure)  # the labels are placed in display coordinates
            for axes, labels in labels_by_axes.items():
                study_marks.draw_point_labels(axes, labels)
    return figure


def _create_panels(data: StudyPlotData, size_in: Sequence[float], ax: AxesArgument) -> tuple[Panels, int]:
    """Return the panels and their column count. `size_in` has the width, and optionally the height."""
    panel_count, metric_count = len(data.panel_titles), len(data.metric_titles)
    bar_count = panel_count * len(data.x_labels) * len(data.series) if data.x_values is None else 0
    is_wide = panel_count > (2 if len(data.series) <= 3 else 1) or bar_count > _MAX_BAR_COUNT_IN_COLUMN
    width_in = size_in[0] if size_in else style.PAGE_WIDTH_IN if is_wide else style.COLUMN_WIDTH_IN
    block_count = math.ceil(panel_count / max(1, width_in // _MIN_PANEL_WIDTH_IN)) if ax is None else 1
    column_count, row_count = math.ceil(panel_count / block_count), metric_count * block_count
    height_in = size_in[1] if len(size_in) > 1 else 0.35 + 0.5 * block_count + _PANEL_HEIGHT_IN * row_count
    panels = Panels(ax, height_in, [1] * row_count, width_in=width_in, column_count=column_count, shares_x=False)
    return panels, column_count


def _draw_panel(
    axes: Axes, data: StudyPlotData, series_points: dict[PlotSeries, SeriesPoints], width_pt: float
) -> tuple[dict[PlotSeries, Artist], list[study_marks.PointLabel]]:
    axes.grid(visible=True, axis="y")
    if all(np.isnan(points.mean).all() for points in series_points.values()):
        is_undelivered = {share for points in series_points.values() for share in points.delivered_share} == {0}
        style.draw_empty_message(axes, "No request was delivered" if is_undelivered else "No run has this metric")
        return {}, []
    if data.plot_spec["paired"]:
        axes.axhline(0, color=style.GREY, linewidth=0.6, zorder=1)
    if data.x_values is None and axes.get_yscale() == "linear":  # otherwise, a bar's length is meaningless
        return study_marks.draw_bars(axes, series_points, width_pt), []
    return study_marks.draw_lines(axes, series_points, width_pt, is_connected=data.x_values is not None)


def _list_legend_entries(data: StudyPlotData, handles: Mapping[PlotSeries, Artist]) -> style.LegendEntries:
    shown_series = [series for series in data.series if series.label and series in handles]
    entries = [(handles[series], style.wrap_text(series.label, 40)) for series in shown_series]
    has_lines = any(isinstance(handle, Line2D) for handle in handles.values())
    if has_lines and (data.has_incomplete_delivery or data.has_partial_means):
        handle = Line2D([], [], linestyle="none", marker="o", color="black", mfc="white", markeredgewidth=0.7)
        entries.append((handle, "Not all delivered" if data.has_incomplete_delivery else "Seeds missing"))
    return entries


def _format_x_axis(axes: Axes, data: StudyPlotData, width_in: float, *, has_labels: bool) -> None:
    title = data.x_title
    if data.x_values is None:
        labels, max_length = data.x_labels, max(1, int(width_in / len(data.x_labels) / _CHARACTER_WIDTH_IN))
        has_long_word = any(len(word) > max_length for text in labels for word in text.split())
        is_rotated = has_long_word or any(len(text) > 2 * max_length and text.strip() for text in labels)
        rotation: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_rotated else {}
        labels = [style.wrap_text(label, 28 if is_rotated else max_length) for label in labels]
        axes.set_xticks(range(len(labels)), labels, **rotation)
        if not is_rotated and not any("\n" in label for label in labels):  # top alignment depends on the ascenders
            axes.tick_params(axis="x", pad=1.1 * axes.get_xticklabels()[0].get_fontproperties().get_size_in_points())
            for text in axes.get_xticklabels():
                text.set_verticalalignment("baseline")
        axes.set_xlim(-0.6, len(labels) - 0.4)
    elif not _set_x_ticks(axes, data, np.array(data.x_values), width_in) and data.x_unit:
        title += f" ({data.x_unit})"
    axes.tick_params(labelbottom=has_labels)
    if has_labels:
        axes.set_xlabel(style.wrap_text(title, int(1.1 * width_in / _CHARACTER_WIDTH_IN)))


def _set_x_ticks(axes: Axes, data: StudyPlotData, values: Floats, width_in: float) -> bool:
    """Scale the x axis, with a tick at each of `values` if their labels fit. Return whether the labels have units."""
    is_log = data.plot_spec["log_x"] and values.min() > 0
    axes.set_xscale("log" if is_log else "linear")
    positions = np.log(values) if is_log else values
    margin = (np.ptp(positions) or 1) * max(0.05, 0.025 * min(len(data.series), 8) / width_in)
    limits = np.array([positions.min() - margin, positions.max() + margin])
    axes.set_xlim(*(np.exp(limits) if is_log else limits))
    has_units = bool(values.max() > 100 * values.min() and data.has_mixed_x_units)
    labels = np.array(data.x_labels if has_units else [f"{value:g}" for value in values])[order := np.argsort(values)]
    lengths, gaps_in = np.char.str_len(labels), width_in * np.diff(positions[order]) / np.ptp(limits)
    if len(values) <= 10 and (gaps_in > _CHARACTER_WIDTH_IN * (0.7 + (lengths[1:] + lengths[:-1]) / 2)).all():
        axes.set_xticks(values[order], labels)
        axes.set_xticks([], minor=True)
        return has_units
    if is_log:
        style.set_decimal_log_ticks(axes.xaxis)
    else:
        tick_count, is_integer = max(3, int(2.4 * width_in)), bool((values % 1 == 0).all())
        axes.xaxis.set_major_locator(MaxNLocator(tick_count, integer=is_integer, steps=[1, 2, 5, 10]))
    return False


def _set_y_axes(
    row_axes: list[Axes], points_by_panel: list[dict[PlotSeries, SeriesPoints]], data: StudyPlotData, metric: str
) -> bool:
    """Give all panels the same limits, unless their magnitudes differ by a factor of 3 (30 on a log axis).

    Return whether they are the same.
    """
    is_log, has_bars, threshold = data.is_log(metric), data.x_values is None, data.find_linear_threshold(metric)
    has_arrows = is_log and not threshold
    line_margin = 0.12 if data.has_incomplete_delivery else 0.06  # above the highest mark, to fit its label
    ranges = np.array([_get_value_range(list(panel.values()), has_arrows=has_arrows) for panel in points_by_panel])
    if np.isnan(ranges).all():
        return True
    if threshold:
        for axes in row_axes:
            _set_symmetric_log_axis(axes, np.nanmin(ranges), np.nanmax(ranges), threshold)
        return True
    magnitudes = np.abs(ranges).max(axis=1)
    is_shared = bool(np.nanmax(magnitudes) <= (30 if is_log else 3) * np.nanmin(magnitudes))
    for axes, panel_range in zip(row_axes, ranges, strict=False):
        uses_all = is_shared or np.isnan(panel_range).any()
        lower, upper = (np.nanmin(ranges), np.nanmax(ranges)) if uses_all else panel_range
        if is_log:
            ratio = max(upper / lower, 2)
            axes.set(yscale="log", ylim=(lower / ratio**0.12, upper * ratio**line_margin))
            style.set_decimal_log_ticks(axes.yaxis)
            continue
        # A line of percentages may start above 0, since the differences between accuracies are small.
        if has_bars or data.plot_spec["paired"] or data.metric_units[metric].symbol != "%":
            lower, upper = min(lower, 0), max(upper, 0)
        span = max(upper - lower, 0.1 * abs(upper)) or 1
        lower = min(lower, upper - span) if upper else lower
        bar_margin = 0.3 if data.has_incomplete_delivery or data.has_partial_means else 0.12
        top_margin = bar_margin if has_bars else line_margin
        axes.set_ylim(lower - 0.04 * span * (lower != 0 or not has_bars), upper + top_margin * span)
        if data.metric_units[metric].symbol == "%" and axes.get_ylim()[1] > 100:
            axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= 100])
    return is_shared


def _set_symmetric_log_axis(axes: Axes, lower: float, upper: float, threshold: float) -> None:
    """Show `lower` to `upper` on a y axis that is linear within ±`threshold`, and logarithmic beyond."""
    upper = max(upper, threshold)
    decade_count = sum(math.log10(max(1, bound / threshold)) for bound in (upper, -lower))
    axes.set_yscale("symlog", linthresh=threshold, linscale=0.15 * max(1, decade_count))
    transform = axes.yaxis.get_transform()
    positions = transform.transform([lower, upper])
    axes.set_ylim(*transform.inverted().transform(positions + np.ptp(positions) * np.array([-0.05, 0.06])))
    style.set_decimal_log_ticks(axes.yaxis, threshold)


def _get_value_range(series_points: list[SeriesPoints], *, has_arrows: bool) -> tuple[float, float]:
    """Return the lowest and the highest value that a panel shows, or NaN if it has none."""
    values = [np.empty(0)]
    for points in series_points:
        values += [points.mean, points.upper_bound, points.lower_bound[~(points.is_below_log_axis & has_arrows)]]
    finite_values = np.concat(values)[np.isfinite(np.concat(values))]
    return (finite_values.min(), finite_values.max()) if len(finite_values) else (math.nan, math.nan)
