"""Defaults for a study's plots, such that each mark is one grid point and only seeds are averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.results.study import SettingValue
from uavsim.studies.grid import resolve_setting_value
from uavsim.studies.schema import PlotConfig

MAX_SERIES_COUNT = 24
MAX_PANEL_COUNT = 12
type GridPoints = Sequence[Mapping[str, SettingValue]]


def resolve_plots(
    plots: Sequence[PlotConfig], points: GridPoints, default_metric: str, *, has_baseline: bool
) -> list[dict[str, Any]]:
    """Return `plots` in the format of study.json. Without `plots`, plot `default_metric` if the limits allow."""
    if not plots:
        try:
            return [resolve_plot(PlotConfig(), points, default_metric)]
        except InputError:
            return []
    layouts_by_name: dict[str, dict[str, Any]] = {}
    for index, plot in enumerate(plots):
        with add_error_context(f"figures.{index}"):
            if plot.paired and not has_baseline:
                raise InputError("requires a baseline. Set the study's `baseline`.", "paired")
            layout = resolve_plot(plot, points, default_metric)
            if layout["name"].casefold() in layouts_by_name:
                if plot.name:
                    raise InputError(f'"{plot.name}" is already used by another plot. Rename one plot.', "name")
                layout["name"] += f"_{index}"
        layouts_by_name[layout["name"].casefold()] = layout
    return list(layouts_by_name.values())


def resolve_plot(plot: PlotConfig, points: GridPoints, default_metric: str) -> dict[str, Any]:
    """Return `plot` in the format of study.json."""
    all_columns = list(points[0])
    for key, columns in (("x", [plot.x] if plot.x else []), ("series", plot.series), ("panels", plot.panels)):
        for column in columns:
            if column not in all_columns:
                raise InputError(f'the study does not vary "{column}". {format_suggestion(column, all_columns)}', key)
    filters = {}
    with add_error_context("where"):
        for column, selection in plot.where.items():
            values = selection if isinstance(selection, list) else [selection]
            filters[column] = [resolve_setting_value(points, column, value) for value in values]
        points = [point for point in points if all(point[column] in values for column, values in filters.items())]
        if not points:
            raise InputError("excludes every grid point. Add values to the filter.")

    def count_distinct(*columns: str) -> int:
        return len({tuple(point[column] for column in columns) for point in points})

    used_columns = ("variant", "solver", "controller", *plot.series, *plot.panels)
    unused_columns = [column for column in all_columns if column not in used_columns]
    varying_columns = [column for column in unused_columns if count_distinct(column) > 1]
    x, series = plot.x or max(varying_columns, key=count_distinct, default="variant"), list(plot.series)
    for column in ("variant", *all_columns):
        if count_distinct(x, *plot.panels, *series, column) > count_distinct(x, *plot.panels, *series):
            series.append(column)
    for key, columns, max_count in (("series", series, MAX_SERIES_COUNT), ("panels", plot.panels, MAX_PANEL_COUNT)):
        if (count := count_distinct(*columns)) > max_count:
            raise InputError(f"has {count} {key}, but the limit is {max_count}. Filter them with `where`.", key)
    y = list(plot.y or [default_metric])
    name = plot.name or "".join(character if character.isalnum() else "_" for character in y[0])[:100]
    options = {
        "title": plot.title,
        "log_x": plot.log_x,
        "log_y": plot.log_y,
        "paired": plot.paired,
        "size": list(plot.size),
    }
    return {"name": name, "x": x, "y": y, "series": series, "panels": list(plot.panels), "where": filters, **options}
