"""The marks in one panel of a study's plot: lines or bars, their intervals, and the labels of their delivered share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, Transform, offset_copy

from uavsim.arrays import Floats
from uavsim.reporting import style
from uavsim.reporting.study_plot_data import PlotSeries, SeriesPoints
from uavsim.reporting.summary import format_percentage, format_significant_digits

_MIN_OFFSET_PT, _OFFSET_PT = 1.5, 3.2  # between the markers of adjacent series
_MAX_OFFSET_FRACTION = 0.4  # of the distance between adjacent x values, for all series together
_ARROW_LENGTH_FRACTION = 0.06  # of the logarithmic axis
_MIN_SLOT_WIDTH_PT = 21  # of a bar with a horizontal label
_LABEL_FONT_SIZE_PT = 6.5
_LABEL_BRIGHTNESS = 0.7  # relative to the series, whose colour may be too light for small text
_LABEL_GAP_PT = 2.8  # from the centre of the marker
_LABEL_DIRECTIONS = ((0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0))


class PointLabel(NamedTuple):
    """The label `text` of the marker at `point`, in the coordinates of `transform`. It is omitted if it has no room."""

    delivered_share: float
    text: str
    point: tuple[float, float]
    transform: Transform
    colour: Any


def draw_lines(
    axes: Axes, series_points: dict[PlotSeries, SeriesPoints], width_pt: float, *, is_connected: bool
) -> tuple[dict[PlotSeries, Artist], list[PointLabel]]:
    """Draw each series with its own horizontal offset, so that intervals and tied lines do not hide each other.

    The limits of `axes` must be set. Return the legend handles, and the labels for `draw_point_labels`.
    """
    all_x = np.unique(np.concat([points.x for points in series_points.values()]))
    fractions = (axes.transScale + axes.transLimits).transform(np.column_stack([all_x, np.ones_like(all_x)]))[:, 0]
    gaps_pt = width_pt * (np.diff(fractions) if len(all_x) > 1 else np.ones(1))
    limits_pt = _MAX_OFFSET_FRACTION * gaps_pt / len(series_points)
    step_pt = np.clip(
        limits_pt.min(), min(_MIN_OFFSET_PT, np.median(limits_pt)), _OFFSET_PT * (1 if is_connected else 3)
    )
    handles: dict[PlotSeries, Artist] = {}
    labels = []
    for index, (series, points) in enumerate(series_points.items()):
        offset_pt = step_pt * (index - (len(series_points) - 1) / 2)
        transform = offset_copy(axes.transData, axes.get_figure(root=True), offset_pt, units="points")
        line_style = _get_line_style(series)
        line_style["linestyle"] = line_style["linestyle"] if is_connected else "none"
        colour, is_open = line_style["color"], points.is_partial | (points.delivered_share < 1)
        options: dict[str, Any] = {"transform": transform, "scalex": False, "scaley": False, **line_style}
        axes.plot(points.x, points.mean, markevery=list(~is_open), **options)
        if is_open.any():
            options |= {"linestyle": "none", "markerfacecolor": "white", "zorder": 3}
            axes.plot(points.x[is_open], points.mean[is_open], **options)
        _draw_intervals(axes, points.x, points, colour=colour, transform=transform)
        handles[series] = Line2D([], [], **line_style)
        for x, mean, share in zip(points.x, points.mean, points.delivered_share, strict=True):
            y = axes.get_ylim()[1] if math.isnan(mean) else mean  # there is no mean if nothing was delivered
            labels.append(PointLabel(share, _format_share(share), (x, y), transform, colour))
    return handles, labels


def draw_bars(axes: Axes, series_points: dict[PlotSeries, SeriesPoints], width_pt: float) -> dict[PlotSeries, Artist]:
    """Draw a group of bars at each x, labelled with what qualifies their means. Return the legend handles."""
    bar_width = 0.75 / len(series_points)
    slot_width_pt = width_pt / np.ptp(axes.get_xlim()) * (bar_width if len(series_points) > 1 else 1)
    text_style: dict[str, Any] = {"fontsize": _LABEL_FONT_SIZE_PT, "linespacing": style.LINE_SPACING}
    text_style |= {"ha": "center", "va": "bottom", "rotation": 90 * (slot_width_pt < _MIN_SLOT_WIDTH_PT)}
    handles: dict[PlotSeries, Artist] = {}
    for index, (series, points) in enumerate(series_points.items()):
        x, colour = points.x + (index - (len(series_points) - 1) / 2) * bar_width, _get_line_style(series)["color"]
        handles[series] = axes.bar(x, points.mean, bar_width, **style.get_bar_style(colour, series.position))[0]
        _draw_intervals(axes, x, points, colour=mpl.rcParams["text.color"], transform=axes.transData)
        for bar_index, top in enumerate(np.fmax(np.fmax(points.upper_bound, points.mean), 0)):
            text = _format_bar_label(points, bar_index, slot_width_pt)
            axes.annotate(text, (x[bar_index], top), (0, 2), textcoords="offset points", **text_style)
    return handles


def draw_point_labels(axes: Axes, labels: Sequence[PointLabel]) -> None:
    """Draw the `labels` of the lowest shares first, each clear of markers and other labels, and across fewest lines."""
    pixels_per_pt = axes.figure.dpi / 72
    centres_px = [label.transform.transform(label.point) for label in labels]
    boxes = [Bbox([centre_px, centre_px]).padded(2 * pixels_per_pt) for centre_px in centres_px]
    lines = [line for line in axes.get_lines() if line.get_linestyle() != "None"]
    paths = [line.get_transform().transform_path(line.get_path()) for line in lines]
    paths += [item.get_transform().transform_path(path) for item in axes.collections for path in item.get_paths()]
    shown_labels = ((label, centre) for label, centre in zip(labels, centres_px, strict=True) if label.text)
    for label, centre_px in sorted(shown_labels, key=lambda item: item[0].delivered_share):
        half_size_pt, candidates = _LABEL_FONT_SIZE_PT * np.array([0.25 * len(label.text) + 0.2, 0.42]), []
        for direction in _LABEL_DIRECTIONS:
            offset_pt = direction * (half_size_pt + _LABEL_GAP_PT)
            box = Bbox(centre_px + pixels_per_pt * np.array([offset_pt - half_size_pt, offset_pt + half_size_pt]))
            if not box.count_overlaps(boxes) and axes.bbox.count_contains(box.corners()) == 4:
                candidates.append((sum(path.intersects_bbox(box, filled=False) for path in paths), box, offset_pt))
        if candidates:
            _, box, offset_pt = min(candidates, key=lambda candidate: candidate[0])
            _draw_point_label(axes, label, offset_pt)
            boxes.append(box)


def _draw_point_label(axes: Axes, label: PointLabel, offset_pt: Floats) -> None:
    text_style: dict[str, Any] = {"fontsize": _LABEL_FONT_SIZE_PT, "ha": "center", "va": "center_baseline"}
    text_style["color"] = _LABEL_BRIGHTNESS * np.array(to_rgb(label.colour))
    text_style |= {"xycoords": label.transform, "textcoords": "offset points", "zorder": 2.5}  # below open markers
    text_style["bbox"] = {"facecolor": axes.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 0}
    axes.annotate(label.text, label.point, tuple(offset_pt), in_layout=False, **text_style)


def _get_line_style(series: PlotSeries) -> dict[str, Any]:
    """Return the line properties of `series`. The colours are those of the active style."""
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", style.SERIES_COLOURS)
    pattern_index = series.colour_index if series.pattern_index is None else series.pattern_index
    return {
        "color": colours[series.colour_index % len(colours)],
        "linestyle": style.LINE_STYLES[pattern_index % len(style.LINE_STYLES)],
        "marker": style.MARKERS[series.colour_index % len(style.MARKERS)],
        "markeredgewidth": 0.7,
    }


def _format_share(share: float) -> str:
    """Return `share` as a percentage that is rounded down, or nothing if every request was delivered."""
    if 0.01 <= share < 0.99:
        share = math.floor(100 * share + 1e-9) / 100
    return format_percentage(share) if share < 1 else ""


def _format_bar_label(points: SeriesPoints, index: int, slot_width_pt: float) -> str:
    """Return the bar's mean if there is room, its delivered share, and its seed count if seeds are missing."""
    mean, is_narrow, notes = float(points.mean[index]), slot_width_pt < _MIN_SLOT_WIDTH_PT, []
    if math.isnan(mean) or not is_narrow:
        notes.append("n/a" if math.isnan(mean) else format_significant_digits(mean, 3).replace("-", "−"))
    if share_text := _format_share(points.delivered_share[index]):
        notes.append(f"{share_text} delivered" if slot_width_pt > 2 * _MIN_SLOT_WIDTH_PT else f"({share_text})")
    if points.is_partial[index]:
        notes.append(f"n = {points.sample_count[index]:.0f}")
    return (" " if is_narrow else "\n").join(notes)


def _draw_intervals(axes: Axes, x: Floats, points: SeriesPoints, *, colour: Any, transform: Transform) -> None:
    """Draw each interval as a line. On a logarithmic axis, one that reaches too low ends in a short arrow."""
    options: dict[str, Any] = {"color": colour, "transform": transform, "zorder": 1.8}
    lower_bounds = points.lower_bound
    if (is_open := points.is_below_log_axis & (axes.get_yscale() == "log")).any():
        bottom, top = axes.get_ylim()
        lower_bounds = np.where(is_open, points.mean * (bottom / top) ** _ARROW_LENGTH_FRACTION, lower_bounds)
        axes.plot(x[is_open], lower_bounds[is_open], "v", markersize=2, markeredgewidth=0, **options)
    axes.vlines(x, lower_bounds, points.upper_bound, linewidth=0.55, **options)
