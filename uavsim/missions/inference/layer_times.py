"""Measured execution times by layer and host: from a CSV file, from `model_times`, or from a `device`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats, as_read_only_array
from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.io.time_units import select_subminute_units
from uavsim.missions.inference.config import InferenceScenario
from uavsim.models import BUILTIN_ARCHITECTURES, ModelProfile
from uavsim.scenario import limits, units
from uavsim.scenario.devices import normalize_name
from uavsim.scenario.host import HostConfig

# Singular units are excluded, because they occur in the names of rates, such as "frames_per_second".
_SECONDS_PER_UNIT = select_subminute_units(exclude="second millisecond microsecond nanosecond millis micros")
_MODEL_COLUMNS = ("model", "model_name", "network", "net")
_TIME_WORDS = {"time", "latency", "duration"}
_INDEXED_LABEL = re.compile(r"(\d{1,9})(?:[.,]0*)?(?:\s+(.+))?")  # "3", or "3 conv4" as `uavsim profile` prints it
_MAC_TOLERANCE = 0.01  # relative; importers count the same network slightly differently


class _TimingRow(NamedTuple):
    line_number: int
    layer_label: str
    time_s: float


def load_measured_times_s(scenario: InferenceScenario, models: Sequence[ModelProfile]) -> dict[str, Floats]:
    """Return the one-core times by layer and host of each measured model, with NaN for hosts without measurements.

    The result also has the exits of `models`.
    """
    host_groups = scenario.list_host_groups()
    host_count, first_host = sum(group.host_count for group in host_groups), 0
    times_by_model_s: dict[str, Floats] = {}
    read_cached_times = cache(lambda path: read_layer_times(path, models))
    for key, host, count in host_groups:
        file_times_s = read_cached_times(host.layer_times.path) if host.layer_times else {}
        with add_error_context(key):
            for name, layer_times_s in _resolve_host_times_s(host, file_times_s, scenario, models).items():
                times_s = times_by_model_s.setdefault(name, np.full((len(layer_times_s), host_count), np.nan))
                times_s[:, first_host : first_host + count] = layer_times_s[:, None]
        first_host += count
    for model in (model for model in models if model.name in times_by_model_s):
        times_s = times_by_model_s[model.name]
        s_per_mac = times_s.sum(axis=0) / (model.macs or 1)  # an exit's head runs at the network's mean speed
        for network in model.exits.values():
            *shared_layers, head = network.layers
            times_by_model_s[network.name] = np.vstack([times_s[: len(shared_layers)], head.macs * s_per_mac])
    return {name: as_read_only_array(times_s) for name, times_s in times_by_model_s.items()}


def _resolve_host_times_s(
    host: HostConfig, file_times_s: Mapping[str, Floats], scenario: InferenceScenario, models: Sequence[ModelProfile]
) -> dict[str, Floats]:
    """Return the layer times of each model that has measurements on `host`. The user's times override the device's."""
    with add_error_context("model_times"):
        total_times_s = _match_model_times_s(host.model_times_s or {}, scenario, models)
    if names := sorted(total_times_s.keys() & file_times_s.keys()):
        raise InputError(f"has a time for {names[0]}, and so has `layer_times`. Remove one of them.", "model_times")
    times_s = dict(file_times_s)
    for model in (model for model in models if model.name not in file_times_s):
        base_name = scenario.models[model.name].base if model.name in scenario.models else None
        if total_s := total_times_s.get(model.name) or _find_published_time_s(host, model, base_name or model.name):
            layer_macs = np.array([layer.macs if model.macs else 1 for layer in model.layers], dtype=np.float64)
            times_s[model.name] = total_s * layer_macs / layer_macs.sum()
        elif host.has_measured_times and host.sustained_macs_per_s is None:
            reason = f"has no times for {model.name}. Add them, or set `compute` for unmeasured models."
            raise InputError(reason, "layer_times" if host.layer_times else "model_times")
    return times_s


def _match_model_times_s(
    stated_times_s: Mapping[str, float], scenario: InferenceScenario, models: Sequence[ModelProfile]
) -> dict[str, float]:
    """Return the entries of `model_times` that belong to `models`, under those models' names."""
    requested_names = [model.name for model in models]
    valid_names = [*BUILTIN_ARCHITECTURES, *scenario.models, *requested_names]
    times_s: dict[str, float] = {}
    for key, time_s in stated_times_s.items():
        if not (matches := [name for name in valid_names if normalize_name(name) == normalize_name(key)]):
            raise InputError(f'there is no model "{key:.60}". {format_suggestion(key, valid_names)}')
        is_exact_name = key in (*scenario.models, *requested_names)
        for name in {key} if is_exact_name else set(matches):
            if name in times_s:
                raise InputError(f"has two times for {name}. Remove one of them.")
            if name in requested_names:
                times_s[name] = time_s
    if stated_times_s and models and not times_s:
        raise InputError(f"has no time for {' or '.join(requested_names)}. Use the model names of `requests`.")
    return times_s


def _find_published_time_s(host: HostConfig, model: ModelProfile, architecture_name: str) -> float | None:
    """Return the one-core time of `model` on the device, if it has one at this size and `compute` is not set."""
    if host.device and host.rated_macs_per_s is None:
        for name, published in host.device.times.items():
            has_equal_size = abs(model.macs - published.macs) <= _MAC_TOLERANCE * published.macs
            if has_equal_size and normalize_name(name) == normalize_name(architecture_name):
                return published.time_s * host.core_count  # it was measured with the whole board
    return None


def read_layer_times(path: Path, models: Sequence[ModelProfile]) -> dict[str, Floats]:
    """Return the layer times in seconds of each of `models` that the file covers. See docs/how-to/hardware.md."""
    table = read_table(path, ["layer"])
    with add_error_context(file=path):
        model_names = [model.name for model in models]
        rows = map(_TimingRow, table.line_numbers, table.get_strings("layer"), _read_times_s(table), strict=True)
        rows_by_model: dict[str, list[_TimingRow]] = defaultdict(list)
        for name, row in zip(_read_model_names(table, model_names), rows, strict=True):
            if not name and normalize_name(row.layer_label) != "total":
                raise InputError(f"line {row.line_number} is empty. Specify the model in every row.", "model")
            rows_by_model[name].append(row)
        measured_models = [model for model in models if model.name in rows_by_model]
        if models and not measured_models:
            suggestion = format_suggestion(model_names[0], rows_by_model)
            raise InputError(f"has no times for {' or '.join(model_names)}. {suggestion:.400}", "model")
        with add_error_context("layer"):
            return {model.name: _order_times_by_layer(model, rows_by_model[model.name]) for model in measured_models}


def _read_model_names(table: CsvTable, model_names: Sequence[str]) -> list[str]:
    """Return each row's model name, in the spelling of `model_names` if it matches one."""
    if column := next((name for name in _MODEL_COLUMNS if name in table), None):
        names_by_key = {normalize_name(name): name for name in model_names}
        cells = table.get_strings(column)
        return [cell if cell in model_names else names_by_key.get(normalize_name(cell), cell) for cell in cells]
    if len(set(model_names)) > 1:
        reason = f"has no `model` column, which is required because the scenario has {len(set(model_names))} models"
        raise InputError(f"{reason}: {', '.join(model_names)}. Add the column.")
    return [model_names[0] if model_names else "any"] * len(table)


def _read_times_s(table: CsvTable) -> list[float]:
    """Return the only time column. The column name or each cell must have a unit suffix; there is no default."""
    words_by_name = {
        name: re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())
        for name in table.column_names
    }
    unit_columns = [name for name, words in words_by_name.items() if words and words[-1] in _SECONDS_PER_UNIT]
    time_columns = [name for name, words in words_by_name.items() if _TIME_WORDS.intersection(words)]
    candidates = [name for name in unit_columns if name in time_columns] or unit_columns or time_columns
    candidates = [name for name in candidates if words_by_name[name][:-1] == ["time"]] or candidates
    if len(candidates) != 1:
        reason = f"has an ambiguous time column: {' or '.join(candidates)}" if candidates else "has no time column"
        raise InputError(f"{reason:.400}. Name one column time_s, time_ms or time_us.")
    name, cells = candidates[0], table.get_strings(candidates[0])
    if name in unit_columns and not all(cell.endswith(("s", "S")) for cell in cells):
        times_s: list[float] = (table.get_numbers(name) * _SECONDS_PER_UNIT[words_by_name[name][-1]]).tolist()
    else:
        times_s = [_parse_time_s(cell, name, line) for line, cell in zip(table.line_numbers, cells, strict=True)]
    for line, time_s in zip(table.line_numbers, times_s, strict=True):
        if not 0 <= time_s <= limits.MAX_DURATION_S:
            raise InputError(f"line {line} has {time_s:g} s, but the range is 0 to {limits.MAX_DURATION_S:,} s.", name)
    return times_s


def _parse_time_s(cell: str, column: str, line: int) -> float:
    if not cell[-1:].isalpha():
        raise InputError(f'line {line} has "{cell:.60}", with no unit. Name the column time_s or time_ms.', column)
    try:
        return units.TIME.parse_quantity(cell)
    except InputError as error:
        raise InputError(f"line {line}: {error.reason}", column) from None


def _order_times_by_layer(model: ModelProfile, rows: list[_TimingRow]) -> Floats:
    layer_names = [normalize_name(layer.name) for layer in model.layers]
    rows = [row for row in rows if normalize_name(row.layer_label) != "total" or "total" in layer_names]
    row_indices = [int(match[1]) if (match := _INDEXED_LABEL.fullmatch(row.layer_label)) else -1 for row in rows]
    index_base = int(sorted(row_indices) == list(range(1, len(layer_names) + 1)))  # 1 if the rows are numbered 1 to n
    hint = f"`uavsim profile` lists the {len(layer_names)} layers of {model.name}."
    rows_by_layer: dict[int, _TimingRow] = {}
    for row in rows:
        indices = _find_layer_indices(row.layer_label, index_base, layer_names)
        if len(indices) != 1:
            reason = "matches several layers. Use its index" if indices else "matches no layer. Use an index or name"
            raise InputError(f'line {row.line_number} has "{row.layer_label:.60}", which {reason}: {hint}')
        if (first_row := rows_by_layer.setdefault(indices[0], row)) is not row:
            lines = f"lines {first_row.line_number} and {row.line_number}"
            reason = f"{lines} both refer to layer {indices[0]} of {model.name}."
            raise InputError(f"{reason} Specify each layer's mean time, in one file per device type.")
    for index, layer in enumerate(model.layers):
        if index not in rows_by_layer:
            raise InputError(f"has no time for layer {f'{index} {layer.name}'.strip()}. Specify one per layer: {hint}")
    return as_read_only_array([rows_by_layer[index].time_s for index in range(len(layer_names))])


def _find_layer_indices(label: str, index_base: int, layer_names: list[str]) -> list[int]:
    """Return the layers that `label` matches. A name after an index must be that layer's name, if it has one."""
    if match := _INDEXED_LABEL.fullmatch(label):
        index = int(match[1]) - index_base
        is_valid = index < len(layer_names) and (not match[2] or layer_names[index] in ("", normalize_name(match[2])))
        return [index] if is_valid else []
    return [index for index, name in enumerate(layer_names) if name and name == normalize_name(label)]
