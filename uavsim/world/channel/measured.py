"""Measured links: a table of rate or path loss against distance."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.io.length_units import METRES_PER_UNIT
from uavsim.scenario import units
from uavsim.scenario.radio import RadioConfig
from uavsim.world.channel.path_loss import NEAR_FIELD_M
from uavsim.world.channel.paths import Paths


class _ColumnSpec(NamedTuple):
    """The accepted names of a column: `name_pattern`, followed by a unit."""

    name_pattern: str
    unit_factors: Mapping[str, float]  # keyed by unit, in lower case and without punctuation
    example_name: str


_MAX_INCOMPLETE_ROW_FRACTION = 0.2
_MIN_SPAN_LIMIT_DB, _SHADOWING_STD_DB = 25, 4.5  # they limit the span of the losses at one distance
_UNITLESS_LOSS_RANGE_DB = (10, 300)  # of the median; a linear gain or loss is outside it
_PREFIX_FACTORS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_BPS_PER_UNIT = {"bps": 1, "bs": 1, "bits": 1, "bitss": 1, "bytes": 8, "bytess": 8}
_DISTANCE_COLUMN = _ColumnSpec("distance", METRES_PER_UNIT | {"": 1}, "distance_m")
# Only a path loss may omit its unit: a column named "loss" may be a packet loss.
_LOSS_COLUMN = _ColumnSpec("pathloss|(?:loss|pl)(?=db)", {"": 1, "db": 1}, "loss_db")
_RATE_COLUMN = _ColumnSpec(
    "(?:data|bit)?rate|throughput",
    {prefix + unit: factor * bps for prefix, factor in _PREFIX_FACTORS.items() for unit, bps in _BPS_PER_UNIT.items()},
    "rate_mbit_s",
)


def _find_column(table: CsvTable, spec: _ColumnSpec) -> tuple[str, str]:
    """Return the name and the unit of the only column that matches `spec`."""
    units_by_name = {}
    for name in table.column_names:
        match = re.fullmatch(f"(?:{spec.name_pattern})(.*)", re.sub(r"[\W_]+", "", name), re.IGNORECASE)
        if match and match[1].lower() in spec.unit_factors:
            units_by_name[name] = match[1]
    if not units_by_name:
        reason = f"lacks a column such as {spec.example_name}, with its unit."
        raise InputError(f"{reason} Its columns are: {', '.join(table.column_names):.400}.", file=table.path)
    units_by_name = {name: unit for name, unit in units_by_name.items() if unit} or units_by_name
    if len(units_by_name) > 1:
        names = " and ".join(units_by_name)
        raise InputError(f"has two columns for one quantity, {names}. Remove one.", file=table.path)
    name, unit = units_by_name.popitem()
    # MB/s is bytes and Mb/s is bits, unless the whole name was converted to one letter case.
    has_uniform_case = name.isupper() or name.islower() or name.istitle()
    if (has_uniform_case and re.fullmatch("[kmg]?bs", unit.lower())) or (name.istitle() and unit == "Bps"):
        reason = f'has the unit "{unit}", which may be in bits or in bytes. Write the unit as Mbit/s or Mbyte/s.'
        raise InputError(reason, name, table.path)
    return name, unit


def _read_column(table: CsvTable, spec: _ColumnSpec) -> Floats:
    """Return the column that matches `spec`, in metres, dB or bit/s. Empty cells are NaN."""
    name, unit = _find_column(table, spec)
    values = table.get_numbers(name, allow_missing=True)
    if (is_missing := np.isnan(values)).mean() > _MAX_INCOMPLETE_ROW_FRACTION:
        reason = f"has no value in {is_missing.sum():,} of {len(values):,} rows, first in line"
        hint = "Remove those rows or, where there was no link, write a rate of 0 or a high loss."
        raise InputError(f"{reason} {table.line_numbers[is_missing.argmax()]}. {hint}", name, table.path)
    for row in np.flatnonzero((values < 0) | (values > units.MAX_MAGNITUDE))[:1]:
        reason = f"line {table.line_numbers[row]} has {values[row]:g}. Write a value from 0 to {units.MAX_MAGNITUDE:g}."
        hint = " A loss is positive: transmitted minus received power." if spec is _LOSS_COLUMN else ""
        raise InputError(reason + hint, name, table.path)
    min_db, max_db = _UNITLESS_LOSS_RANGE_DB
    if spec is _LOSS_COLUMN and not unit and not min_db <= (median := np.nanmedian(values)) <= max_db:
        reason = f"has no unit, and its median of {median:g} is not a plausible loss in dB."
        raise InputError(f"{reason} Convert it to dB, and name it {spec.example_name}.", name, table.path)
    return values * spec.unit_factors[re.sub("B(ps|s)$", "bytes", unit).lower()]


def _check_loss_span(distance_m: Floats, loss_db: Floats, path: Path) -> None:
    """Raise InputError if the losses at one distance differ too much to be repeated measurements of one link."""
    ranges_db = pd.Series(loss_db).groupby(distance_m).agg(["min", "max", "count"])
    spans_db = ranges_db["max"] - ranges_db["min"]
    # The expected range of n normal samples is below 2 √(2 ln n) standard deviations.
    limits_db = (2 * _SHADOWING_STD_DB * (2 * ranges_db["count"].map(math.log)) ** 0.5).clip(_MIN_SPAN_LIMIT_DB)
    for worst_m in spans_db[spans_db > limits_db].nlargest(1).index:
        reason = (
            f"has losses that span {spans_db[worst_m]:.3g} dB at the distance {worst_m:g} m, "
            f"as in a beam sweep, but these rows are averaged only within {limits_db[worst_m]:.3g} dB."
        )
        hint = "Keep one row per distance: the best beam's loss, or the mean of repeated measurements."
        raise InputError(f"{reason} {hint}", file=path)


class DistanceCurve:
    """Interpolates a rate linearly in distance, or a loss linearly in log distance, which is exact for a power law."""

    def __init__(self, path: Path, *, is_rate: bool) -> None:
        table, self._is_rate = read_table(path), is_rate
        distance_m = _read_column(table, _DISTANCE_COLUMN)
        values = _read_column(table, _RATE_COLUMN if is_rate else _LOSS_COLUMN)
        is_complete = ~np.isnan(distance_m + values)
        distance_m, values = distance_m[is_complete], values[is_complete]
        if not is_rate:
            _check_loss_span(distance_m, values, path)
        self._knots, knot_indices = np.unique(self._transform_distance(distance_m), return_inverse=True)
        if len(self._knots) < 2:
            raise InputError(f"must have at least two distances, but has {len(self._knots)}. Add rows.", file=path)
        self._mean_values = np.bincount(knot_indices, values) / np.bincount(knot_indices)
        self.max_range_m = float(distance_m.max())

    def _transform_distance(self, distance_m: Floats) -> Floats:
        return distance_m if self._is_rate else np.log10(np.maximum(distance_m, NEAR_FIELD_M))

    def interpolate_values(self, distance_m: Floats) -> Floats:
        values = np.interp(self._transform_distance(distance_m), self._knots, self._mean_values)
        return np.where(distance_m <= self.max_range_m, values, 0 if self._is_rate else np.inf)


class MeasuredLinkModel:
    """Maps paths to rates or losses. A path longer than its table's largest distance has no link."""

    def __init__(self, radio: RadioConfig) -> None:
        files = [file for file in (radio.file, radio.air_file) if file is not None]
        self._curves = [DistanceCurve(file.path, is_rate=radio.model == "measured_rate") for file in files]
        self.max_range_m = max(curve.max_range_m for curve in self._curves)

    def __call__(self, paths: Paths) -> Floats:
        ground_values, *air_values = (curve.interpolate_values(paths.distance_m) for curve in self._curves)
        return np.where(paths.between_uavs, air_values[0], ground_values) if air_values else ground_values
