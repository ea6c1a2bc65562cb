"""Validation of the actions that controllers and environments return."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.errors import ControllerError, format_suggestion
from uavsim.jit import compiled
from uavsim.problems import ACTION_NAMES, Observation

NO_HOST, _SHARED, _NOT_A_HOST = -1, -2, -3
_ROW_SHAPES = {"velocity_mps": (3,), "offload": (2,)}
_ROW_DESCRIPTIONS = {"velocity_mps": "three numbers (x, y, z)", "offload": "a pair (host, fraction)"}
ACTION_REQUIREMENTS = {
    "velocity_mps": 'mobility.model = "controlled"',
    "frequency_hz": "a node that computes",
    "bandwidth_fraction": 'radio.medium = "ofdma"',
    "offload": "[[requests]]",
}


class Command(NamedTuple):
    """The finite `values` of one action for the entries `indices`: sources for `offload`, and otherwise nodes."""

    indices: Ints | slice
    values: Floats  # a `bandwidth_fraction` of NaN unsets it


@compiled.entry_point
def _has_valid_hosts(offload: Floats, sources: Ints, host_owners: Ints) -> bool:
    """Return whether each source may use its host. `host_owners` is as in ActionParser."""
    for index, source in enumerate(sources):
        host = offload[index, 0]
        if host != NO_HOST:
            if host < 0 or host >= len(host_owners) or host != int(host):
                return False
            if host_owners[int(host)] != _SHARED and host_owners[int(host)] != source:
                return False
    return True


def _convert_to_array(value: Any) -> Floats | None:
    """Return a copy of the numbers in `value`, or None if it is not a rectangular array of real numbers."""
    try:
        # Unlike `__array__`, `tolist` works for tensors that have gradients or are on another device.
        array = value if type(value) is np.ndarray else np.array(value.tolist() if hasattr(value, "tolist") else value)
    except ValueError, TypeError, RuntimeError:
        return None
    return array.astype(np.float64, "C") if array.dtype.kind in "fiub" else None


class ActionParser:
    """Converts actions to commands, or raises ControllerError. It uses only the constant fields of `observation`."""

    def __init__(self, observation: Observation) -> None:
        self._limits, self._labels, self._uav_count = observation.limits, observation.labels, observation.num_uavs
        self._sources, node_count = observation.sources, len(observation.labels)
        self._source_indices = {node: index for index, node in enumerate(self._sources.tolist())}
        self._node_indices: dict[object, int] = {
            key: node for node, label in enumerate(self._labels) for key in (node, label, str(label))
        } | {f"uav{uav}": uav for uav in range(self._uav_count)}
        # By node: the only source that may use it as a host, _SHARED or _NOT_A_HOST.
        self._host_owners = np.full(node_count, _NOT_A_HOST)
        self._host_owners[observation.hosts] = _SHARED
        user_hosts = observation.user_indices[self._host_owners[observation.user_indices] == _SHARED]
        self._host_owners[user_hosts] = user_hosts
        self._shapes: dict[str, list[tuple[int, ...]]] = {
            name: [(self._uav_count,), (node_count,)] for name in ACTION_NAMES
        }
        self._shapes |= {"velocity_mps": [(self._uav_count, 3)], "offload": [(len(self._sources), 2)]}

    def parse_action(self, action: object, uav: int | None = None) -> dict[str, Command]:
        """Return the commands of `action` by name. With `uav`, a value may also be the single row of that UAV."""
        if not isinstance(action, Mapping):
            if action is None:
                return {}
            raise ControllerError(
                f'an action must be a dictionary, such as {{"velocity_mps": ...}}, not {action!r:.60}'
            )
        commands = {}
        for name, value in action.items():
            if name not in ACTION_NAMES:
                raise ControllerError(f"{name!r} is not an action. {format_suggestion(str(name), ACTION_NAMES)}")
            if value is not None:
                if name not in self._limits.actions:
                    raise ControllerError(f"the action {name} requires {ACTION_REQUIREMENTS[name]}")
                commands[name] = self._parse_value(name, value, uav)
        return commands

    def _parse_value(self, name: str, value: Any, uav: int | None) -> Command:
        if type(value) is not np.ndarray and isinstance(value, Mapping):
            return self._parse_rows(name, {self._find_entry(name, key): row for key, row in value.items()})
        array = _convert_to_array(value)
        if array is None or array.shape not in self._shapes[name]:
            if uav is not None and name != "offload" and array is not None and array.shape == _ROW_SHAPES.get(name, ()):
                return self._parse_rows(name, {uav: array})
            self._check_row_count(name, value, array)
            return self._parse_rows(name, dict(enumerate(value)))
        if uav is not None and name != "offload":
            return self._parse_rows(name, {uav: array[uav]})  # the other rows may be NaN, for unheard nodes
        is_finite = np.count_nonzero(np.isfinite(array)) == array.size
        if is_finite and (name != "offload" or _has_valid_hosts(array, self._sources, self._host_owners)):
            return Command(slice(len(array)), array)
        # A local observation has rows of NaN for unheard sources, which may be returned as they are.
        rows = {index: row for index, row in enumerate(array) if uav is None or not np.isnan(row).all()}
        return self._parse_rows(name, rows)

    def _check_row_count(self, name: str, value: Any, array: Floats | None) -> None:
        is_sequence, shapes = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0, self._shapes[name]
        if is_sequence and any(len(value) == shape[0] for shape in shapes):
            return
        nouns = ["source"] if name == "offload" else ["UAV", "node"]
        expected = " or ".join(f"{shape} by {noun}" for shape, noun in zip(shapes, nouns, strict=False))
        if not is_sequence:
            raise ControllerError(f"{name} must be an array of shape {expected}, or a dictionary, not {value!r:.60}")
        if len(value) < (max_row_count := shapes[-1][0]):
            detail = f"{self._format_entry(name, len(value))} has no entry"
        else:
            detail = f"the last entry must be for {self._format_entry(name, max_row_count - 1)}"
        shape = (len(value),) if array is None else array.shape
        raise ControllerError(f"{name} must have the shape {expected}, not {shape}: {detail}")

    def _parse_rows(self, name: str, rows: Mapping[int, Any]) -> Command:
        values = np.empty((len(rows), *_ROW_SHAPES.get(name, ())))
        for row_index, (index, row) in enumerate(rows.items()):
            try:
                values[row_index] = self._parse_offload(index, row) if name == "offload" else _parse_row(name, row)
            except ControllerError as error:
                raise ControllerError(f"{name} of {self._format_entry(name, index)} {error}") from None
        return Command(np.array(list(rows), np.int64), values)

    def _parse_offload(self, source_index: int, row: Any) -> Floats | tuple[float, float]:
        if row is None:
            return NO_HOST, 0.0
        if isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str):
            if (node := self._node_indices.get(row[0])) is None:
                raise ControllerError(f"has the unknown host {row[0]!r}. {self._describe_labels()}")
            row = node, row[1]
        pair = _parse_row("offload", row)
        if not _has_valid_hosts(pair[None], self._sources[source_index : source_index + 1], self._host_owners):
            hosts = np.flatnonzero(np.isin(self._host_owners, (_SHARED, self._sources[source_index]))).tolist()
            host_labels = ", ".join(repr(self._labels[host]) for host in hosts)
            host = self._labels[int(pair[0])] if pair[0] in range(len(self._labels)) else pair.item(0)
            raise ControllerError(f"has the host {host!r}, which cannot compute for it. Its hosts are {host_labels}")
        return pair

    def _find_entry(self, name: str, key: Any) -> int:
        """Return the index of the node `key` in the arrays of the action `name`."""
        if (node := self._node_indices.get(key.item() if hasattr(key, "item") else key)) is None:
            raise ControllerError(f"{name} has the unknown node {key!r}. {self._describe_labels()}")
        if name == "offload" and node not in self._source_indices:
            raise ControllerError(f"offload has an entry for {self._format_node(node)}, which is not a source")
        if name == "velocity_mps" and node >= self._uav_count:
            raise ControllerError(f"velocity_mps has an entry for {self._format_node(node)}, which is not a UAV")
        if name == "frequency_hz" and not self._limits.max_frequency_hz[node]:
            raise ControllerError(f"frequency_hz has an entry for {self._format_node(node)}, which does not compute")
        return self._source_indices[node] if name == "offload" else node

    def _describe_labels(self) -> str:
        other_labels = ", ".join(map(repr, self._labels[self._uav_count : self._uav_count + 3]))
        ellipsis = f", ..., {self._labels[-1]!r}" if len(self._labels) > self._uav_count + 3 else ""
        return f"Use a UAV from 0 to {self._uav_count - 1}, or one of {other_labels}{ellipsis}"

    def _format_node(self, node: int) -> str:
        return f"UAV {node}" if node < self._uav_count else str(self._labels[node])

    def _format_entry(self, name: str, index: int) -> str:
        return self._format_node(self._sources.item(index) if name == "offload" else index)


def _parse_row(name: str, row: Any) -> Floats:
    if row is None and name == "bandwidth_fraction":
        return np.array(math.nan)
    if (array := _convert_to_array(row)) is None or array.shape != _ROW_SHAPES.get(name, ()):
        actual = row if array is None else array.tolist()
        raise ControllerError(f"must be {_ROW_DESCRIPTIONS.get(name, 'a number')}, not {actual!r:.60}")
    if not np.isfinite(array).all():
        cause = "NaN" if np.isnan(array).any() else "infinity"
        raise ControllerError(f"must be finite, but has {cause}: {array.tolist()}")
    return array
