"""The cost of a part of a block of layers: a tile of fused layers, or a shard of one layer."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.models.geometry.layers import LayerGeometry, Sharding
from uavsim.models.geometry.receptive_fields import AxisBounds, TensorTable


class Region(NamedTuple):
    """A rectangle of a feature map."""

    rows: range
    columns: range

    @property
    def area(self) -> int:
        return len(self.rows) * len(self.columns)

    def intersect(self, other: Region) -> Region:
        return Region(*(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self, other, strict=True)))

    def subtract(self, other: Region) -> list[Region]:
        """Return disjoint regions, some of which may be empty, that cover the positions outside `other`."""
        rows, columns = overlap = self.intersect(other)
        if not overlap.area:
            return [self]
        return [
            Region(range(self.rows.start, rows.start), self.columns),
            Region(range(rows.stop, self.rows.stop), self.columns),
            Region(rows, range(self.columns.start, columns.start)),
            Region(rows, range(columns.stop, self.columns.stop)),
        ]


class PartCosts(NamedTuple):
    """One host's share of a block. `needed` and `made` have a region for each tensor of the first and the last cut."""

    layer_macs: tuple[int, ...]
    layer_weight_bytes: tuple[int, ...]
    cut_bits: tuple[int, ...]  # what the part holds at each cut, from its input to its output
    needed: tuple[Region, ...] | None = None  # None for a shard
    made: tuple[Region, ...] | None = None

    @property
    def macs(self) -> int:
        return sum(self.layer_macs)

    @property
    def weight_bytes(self) -> int:
        return sum(self.layer_weight_bytes)

    @property
    def activation_bytes(self) -> int:
        """The largest sum of a layer's input and output."""
        return -(-max(map(sum, pairwise(self.cut_bits))) // 8)


class StripTables(NamedTuple):
    """The cost of every full-width strip and every shard, for compiled solvers.

    Rows [a, b) of a block that ends at cut `stop` cost `upper_macs[layer, offsets[stop] + b]` minus
    `lower_macs[layer, offsets[stop] + a]` in each layer. The bits that they hold at each cut are indexed likewise.
    A shard with a fraction f of the units has `shard_input_bits[layer, 0] + f * shard_input_bits[layer, 1]`, and so on.
    """

    row_counts: NDArray[np.int64]
    first_starts: NDArray[np.int64]  # by `stop`: the first layer of the longest block that can be strips
    offsets: NDArray[np.int64]
    lower_macs: NDArray[np.float64]
    upper_macs: NDArray[np.float64]
    lower_bits: NDArray[np.float64]
    upper_bits: NDArray[np.float64]
    unit_counts: NDArray[np.int64]
    shard_input_bits: NDArray[np.float64]
    shard_output_bits: NDArray[np.float64]
    shard_weight_bytes: NDArray[np.float64]


def list_transfer_regions(
    producer: PartCosts | None, consumer: PartCosts, received: Sequence[PartCosts] = ()
) -> list[tuple[int, Region]]:
    """Return the tensor indices and disjoint regions that a tile receives, as `count_transfer_bits` counts them."""
    regions = list(enumerate(consumer.needed or ()))
    if producer and producer.made:
        regions = [(index, region.intersect(producer.made[index])) for index, region in regions]
    for needed in filter(None, (part.needed for part in received)):
        regions = [(index, rest) for index, region in regions for rest in region.subtract(needed[index]) if rest.area]
    return [(index, region) for index, region in regions if region.area]


def _round_up(value: float) -> int:
    return math.ceil(value * (1 - 1e-14) - 1e-6)  # an integer with floating-point error stays that integer


class Geometry:
    """Computes the parts of a model's blocks. Cut k is the input of layer k, and all ranges are half-open.

    The grid of a cut is that of its smallest tensor. Its other tensors are divided in proportion.
    """

    def __init__(
        self,
        geometries: Sequence[LayerGeometry | None],
        layer_macs: Sequence[int],
        layer_weight_bytes: Sequence[int],
        cut_bits: Sequence[int],
    ) -> None:
        self._layer_macs, self._weight_bytes, self._cut_bits = layer_macs, tuple(layer_weight_bytes), cut_bits
        self._geometries = [item or LayerGeometry() for item in geometries]
        self._tensors = TensorTable([item.tiling for item in self._geometries], layer_macs, cut_bits)
        self.row_counts, self.column_counts = self._tensors.grid_sizes
        self.unit_counts = [item.sharding.unit_count if item.sharding else 0 for item in self._geometries]

    def get_strip_obstacle(self, layer: int) -> str | None:
        """Return why `layer` cannot be split into strips or tiles, or None if it can."""
        return None if self._geometries[layer].tiling else self._geometries[layer].strip_obstacle

    def get_shard_obstacle(self, layer: int) -> str | None:
        """Return why `layer` cannot be split into shards, or None if it can."""
        return None if self._geometries[layer].sharding else self._geometries[layer].shard_obstacle

    @cached_property
    def _bounds(self) -> tuple[AxisBounds, AxisBounds]:
        return self._tensors.compute_bounds(axis=0), self._tensors.compute_bounds(axis=1)

    def compute_tile(self, start: int, stop: int, rows: range, columns: range | None = None) -> PartCosts:
        """Return the part that computes `rows` and `columns` (default: all) of cut `stop` from cut `start`."""
        tensors, (row_bounds, column_bounds) = self._tensors, self._bounds
        columns = range(self.column_counts[stop]) if columns is None else columns
        is_inside = 0 <= rows.start < rows.stop <= self.row_counts[stop]
        is_inside &= 0 <= columns.start < columns.stop <= self.column_counts[stop]
        if not (is_inside and tensors.first_starts[stop] <= start < stop):
            raise ValueError(f"Layers [{start}, {stop}) have no tile with rows={rows} and columns={columns}.")
        top, bottom = row_bounds.get_intervals(stop, rows)
        left, right = column_bounds.get_intervals(stop, columns)
        costs = tensors.position_costs * ((bottom - top) * (right - left))
        macs, bits = np.add.reduceat(costs, tensors.cut_offsets, axis=1)[:, start : stop + 1].tolist()
        needed, made = (
            tuple([Region(range(top[i], bottom[i]), range(left[i], right[i])) for i in tensors.cut_indices[cut]])
            for cut in (start, stop)
        )
        weight_bytes = self._weight_bytes[start:stop]
        return PartCosts(tuple(map(_round_up, macs[:-1])), weight_bytes, tuple(map(_round_up, bits)), needed, made)

    def compute_shard(self, layer: int, units: range) -> PartCosts:
        """Return the part that computes the dense units or attention heads `units` of `layer`."""
        if not 0 <= units.start < units.stop <= self.unit_counts[layer]:
            raise ValueError(f"Layer {layer} has no shard with units={units}.")
        fraction = len(units) / self.unit_counts[layer]
        input_bits, output_bits, weight_bytes = (
            _round_up(replicated + fraction * divided) for replicated, divided in self._list_shard_terms(layer)
        )
        return PartCosts((_round_up(fraction * self._layer_macs[layer]),), (weight_bytes,), (input_bits, output_bits))

    def _list_shard_terms(self, layer: int) -> list[tuple[float, float]]:
        """Return the replicated and the divided amount of the layer's input bits, output bits and weight bytes."""
        sharding = self._geometries[layer].sharding or Sharding(1)
        terms = (
            (self._cut_bits[layer], sharding.replicated_input_fraction),
            (self._cut_bits[layer + 1], sharding.partial_sum_fraction),
            (self._weight_bytes[layer], sharding.replicated_weight_fraction),
        )
        return [(total * fraction, total * (1 - fraction)) for total, fraction in terms]

    def count_transfer_bits(
        self, cut: int, producer: PartCosts | None, consumer: PartCosts | None, received: Sequence[PartCosts] = ()
    ) -> int:
        """Return the bits of `cut` that `consumer` receives from `producer`. None is a host with the whole cut.

        What the parts `received` need as well is left out: they are the earlier consumers on the same host.
        """
        if consumer is None:
            return self._cut_bits[cut] if producer is None else producer.cut_bits[-1]
        if producer is not None and (producer.made is None or consumer.needed is None):
            return 0 if received else producer.cut_bits[-1]  # shards do not align with the parts of other blocks
        if consumer.needed is None:
            return consumer.cut_bits[0] - (_round_up(self._list_shard_terms(cut)[0][0]) if received else 0)
        position_bits = self._tensors.cut_position_bits[cut]
        regions = list_transfer_regions(producer, consumer, received)
        return _round_up(sum(region.area * position_bits[index] for index, region in regions))

    @cached_property
    def strip_tables(self) -> StripTables:
        tensors, (rows, columns) = self._tensors, self._bounds
        intervals = [columns.get_intervals(cut, range(count)) for cut, count in enumerate(self.column_counts)]
        widths = [right - left for left, right in intervals]
        row_costs = np.repeat(widths, np.diff(rows.offsets), axis=0) * tensors.position_costs[:, None]
        (lower_macs, lower_bits), (upper_macs, upper_bits) = (
            np.add.reduceat(row_costs * bounds, tensors.cut_offsets, axis=2).swapaxes(1, 2).copy()
            for bounds in (rows.lower, rows.upper)
        )
        shard_terms = np.array([self._list_shard_terms(layer) for layer in range(len(self._geometries))])
        return StripTables(
            np.array(self.row_counts),
            np.array(tensors.first_starts),
            np.array(rows.offsets[:-1]),
            lower_macs[:-1],
            upper_macs[:-1],
            lower_bits,
            upper_bits,
            np.array(self.unit_counts),
            *shard_terms.swapaxes(0, 1).copy(),
        )
