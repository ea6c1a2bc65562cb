"""The receptive field of every row and column boundary of every cut, in each earlier tensor."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.models.geometry.layers import IDENTITY_WINDOW, FeatureMap, Tiling, Window


class AxisBounds(NamedTuple):
    """Along one axis, positions [a, b) of `cut` need [lower[offsets[cut] + a], upper[offsets[cut] + b]) of each tensor.

    Each end of an interval depends only on the same end at the cut, so one row per boundary serves all intervals.
    """

    offsets: list[int]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]

    def get_intervals(self, cut: int, positions: range) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.lower[self.offsets[cut] + positions.start], self.upper[self.offsets[cut] + positions.stop]


class _Dependency(NamedTuple):
    consumer_index: int
    producer_index: int
    windows: tuple[Window, Window] = (IDENTITY_WINDOW, IDENTITY_WINDOW)


class TensorTable:
    """All tensors of a model in execution order: those of cut 0, the steps of layer 0, those of cut 1, and so on."""

    def __init__(self, tilings: Sequence[Tiling | None], layer_macs: Sequence[int], cut_bits: Sequence[int]) -> None:
        self._sizes: list[tuple[int, int]] = []
        self._dependencies: list[list[_Dependency]] = []  # by layer, in execution order
        self.cut_indices: list[range] = []
        self.first_starts = [0]
        totals: list[tuple[float, float]] = []  # the MACs and bits of each tensor
        for cut, (previous, tiling) in enumerate(zip([None, *tilings], [*tilings, None], strict=True)):
            maps = tiling.inputs if tiling else previous.output_maps if previous else (FeatureMap(1, 1),)
            steps = tiling.steps if tiling else ()
            self.cut_indices.append(range(len(totals), len(totals) + len(maps)))
            self._sizes += [(item.rows, item.columns) for item in maps] + [(step.rows, step.columns) for step in steps]
            bits = _distribute_total(cut_bits[cut], [item.bits for item in maps] + [0] * len(steps), 0)
            step_macs = [0] * len(maps) + [step.macs for step in steps]
            totals += zip(_distribute_total(layer_macs[cut] if tiling else 0, step_macs, -1), bits, strict=True)
            self._dependencies.append(_list_dependencies(tiling, self.cut_indices[cut].start) if tiling else [])
            self.first_starts.append(self.first_starts[cut] if tiling else cut + 1)
        self.first_starts.pop()
        self.cut_offsets = np.array([indices.start for indices in self.cut_indices])
        self.position_costs = np.array(totals).T / np.prod(self._sizes, axis=1)
        self.cut_position_bits = [self.position_costs[1, indices].tolist() for indices in self.cut_indices]
        self.grid_sizes = [
            [min(self._sizes[index][axis] for index in indices) for indices in self.cut_indices] for axis in (0, 1)
        ]

    def compute_bounds(self, axis: int) -> AxisBounds:
        """Propagate the boundaries of all cuts backwards at once. A tensor with several consumers gets their hull."""
        sizes, grid_sizes = [size[axis] for size in self._sizes], self.grid_sizes[axis]
        offsets = [0, *accumulate(size + 1 for size in grid_sizes)]
        lower = np.repeat(np.array(sizes)[:, None], offsets[-1], axis=1)
        upper = np.zeros_like(lower)
        for cut in reversed(range(len(grid_sizes))):
            later = slice(offsets[cut + 1], None)
            for consumer, producer, windows in reversed(self._dependencies[cut]):
                first, stop = lower[consumer, later], upper[consumer, later]
                if (window := windows[axis]) != IDENTITY_WINDOW or sizes[consumer] != sizes[producer]:
                    first = first // window.upsampling * window.stride - window.padding
                    stop = (stop - 1) // window.upsampling * window.stride - window.padding + window.extent
                    # An interval that lies wholly in the padding keeps the nearest position, as edge padding needs.
                    first, stop = first.clip(0, sizes[producer] - 1), stop.clip(1, sizes[producer])
                np.minimum(lower[producer, later], first, out=lower[producer, later])
                np.maximum(upper[producer, later], stop, out=upper[producer, later])
            own = slice(offsets[cut], offsets[cut + 1])
            for index in self.cut_indices[cut]:
                lower[index, own] = upper[index, own] = np.arange(grid_sizes[cut] + 1) * sizes[index] // grid_sizes[cut]
        return AxisBounds(offsets, lower.T.copy(), upper.T.copy())


def _distribute_total(total: int, weights: list[int], default_index: int) -> list[float]:
    """Divide `total` in proportion to `weights`. If they are all zero, the entry `default_index` gets all of it."""
    if not (weight_sum := sum(weights)):
        weights[default_index] = weight_sum = 1
    return [total * weight / weight_sum for weight in weights]


def _list_dependencies(tiling: Tiling, first_index: int) -> list[_Dependency]:
    """Return the reads of the steps and of the next cut. `first_index` is the index of the layer's first input."""
    step_index = first_index + len(tiling.inputs)
    dependencies = [
        _Dependency(consumer, first_index + index, (step.row_window, step.column_window))
        for consumer, step in enumerate(tiling.steps, step_index)
        for index in step.inputs
    ]
    outputs = enumerate(tiling.outputs, step_index + len(tiling.steps))
    return dependencies + [_Dependency(consumer, first_index + index) for consumer, index in outputs]
