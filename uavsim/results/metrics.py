"""What a metric's name implies: its label, its unit, and whether lower or higher values are better."""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from uavsim.errors import InputError, format_suggestion
from uavsim.scenario import units

type Direction = Literal["lower", "higher"]

FRACTION_SUFFIXES = ("share", "fraction", "accuracy", "confidence", "utilisation")
_BASE_UNITS_BY_SUFFIX = {"_per_s": "1/s", "_s": "s", "_j": "J", "_m": "m", "_bits": "bit", "_bytes": "B"}
_BYTES_PER_UNIT = {symbol: bits / 8 for symbol, bits in units.DATA_SIZE.unit_factors.items()}
# For each base unit: the units that `select_unit` chooses from, in ascending order, and the size of each valid unit.
_UNIT_SYSTEMS = {
    "s": (("ns", "µs", "ms", "s"), units.TIME.unit_factors),
    "1/s": (("1/s",), {"1/s": 1, **units.EVENT_RATE.unit_factors}),
    "J": (("mJ", "J", "kJ", "MJ"), units.ENERGY.unit_factors),
    "m": (("m", "km"), units.LENGTH.unit_factors),
    "bit": (("bit", "kbit", "Mbit", "Gbit", "Tbit"), units.DATA_SIZE.unit_factors),
    "B": (("B", "kB", "MB", "GB", "TB"), _BYTES_PER_UNIT),
    "fraction": (("%",), {"%": 0.01, "fraction": 1}),
}
_BASE_UNIT_RANGE = (0.3, 10_000)  # values in this range stay in the base unit
_MAX_MAGNITUDE_RATIO = 1e4  # values that are smaller than the maximum by more than this do not affect the unit
_LABELS_BY_STEM = {
    "mean_planned": "Mean planned latency",
    "solve": "Solver wall time",
    "mean_solve": "Mean solver wall time",
    "control": "Controller wall time",
}
_ACRONYM_PATTERN = re.compile(r"\b(ttft|tpot|kv|r?mse|snr|uav)\b", re.IGNORECASE)
_DIRECTION_PATTERNS: dict[Direction, re.Pattern[str]] = {
    "lower": re.compile(
        r".*(latency|delay|ttft|tpot|wait|waiting|queue|planned|solve|_age)_s|.*(^|_)(r?mse|error)"
        r"|mean_(compute|transfer|lost|load)_s|(total_time|rounds|control|out_of_reach)_s"
        r"|(.*energy.*|(user_)?(flight|compute|radio))_j|sent_bits|samples_undelivered"
        r"|late|dropped|failed|missed|lost|unfinished|restarts|updates_missed|empty_batteries"
    ),
    "higher": re.compile(
        r".*(throughput|tokens).*_per_s|.*(accuracy|reward)|lifetime_s|completed|answered"
        r"|(delivered|on_time|answered|trained|least_charge)_share"
    ),
}


class DisplayUnit(NamedTuple):
    """A unit in which values are shown. A value in the base unit is multiplied by `scale`."""

    symbol: str = ""
    scale: float = 1.0


def get_base_unit(metric: str) -> str:
    """Return the unit that the name `metric` ends in, `fraction` for a value from 0 to 1, or an empty string."""
    if metric.endswith(FRACTION_SUFFIXES):
        return "fraction"
    return next((unit for suffix, unit in _BASE_UNITS_BY_SUFFIX.items() if metric.endswith(suffix)), "")


def list_unit_symbols(metric: str) -> list[str]:
    """Return the units in which `metric` can be shown."""
    return list(_UNIT_SYSTEMS[base_unit][1]) if (base_unit := get_base_unit(metric)) else []


def parse_unit(metric: str, symbol: str) -> DisplayUnit:
    """Return the unit `symbol` for `metric`. Raise InputError if it has another dimension."""
    if not (symbols := list_unit_symbols(metric)):
        raise InputError(f"has no unit, because its name ends in none of {', '.join(_BASE_UNITS_BY_SUFFIX)}, _share.")
    if symbol not in symbols:
        raise InputError(f'"{symbol}" is not a unit of this metric. {format_suggestion(symbol, symbols)}')
    displayed_symbol = {"fraction": "", "us": "µs"}.get(symbol, symbol)
    return DisplayUnit(displayed_symbol, 1 / _UNIT_SYSTEMS[get_base_unit(metric)][1][symbol])


def select_unit(base_unit: str, values: Iterable[float]) -> DisplayUnit:
    """Return the multiple of `base_unit` (s, J, m, bit or B) that suits the magnitude of `values`. NaN is ignored."""
    magnitudes = [abs(value) for value in values if value and math.isfinite(value)] or [1.0]
    if not base_unit or (base_unit == "fraction" and max(magnitudes) > 2):  # a user's metric may be a percentage
        return DisplayUnit()
    symbols, sizes = _UNIT_SYSTEMS[base_unit]
    typical_value = math.sqrt(max(magnitudes) * max(min(magnitudes), max(magnitudes) / _MAX_MAGNITUDE_RATIO))
    if base_unit in symbols and _BASE_UNIT_RANGE[0] <= typical_value < _BASE_UNIT_RANGE[1]:
        return DisplayUnit(base_unit)
    symbol = next((symbol for symbol in reversed(symbols) if sizes[symbol] <= typical_value), symbols[0])
    return DisplayUnit(symbol, 1 / sizes[symbol])


def format_metric_label(metric: str) -> str:
    """Return the label of `metric`, without a unit: "Mean latency, vgg16" for `by_model.vgg16.mean_latency_s`."""
    group, _, name = metric.rpartition(".")
    if group.rpartition(".")[2] == "reasons":
        group, name = group.removesuffix("reasons").rstrip("."), f"not delivered: {name}"
    stem = re.sub(f"({'|'.join(_BASE_UNITS_BY_SUFFIX)}|_share)$", "", name)
    label = _ACRONYM_PATTERN.sub(lambda match: match[0].upper(), stem.replace("_", " ").capitalize())
    return _LABELS_BY_STEM.get(stem, label) + (f", {group.partition('.')[2] or group}" if group else "")


def infer_better_direction(metric: str) -> Direction | None:
    """Return whether `lower` or `higher` values of `metric` are better, or None if its name does not tell."""
    group, _, name = metric.rpartition(".")
    if group.rpartition(".")[2] == "reasons":
        return "lower"
    return next((direction for direction, pattern in _DIRECTION_PATTERNS.items() if pattern.fullmatch(name)), None)
