"""Derivation of a layer's tiling from its operations."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from uavsim.arrays import Shape
from uavsim.models.geometry.access import UNDIVIDED, Access, AccessKind, Division, map_division
from uavsim.models.geometry.layers import IDENTITY_WINDOW, FeatureMap, Step, Tiling
from uavsim.models.graph import Graph, Operation, Tensor


class _Layout(NamedTuple):
    """The division of a tensor into rows and into columns. A flattened feature map keeps both."""

    rows: Division
    columns: Division

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.part_count, self.columns.part_count


@lru_cache(maxsize=1024)
def _get_default_layout(shape: Shape, row_axis: int = 2) -> _Layout:
    axes = (row_axis, row_axis + 1)
    return _Layout(
        *(Division.from_axis(shape, axis) if axis < len(shape) and all(shape) else UNDIVIDED for axis in axes)
    )


@lru_cache(maxsize=4096)
def _map_layout(access: Access, layout: _Layout, input_shape: Shape, output_shape: Shape) -> _Layout | None:
    """Return the layout of an operation's output, or None unless the operation is local in its input's `layout`."""
    default_layout = _get_default_layout(output_shape)
    if access.kind is AccessKind.WINDOW:
        return default_layout if layout == _get_default_layout(input_shape) else None
    if layout.size == (1, 1) and layout != default_layout:
        return None  # a vector becomes a feature map
    rows, columns = (map_division(access, division, input_shape, output_shape, False) for division in layout)
    return _Layout(rows, columns) if rows and columns else None


class TilingAnalyzer:
    """Follows the rows and columns through a graph. Call `derive_tiling` for each layer, in execution order."""

    def __init__(self, graph: Graph) -> None:
        self._layouts = {x: _get_default_layout(x.shape, 1 if x.is_channels_last_image else 2) for x in graph.inputs}

    def derive_tiling(
        self, operations: Sequence[Operation], input_bits: Mapping[Tensor, int], output_bits: Mapping[Tensor, int]
    ) -> Tiling | str:
        """Return the tiling of a layer, or the reason why it has none. The mappings hold the tensors of its cuts."""
        used_tensors = set(output_bits).union(*(operation.inputs for operation in operations))
        nonlocal_operations = [item for item in operations if not self._propagate_layout(item, used_tensors)]
        if nonlocal_operations:
            return f'its operation "{nonlocal_operations[0].label}" is not known to be local along rows'
        if any(self._layouts[tensor].size == (1, 1) for tensor in output_bits):
            return "its output has only one row"
        inputs = tuple(FeatureMap(*self._layouts[tensor].size, bits) for tensor, bits in input_bits.items())
        indices = {tensor: index for index, tensor in enumerate(input_bits)}
        steps: list[Step] = []
        for operation in operations:
            sources, windows = tuple(sorted({indices[x] for x in operation.inputs})), operation.access.windows
            for tensor in filter(used_tensors.__contains__, operation.outputs):
                size = self._layouts[tensor].size
                is_identity = windows == (IDENTITY_WINDOW,) * 2 and size == self._layouts[operation.inputs[0]].size
                if is_identity and len(sources) == 1 and not operation.macs:
                    indices[tensor] = sources[0]  # it needs the same region as its input, at no cost
                else:
                    indices[tensor] = len(inputs) + len(steps)
                    steps.append(Step(sources, *size, operation.macs, *windows))
        tiling = Tiling(inputs, tuple(steps), tuple(indices[x] for x in output_bits), tuple(output_bits.values()))
        has_all_macs = sum(step.macs for step in steps) == sum(operation.macs for operation in operations)
        return tiling if has_all_macs and tiling.has_valid_indices() else "it has a tensor that no output depends on"

    def _propagate_layout(self, operation: Operation, used_tensors: set[Tensor]) -> bool:
        """Set the layouts of the outputs in `used_tensors`, and return whether `operation` is local."""
        is_local = True
        for index, output in enumerate(operation.outputs):
            if output in used_tensors:
                access = operation.access
                layouts = {_map_layout(access, self._layouts[x], x.shape, output.shape) for x in operation.inputs}
                has_global_indices = index > 0 and access.kind is AccessKind.WINDOW  # those of a pooling's maxima
                layout = layouts.pop() if len(layouts) == 1 and not has_global_indices else None
                self._layouts[output] = layout or _get_default_layout(output.shape)
                is_local &= layout is not None
        return is_local
