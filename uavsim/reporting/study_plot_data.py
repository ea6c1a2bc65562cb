"""The rows of a study's tables that one plot shows, grouped by panel, series and x value."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.errors import InputError
from uavsim.reporting.summary import format_percentage
from uavsim.results import comparison, formatting
from uavsim.results.estimates import read_estimates
from uavsim.results.study import StudyResult, get_column_values
from uavsim.scenario import units

_MAX_LOG_INTERVAL_RATIO = 10  # mean / lower bound; a longer interval would dominate a logarithmic axis
_MIN_UNMARKED_SHARE = 0.999  # if every delivered share is as high, all labels would be equal
_QUANTITY_PATTERN = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\d\s.,][^\s]*)?\s*")
_DIMENSIONS = [value for value in vars(units).values() if isinstance(value, units.Dimension)]


class PlotSeries(NamedTuple):
    setting_values: tuple[str, ...]
    label: str
    colour_index: int  # a variant has the same colour in all plots of a study
    pattern_index: int | None  # None if the colour identifies the series
    position: int  # in the legend


class SeriesPoints(NamedTuple):
    """The points of a series in one panel, in display units. `delivered_share` is NaN where it is not shown."""

    x: Floats
    mean: Floats
    lower_bound: Floats
    upper_bound: Floats
    sample_count: Floats
    is_partial: Bools
    delivered_share: Floats

    @property
    def is_below_log_axis(self) -> Bools:
        return _MAX_LOG_INTERVAL_RATIO * self.lower_bound < self.mean


def parse_quantities(texts: Sequence[str]) -> tuple[list[float], str] | None:
    """Convert `texts` such as "500 MB" and "2 GB" to values and one unit. Return None if their dimensions differ."""
    matches = [match for text in texts if (match := _QUANTITY_PATTERN.fullmatch(text))]
    if len(matches) < len(texts):
        return None
    unit_names = [match[2] or "" for match in matches]
    for dimension in _DIMENSIONS:
        if unit := next((unit for unit in reversed(unit_names) if unit in dimension.unit_factors), None):
            with suppress(InputError):
                return [dimension.parse_quantity(text) / dimension.unit_factors[unit] for text in texts], unit
    if len(set(unit_names)) == 1 and unit_names[0] in ("", *(dimension.dbm_unit for dimension in _DIMENSIONS)):
        return [float(match[1]) for match in matches], unit_names[0]
    return None


class StudyPlotData:
    """The data of the plot `spec`. Settings are compared as strings, which is how a saved study stores them."""

    def __init__(self, study: StudyResult, spec: Mapping[str, Any]) -> None:
        self._study, self.plot_spec, self._table_name = study, spec, "paired" if spec["paired"] else "summary"
        self._row_indices = {name: self._select_rows(name) for name in {"summary", self._table_name}}
        keys = self._row_indices[self._table_name]
        self.x_labels = list(dict.fromkeys(x for _, _, x in keys))
        is_categorical = spec["x"] in ("variant", "solver") or len(self.x_labels) <= 1
        self.x_values: list[float] | None
        self.x_values, x_unit = (None if is_categorical else parse_quantities(self.x_labels)) or (None, "")
        self.x_title, self.x_unit = formatting.format_setting_title(study, spec["x"]), re.sub("^/", "1/", x_unit)
        self.has_mixed_x_units = not all(label.endswith(f" {x_unit}") for label in self.x_labels) and bool(x_unit)
        self.panel_titles = {panel: self._format_label(spec["panels"], panel) for panel, _, _ in keys} or {(): ""}
        self.series = self._build_series(list(dict.fromkeys(series_key for _, series_key, _ in keys)))
        self._estimates = {metric: read_estimates(study, self._table_name, metric) for metric in spec["y"]}
        self.metric_titles, self.metric_units = {}, {}
        for metric, group in formatting.group_metrics_by_unit(spec["y"]).items():
            means = [self._estimates[member][row].mean for member in group for row in keys.values()]
            # The ticks of a linear axis depend on its highest value alone.
            means = means if spec["log_y"] else [np.fmax.reduce(np.abs(means), initial=0)]
            title, self.metric_units[metric] = formatting.describe_metric(study, metric, means)
            self.metric_titles[metric] = "Δ " * spec["paired"] + title
        shares = {metric: comparison.find_delivered_share(study, metric) for metric in spec["y"]}
        self._shares = {metric: share for metric, share in shares.items() if share and share not in spec["y"]}
        all_shares = (share for name in self._shares.values() for share in self._get_summary_values(name))
        self._marks_shares = any(share < _MIN_UNMARKED_SHARE for share in all_shares)

    def is_log(self, metric: str) -> bool:
        return bool(self.plot_spec["log_y"]) and not metric.endswith("_share")

    def find_linear_threshold(self, metric: str) -> float | None:
        """Return the power of ten below which the logarithmic axis of `metric` is linear, if a mean is not positive."""
        means = np.concat([[], *(points.mean for name, points in self._iterate_points() if name == metric)])
        if not self.is_log(metric) or not (means <= 0).any():
            return None
        return 10.0 ** math.floor(math.log10(min(np.abs(means[np.abs(means) > 0]), default=1)))

    def get_panel_points(self, panel: tuple[str, ...], metric: str) -> dict[PlotSeries, SeriesPoints]:
        """Return the points of each series that has a grid point in `panel`."""
        row_indices, scale, points = self._row_indices[self._table_name], self.metric_units[metric].scale, {}
        ticks = sorted(zip(self.x_values or range(len(self.x_labels)), self.x_labels, strict=True))
        share_metric = self._shares.get(metric, "") if self._marks_shares else ""
        shares = np.array(get_column_values(self._study.tables["summary"], share_metric))
        for series in self.series:
            keys = {key: x for x, label in ticks if (key := (panel, series.setting_values, label)) in row_indices}
            if estimates := [self._estimates[metric][row_indices[key]].convert_unit(scale) for key in keys]:
                mean, lower, upper, sample_counts, _ = np.array(estimates).T
                is_partial = np.array([estimate.is_partial for estimate in estimates])
                x, rows = np.array([*keys.values()], np.float64), [self._row_indices["summary"][key] for key in keys]
                points[series] = SeriesPoints(x, mean, lower, upper, sample_counts, is_partial, shares[rows])
        return points

    @cached_property
    def has_incomplete_delivery(self) -> bool:
        return any((points.delivered_share < 1).any() for _, points in self._iterate_points())

    @cached_property
    def has_partial_means(self) -> bool:
        return any(points.is_partial.any() for _, points in self._iterate_points())

    def build_caption(self) -> str:
        """Return the plot's title, followed by what a reader must know about its marks."""
        study, spec, seed_count = self._study, self.plot_spec, formatting.get_seed_count(self._study)
        labels = "; ".join(formatting.get_metric_label(study, metric)[0] for metric in spec["y"])
        x_phrase = "" if spec["x"] == "variant" else f" by {self.x_title}"
        title = spec["title"] or f"{formatting.format_sentence(study.metadata['title'])} {labels}{x_phrase}"
        seed_note = f"Means of {seed_count} seeds, with 95% intervals."
        notes = [formatting.format_sentence(title), seed_note if seed_count > 1 else formatting.SINGLE_SEED_NOTE]
        if spec["paired"]:
            notes.append(f"Δ: the difference from {formatting.get_baseline_label(study)}, seed by seed.")
        if self.x_values is not None and len(self.series) > 1:
            notes.append("Series are offset horizontally.")
        notes += [*self._describe_log_axes(), *self._describe_delivery()]
        if self.has_partial_means:
            counts = np.concat([points.sample_count[points.is_partial] for _, points in self._iterate_points()])
            notes.append(f"{len(counts)} of the means omit seeds without a value, and keep {counts.min():.0f} or more.")
        if crashed_run_count := sum(self._get_summary_values("crashed")):
            notes.append(f"Crashed runs, which are excluded: {crashed_run_count:.0f}.")
        return " ".join(notes)

    def _describe_log_axes(self) -> Iterator[str]:
        thresholds = {metric: self.find_linear_threshold(metric) for metric in self.plot_spec["y"]}
        for metric, threshold in thresholds.items():
            if threshold:
                yield f"The axis of {self.metric_titles[metric]} is linear up to {threshold:g}, and logarithmic above."
        log_metrics = [metric for metric, threshold in thresholds.items() if self.is_log(metric) and not threshold]
        if any(metric in log_metrics and points.is_below_log_axis.any() for metric, points in self._iterate_points()):
            yield "An arrow marks an interval that reaches below a tenth of its mean."

    def _describe_delivery(self) -> list[str]:
        """Return a note on the lowest delivered share of each series, including a paired plot's baseline."""
        min_shares: dict[str, float] = {}
        for share_metric in self._shares.values():
            shares = self._get_summary_values(share_metric)
            for (_, series_key, _), share in zip(self._row_indices["summary"], shares, strict=True):
                if share < 1:
                    label = self._format_label(self.plot_spec["series"], series_key)
                    min_shares[label] = min(share, min_shares.get(label, 1))
        if not min_shares:
            return [formatting.FULL_DELIVERY_NOTE] * ("delivered_share" in self._shares.values())
        if not self._marks_shares:
            return [f"At each point, at least {format_percentage(_MIN_UNMARKED_SHARE)} of the requests were delivered."]
        lowest = "; ".join(f"{label} {format_percentage(share)}".strip() for label, share in min_shares.items())
        return [f"Percentages are the share of requests delivered, where below 100% (lowest: {lowest})."]

    def _iterate_points(self) -> Iterator[tuple[str, SeriesPoints]]:
        for metric in self.plot_spec["y"]:
            for panel in self.panel_titles:
                yield from ((metric, points) for points in self.get_panel_points(panel, metric).values())

    def _get_summary_values(self, column: str) -> list[float]:
        values = get_column_values(self._study.tables["summary"], column)
        return [values[row] for row in self._row_indices["summary"].values()]

    def _get_setting_values(self, table_name: str, column: str) -> list[str]:
        return list(map(str, get_column_values(self._study.tables[table_name], column)))

    def _select_rows(self, table_name: str) -> dict[tuple[tuple[str, ...], tuple[str, ...], str], int]:
        """Return the index of each row that passes the `where` filter, by panel, series and x label."""
        spec = self.plot_spec
        columns = {name: self._get_setting_values(table_name, name) for name in self._study.metadata["settings"]}

        def build_key(names: Sequence[str], row: int) -> tuple[str, ...]:
            return tuple(columns[name][row] for name in names)

        return {
            (build_key(spec["panels"], row), build_key(spec["series"], row), x): row
            for row, x in enumerate(columns[spec["x"]])
            if all(columns[name][row] in map(str, allowed_values) for name, allowed_values in spec["where"].items())
        }

    def _format_label(self, columns: Sequence[str], values: Sequence[str]) -> str:
        pairs = zip(columns, values, strict=True)
        return ", ".join(formatting.format_setting_value(self._study, column, value) for column, value in pairs)

    def _build_series(self, keys: list[tuple[str, ...]]) -> list[PlotSeries]:
        """Assign colours by the variant, or else by the first series setting, and patterns by the other settings."""
        if not (columns := self.plot_spec["series"]) or not keys:
            return [PlotSeries((), "", 0, None, 0)]
        index = columns.index("variant") if "variant" in columns else 0
        colour_keys = list(dict.fromkeys(self._get_setting_values("summary", columns[index])))
        pattern_keys = {key: key[:index] + key[index + 1 :] for key in keys}
        patterns = list(dict.fromkeys(pattern_keys.values()))
        indices = {key: (colour_keys.index(key[index]), patterns.index(pattern_keys[key])) for key in keys}
        return [
            PlotSeries(key, self._format_label(columns, key), colour, pattern if len(patterns) > 1 else None, position)
            for position, (key, (colour, pattern)) in enumerate(sorted(indices.items(), key=lambda item: item[1]))
        ]
