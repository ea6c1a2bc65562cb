"""The input of the loss models: flat arrays with one entry for each pair of nodes in range."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from uavsim.arrays import Bools, Floats, Ints
from uavsim.jit import compiled
from uavsim.world.channel.counter_rng import sample_counter_uniform
from uavsim.world.random_streams import RandomStream
from uavsim.world.terrain import Terrain

_BRUTE_FORCE_MAX_NODES = 256  # up to this node count, testing every pair is faster than importing a k-d tree
_PAIRS_PER_BLOCK = 32_768  # bounds the size of the temporary arrays for a large swarm
_ID_BITS = 14  # covers the maximum node count; UAV IDs ascend from 0, and ground node IDs descend from the maximum


class GeometrySnapshot(NamedTuple):
    """The time for which links are computed, and the nodes' positions and velocities at that time."""

    positions_m: Floats
    velocities_mps: Floats | None = None  # None if no loss model reads them, or the swarm is static
    time_s: float = 0.0
    sample_step: int | None = None  # the counter of the random samples; None in a forecast, which samples nothing
    shadowing_positions_m: Floats | None = None  # the current positions, even in a forecast; None disables shadowing


@dataclass(frozen=True, eq=False)
class RadioNodes:
    """The inputs of the loss models that are constant over a run."""

    node_indices: Ints  # the node of each row of `positions_m`
    is_airborne: Bools
    frequency_hz: float
    seed: int
    terrain: Terrain

    @cached_property
    def stable_ids(self) -> Ints:
        """Node IDs for random sampling. Ground nodes count down from the maximum, so adding a UAV changes no ID."""
        return np.where(self.is_airborne, self.node_indices, 2**_ID_BITS - np.cumsum(~self.is_airborne))


class Paths:
    """Line segments between nodes, one for each unordered pair. On a UAV-to-ground link, endpoint 0 is the UAV."""

    def __init__(self, nodes: RadioNodes, geometry: GeometrySnapshot, endpoints: Ints, distance_m: Floats) -> None:
        self.radio_nodes, self.geometry = nodes, geometry
        self.endpoint_indices = endpoints
        self.distance_m = distance_m  # the length of each path

    def __len__(self) -> int:
        return len(self.distance_m)

    def select_subset(self, mask: Bools) -> Paths:
        endpoint_indices = self.endpoint_indices.compress(mask, axis=1)
        return Paths(self.radio_nodes, self.geometry, endpoint_indices, self.distance_m[mask])

    @property
    def time_s(self) -> float:
        """The start of the current `radio.step`, also in a forecast."""
        return self.geometry.time_s

    @property
    def frequency_hz(self) -> float:
        """The carrier frequency."""
        return self.radio_nodes.frequency_hz

    @property
    def is_forecast(self) -> bool:
        """Whether the positions are predicted. Every sample of `uniform` is then 0.5."""
        return self.geometry.sample_step is None

    @property
    def nodes(self) -> Ints:
        """The node indices, by endpoint and path."""
        return self.radio_nodes.node_indices.take(self.endpoint_indices)

    @property
    def between_uavs(self) -> Bools:
        """Whether both endpoints are UAVs, by path."""
        return np.asarray(self.radio_nodes.is_airborne.take(self.endpoint_indices[1]))

    @property
    def positions_m(self) -> Floats:
        """The positions, by endpoint, path and axis."""
        return self.geometry.positions_m.take(self.endpoint_indices, axis=0)

    @property
    def heights_m(self) -> Floats:
        """The z coordinates, by endpoint and path."""
        return self.geometry.positions_m[:, 2].take(self.endpoint_indices)

    @property
    def heights_above_ground_m(self) -> Floats:
        """The heights above the terrain, by endpoint and path."""
        if (terrain := self.radio_nodes.terrain).window is None:
            return self.heights_m
        positions_m = self.geometry.positions_m  # in a forecast, they may be under the ground or over a void
        return np.fmax(positions_m[:, 2] - terrain.compute_elevations_m(positions_m), 0).take(self.endpoint_indices)

    @property
    def velocities_mps(self) -> Floats:
        """The velocities, by endpoint, path and axis."""
        if self.geometry.velocities_mps is None:
            return np.zeros((2, len(self), 3))
        return self.geometry.velocities_mps.take(self.endpoint_indices, axis=0)

    def uniform(self, name: str) -> Floats:
        """Return a sample in (0, 1) for each path, independent across paths, steps and `name`; 0.5 in a forecast."""
        return self.sample_uniform(RandomStream.CUSTOM_LOSS, zlib.crc32(name.encode()))

    def sample_uniform(self, stream: RandomStream, substream: int) -> Floats:
        if (step := self.geometry.sample_step) is None:
            return np.full(len(self), 0.5)
        return sample_counter_uniform(self.radio_nodes.seed, stream, substream, self._path_ids + (step << 2 * _ID_BITS))

    @cached_property
    def _path_ids(self) -> Ints:
        first_ids, second_ids = self.radio_nodes.stable_ids.take(self.endpoint_indices)
        return np.asarray(first_ids << _ID_BITS | second_ids)


type LossModel = Callable[[Paths], Floats]
"""Returns a loss in dB for each path, or two rows: from endpoint 0, and from endpoint 1. Infinity means no link."""


def iter_paths_in_range(range_m: float, nodes: RadioNodes, geometry: GeometrySnapshot) -> Iterator[Paths]:
    """Yield, in blocks, every pair of nodes at most `range_m` apart."""
    for endpoints in _iter_candidate_pairs(geometry.positions_m, range_m):
        paths = build_paths(nodes, geometry, endpoints)
        if range_m < np.inf:
            paths = paths.select_subset(paths.distance_m <= range_m)
        if len(paths):
            yield paths


def build_paths(nodes: RadioNodes, geometry: GeometrySnapshot, endpoints: Ints) -> Paths:
    """Return the path of each column of `endpoints`, which has two rows of `geometry.positions_m`, the lower first."""
    distance_m, endpoints = np.empty(endpoints.shape[1]), np.ascontiguousarray(endpoints)
    _fill_distances(distance_m, np.ascontiguousarray(geometry.positions_m, np.float64), endpoints)
    return Paths(nodes, geometry, endpoints, distance_m)


@compiled.entry_point
def _fill_distances(distance_m: Floats, positions_m: Floats, endpoints: Ints) -> None:
    for path in range(len(distance_m)):
        square_m2 = 0.0
        for axis in range(3):
            square_m2 += (positions_m[endpoints[0, path], axis] - positions_m[endpoints[1, path], axis]) ** 2
        distance_m[path] = math.sqrt(square_m2)


def _iter_candidate_pairs(positions_m: Floats, range_m: float) -> Iterator[Ints]:
    node_count = len(positions_m)
    if node_count <= _BRUTE_FORCE_MAX_NODES:
        yield _get_all_pairs(node_count)
    elif range_m < np.ptp(positions_m, axis=0).max() / 4:  # at a longer range, the tree prunes too few pairs
        pairs = KDTree(positions_m).query_pairs(range_m * (1 + 1e-9), output_type="ndarray")
        for start in range(0, len(pairs), _PAIRS_PER_BLOCK):
            yield np.ascontiguousarray(pairs[start : start + _PAIRS_PER_BLOCK].T, dtype=np.int64)
    else:
        rows_per_block = _PAIRS_PER_BLOCK // node_count + 1
        for start in range(0, node_count - 1, rows_per_block):
            rows = np.arange(start, min(start + rows_per_block, node_count))  # of the pair matrix's upper triangle
            yield np.array([rows.repeat(node_count - 1 - rows), concatenate_ranges(rows + 1, node_count - 1 - rows)])


@lru_cache(maxsize=8)
def _get_all_pairs(node_count: int) -> Ints:
    return np.array(np.triu_indices(node_count, 1), np.int64)


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `range(start, start + length)` for each pair of `starts` and `lengths`."""
    offsets: Ints = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return np.arange(len(offsets)) + offsets
